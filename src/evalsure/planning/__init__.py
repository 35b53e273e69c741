"""How large a run a question needs."""
