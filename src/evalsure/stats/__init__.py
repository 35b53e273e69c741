"""Evalsure's statistical methods, on plain arrays and counts. See docs/methods.md."""

from evalsure.stats.attempts import pass_at_k
from evalsure.stats.intervals import Interval, interval, lower_bound, p_value, upper_bound

__all__ = ["Interval", "interval", "lower_bound", "p_value", "pass_at_k", "upper_bound"]
