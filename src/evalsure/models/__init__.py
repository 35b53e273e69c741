"""The systems that can be evaluated: local models, served models and Python functions."""

from evalsure.models.spec import ModelSpec, create_model

__all__ = ["ModelSpec", "create_model"]
