"""Limits on the mean of units scored from 0 to 1 that hold wherever the run was stopped.

A gambler bets that the mean is below t. They split 1 equally among fixed stakes λ, and a unit of
score x and weight w multiplies each part by 1 + λ·w·(t − x)/(1 − t). By Ville's inequality, if
the mean is at least t their wealth ever reaches 1/α with chance at most α. Only the final wealth
is read, so the order of the units does not matter.
"""

from collections.abc import Iterable

import numpy as np

from evalsure.stats import approximate, numerics
from evalsure.stats.arguments import Floats
from evalsure.stats.units import Units

# The best stake shrinks as units accrue. The last three serve the lower limit of a rare event,
# where it is about the size of the rate.
_STAKES = (1, 3 / 4, *(2.0**-power for power in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14)))


def tail(units: Units, t: float) -> float:
    """The p-value against "the mean is at least t"."""
    if t == 1:
        return float((units.means == 1).all())
    return p_value(bet_below(units, t, _STAKES))


def upper(units: Units, alpha: float) -> float:
    """The t at which `tail` falls to alpha, which is usually about three standard errors out."""
    if not units.number:
        return 1.0
    spread = min(approximate.standard_error(units) + 1 / units.number, 1.0)
    return numerics.crossing(lambda t: tail(units, t), alpha, units.mean + 3 * spread, spread)


def bet_below(units: Units, t: float, stakes: Iterable[float]) -> Floats:
    """The log wealth of each stake on the mean being below t."""
    return log_wealth(units, (t - units.means) / (1 - t), stakes)


def log_wealth(units: Units, returns: Floats, stakes: Iterable[float]) -> Floats:
    """Σ ln(1 + stake·weight·return) over the units, for each stake."""
    weighted, times = units.weights * returns, units.counts.astype(np.float64)
    with np.errstate(divide="ignore"):  # a score of 1 ruins the bet that stakes everything
        return np.array([times @ np.log1p(stake * weighted) for stake in stakes])


def p_value(logs: Floats) -> float:
    """One over the mean wealth, at most 1 and never quite 0."""
    return 1 / max(float(np.exp(np.clip(logs, -690, 690)).mean()), 1.0)
