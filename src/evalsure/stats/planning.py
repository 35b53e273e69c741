"""How many independent units a question needs."""

import math

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.numerics import beta_upper, normal_quantile, smallest
from evalsure.stats.stopping import MARGIN_STAKES


def units_to_certify(
    acceptable: float, *, failures: float = 0, confidence: float = 0.95, relative_size: float = 1
) -> int:
    """The total units at which the upper bound reaches `acceptable`, if no more of them fail.

    With no failures this is ⌈ln α / ln(1 − acceptable)⌉. A unit that partly failed counts as a
    fraction in `failures`. For unequal clusters, `relative_size` is the mean size over the
    largest, and `failures` is the sum of the items' scores over the largest size.
    """
    acceptable = arguments.strict_probability(acceptable, "acceptable")
    alpha, failures = arguments.error_rate(confidence), _not_negative(failures, "failures")
    full_sized = smallest(
        lambda n: beta_upper(failures + 1, n - failures, alpha) <= acceptable, int(failures) + 1
    )
    return math.ceil(full_sized / _relative_size(relative_size))


def units_to_decide(
    acceptable: float, true_rate: float, *, power: float = 0.8, confidence: float = 0.95
) -> int:
    """The fewest 0/1 units that give the right verdict with chance `power`.

    That verdict certifies a `true_rate` below `acceptable` and refutes one above it. Counts are
    whole numbers, so a slightly larger run can have a little less power.
    """
    acceptable = arguments.strict_probability(acceptable, "acceptable")
    true_rate = arguments.probability(true_rate, "true_rate")
    alpha, beta = arguments.error_rate(confidence), 1 - _power(power)
    if abs(true_rate - acceptable) < 1e-4 * acceptable * (1 - acceptable):
        raise InputError(
            f"true_rate ({true_rate}) is too close to acceptable ({acceptable}) for any run to "
            "tell them apart. Move one of them."
        )
    rates = [(true_rate, beta), (acceptable, alpha)]
    if true_rate + acceptable > 1:  # count whichever outcome is rarer
        rates = [(1 - rate, error) for rate, error in rates]
    return _units_to_separate(*min(rates), *max(rates))


def expected_half_width(
    units: int,
    *,
    rate: float = 0.5,
    sd: float | None = None,
    confidence: float = 0.95,
    method: str = "guaranteed",
    relative_size: float = 1,
) -> float:
    """Half the width of the interval round an observed mean of `rate`, for scores from 0 to 1.

    `sd` is the standard deviation of the units' scores, by default that of 0/1 units. The answer
    is exact for those and for constant scores, and a little wide in between. `normal` gives the
    textbook z·sd / √units.
    """
    units, rate = arguments.count(units, "units", least=1), arguments.probability(rate, "rate")
    alpha, size = arguments.error_rate(confidence) / 2, _relative_size(relative_size)
    most = rate * (1 - rate)
    variance = None if sd is None else _not_negative(sd, "sd") ** 2
    if method == "normal":
        return -normal_quantile(alpha) * math.sqrt((most if variance is None else variance) / units)
    if method != "guaranteed":
        raise InputError(f'method is "{method}". Use guaranteed or normal.')
    # Unequal clusters are taken as fewer full-sized ones with the same standard error.
    variance = most if variance is None else min(variance * size, most)
    limits = (_upper_limit(units * size, mean, variance, alpha) for mean in (rate, 1 - rate))
    return (sum(limits) - 1) / 2


def units_for_half_width(
    half_width: float,
    *,
    rate: float = 0.5,
    sd: float | None = None,
    confidence: float = 0.95,
    method: str = "guaranteed",
    relative_size: float = 1,
) -> int:
    """The inverse of `expected_half_width`. `normal` gives the textbook z²·p(1 − p) / h²."""
    half_width = arguments.strict_probability(half_width, "half_width")

    def expected(n: int) -> float:
        return expected_half_width(
            n, rate=rate, sd=sd, confidence=confidence, method=method, relative_size=relative_size
        )

    return smallest(lambda n: expected(n) <= half_width)


def detectable_difference(
    units: int,
    sd: float,
    *,
    power: float = 0.8,
    confidence: float = 0.95,
    range: tuple[float, float] = (0, 1),
    relative_size: float = 1,
) -> float:
    """Roughly the smallest paired difference that `difference` finds with chance `power`.

    `sd` is the standard deviation of the units' differences, and `range` that of the scores. An
    answer above the width of the range means that no difference could be found.
    """
    units, sd = arguments.count(units, "units", least=1), _not_negative(sd, "sd")
    low, high = arguments.ends(range)
    z = normal_quantile(_power(power)) - normal_quantile(arguments.error_rate(confidence) / 2)
    unseen = (high - low) / (units * _relative_size(relative_size))  # the pull of the added unit
    return z * math.hypot(sd / math.sqrt(units), unseen) + 2 * unseen


def units_to_detect(
    difference: float,
    sd: float,
    *,
    power: float = 0.8,
    confidence: float = 0.95,
    range: tuple[float, float] = (0, 1),
    relative_size: float = 1,
) -> int:
    """The inverse of `detectable_difference`. The sign of `difference` does not matter."""
    size, (low, high) = abs(arguments.number(difference, "difference")), arguments.ends(range)
    if not 0 < size <= high - low:
        raise InputError(f"difference is {difference}. Give a size above 0, up to {high - low:g}.")

    def detectable(n: int) -> float:
        return detectable_difference(
            n, sd, power=power, confidence=confidence, range=range, relative_size=relative_size
        )

    return smallest(lambda n: detectable(n) <= size)


def _upper_limit(units: float, mean: float, variance: float, alpha: float) -> float:
    """The Gaffke bound on units with this mean and variance that score either one value or 1."""
    if mean == 1:
        return 1.0
    least = max(mean - variance / (1 - mean), 0)
    ones = units * (mean - least) / (1 - least)
    return least + (1 - least) * beta_upper(ones + 1, units - ones, alpha)


def _units_to_separate(low: float, low_error: float, high: float, high_error: float) -> int:
    """The least n with a cut-off k that the count passes at rate `high` but not at rate `low`."""
    from scipy.special import betainc, betaincc

    def fewest(k: int, start: int = 1) -> int:
        return smallest(
            lambda n: float(betaincc(k + 1, n - k, high)) <= high_error, max(start, k + 1)
        )

    def stays_within(k: int, n: int) -> bool:
        return n <= k or bool(betainc(k + 1, n - k, low) <= low_error)

    # Rounding n up makes success patchy in k. With one unit fewer, bisection cannot overshoot.
    k = smallest(lambda k: stays_within(k, fewest(k) - 1), start=0)
    n = fewest(k)
    while not stays_within(k, n):
        k += 1
        n = fewest(k, n)
    return n


def _not_negative(value: float, name: str) -> float:
    if not 0 <= arguments.number(value, name) < arguments.MOST:
        raise InputError(f"{name} is {value}. Give a number from 0 to below 10^15.")
    return float(value)


def _power(value: float) -> float:
    if not 0.5 <= arguments.number(value, "power") < 1:
        raise InputError(f"power is {value}. Give a fraction from 0.5 to below 1, such as 0.8.")
    return float(value)


def _relative_size(value: float) -> float:
    if not 1 / arguments.MOST <= arguments.number(value, "relative_size") <= 1:
        raise InputError(f"relative_size is {value}. Give a fraction above 0, up to 1.")
    return float(value)


def units_for_margin(margin: float, gain: float, sd: float, confidence: float) -> int | None:
    """Roughly the pairs at which the stopping rule decides a margin. None if over a million.

    All are shares of the scores' range. The best stake's expected log wealth wins by then.
    """
    lead = abs(gain + margin)
    room = 1 - margin if gain + margin > 0 else 1 + margin
    mean, square = lead / room, (sd**2 + lead**2) / room**2
    growth = max(stake * mean - stake**2 * square / 2 for stake in MARGIN_STAKES)
    goal = math.log(len(MARGIN_STAKES) / 2 / arguments.error_rate(confidence))
    return math.ceil(goal / growth) if growth > goal / 1e6 else None
