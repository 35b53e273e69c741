"""Claims files: what is to be shown, and the verdicts on it."""
