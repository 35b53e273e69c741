from evalsure.cli import main

main()
