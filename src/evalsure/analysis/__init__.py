"""Turns trials into estimates and verdicts. The arithmetic itself is in `evalsure.stats`."""
