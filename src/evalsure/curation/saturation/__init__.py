"""Whether a benchmark still tells systems apart, and which of its labels they dispute."""
