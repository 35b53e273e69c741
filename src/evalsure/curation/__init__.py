"""Building a benchmark, and testing one: the `dataset` commands."""
