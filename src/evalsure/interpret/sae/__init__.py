"""Sparse autoencoders in the SAELens format: loading, training, and measuring their features."""

from evalsure.interpret.sae.autoencoder import Sae
from evalsure.interpret.sae.features import Search, contrast_features, text_features
from evalsure.interpret.sae.files import load_sae

__all__ = ["Sae", "Search", "contrast_features", "load_sae", "text_features"]
