"""What was seen of a failure rate, from trials or from bare counts, and the bounds it gives."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from evalsure import stats
from evalsure.analysis.analysis_scores import largest_cluster, mean_scores
from evalsure.analysis.scores import Codes, Floats, Sheet
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.task import Measure


class Bounds(Protocol):
    """One-sided bounds at a fixed size. Unscored trials count against each."""

    def upper(self, confidence: float) -> float: ...

    def lower(self, confidence: float) -> float: ...

    def ceiling(self, confidence: float) -> float:
        """The upper bound had nothing failed."""


@dataclass(frozen=True, kw_only=True)
class Failures:
    trials: int  # scored
    failures: int
    unscored: int = 0
    units: int  # with a score
    planned_units: int
    rate: float | None
    graded: bool = False  # some trials failed only in part
    failed_units: float  # their total, in full-sized units, with unscored trials as failed
    relative_size: float = 1  # of the mean cluster to the largest
    max_cluster_size: int | None = None
    bounds: Bounds


@dataclass(frozen=True)
class ItemBounds:
    worst: Floats  # each item's share of failure, with unscored trials as failed
    best: Floats  # and as passed
    clusters: Codes | None
    largest: int | None

    def upper(self, confidence: float) -> float:
        return self._upper(self.worst, confidence)

    def ceiling(self, confidence: float) -> float:
        return self._upper(np.zeros_like(self.worst), confidence)

    def lower(self, confidence: float) -> float:
        return stats.lower_bound(
            self.best, clusters=self.clusters, max_cluster_size=self.largest, confidence=confidence
        )

    def sequential(self, acceptable: float, confidence: float) -> stats.Decision:
        return stats.sequential_test(
            self.worst,
            acceptable,
            best_case=self.best,
            clusters=self.clusters,
            max_cluster_size=self.largest,
            confidence=confidence,
        )

    def _upper(self, scores: Floats, confidence: float) -> float:
        return stats.upper_bound(
            scores, clusters=self.clusters, max_cluster_size=self.largest, confidence=confidence
        )


@dataclass(frozen=True)
class StoppedBounds:
    """The same under the stopping rule. Its bounds do not depend on the acceptable rate."""

    items: ItemBounds

    def upper(self, confidence: float) -> float:
        return self.items.sequential(0.5, confidence).upper_bound

    def lower(self, confidence: float) -> float:
        return self.items.sequential(0.5, confidence).lower_bound

    def ceiling(self, confidence: float) -> float:
        clean = np.zeros_like(self.items.worst)
        items = ItemBounds(clean, clean, self.items.clusters, self.items.largest)
        return items.sequential(0.5, confidence).upper_bound


@dataclass(frozen=True)
class CountBounds:
    """Counts do not say which units failed, so each bound takes the spread least kind to it."""

    most_failed: int
    fewest_failed: int
    units: int

    def upper(self, confidence: float) -> float:
        return stats.binomial_upper_bound(self.most_failed, self.units, confidence=confidence)

    def lower(self, confidence: float) -> float:
        return stats.binomial_lower_bound(self.fewest_failed, self.units, confidence=confidence)

    def ceiling(self, confidence: float) -> float:
        return stats.binomial_upper_bound(0, self.units, confidence=confidence)


def shortfall(values: Floats, measure: Measure) -> Floats:
    """How far each value is from the best possible, as a share of the range."""
    best = measure.high if measure.higher_is_better else measure.low
    return np.abs(values - best) / (measure.high - measure.low)


def failures_in(setup: Setup, sheet: Sheet, measure: Measure, rows: Codes) -> Failures:
    scores = mean_scores(sheet, measure, rows)
    largest = largest_cluster(setup, scores)
    ends = (scores.lowest, scores.highest)
    worst, best = (
        shortfall(end, measure) for end in (ends if measure.higher_is_better else ends[::-1])
    )
    trials = shortfall(sheet.values[measure.name][rows], measure)
    known, sizes = scores.known, scores.cluster_sizes
    return Failures(
        trials=int(scores.scored.sum()),
        failures=int((trials > 0).sum()),
        unscored=scores.unscored,
        units=scores.units,
        planned_units=len(sizes),
        rate=float(shortfall(scores.observed[known], measure).mean()) if len(known) else None,
        graded=bool(((trials > 0) & (trials < 1)).any()),
        failed_units=float(worst.sum()) / (largest or 1),
        relative_size=float(sizes.mean()) / largest if largest and len(sizes) else 1,
        max_cluster_size=largest,
        bounds=ItemBounds(worst, best, scores.unit if largest else None, largest),
    )


def failures_from_counts(failures: int, trials: int, units: int | None) -> Failures:
    units = trials if units is None else units
    for flag, number in (("--failures", failures), ("--units", units)):
        if number > trials:
            raise InputError(f"{flag} {number:,} is more than --trials {trials:,}. Check both.")
    most_failed = min(failures, units)
    return Failures(
        trials=trials,
        failures=failures,
        units=units,
        planned_units=units,
        rate=failures / trials,
        failed_units=most_failed,
        bounds=CountBounds(most_failed, failures * units // trials, units),
    )
