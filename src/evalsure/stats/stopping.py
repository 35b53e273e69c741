"""A test of "the failure rate is at most ε" that may be read after every unit.

Two gamblers stake on the rate being lower, and higher, than ε. Each splits 1 among four other
rates r, and a unit of score x multiplies that part by x·r/ε + (1 − x)(1 − r)/(1 − ε). By Ville's
inequality, a gambler who is wrong ever reaches 1/α with chance at most α.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import arguments, search
from evalsure.stats.arguments import Floats
from evalsure.stats.units import Labels, numbered, per_unit

Verdict = Literal["supported", "refuted", "undecided"]

_LOWER_RATES = np.array([[0], [1 / 4], [1 / 2], [3 / 4]])  # as shares of ε
_HIGHER_ODDS = np.array([[1.5], [2], [4], [10]])  # as multiples of the odds of ε


class StoppingRule:
    """The rule, fed one unit at a time in a random order that was fixed beforehand.

    `verdict` keeps its first decided value. `sequential_test` gives the bounds to report.
    """

    def __init__(
        self, acceptable: float, *, confidence: float = 0.95, max_cluster_size: int = 1
    ) -> None:
        self._acceptable = arguments.strict_probability(acceptable, "acceptable")
        self._alpha = arguments.error_rate(confidence)
        self._largest = arguments.count(max_cluster_size, "max_cluster_size", least=1)
        self._below, self._above = np.zeros((2, len(_LOWER_RATES), 1))
        self._items = 0
        self.units = 0
        self.verdict: Verdict = "undecided"

    def add(self, score: float, *, best_case: float | None = None, size: int = 1) -> Verdict:
        """Add a unit: the mean failure score of its `size` items.

        If some of its trials are unscored, `score` counts them as failed and `best_case` as passed.
        """
        given = [score] if best_case is None else [score, best_case]
        scores = arguments.bounded(given, "(score, best_case)", 0, 1)
        _check_order(scores[:1], scores[-1:])
        size = arguments.count(size, "size", least=1)
        arguments.part_of(size, self._largest, "size", "max_cluster_size")
        self._below += _gains_below(scores[:1], size / self._largest, self._acceptable)
        self._above += _gains_above(scores[-1:], size / self._largest, self._acceptable)
        self._items += size
        self.units += 1
        if self.verdict == "undecided":
            p_less, p_greater = _p_values(self._below)[0], _p_values(self._above)[0]
            self.verdict = _verdict(p_less, p_greater, self._alpha)
        return self.verdict

    @property
    def more_units(self) -> int | None:
        """Further clean units that would certify: 0 once supported, None once refuted."""
        weight = self._items / (self.units * self._largest) if self.units else 1.0
        return _more_units(self.verdict, self._below, weight, self._acceptable, self._alpha)


@dataclass(frozen=True)
class Decision:
    """A verdict, with one-sided bounds and p-values that hold wherever the run was stopped."""

    verdict: Verdict
    stopped_at: int | None  # the number of units that decided it
    units: int
    lower_bound: float
    upper_bound: float
    confidence: float
    p_less: float  # small if the rate is below the acceptable one
    p_greater: float  # small if it is above
    more_units: int | None  # further clean units that would certify; None once refuted


def sequential_test(
    scores: ArrayLike,
    acceptable: float,
    *,
    best_case: ArrayLike | None = None,
    clusters: Labels | None = None,
    confidence: float = 0.95,
    max_cluster_size: int | None = None,
) -> Decision:
    """Apply `StoppingRule` to items' failure scores. A cluster's turn is where it first appears.

    `scores` counts unscored trials as failed and `best_case` counts them as passed. Give the
    `max_cluster_size` of the whole task, as the part that has run may lack its largest cluster.

    The bounds use every unit given, also those after `stopped_at`. Should early and late units
    contradict each other, so that the bounds would cross, the rule is read at the last unit only.
    """
    acceptable = arguments.strict_probability(acceptable, "acceptable")
    alpha = arguments.error_rate(confidence)
    worst, best, weights = _units(scores, best_case, clusters, max_cluster_size)

    for first_look in (0, worst.size):
        upper = _bound(_gains_below, worst, weights, first_look > 0, alpha)
        lower = 1 - _bound(
            lambda x, w, t: _gains_above(x, w, 1 - t), best, weights, first_look > 0, alpha
        )
        if lower <= upper:
            break
    wealth = _running(_gains_below(worst, weights, acceptable))
    less = _p_values(wealth)[first_look:]
    greater = _p_values(_running(_gains_above(best, weights, acceptable)))[first_look:]
    p_less, p_greater = float(less.min()), float(greater.min())
    verdict = _verdict(p_less, p_greater, alpha)
    decided = np.flatnonzero(np.minimum(less, greater) <= alpha)
    weight = float(weights.mean()) if weights.size else 1.0
    return Decision(
        verdict=verdict,
        stopped_at=first_look + int(decided[0]) if decided.size else None,
        units=worst.size,
        # The search lands just outside each limit, which must not contradict the verdict.
        lower_bound=max(lower, acceptable) if verdict == "refuted" else lower,
        upper_bound=min(upper, acceptable) if verdict == "supported" else upper,
        confidence=float(confidence),
        p_less=p_less,
        p_greater=p_greater,
        more_units=_more_units(verdict, wealth[:, -1:], weight, acceptable, alpha),
    )


def _units(
    scores: ArrayLike, best_case: ArrayLike | None, clusters: Labels | None, largest: int | None
) -> tuple[Floats, Floats, Floats]:
    worst = arguments.bounded(scores, "scores", 0, 1)
    best = worst if best_case is None else arguments.bounded(best_case, "best_case", 0, 1)
    arguments.same_length("best_case", best.size, "scores", worst.size)
    _check_order(worst, best)
    index = None if clusters is None else numbered(clusters, "clusters", worst.size)
    return per_unit(worst, index, largest)[0], *per_unit(best, index, largest)


def _check_order(worst: Floats, best: Floats) -> None:
    if (best > worst + 1e-12).any():
        raise InputError("best_case is above its score. Scores count failures, so lower is better.")


def _gains_below(scores: Floats, weights: Floats | float, rate: float) -> Floats:
    """The log of each bet's factor (rows) for each unit, with x = rate + weight·(score − rate)."""
    returns: Floats = (1 - _LOWER_RATES) * (weights * (rate - scores) / (1 - rate))
    with np.errstate(divide="ignore"):  # one failure ruins the bet on a rate of 0
        return np.log1p(returns)


def _gains_above(scores: Floats, weights: Floats | float, rate: float) -> Floats:
    stakes = (_HIGHER_ODDS - 1) / (1 + (_HIGHER_ODDS - 1) * rate)
    returns: Floats = stakes * (weights * (scores - rate))
    return np.log1p(returns)


def _running(gains: Floats) -> Floats:
    """Log wealth after 0, 1, 2... units."""
    logs = np.zeros((len(gains), gains.shape[1] + 1))
    gains.cumsum(axis=1, out=logs[:, 1:])
    return logs


def _p_values(log_wealth: Floats) -> Floats:
    """One over the mean wealth, at most 1 and never quite 0."""
    wealth: Floats = np.exp(np.clip(log_wealth, -690, 690)).mean(axis=0)
    return 1 / np.maximum(wealth, 1)


def _bound(
    gains: Callable[[Floats, Floats, float], Floats],
    scores: Floats,
    weights: Floats,
    last_only: bool,
    alpha: float,
) -> float:
    """The smallest rate against which the gambler has reached 1/α."""
    # Wealth is convex along a streak of like units, so only the ends of streaks need a look.
    starts = np.flatnonzero(np.diff(scores + 1j * weights, prepend=-1))
    lengths = np.diff(starts, append=scores.size)
    scores, weights = scores[starts], weights[starts]

    def p_value(rate: float) -> float:
        looks = _p_values(_running(gains(scores, weights, rate) * lengths))
        return float(looks[-1] if last_only else looks.min())

    return search.crossing(p_value, alpha, 0.5, 0.1)


def _verdict(p_less: float, p_greater: float, alpha: float) -> Verdict:
    if p_greater <= alpha:
        return "refuted"
    return "supported" if p_less <= alpha else "undecided"


def _more_units(
    verdict: Verdict, log_wealth: Floats, weight: float, acceptable: float, alpha: float
) -> int | None:
    if verdict != "undecided":
        return 0 if verdict == "supported" else None
    # The log is concave, so clusters of mean `weight` gain at least this much however they vary.
    gain = weight * _gains_below(np.zeros(1), 1, acceptable)
    return search.smallest(lambda n: _p_values(log_wealth + n * gain)[0] <= alpha)
