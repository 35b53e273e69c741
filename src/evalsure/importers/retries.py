"""Which rows of a table count, where some items have more rows than others.

Averaging an item's rows is fair only if their number was fixed beforehand. An item that is asked
until it passes always averages above its chance of passing.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalsure.analysis.scores import Codes, Floats

Mask = NDArray[np.bool_]

_CHANCE = 0.05  # of so clean a pattern, if the number of rows had nothing to do with the outcome
_Z = 2.6


class Counted(NamedTuple):
    kept: Mask
    retries: int  # scored rows that are left out
    replaced: int  # failed calls that a later row stands in for


def counted_rows(item: Codes, merit: Floats) -> Counted:
    """`merit` has a column for each measure: 1 is its best score, 0 its worst, NaN unscored."""
    totals, scored = np.bincount(item), ~np.isnan(merit).all(axis=1)
    kept = np.ones(len(item), dtype=bool)
    if totals.min() == totals.max() or not scored.any():
        return Counted(kept, 0, 0)
    counts = np.bincount(item[scored], minlength=len(totals))
    whole = totals[counts == totals]
    planned = int(np.bincount(whole).argmax() if len(whole) else totals.min())
    for values in merit.T:
        known = ~np.isnan(values)
        if (first := _unprompted(item[known], values[known])) is not None:
            kept[known] = first
            planned = int(np.bincount(item[known][first]).max())
            break
    retries = int((~kept).sum())
    # A failed call is replaced if its item went on to have more rows than were planned.
    spare = np.bincount(item[kept], minlength=len(totals)) - planned
    failed = np.flatnonzero(~scored & (_positions(item) < totals[item] - 1))
    replaced = failed[_positions(item[failed]) < spare[item[failed]]]
    kept[replaced] = False
    return Counted(kept, retries, len(replaced))


def _positions(item: Codes) -> Codes:
    """Each row's number among those of its item, from 0."""
    order = np.argsort(item, kind="stable")
    positions = np.empty(len(item), dtype=np.int64)
    positions[order] = np.arange(len(item)) - np.searchsorted(item[order], item[order])
    return positions


def _unprompted(item: Codes, values: Floats) -> Mask | None:
    """The rows that every item got whatever it scored, or None if no outcome led to more."""
    _, item, counts = np.unique(item, return_inverse=True, return_counts=True)
    if not len(counts) or (fewest := counts.min()) == counts.max():
        return None
    more: Mask = counts > fewest
    first: Mask = _positions(item) < fewest
    early = np.bincount(item[first], values[first]) / fewest
    if _only_the_worse(early, more):
        return first
    if fewest == 1 and _ends_at_a_pass(item, values, more):
        # The rows are not in the order in which they were made, but the first was a failure.
        order = np.argsort(values, kind="stable")
        first[order] = _positions(item[order]) == 0
        return first
    spread = np.ptp(early) > 0
    related = spread and abs(np.corrcoef(early, counts)[0, 1]) * math.sqrt(len(counts)) > _Z
    return first if related else None


def _only_the_worse(scores: Floats, more: Mask) -> bool:
    """Whether all the items with more rows did worse than the others, beyond chance."""
    worse = scores < scores[~more].mean()
    if not worse[more].all():
        return False
    drawn = np.arange(more.sum())
    return bool(np.prod((worse.sum() - drawn) / (len(scores) - drawn)) <= _CHANCE)


def _ends_at_a_pass(item: Codes, values: Floats, more: Mask) -> bool:
    """Whether the items with several rows pass at most once, while the rest mostly pass."""
    passes = np.bincount(item, values == 1)
    if not np.isin(values, (0, 1)).all() or passes[more].max() > 1 or passes[~more].mean() <= 0.5:
        return False
    return _only_the_worse(np.where(more, 0, passes), more)
