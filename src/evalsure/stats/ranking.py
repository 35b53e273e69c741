"""Exact rank tests against controls, and true positives at a low false-positive rate."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from evalsure.stats.arguments import Floats, Ints
from evalsure.stats.binomial import binomial_lower_bound, binomial_upper_bound
from evalsure.stats.intervals import Interval

_SMALLEST_P = 1e-300
_BATCH_CELLS = 1_000_000
_BEYOND_ANY = 1e300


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
