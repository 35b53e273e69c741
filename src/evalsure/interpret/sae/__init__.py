"""Sparse autoencoders in the SAELens format: loading, training, and measuring their features."""
