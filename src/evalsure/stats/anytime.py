"""Limits on the mean of units scored from 0 to 1 that hold wherever the run was stopped.

A gambler bets that the mean is below t. They split 1 equally among fixed stakes λ, and a unit of
score x and weight w multiplies each part by 1 + λ·w·(t − x)/(1 − t). By Ville's inequality, if
the mean is at least t their wealth ever reaches 1/α with chance at most α. Only the final wealth
is read, so the order of the units does not matter.
"""

import math
import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from evalsure.stats import approximate, numerics
from evalsure.stats.arguments import Floats
from evalsure.stats.units import Units

# The best stake shrinks as units accrue. The last three serve the lower limit of a rare event,
# where it is about the size of the rate.
STAKES = (1, 3 / 4, *(2.0**-power for power in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14)))
NEARLY_ONE = 1 - 1e-12


def tail(units: Units, t: float, stakes: Sequence[float] = STAKES) -> float:
    """The p-value against "the mean is at least t"."""
    if t == 1:
        return float((units.means == 1).all())
    return p_value(bet_below(units, t, stakes))


def upper(units: Units, alpha: float, stakes: Sequence[float] = STAKES) -> float:
    """The t at which `tail` falls to alpha, which is usually about three standard errors out."""
    if not units.number:
        return 1.0
    spread = min(approximate.standard_error(units) + 1 / units.number, 1.0)
    guess = units.mean + 3 * spread
    return numerics.crossing(lambda t: tail(units, t, stakes), alpha, guess, spread)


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


@lru_cache(1024)
def _steps(stakes: tuple[float, ...], payoff: float) -> list[float]:
    return [math.log1p(each * payoff) if each * payoff > -1 else -math.inf for each in stakes]


class Bet:
    """One gambler, followed unit by unit in plain floats, which cost a run next to nothing.

    With `suite`, the units are drawn without replacement from that many items, and the bet is on
    those items' own mean: t is then what the items left must average for it to be `limit`.
    """

    def __init__(
        self, limit: float, stakes: Sequence[float], alpha: float, largest: int = 1, suite: int = 0
    ) -> None:
        self._limit = self._t = limit
        self._stakes, self._largest, self._suite = tuple(stakes), largest, suite
        self._goal = -math.log(alpha)
        self.logs = [0.0] * len(stakes)
        self.won = False  # in a suite, also once the items left cannot change the outcome
        self._units = self._items = self._total = self._squares = 0.0

    def add(self, total: float, size: float = 1) -> None:
        """A unit of `size` items, whose scores add up to `total`."""
        t, lead = self._t, size * self._limit - total
        steps = _steps(self._stakes, (size * t - total) / (1 - t) / self._largest)
        self.logs = [*map(operator.add, self.logs, steps)]
        self.won = max(self.logs) >= self._goal and self.progress >= 1
        self._units += 1
        self._items += size
        self._total += total
        self._squares += lead * lead
        if self._suite > self._items:
            t = (self._suite * self._limit - self._total) / (self._suite - self._items)
            self._t, self.won = min(t, NEARLY_ONE), self.won or t > 1 + 1e-9

    @property
    def progress(self) -> float:
        """The log of the wealth, as a share of what wins."""
        best = max(self.logs)
        mean = sum(math.exp(log - best) for log in self.logs) / len(self.logs)
        return (best + math.log(mean)) / self._goal

    def is_hopeless(self, left: int, *, tested_at_end: bool) -> bool:
        """Whether `left` more units could not, or all but surely would not, show it.

        Giving up decides nothing, so this may be approximate.
        """
        seen, lead = self._units, self._items * self._limit - self._total
        if not (tested_at_end or self._suite):
            clean = math.log1p(max(self._stakes) * self._limit / (1 - self._limit))
            if max(self.logs) + left * clean < self._goal:
                return True
        spread = max(self._squares - lead**2 / seen, 0) / seen
        # Four more units, as favourable as can be, stand for what has not been seen yet.
        unseen = spread + 4 * (self._largest * self._limit) ** 2 / seen
        at_best = lead * (1 + left / seen) + 3 * math.sqrt(unseen * left * (1 + left / seen))
        return at_best < (0 if self._suite else math.sqrt(spread * (seen + left)))
