"""Intervals for means of losses and log-probabilities, which have no bounds to build one on."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev

from evalsure.interpret.features import Mean

FEWEST = 5  # below this, Student's interval rests wholly on normality


def mean_of(values: Sequence[float], confidence: float, floor: float = -math.inf) -> Mean:
    from scipy.special import stdtrit

    mean, number = fmean(values), len(values)
    if number < FEWEST:
        return Mean(value=mean, low=None, high=None)
    reach = float(stdtrit(number - 1, (1 + confidence) / 2)) * stdev(values) / math.sqrt(number)
    return Mean(value=mean, low=max(mean - reach, min(floor, mean)), high=mean + reach)
