"""A benchmark's folder: starting, splitting, freezing and describing it."""
