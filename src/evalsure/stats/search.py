"""Root finding. scipy.optimize is slow to import, and does not say on which side it lands."""

import math
from collections.abc import Callable

from scipy.special import ndtri

from evalsure.core.errors import InputError
from evalsure.stats.arguments import MOST


def crossing(p_value: Callable[[float], float], alpha: float, t: float, spread: float) -> float:
    """Where in 0 to 1 a falling p-value reaches alpha: a point just past it, or else 1.

    `t` is a first guess and `spread` its rough error. Tails are nearly straight on the probit
    scale, so a few secant steps do. Bisection takes over where they leave the bracket or stall.
    """
    low, high = 0.0, 1.0
    tolerance = 1e-10 * spread + 1e-15
    slope, previous, secants = -1 / spread, None, 0
    while high - low > 2 * tolerance:
        if not low < t < high or secants > 15:
            t = (low + high) / 2
        p = p_value(t)
        low, high = (low, t) if p <= alpha else (t, high)
        gap = float(ndtri(p) - ndtri(alpha))
        if not math.isfinite(gap):
            continue
        if previous and (secant := (gap - previous[1]) / (t - previous[0])) < 0:
            slope = secant
        if previous and p <= alpha and gap / slope <= 2 * tolerance:
            break
        previous, secants = (t, gap), secants + 1
        t += tolerance - gap / slope
    return high


def smallest(enough: Callable[[int], bool], start: int = 1) -> int:
    """The first count from `start` on that is enough, if all larger ones are too."""
    low, high = start - 1, start
    while not enough(high):
        if high >= MOST:
            raise InputError("This would take more than 10^15 units. Choose a looser target.")
        low, high = high, min(high + 2 * (high - low), MOST)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
