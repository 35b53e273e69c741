"""Everything that can be run: built-in tasks and the user's own."""
