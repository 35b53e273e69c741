"""Blind samples for raters, and the labels that come back."""
