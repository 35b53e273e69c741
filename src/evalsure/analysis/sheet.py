"""An evaluation's scores as arrays, with which trials depend on which.

Trials are repeats of one item if they share an id or a prompt. Items are one unit if they share
a cluster. Only units are independent.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from evalsure.core.evaluation import ScoreRow
from evalsure.core.item import Arm
from evalsure.core.labels import Spellings, label_key
from evalsure.core.task import Measure

Floats = NDArray[np.float64]
Codes = NDArray[np.int64]

_ARMS = {arm: code for code, arm in enumerate(get_args(Arm))}
# Hashes that stand for texts, so that a million trials fit in little memory. 0 is "not given".
_KEYS = np.dtype([(name, np.int64) for name in ("id", "prompt", "target", "cluster")])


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
        return replace(self, item=item, unit=_joined_on(item, self.keys, "cluster"))


def build_sheet(rows: Iterable[ScoreRow], measures: Sequence[str]) -> Sheet:
    values, hashes, arms, groups = array("d"), array("q"), array("b"), array("q")
    names: dict[str | None, int] = {}
    ids, spellings = [], Spellings()
    for item_id, prompt, target, cluster, arm, group, scores in rows:
        hashes.extend(
            (
                hash((arm, item_id)),
                0 if prompt is None else hash((arm, prompt)),
                hash(target) if target else 0,
                hash((arm, cluster)) if isinstance(cluster, str) else 0,
            )
        )
        ids.append(item_id)
        arms.append(_ARMS[arm])
        groups.append(names.setdefault(spellings[group], len(names)))
        values.extend(scores)
    keys = np.frombuffer(hashes, dtype=_KEYS)
    table = np.frombuffer(values).reshape(len(ids), len(measures))
    item = _joined_on(codes_of(keys["id"]), keys, "prompt")
    return Sheet(
        values={name: table[:, column] for column, name in enumerate(measures)},
        item=item,
        unit=_joined_on(item, keys, "cluster"),
        arm=np.frombuffer(arms, dtype=np.int8),
        group=np.frombuffer(groups, dtype=np.int64),
        group_names=list(names),
        keys=keys,
        ids=ids,
    )


def codes_of(keys: NDArray[np.integer]) -> Codes:
    """Number the distinct keys 0, 1, ... in order of first appearance."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    rank = np.empty(len(first), dtype=np.int64)
    rank[np.argsort(first)] = np.arange(len(first))
    return rank[inverse]


def count(codes: Codes) -> int:
    return int(codes.max(initial=-1)) + 1


def _joined_on(codes: Codes, keys: NDArray[np.void], name: str) -> Codes:
    given = keys[name] != 0
    if not given.any():
        return codes
    return joined(codes, codes_of(np.where(given, keys[name], ~keys["id"])))


def joined(a: Codes, b: Codes) -> Codes:
    """The finest grouping in which rows that share a code in `a`, or one in `b`, are together."""
    for fine, coarse in ((a, b), (b, a)):
        lookup = np.empty(count(fine), dtype=np.int64)
        lookup[fine] = coarse
        if np.array_equal(lookup[fine], coarse):
            return coarse

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes = count(a) + count(b)
    links = coo_array((np.ones(len(a)), (a, b + count(a))), shape=(nodes, nodes))
    return codes_of(connected_components(links.tocsr(), directed=False)[1][a])
