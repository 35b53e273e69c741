"""Plays a task's items against a model, journalling every call."""
