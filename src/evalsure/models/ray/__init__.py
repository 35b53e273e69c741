"""A local model spread over a Ray cluster. Ray itself is imported only in other processes."""
