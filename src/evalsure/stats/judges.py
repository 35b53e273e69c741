"""Failure rates seen through a detector or a judge that makes mistakes."""

from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.binomial import binomial_lower_bound
from evalsure.stats.intervals import Interval, upper_bound
from evalsure.stats.search import beta_upper
from evalsure.stats.units import Labels


def detector_bound(
    flags: ArrayLike,
    *,
    caught: int,
    known_failures: int,
    clusters: Labels | None = None,
    confidence: float = 0.95,
    max_cluster_size: int | None = None,
) -> float:
    """An upper bound on the true failure rate, given a detector that can miss.

    `flags` has the share of each item's trials that the detector flagged. It `caught` so many of
    `known_failures` independent failures, which must be typical of this system's. False alarms
    are never subtracted.

    It is an upper bound on the flagged rate over `binomial_lower_bound(caught, known_failures)`,
    each at a confidence of 1 − α/2, and at most 1. Any valid upper bound can be divided so.
    """
    arguments.part_of(caught, known_failures, "caught", "known_failures")
    each = 1 - arguments.error_rate(confidence) / 2
    flagged = upper_bound(
        arguments.bounded(flags, "flags", 0, 1),
        clusters=clusters,
        confidence=each,
        max_cluster_size=max_cluster_size,
    )
    sensitivity = binomial_lower_bound(caught, known_failures, confidence=each)
    return flagged / sensitivity if flagged < sensitivity else 1.0


def corrected_rate(
    flagged: int,
    judged: int,
    *,
    among_flagged: tuple[int, int],
    among_unflagged: tuple[int, int],
    confidence: float = 0.95,
) -> Interval:
    """The true failure rate, from a judge's verdicts on independent items and labels for some.

    Each `among_` is (true failures, items labelled) in a random sample of that verdict. `value` is
    None if a verdict occurs but has no labels. The interval is approximate and cannot certify.
    """
    f, n = arguments.part_of(flagged, judged, "flagged", "judged")
    k1, n1 = _labels(among_flagged, "among_flagged", f)
    k0, n0 = _labels(among_unflagged, "among_unflagged", n - f)
    alpha = arguments.error_rate(confidence) / 2
    share = _moments(f + 0.5, n - f + 0.5)
    high = _upper(share, _moments(k1 + 1, n1 - k1), _moments(k0 + 1, n0 - k0), alpha)
    low = 1 - _upper(share, _moments(n1 - k1 + 1, k1), _moments(n0 - k0 + 1, k0), alpha)
    strata = [stratum for stratum in ((f, k1, n1), (n - f, k0, n0)) if stratum[0]]
    value = None
    if strata and all(labelled for _, _, labelled in strata):
        value = sum(size * failed / labelled for size, failed, labelled in strata) / n
        low, high = min(low, value), max(high, value)
    return Interval(value, low, high, float(confidence), "stratified-beta", n)


def _labels(pair: tuple[int, int], name: str, available: int) -> tuple[int, int]:
    try:
        failed, labelled = pair
    except (TypeError, ValueError):
        raise InputError(f"{name} is {pair!r:.40}. Give (true failures, items labelled).") from None
    arguments.part_of(labelled, available, f"{name}[1]", "the items with that verdict")
    return arguments.part_of(failed, labelled, f"{name}[0]", f"{name}[1]")


def _moments(a: float, b: float) -> tuple[float, float]:
    """The mean and variance of Beta(a, b), which for b = 0 is the constant 1."""
    return a / (a + b), a * b / ((a + b) ** 2 * (a + b + 1))


def _upper(
    share: tuple[float, float],
    flagged: tuple[float, float],
    unflagged: tuple[float, float],
    alpha: float,
) -> float:
    """A quantile of the Beta that has the moments of Q·A + (1 − Q)·B."""
    (q, var_q), (a, var_a), (b, var_b) = share, flagged, unflagged
    mean = q * a + (1 - q) * b
    variance = (q * q + var_q) * var_a + ((1 - q) ** 2 + var_q) * var_b + var_q * (a - b) ** 2
    if not variance or mean >= 1:
        return 1.0
    size = mean * (1 - mean) / variance - 1
    return beta_upper(mean * size, (1 - mean) * size, alpha)
