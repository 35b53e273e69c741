"""Who gave which label to which row, and estimates over those rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from evalsure import stats
from evalsure.analysis.estimates import Estimate, from_interval
from evalsure.stats.agreement import clustered_kappa
from evalsure.stats.arguments import Floats, Ints

Mask = NDArray[np.bool_]
Origin = Literal["person", "model", "unknown"]
NONE = -1  # in place of a label's number
SIGNED = (-1.0, 1.0)


@dataclass(frozen=True, kw_only=True)
class Ratings:
    """Each array has an entry for every row. Labels are their positions in `labels`."""

    task: str
    ids: tuple[str, ...]
    unit: Ints
    labels: tuple[str, ...]
    raters: Mapping[str, Ints]
    origin: Origin = "unknown"  # of the raters' labels
    judge: str = ""
    verdict: Ints | None = None
    swapped: Ints | None = None  # the verdict in the other order, mapped back
    unreadable: int | None = None  # the label of unreadable verdicts, if they are kept
    positive: tuple[int, ...] = ()
    failure: int | None = None  # the label that is known to mean a failed output
    pair: tuple[int, int] | None = None  # the labels that prefer the first and the second output
    # By the name of a bias: +1 where the (first) output has the trait, −1 where it lacks it (or
    # the second has it), and 0 where the row does not tell.
    traits: Mapping[str, Ints] = field(default_factory=dict)

    @property
    def units(self) -> int:
        return len(np.unique(self.unit))

    def readable(self, verdicts: Ints) -> Ints:
        """Kept or not, an unreadable verdict neither flags a row nor prefers an output."""
        return np.where(verdicts == self.unreadable, NONE, verdicts)

    @cached_property
    def votes(self) -> Ints:
        """As [rows, labels]."""
        votes = np.zeros((len(self.ids), max(len(self.labels), 2)), np.int64)
        for given in self.raters.values():
            rows = np.flatnonzero(given != NONE)
            votes[rows, given[rows]] += 1
        return votes

    @cached_property
    def labelled(self) -> Mask:
        return np.asarray(self.votes.any(1))

    @cached_property
    def majority(self) -> Ints:
        """The label given most often, or none if two share the lead."""
        leaders = (self.votes == self.votes.max(1, keepdims=True)).sum(1)
        return np.where(leaders == 1, self.votes.argmax(1), NONE)


@dataclass(frozen=True)
class Estimator:
    """Makes the estimates about one rater or set of raters."""

    ratings: Ratings
    system: str
    confidence: float
    group: str | None = None

    def mean(
        self, name: str, scores: Floats, rows: Mask, span: tuple[float, float] = (0, 1)
    ) -> Estimate:
        """The guaranteed interval holds whatever the unscored (NaN) rows would have been."""
        values, unit = scores[rows], self.ratings.unit[rows]
        missing = np.isnan(values)
        largest = int(np.bincount(unit).max(initial=1))
        interval = partial(stats.interval, clusters=unit, range=span, confidence=self.confidence)
        lowest, highest = (np.where(missing, end, values) for end in span)
        lower = interval(lowest)
        upper = interval(highest) if missing.any() else lower
        value = None if missing.all() else float(values[~missing].mean())
        found = stats.Interval(value, lower.low, upper.high, self.confidence, "guaranteed", 0)
        extremes = (float(lowest.mean()), float(highest.mean())) if missing.any() else None
        return self.of(name, found, rows & ~np.isnan(scores), rows, span).model_copy(
            update={
                "unscored_range": extremes,
                "max_cluster_size": largest if largest > 1 else None,
            }
        )

    def kappa(self, first: Ints, second: Ints, rows: Mask) -> Estimate:
        both = rows & (first != NONE) & (second != NONE)
        unit = self.ratings.unit[both]
        if len(np.unique(unit)) < len(unit):
            found = clustered_kappa(first[both], second[both], unit, self.confidence)
        else:
            table = np.zeros((self.ratings.votes.shape[1],) * 2, np.int64)
            np.add.at(table, (first[both], second[both]), 1)
            found = stats.cohens_kappa(table, confidence=self.confidence)
        return self.of("kappa", found, both, rows, SIGNED)

    def agreement(self, name: str, first: Ints, second: Ints, rows: Mask) -> Estimate:
        scores = np.where((first == NONE) | (second == NONE), np.nan, first == second)
        return self.mean(name, scores, rows)

    def of(
        self, name: str, found: stats.Interval, scored: Mask, rows: Mask, span: tuple[float, float]
    ) -> Estimate:
        return from_interval(
            found,
            system=self.system,
            task=self.ratings.task,
            name=name,
            group=self.group,
            confidence=self.confidence,
            trials=int(scored.sum()),
            items=int(scored.sum()),
            units=len(np.unique(self.ratings.unit[scored])),
            unscored=int((rows & ~scored).sum()),
            range=span,
            higher_is_better=True,
        )


def neutral(estimate: Estimate) -> Estimate:
    return estimate.model_copy(update={"neutral": True})
