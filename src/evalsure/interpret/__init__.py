"""Looking inside a local model, with plain hooks on the very module that was evaluated.

Everything here needs torch, so the layers above import it only when they are asked to.
"""
