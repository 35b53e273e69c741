"""The unweighted mean of fixed groups, such as a benchmark's subjects."""

import math

import numpy as np
from numpy.typing import ArrayLike

from evalsure.stats import approximate, arguments
from evalsure.stats.intervals import Interval, interval, interval_of
from evalsure.stats.numerics import normal_quantile
from evalsure.stats.units import Labels, Sample, numbered


def macro_average(
    scores: ArrayLike,
    groups: Labels,
    *,
    clusters: Labels | None = None,
    range: tuple[float, float] = (0, 1),
    confidence: float = 0.95,
    method: str = "guaranteed",
    max_cluster_size: int | None = None,
) -> Interval:
    """The mean of the groups' means. The other arguments are those of `interval`.

    `normal` adds the groups' variances, so no cluster should span two of them. The other methods
    average limits that hold for all groups at once, which is wide when groups are many.
    """
    low, high = arguments.ends(range)
    values = arguments.bounded(scores, "scores", low, high)
    group = numbered(groups, "groups", values.size)
    unit = (
        np.arange(values.size) if clusters is None else numbered(clusters, "clusters", len(group))
    )
    if not values.size:
        return interval(values, range=range, confidence=confidence, method=method)
    members = np.split(group.argsort(kind="stable"), np.bincount(group).cumsum()[:-1])
    samples = [Sample.of(values[rows], unit[rows], range, max_cluster_size) for rows in members]
    value = float(np.mean([values[rows].mean() for rows in members]))
    alpha = arguments.error_rate(confidence)
    if method == "normal":
        errors = [approximate.standard_error(sample.units) for sample in samples]
        reach = -normal_quantile(alpha / 2) * (high - low) * math.hypot(*errors) / len(samples)
        least, most = value - reach, value + reach
    else:
        each = [interval_of(sample, 1 - alpha / len(samples), method) for sample in samples]
        least, most = np.mean([(one.low, one.high) for one in each], axis=0).tolist()
    units = int(unit.max()) + 1
    return Interval(value, max(least, low), min(most, high), float(confidence), method, units)
