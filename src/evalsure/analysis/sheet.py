"""An evaluation's scores as arrays, with which trials depend on which.

Trials are repeats of one item if they share an id or a prompt. Items are one unit if they share
a cluster. Only units are independent.
"""

from array import array
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from evalsure.core.item import Arm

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
    duplicates: int  # ids whose prompt an earlier id already had

    def rows(self, arm: Arm = "test") -> Codes:
        return np.flatnonzero(self.arm == _ARMS[arm])

    def groups(self) -> Iterator[tuple[str, Codes]]:
        """The test trials of each group, by name. A single group is the whole, and is left out."""
        rows = self.rows()
        rows = rows[np.argsort(self.group[rows], kind="stable")]
        codes, starts = np.unique(self.group[rows], return_index=True)
        if len(codes) > 1:
            names = [self.group_names[code] or "(none)" for code in codes]
            yield from sorted(
                zip(names, np.split(rows, starts[1:]), strict=True), key=lambda g: g[0]
            )


class SheetBuilder:
    """Keeps 64-bit hashes in place of texts, so that a million trials fit in little memory."""

    def __init__(self, measures: Sequence[str]) -> None:
        self._measures = measures
        self._values = array("d")
        self._keys = array("q")
        self._arms = array("b")
        self._groups: dict[str | None, int] = {}

    def add(
        self,
        item_id: str,
        prompt: Hashable | None,
        cluster: str | None,
        arm: Arm,
        group: str | None,
        values: Sequence[float],
    ) -> None:
        """`prompt` is None where the source does not give it."""
        own = hash((item_id, arm))
        self._keys.extend(
            (
                own,
                own if prompt is None else hash((arm, prompt, "prompt")),
                own if cluster is None else hash((arm, cluster, "cluster")),
                self._groups.setdefault(group, len(self._groups)),
            )
        )
        self._arms.append(_ARMS[arm])
        self._values.extend(values)

    def build(self, *, keep_duplicates: bool) -> Sheet:
        keys = np.frombuffer(self._keys, dtype=np.int64).reshape(-1, 4)
        values = np.frombuffer(self._values).reshape(-1, len(self._measures))
        ids = codes_of(keys[:, 0])
        merged = _joined(ids, codes_of(keys[:, 1]))
        item = ids if keep_duplicates else merged
        return Sheet(
            values={name: values[:, column] for column, name in enumerate(self._measures)},
            item=item,
            unit=_joined(item, codes_of(keys[:, 2])),
            arm=np.frombuffer(self._arms, dtype=np.int8),
            group=keys[:, 3].copy(),
            group_names=list(self._groups),
            duplicates=_count(ids) - _count(merged),
        )


def codes_of(keys: NDArray[np.integer]) -> Codes:
    """Number the distinct keys 0, 1, ... in order of first appearance."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    rank = np.empty(len(first), dtype=np.int64)
    rank[np.argsort(first)] = np.arange(len(first))
    return rank[inverse]


def _count(codes: Codes) -> int:
    return int(codes.max(initial=-1)) + 1


def _joined(a: Codes, b: Codes) -> Codes:
    """The finest grouping in which rows that share a code in `a`, or one in `b`, are together."""
    for fine, coarse in ((a, b), (b, a)):
        lookup = np.empty(_count(fine), dtype=np.int64)
        lookup[fine] = coarse
        if np.array_equal(lookup[fine], coarse):
            return coarse

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes = _count(a) + _count(b)
    links = coo_array((np.ones(len(a)), (a, b + _count(a))), shape=(nodes, nodes))
    return codes_of(connected_components(links.tocsr(), directed=False)[1][a])
