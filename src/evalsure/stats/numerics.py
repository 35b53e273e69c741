"""The normal and Beta distributions.

Importing scipy.special takes longer than a short command otherwise does, so it waits until no
closed form will do.
"""

import math
from statistics import NormalDist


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
