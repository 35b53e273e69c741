"""The Gaffke bound on the mean of units scored from 0 to 1.

Add one unit of score 1, which stands for the bad unit not yet seen, and take a quantile of the
average under flat Dirichlet weights (Gaffke 2005; Learned-Miller and Thomas, arXiv:1905.06208).
A cluster smaller than the largest is padded with the mean under test, so that items weigh equally.
"""

import math

import numpy as np

from evalsure.stats import search, tails
from evalsure.stats.arguments import Floats
from evalsure.stats.numerics import beta_above, beta_above_inverse
from evalsure.stats.units import Units

EXACT_UP_TO = 2000  # units


def tail(units: Units, t: float) -> float:
    """The p-value against "the mean is at least t"."""
    if (two_point := _two_point(units)) is not None:
        least, a, b = two_point
        if t <= least:
            return 1.0
        return beta_above(a, b, (t - least) / (1 - least))
    return _tail(_with_unseen(units), t)


def upper(units: Units, alpha: float) -> float:
    """The t at which `tail` falls to alpha."""
    if (two_point := _two_point(units)) is not None:
        least, a, b = two_point
        return min(least + (1 - least) * search.beta_upper(a, b, alpha), 1.0)
    padded = _with_unseen(units)
    if padded.mean > 1 - search.ROUNDING:
        return 1.0
    limit = search.crossing(lambda t: _tail(padded, t), alpha, *_first_guess(padded, alpha))
    return min(limit * (1 + search.ROUNDING), 1.0)


def _two_point(units: Units) -> tuple[float, int, int] | None:
    """If all units are full-sized and score either c or 1: c, and the shapes of a Beta."""
    below = units.means < 1
    if not below.any():
        return 1.0, units.number + 1, 0
    if np.count_nonzero(below) > 1 or units.weights.min() < 1:
        return None
    b = int(units.counts[below][0])
    return float(units.means[below][0]), units.number - b + 1, b


def _with_unseen(units: Units) -> Units:
    return Units(np.append(units.means, 1), np.append(units.weights, 1), np.append(units.counts, 1))


def _offsets(padded: Units, t: float) -> Floats:
    return padded.weights * (padded.means - t)


def _tail(padded: Units, t: float) -> float:
    if padded.number - 1 <= EXACT_UP_TO:
        return min(tails.exact(_offsets(padded, t), padded.counts), 1.0)
    p = tails.saddlepoint(_offsets(padded, t), padded.counts)
    # On skewed scores the exact tail was up to 5.2% larger at levels of 2.5% and more, and 6.7%
    # larger further out. The divisor slides between the two so that the tail stays monotone.
    return min(p / float(np.interp(p, (0.001, 0.02), (0.90, 0.94))), 1.0)


def _first_guess(padded: Units, alpha: float) -> tuple[float, float]:
    """The quantile of a Beta with the same mean and variance, and that standard deviation."""
    mean, least = padded.mean, float(padded.means.min())
    total = float(padded.counts @ padded.weights)
    variance = float(padded.counts @ _offsets(padded, mean) ** 2) / (total * (total + 1))
    share = (mean - least) / (1 - least)
    size = (mean - least) * (1 - mean) / variance - 1
    quantile = beta_above_inverse(share * size, (1 - share) * size, alpha)
    return least + (1 - least) * quantile, math.sqrt(variance)
