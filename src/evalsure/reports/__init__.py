"""Shows results. Nothing here calculates a figure.

A result is first put as a list of blocks, which the terminal, Markdown and HTML all draw.
"""
