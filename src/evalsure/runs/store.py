"""A run on disk: a folder with one SQLite file, written by one process."""
