"""Rank tests against controls, and how well a score tells two classes apart."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.arguments import Floats, Ints
from evalsure.stats.intervals import Interval, binomial_lower_bound, binomial_upper_bound
from evalsure.stats.units import Labels

_SMALLEST_P = 1e-300
_BATCH_CELLS = 1_000_000
_BEYOND_ANY = 1e300

_BATCHES, _BATCH = 20, 100  # of bootstrap replicates


def outranked(scores: ArrayLike) -> float:
    """The share of the other scores that the first one beats, with ties as a half."""
    ranks = _doubled_ranks(scores)
    return float(ranks[0] / (2 * (len(ranks) - 1)))


def rank_sum_p_value(units: Iterable[ArrayLike]) -> float:
    """Whether each unit's first score tends to beat its others, which are its controls.

    If it does not, it is equally likely to hold any of its unit's ranks. The distribution of the
    sum over independent units is then a convolution, exact for any ties and any number of units.
    """
    chances, observed = np.ones(1), 0
    for scores in units:
        ranks = _doubled_ranks(scores)
        chances = np.convolve(chances, np.bincount(ranks) / len(ranks))
        observed += int(ranks[0])
    return min(max(float(chances[observed:].sum()), _SMALLEST_P), 1.0)


def higher_p_value(first: Floats, second: Floats, draws: int = 9_999) -> float:
    """Whether `first` tends to be higher: Mann and Whitney's test, by random relabelling.

    Counting the real labels among the draws keeps it exact (Phipson and Smyth, 2010).
    """
    ranks = _doubled_ranks(np.concatenate((first, second)))
    observed, rng = ranks[: len(first)].sum(), np.random.default_rng(0)
    batch, reached = max(_BATCH_CELLS // len(ranks), 1), 0
    for done in range(0, draws, batch):
        drawn = rng.permuted(np.tile(ranks, (min(batch, draws - done), 1)), axis=1)
        reached += int((drawn[:, : len(first)].sum(axis=1) >= observed).sum())
    return (1 + reached) / (1 + draws)


def negatives_needed(rate: float, confidence: float) -> int:
    """With fewer, even the highest negative may lie below the threshold for `rate`."""
    return math.ceil(math.log((1 - confidence) / 4) / math.log1p(-rate))


def true_positive_rate(
    positives: Floats,
    negatives: Floats,
    rate: float,
    confidence: float,
    unscored: tuple[int, int] = (0, 0),
) -> Interval:
    """The share of positives above the score that `rate` of all negatives exceed.

    That threshold is unknown, but lies between two of the sorted negatives. Each of those, and
    each Clopper-Pearson limit at it, gets a quarter of the error allowed. With too few negatives
    there is no value, and the lower limit is 0. The limits hold whatever the `unscored` further
    positives and negatives would have scored.
    """
    from scipy.stats import binom

    if any(unscored):
        worst, best = (
            true_positive_rate(
                np.append(positives, np.full(unscored[0], score)),
                np.append(negatives, np.full(unscored[1], -score)),
                rate,
                confidence,
            )
            for score in (-_BEYOND_ANY, _BEYOND_ANY)
        )
        seen = true_positive_rate(positives, negatives, rate, confidence)
        return replace(seen, low=min(worst.low, seen.low), high=max(best.high, seen.high))

    size, tail = len(positives), (1 - confidence) / 4
    falling = np.concatenate(([np.inf], np.sort(negatives)[::-1], [-np.inf]))
    counts, exceeding = np.arange(len(negatives) + 1), binom(len(negatives), rate)
    strict = int((exceeding.cdf(counts) <= tail).sum())
    loose = int((exceeding.sf(counts) > tail).sum()) + 1
    surely, possibly = (positives > falling[strict]).sum(), (positives >= falling[loose]).sum()
    threshold = falling[math.floor(round(rate * len(negatives), 9)) + 1]
    return Interval(
        value=float((positives > threshold).mean()) if strict and size else None,
        low=binomial_lower_bound(int(surely), size, confidence=1 - tail),
        high=binomial_upper_bound(int(possibly), size, confidence=1 - tail),
        confidence=confidence,
        method="guaranteed",
        units=size,
    )


def _doubled_ranks(scores: ArrayLike) -> Ints:
    """Twice the number of lower scores, plus the number of other equal ones."""
    values = np.asarray(scores, dtype=np.float64)
    rising = np.sort(values)
    lower, no_higher = (np.searchsorted(rising, values, side) for side in ("left", "right"))
    return (lower + no_higher - 1).astype(np.int64)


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
