"""Causal language models run in this process by transformers. Importing this needs no torch."""
