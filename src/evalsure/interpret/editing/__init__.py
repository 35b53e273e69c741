"""Rank-one edits of an MLP's weights, each kept only if it passes its checks."""
