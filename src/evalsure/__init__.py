"""Evaluate language models, with bounds that hold."""
