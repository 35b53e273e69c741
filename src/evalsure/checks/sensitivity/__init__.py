"""Does a task's score depend on how its prompts are put?"""
