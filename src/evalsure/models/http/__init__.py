"""Models behind an HTTP API. Two wire formats share one transport and one retry policy."""
