"""An evaluation's scores as arrays, with which trials depend on which.

Only units are independent. `core.units` says which trials are one item, and which items one unit.
"""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from evalsure import stats
from evalsure.core.evaluation import ScoreRow, Setup
from evalsure.core.item import Arm, Spellings, label_key
from evalsure.core.task import Measure
from evalsure.core.twins import Codes
from evalsure.core.units import (
    BATCH,
    UnitFinder,
    Units,
    codes_of,
    count,
    joined_on,
)
from evalsure.stats.arguments import Floats

_ARMS = {arm: code for code, arm in enumerate(get_args(Arm))}


@dataclass(frozen=True)
class ScoreTable:
    """Each array has one entry for each trial. Codes count up in order of first appearance."""

    values: dict[str, Floats]  # by measure; NaN is unscored
    item: Codes
    unit: Codes
    arm: NDArray[np.int8]
    group: Codes
    group_names: list[str | None]
    keys: NDArray[np.void]
    ids: Sequence[str]
    found: Units | None = None  # how the units of its source came about
    # By partial measure, the trials that it applies to.
    applies: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)

    def rows(self, arm: Arm = "test") -> Codes:
        return np.flatnonzero(self.arm == _ARMS[arm])

    def applying(self, measure: Measure, rows: Codes) -> Codes:
        """Those of `rows` that the measure applies to."""
        if measure.name not in self.applies:
            return rows
        kept: Codes = rows[self.applies[measure.name][rows]]
        return kept

    def groups(self) -> list[tuple[str, Codes]]:
        """The test trials of each group, by name. A single group is the whole, and is left out."""
        found = sorted(self.all_groups(), key=lambda group: group[0])
        return found if len(found) > 1 else []

    def all_groups(self) -> Iterator[tuple[str, Codes]]:
        rows = self.rows()
        rows = rows[np.argsort(self.group[rows], kind="stable")]
        codes, starts = np.unique(self.group[rows], return_index=True)
        names = (self.group_names[code] or "(none)" for code in codes)
        return zip(names, np.split(rows, starts[1:]), strict=False)

    def group_named(self, name: str) -> str | None:
        """The spelling here of a group that has test trials, whatever the case and spacing."""
        key = label_key(name)
        return next((own for own, _ in self.all_groups() if label_key(own) == key), None)

    def rows_of(self, group: str) -> Codes | None:
        """The test trials of a group, whatever the case and spacing of its name."""
        key = label_key(group)
        return next((rows for own, rows in self.all_groups() if label_key(own) == key), None)

    def duplicates(self) -> int:
        """Ids whose prompt an earlier id already had."""
        return len(np.unique(self.keys["id"])) - count(self.item)

    def as_published(self) -> "ScoreTable":
        """With identical prompts under different ids kept apart."""
        item = codes_of(self.keys["id"])
        return replace(self, item=item, unit=joined_on(item, self.keys, "cluster"))


def build_table(
    rows: Iterable[ScoreRow], measures: Sequence[str], setup: Setup | None = None
) -> ScoreTable:
    values, arms, groups = array("d"), array("b"), array("q")
    names: dict[str | None, int] = {}
    ids: list[str] = []
    spellings, rows = Spellings(), iter(rows)
    finder = UnitFinder(stated_only=setup is not None and _states_its_units(setup))
    while batch := [*islice(rows, BATCH)]:
        named, prompts, targets, clusters, armed, grouped, scores = zip(*batch, strict=True)
        finder.add_columns(named, prompts, targets, clusters, armed)
        ids += named
        arms.extend(map(_ARMS.__getitem__, armed))
        groups.extend([names.setdefault(spellings[group], len(names)) for group in grouped])
        values.extend(chain.from_iterable(scores))
    table = np.frombuffer(values).reshape(len(ids), len(measures))
    found = finder.units()
    return ScoreTable(
        values={name: table[:, column] for column, name in enumerate(measures)},
        item=found.item,
        unit=found.unit,
        arm=np.frombuffer(arms, dtype=np.int8),
        group=np.frombuffer(groups, dtype=np.int64),
        group_names=list(names),
        keys=found.keys,
        ids=ids,
        found=found,
    )


def _states_its_units(setup: Setup) -> bool:
    """A published score must not move. A scenario's draws are independent, however alike."""
    drawn = setup.engagement and "available" not in setup.fingerprint.get("task", {})
    return setup.units_as_stated or setup.published or bool(drawn) or setup.check.distinct_items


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


def mean_scores(table: ScoreTable, measure: Measure, rows: Codes) -> ItemScores:
    """Repeats are averaged, so that items weigh equally."""
    total, scored, planned, unit = _sums(table, measure, rows)
    observed = np.divide(total, scored, out=np.full(len(total), np.nan), where=scored > 0)

    def filled(value: float) -> Floats:
        return np.clip((total + value * (planned - scored)) / planned, measure.low, measure.high)

    observed = np.clip(observed, measure.low, measure.high)  # sums can round past the ends
    return ItemScores(observed, filled(measure.low), filled(measure.high), unit, scored, planned)


def pass_scores(table: ScoreTable, measure: Measure, rows: Codes, k: int) -> ItemScores:
    """The chance that one of k samples passes. Every item must have k trials."""
    total, scored, planned, unit = _sums(table, measure, rows)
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


def weighted(setup: Setup, scores: ItemScores) -> tuple[ItemScores, int | None]:
    """The scores whose mean is wanted, and the most of them that a unit can hold."""
    if not setup.equal_clusters:
        return scores, largest_cluster(setup, scores)

    def total(values: Floats | Codes) -> Floats:
        return np.bincount(scores.unit, values).astype(np.float64)

    sizes, known = scores.cluster_sizes, total(~np.isnan(scores.observed) * 1.0)
    observed = total(np.nan_to_num(scores.observed)) / np.where(known, known, np.nan)
    least, most = scores.lowest.min(initial=np.inf), scores.highest.max(initial=-np.inf)
    means = (observed, total(scores.lowest) / sizes, total(scores.highest) / sizes)
    observed, lowest, highest = (np.clip(each, least, most) for each in means)  # sums round
    scored, planned = (total(each).astype(np.int64) for each in (scores.scored, scores.planned))
    return ItemScores(observed, lowest, highest, np.arange(len(sizes)), scored, planned), None


def is_pass_or_fail(table: ScoreTable, measure: Measure) -> bool:
    values = table.values[measure.name]
    binary = bool(np.all((values == 0) | (values == 1) | np.isnan(values)))
    return binary and measure.is_rate and measure.higher_is_better


def _sums(table: ScoreTable, measure: Measure, rows: Codes) -> tuple[Floats, Codes, Codes, Codes]:
    rows = table.applying(measure, rows)
    item = codes_of(table.item[rows])
    values = table.values[measure.name][rows]
    known = ~np.isnan(values)
    planned = np.bincount(item)
    total = np.bincount(item[known], values[known], minlength=len(planned)).astype(np.float64)
    unit = np.empty(len(planned), dtype=np.int64)
    unit[item] = codes_of(table.unit[rows])
    return total, np.bincount(item[known], minlength=len(planned)), planned, unit
