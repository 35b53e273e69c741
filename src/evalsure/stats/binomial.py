"""Rates from counts of independent units, where the Gaffke bound is Clopper-Pearson's."""

import math

from evalsure.stats import arguments, gaffke
from evalsure.stats.intervals import Interval, interval_of
from evalsure.stats.numerics import beta_above
from evalsure.stats.units import Sample


def binomial_interval(
    events: int, units: int, *, confidence: float = 0.95, method: str = "guaranteed"
) -> Interval:
    """`interval` for `events` ones among `units` scores of 0 or 1."""
    return interval_of(Sample.of_counts(events, units), confidence, method)


def binomial_upper_bound(events: int, units: int, *, confidence: float = 0.95) -> float:
    """The one-sided Clopper-Pearson upper bound."""
    return gaffke.upper(Sample.of_counts(events, units).units, arguments.error_rate(confidence))


def binomial_lower_bound(events: int, units: int, *, confidence: float = 0.95) -> float:
    """The one-sided Clopper-Pearson lower bound."""
    mirrored = Sample.of_counts(events, units).units.mirrored()
    return 1 - gaffke.upper(mirrored, arguments.error_rate(confidence))


def chance_of_no_failure(rate: float, units: int) -> float:
    """The chance that a system failing at `rate` passes every one of `units` independent units."""
    rate, units = arguments.probability(rate, "rate"), arguments.count(units, "units")
    return float(units == 0) if rate == 1 else math.exp(units * math.log1p(-rate))


def effective_n(
    rate: float, bound: float, *, units: int, trials: int, confidence: float = 0.95
) -> float:
    """How many independent trials at the observed `rate` would give this one-sided upper `bound`.

    It is kept between `units` and `trials`. It describes a bound and must not be used to make one.
    """
    rate, bound = arguments.probability(rate, "rate"), arguments.probability(bound, "bound")
    low, high = map(float, arguments.part_of(units, trials, "units", "trials"))
    alpha = arguments.error_rate(confidence)

    def reaches(n: float) -> bool:
        return n > 0 and beta_above(n * rate + 1, n * (1 - rate), bound) <= alpha

    if low == high or bound == 1 or rate == 1 or reaches(low):
        return low
    if not reaches(high):
        return high
    while high - low > 1e-12 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return low
