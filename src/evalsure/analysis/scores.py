"""An evaluation's scores as arrays, with which trials depend on which.

Only units are independent. `core.units` says which trials are one item, and which items one unit.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from evalsure.core.evaluation import ScoreRow, Setup
from evalsure.core.item import Arm
from evalsure.core.labels import Spellings, label_key
from evalsure.core.task import Measure
from evalsure.core.units import BATCH, OF_DISTINCT_FACTS, UnitFinder, Units, joined_on
from evalsure.core.units import codes_of as codes_of
from evalsure.core.units import count as count
from evalsure.core.units import joined as joined

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

_ARMS = {arm: code for code, arm in enumerate(get_args(Arm))}


@dataclass(frozen=True)
class Sheet:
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

    def rows(self, arm: Arm = "test") -> Codes:
        return np.flatnonzero(self.arm == _ARMS[arm])

    def applying(self, measure: Measure, rows: Codes) -> Codes:
        """Those of `rows` that the measure applies to."""
        if measure.only_target is None:
            return rows
        kept: Codes = rows[self.keys["target"][rows] == hash((measure.only_target,))]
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

    def as_published(self) -> "Sheet":
        """With identical prompts under different ids kept apart."""
        item = codes_of(self.keys["id"])
        return replace(self, item=item, unit=joined_on(item, self.keys, "cluster"))


def build_sheet(
    rows: Iterable[ScoreRow], measures: Sequence[str], setup: Setup | None = None
) -> Sheet:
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
    return Sheet(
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
    return (
        setup.units_as_stated
        or setup.published
        or bool(drawn)
        or setup.supplement in OF_DISTINCT_FACTS
    )
