"""Turning what a model did into a score, with the reason for it."""
