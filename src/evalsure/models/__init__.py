"""The systems that can be evaluated: local models, served models and Python functions."""
