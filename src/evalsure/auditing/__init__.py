"""The audit: every built-in check of one model, in one run and one report."""
