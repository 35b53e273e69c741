"""The operations behind both the command line and the names that `evalsure` exports."""
