"""The normal and Beta distributions, and root finding, without the slow parts of scipy.

Importing scipy.special takes longer than a short command otherwise does, so it waits until no
closed form will do.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

from evalsure.core.errors import InputError
from evalsure.stats.arguments import MOST

ROUNDING = 1e-12  # the relative margin by which computed limits move outward


def normal_below(z: float) -> float:
    return math.erfc(-z / math.sqrt(2)) / 2


def normal_quantile(p: float) -> float:
    return NormalDist().inv_cdf(p) if 0 < p < 1 else math.copysign(math.inf, p - 0.5)


def beta_above(a: float, b: float, t: float) -> float:
    """The chance that Beta(a, b) exceeds t."""
    if not 0 < t < 1:
        return float(t <= 0)
    if a == 1:
        return math.exp(b * math.log1p(-t))
    if b == 1:
        return -math.expm1(a * math.log(t))
    from scipy.special import betaincc

    return float(betaincc(a, b, t))


def beta_above_inverse(a: float, b: float, chance: float) -> float:
    """Roughly the point that Beta(a, b) exceeds with this chance. `search.beta_upper` checks it."""
    if a == 1:
        return -math.expm1(math.log(chance) / b)
    if b == 1:
        return math.exp(math.log1p(-chance) / a)
    from scipy.special import betainccinv

    return float(betainccinv(a, b, chance))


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
        gap = normal_quantile(p) - normal_quantile(alpha)
        if not math.isfinite(gap):
            continue
        if previous and (secant := (gap - previous[1]) / (t - previous[0])) < 0:
            slope = secant
        if previous and p <= alpha and gap / slope <= 2 * tolerance:
            break
        previous, secants = (t, gap), secants + 1
        t += tolerance - gap / slope
    return high


def beta_upper(a: float, b: float, alpha: float) -> float:
    """The point that Beta(a, b) exceeds with chance alpha, rounded up. With b = 0 it is 1."""
    if not b:
        return 1.0

    def tail(t: float) -> float:
        return beta_above(a, b, t)

    # scipy's inverse can be far out, as at a = 1000 with b = 10⁹, so check it.
    t = min(beta_above_inverse(a, b, alpha) * (1 + ROUNDING), 1.0)
    if tail(t) <= alpha < tail(t * (1 - 100 * ROUNDING)):
        return t
    return crossing(tail, alpha, a / (a + b), math.sqrt(a * b / (a + b + 1)) / (a + b))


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
