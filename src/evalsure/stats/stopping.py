"""Tests that may be read after every unit: of a failure rate, of a margin, and on a suite.

For "the failure rate is at most ε", two gamblers stake on the rate being lower, and higher,
than ε. Each splits 1 among four other rates r, and a unit of score x multiplies that part by
x·r/ε + (1 − x)(1 − r)/(1 − ε). By Ville's inequality, a gambler who is wrong ever reaches 1/α
with chance at most α. Margins and suites differ in their stakes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import anytime, arguments, numerics
from evalsure.stats.arguments import Floats, Ints
from evalsure.stats.units import Labels, Sample, Units, numbered

Verdict = Literal["supported", "refuted", "undecided"]

RATE_STAKES = (1, 3 / 4, 1 / 2, 1 / 4)  # 1 − r/ε, for the rates below ε
_HIGHER_ODDS = (1.5, 2, 4, 10)  # as multiples of the odds of ε
MARGIN_STAKES = (0.9, 0.6, 0.4, 0.2, 0.1, 0.05)
SUITE_STAKES = RATE_STAKES, anytime.STAKES  # to support and to refute a rate on a suite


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
        self._below = anytime.Bet(acceptable, RATE_STAKES, self._alpha, self._largest)
        stakes = refuting_stakes(acceptable)
        self._above = anytime.Bet(1 - acceptable, stakes, self._alpha, self._largest)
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
        self._below.add(size * float(scores[0]), size)
        self._above.add(size * (1 - float(scores[-1])), size)
        self._items += size
        self.units += 1
        if self.verdict == "undecided" and (self._above.won or self._below.won):
            self.verdict = "refuted" if self._above.won else "supported"
        return self.verdict

    @property
    def more_units(self) -> int | None:
        """Further clean units that would certify: 0 once supported, None once refuted."""
        weight = self._items / (self.units * self._largest) if self.units else 1.0
        logs = np.array(self._below.logs)
        return _more_units(self.verdict, logs, weight, self._acceptable, self._alpha)


@dataclass(frozen=True)
class Decision:
    """A verdict, with one-sided bounds and p-values that hold wherever the run was stopped."""

    verdict: Verdict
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
    """Read the rule of `StoppingRule` after the last of these items' failure scores.

    `scores` counts unscored trials as failed and `best_case` counts them as passed. Give the
    `max_cluster_size` of the whole task, as the part that has run may lack its largest cluster.

    Their order does not matter: a file sorted with its easy items first must not certify on them.
    """
    acceptable = arguments.strict_probability(acceptable, "acceptable")
    alpha = arguments.error_rate(confidence)
    worst, best = _units(scores, best_case, clusters, max_cluster_size)
    below = _bet_below(worst, acceptable)
    p_less, p_greater = anytime.p_value(below), anytime.p_value(_bet_above(best, acceptable))
    verdict = _verdict(p_less, p_greater, alpha)
    upper = numerics.crossing(lambda t: anytime.p_value(_bet_below(worst, t)), alpha, 0.5, 0.1)
    lower = 1 - numerics.crossing(
        lambda t: anytime.p_value(_bet_above(best, 1 - t)), alpha, 0.5, 0.1
    )
    weight = worst.relative_size if worst.number else 1.0
    return Decision(
        verdict=verdict,
        units=worst.number,
        # The search lands just outside each limit, which must not contradict the verdict.
        lower_bound=max(lower, acceptable) if verdict == "refuted" else lower,
        upper_bound=min(upper, acceptable) if verdict == "supported" else upper,
        confidence=float(confidence),
        p_less=p_less,
        p_greater=p_greater,
        more_units=_more_units(verdict, below, weight, acceptable, alpha),
    )


def refuting_stakes(rate: float) -> list[float]:
    """For a bet that the share of passes is below 1 − `rate`."""
    return [rate * (times - 1) / (1 + (times - 1) * rate) for times in _HIGHER_ODDS]


def stakes_for(limit: float, *, margin: bool, suite: bool) -> Sequence[Sequence[float]]:
    """Those of the bet that supports a claim, and of the one that refutes it."""
    if margin:
        return MARGIN_STAKES, MARGIN_STAKES
    return SUITE_STAKES if suite else (RATE_STAKES, refuting_stakes(limit))


def margin_bound(
    gains: Floats, clusters: Labels | None, largest: int | None, confidence: float
) -> float:
    """The lower bound on the mean of `gains`, from −1 to 1, wherever the run was stopped."""
    units = Sample.of(-gains, clusters, (-1, 1), largest).units
    return 1 - 2 * anytime.upper(units, arguments.error_rate(confidence), MARGIN_STAKES)


def suite_limits(limit: float, totals: Floats, sizes: Ints, items: int) -> Floats:
    """Before each unit, what the items left must average for the suite's mean to be `limit`."""
    still: Floats = items * limit - (totals.cumsum() - totals)
    return np.asarray(still / (items - (sizes.cumsum() - sizes)), np.float64)


def suite_bound(
    scores: Floats,
    clusters: Ints,
    left: int,
    largest: int,
    confidence: float | None,
    stakes: Sequence[float] = MARGIN_STAKES,
) -> float:
    """The upper bound on the mean of a suite: these scores from 0 to 1, and `left` more.

    With a `confidence`, the clusters are numbered in the random order in which they ran.
    Without one, the items left count at their worst.
    """
    items = len(scores) + left
    certain = round((float(scores.sum()) + left) / items, 12) if items else 1.0
    if not (left and confidence and len(scores)):
        return certain
    sizes, totals = np.bincount(clusters), np.bincount(clusters, scores).astype(np.float64)

    def p_value(limit: float) -> float:
        t = np.minimum(suite_limits(limit, totals, sizes, items), anytime.NEARLY_ONE)
        payoffs = np.maximum((sizes * t - totals) / (1 - t) / largest, -1)
        with np.errstate(divide="ignore"):
            return anytime.p_value(np.log1p(np.outer(stakes, payoffs)).sum(axis=1))

    alpha = arguments.error_rate(confidence)
    return min(certain, numerics.crossing(p_value, alpha, 0.5, 0.1))


def _units(
    scores: ArrayLike, best_case: ArrayLike | None, clusters: Labels | None, largest: int | None
) -> tuple[Units, Units]:
    worst = arguments.bounded(scores, "scores", 0, 1)
    best = worst if best_case is None else arguments.bounded(best_case, "best_case", 0, 1)
    arguments.same_length("best_case", best.size, "scores", worst.size)
    _check_order(worst, best)
    index = None if clusters is None else numbered(clusters, "clusters", worst.size)
    units = Sample.of(worst, index, (0, 1), largest).units
    return units, units if best is worst else Sample.of(best, index, (0, 1), largest).units


def _one_unit(score: float, weight: float) -> Units:
    return Units(np.array([score]), np.array([weight]), np.array([1]))


def _check_order(worst: Floats, best: Floats) -> None:
    if (best > worst + 1e-12).any():
        raise InputError("best_case is above its score. Scores count failures, so lower is better.")


def _bet_below(units: Units, rate: float) -> Floats:
    return anytime.bet_below(units, rate, RATE_STAKES)


def _bet_above(units: Units, rate: float) -> Floats:
    return anytime.log_wealth(units, (units.means - rate) / rate, refuting_stakes(rate))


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
    gain = weight * _bet_below(_one_unit(0, 1), acceptable)
    return numerics.smallest(lambda n: anytime.p_value(log_wealth + n * gain) <= alpha)
