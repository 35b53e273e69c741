"""From trials to one score for each item, three ways: as scored, and at both extremes."""

from dataclasses import dataclass

import numpy as np

from evalsure import stats
from evalsure.analysis.scores import Codes, Floats, Sheet, codes_of
from evalsure.core.evaluation import Setup
from evalsure.core.task import Measure


@dataclass(frozen=True)
class ItemScores:
    """Each array has one entry for each item."""

    observed: Floats  # from its scored trials; NaN if it has too few
    lowest: Floats  # with its unscored trials at the bottom of the range
    highest: Floats  # and at the top
    unit: Codes
    scored: Codes  # its number of scored trials
    planned: Codes  # and of all trials

    @property
    def known(self) -> Codes:
        return np.flatnonzero(~np.isnan(self.observed))

    @property
    def unscored(self) -> int:
        return int((self.planned - self.scored).sum())

    @property
    def units(self) -> int:
        """Those with a score."""
        return int(np.count_nonzero(np.bincount(self.unit[self.known])))

    @property
    def cluster_sizes(self) -> Codes:
        return np.bincount(self.unit)


def mean_scores(sheet: Sheet, measure: Measure, rows: Codes) -> ItemScores:
    """Repeats are averaged, so that items weigh equally."""
    total, scored, planned, unit = _sums(sheet, measure, rows)
    observed = np.divide(total, scored, out=np.full(len(total), np.nan), where=scored > 0)

    def filled(value: float) -> Floats:
        return np.clip((total + value * (planned - scored)) / planned, measure.low, measure.high)

    observed = np.clip(observed, measure.low, measure.high)  # sums can round past the ends
    return ItemScores(observed, filled(measure.low), filled(measure.high), unit, scored, planned)


def pass_scores(sheet: Sheet, measure: Measure, rows: Codes, k: int) -> ItemScores:
    """The chance that one of k samples passes. Every item must have k trials."""
    total, scored, planned, unit = _sums(sheet, measure, rows)
    passes = np.rint(total).astype(np.int64)
    enough = scored >= k
    observed = np.full(len(total), np.nan)
    # Leaving out the items that lost a sample would favour those that lose none.
    if np.array_equal(enough, scored > 0):
        observed[enough] = stats.pass_at_k(scored[enough], passes[enough], k)
    lowest = stats.pass_at_k(planned, passes, k)
    highest = stats.pass_at_k(planned, passes + planned - scored, k)
    return ItemScores(observed, lowest, highest, unit, scored, planned)


def largest_cluster(setup: Setup, scores: ItemScores) -> int | None:
    largest = max(int(scores.cluster_sizes.max(initial=1)), setup.max_cluster_size or 1)
    return largest if largest > 1 else None


def is_pass_or_fail(sheet: Sheet, measure: Measure) -> bool:
    values = sheet.values[measure.name]
    binary = bool(np.all((values == 0) | (values == 1) | np.isnan(values)))
    return binary and measure.is_rate and measure.higher_is_better


def _sums(sheet: Sheet, measure: Measure, rows: Codes) -> tuple[Floats, Codes, Codes, Codes]:
    rows = sheet.applying(measure, rows)
    item = codes_of(sheet.item[rows])
    values = sheet.values[measure.name][rows]
    known = ~np.isnan(values)
    planned = np.bincount(item)
    total = np.bincount(item[known], values[known], minlength=len(planned)).astype(np.float64)
    unit = np.empty(len(planned), dtype=np.int64)
    unit[item] = codes_of(sheet.unit[rows])
    return total, np.bincount(item[known], minlength=len(planned)), planned, unit
