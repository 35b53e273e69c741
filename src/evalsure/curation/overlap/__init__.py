"""N-gram overlap between a task's items and a corpus."""
