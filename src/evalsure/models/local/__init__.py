"""Causal language models run in this process by transformers. Importing this needs no torch."""

from evalsure.models.local.model import LocalModel

__all__ = ["LocalModel"]
