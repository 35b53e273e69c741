"""How well a score tells two classes apart."""

from collections.abc import Hashable

import numpy as np
from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.arguments import Floats, Ints
from evalsure.stats.intervals import Interval
from evalsure.stats.units import Labels

_BATCHES, _BATCH = 20, 100  # of bootstrap replicates


def auroc(
    scores: ArrayLike,
    positive: ArrayLike,
    *,
    groups: Labels | None = None,
    clusters: Labels | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> Interval:
    """The chance that a positive item outscores a negative one, with ties as a half.

    With `groups`, only pairs within a group count. The interval is approximate: a percentile
    bootstrap that redraws each class's clusters. It is widened where that would collapse, so that
    perfect separation gives the exact limit for as many disjoint pairs as the smaller class has.
    """
    values = arguments.bounded(scores, "scores", -np.inf, np.inf)
    marks = arguments.bounded(positive, "positive", 0, 1)
    arguments.same_length("scores", len(values), "positive", len(marks))
    if not np.isin(marks, (0, 1)).all():
        raise InputError("positive holds a fraction. Give true or false for each item.")
    tail, size = arguments.error_rate(confidence) / 2, len(values)
    group = np.zeros(size, np.int64) if groups is None else _codes(groups, "groups", size)
    unit = np.arange(size) if clusters is None else _codes(clusters, "clusters", size)
    rng = np.random.default_rng(arguments.count(seed, "seed"))

    paired = np.isin(group, group[marks == 1]) & np.isin(group, group[marks == 0])
    if not paired.any():
        return Interval(None, 0.0, 1.0, float(confidence), "bootstrap", 0)
    values, marks, group = values[paired], marks[paired], group[paired]
    unit = np.unique(unit[paired], return_inverse=True)[1]
    (value,) = _weighted(values, marks, group, np.ones((1, len(values)))).tolist()

    # A cluster is positive, negative or mixed, and is redrawn among its kind.
    kinds = np.bincount(unit, marks) / np.bincount(unit)
    kinds[(kinds > 0) & (kinds < 1)] = 0.5
    batches = (_redrawn(kinds, rng)[:, unit] for _ in range(_BATCHES))
    replicates = np.concatenate([_weighted(values, marks, group, each) for each in batches])
    low, high = np.quantile(replicates, (tail, 1 - tail)).tolist()
    sure = tail ** (1 / int(min((kinds > 0).sum(), (kinds < 1).sum())))
    low, high = min(low, value * sure), max(high, 1 - (1 - value) * sure)
    return Interval(value, low, high, float(confidence), "bootstrap", len(kinds))


def _codes(labels: Labels, name: str, size: int) -> Ints:
    seen: dict[Hashable, int] = {}
    try:
        codes = [seen.setdefault(label, len(seen)) for label in labels]
    except TypeError:
        raise InputError(f"{name} must hold one hashable label for each item.") from None
    arguments.same_length("scores", size, name, len(codes))
    return np.array(codes, dtype=np.int64)


def _redrawn(kinds: Floats, rng: np.random.Generator) -> Floats:
    """How often each unit is drawn, as [replicates, units]."""
    times = np.empty((_BATCH, len(kinds)))
    for kind, number in zip(*np.unique(kinds, return_counts=True), strict=True):
        times[:, kinds == kind] = rng.multinomial(number, np.full(number, 1 / number), _BATCH)
    return times


def _weighted(values: Floats, marks: Floats, group: Ints, weights: Floats) -> Floats:
    """The AUROC under each row of weights [rows, items] that leaves a pair."""
    wins, pairs = np.zeros(len(weights)), np.zeros(len(weights))
    for code in np.unique(group):
        ups, downs = (np.flatnonzero((group == code) & (marks == mark)) for mark in (1, 0))
        downs = downs[np.argsort(values[downs])]
        below = np.pad(weights[:, downs].cumsum(1), ((0, 0), (1, 0)))
        under = np.searchsorted(values[downs], values[ups], "left")
        level = np.searchsorted(values[downs], values[ups], "right")
        wins += (weights[:, ups] * (below[:, under] + below[:, level])).sum(1) / 2
        pairs += weights[:, ups].sum(1) * below[:, -1]
    return wins[pairs > 0] / pairs[pairs > 0]
