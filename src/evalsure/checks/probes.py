"""Behavioural probes: tasks that flag where a model is worth explaining."""
