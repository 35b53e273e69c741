"""Paired differences, and error control over many of them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from evalsure.stats import approximate, arguments
from evalsure.stats.intervals import Interval, interval_of, p_value_of
from evalsure.stats.planning import detectable_difference
from evalsure.stats.units import Labels, Sample


@dataclass(frozen=True)
class Difference(Interval):
    """B − A. The last two fields are None with fewer than two units."""

    p_value: float  # two-sided
    p_less: float  # small if the difference is below the null
    p_greater: float  # small if it is above
    sd: float | None  # of a unit's difference: the cluster-robust standard error × √units
    detectable: float | None  # roughly what `guaranteed` finds with 80% power; None if `anytime`


def difference(
    a: ArrayLike,
    b: ArrayLike,
    *,
    null: float = 0,
    clusters: Labels | None = None,
    range: tuple[float, float] = (0, 1),
    confidence: float = 0.95,
    method: str = "guaranteed",
    max_cluster_size: int | None = None,
) -> Difference:
    """The mean of `b` − `a` over the same items, with p-values against a difference of `null`.

    `range` is that of the scores; the other arguments are those of `interval`. `p_value` is below
    1 − confidence just when the interval excludes `null`. To show that `b` is no worse by more
    than a margin, read `p_greater` at null=−margin, or `p_less` at null=+margin if lower is better.
    """
    low, high = arguments.ends(range)
    first, second = arguments.bounded(a, "a", low, high), arguments.bounded(b, "b", low, high)
    arguments.same_length("a", first.size, "b", second.size)
    sample = Sample.of(second - first, clusters, (low - high, high - low), max_cluster_size)
    found, units = interval_of(sample, confidence, method), sample.units
    less, greater = (p_value_of(sample, null, side, method) for side in ("less", "greater"))
    sd = detectable = None
    if found.units > 1:
        sd = approximate.standard_error(units) * math.sqrt(found.units) * 2 * (high - low)
    if sd is not None and method != "anytime":
        detectable = detectable_difference(
            found.units, sd, confidence=confidence, range=range, relative_size=units.relative_size
        )
    return Difference(
        **vars(found),
        p_value=min(2 * min(less, greater), 1.0),
        p_less=less,
        p_greater=greater,
        sd=sd,
        detectable=detectable,
    )


def holm(p_values: ArrayLike) -> list[float]:
    """Holm's adjusted p-values, in the order given. They hold under any dependence."""
    raw = arguments.bounded(p_values, "p_values", 0, 1)
    order = raw.argsort()
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(raw.size, 0, -1))
    return [min(p, 1.0) for p in adjusted.tolist()]
