"""A failure rate from people's labels, drawn at random within a judge's failures and its passes."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.arguments import Floats, Ints
from evalsure.stats.intervals import binomial_upper_bound
from evalsure.stats.numerics import crossing, smallest

Stratum = tuple[int, int, int]  # failures found, outputs labelled, and all with that verdict
# From so many failures in so many outputs, at a confidence, to an upper bound for new items.
Reach = Callable[[int, int, float], float]

MOST_LABELLED = 5000  # the work grows with its square
_STAKES = np.array([0.95, 0.5, 0.25, 0.1, 0.03, 0.01])


def for_new_items(failures: int, outputs: int, confidence: float) -> float:
    return binomial_upper_bound(failures, outputs, confidence=confidence)


def for_new_clusters(units: int, largest: int, failures: int, items: int, level: float) -> float:
    """Hoeffding's bound, which holds however the failures are spread over the clusters."""
    from scipy.special import rel_entr

    def chance(rate: float) -> float:
        mean = rate + min(failures - rate * items, 0) / (units * largest)
        return math.exp(-units * (rel_entr(mean, rate) + rel_entr(1 - mean, 1 - rate)))

    return crossing(chance, 1 - level, failures / items, units**-0.5)


def wherever_stopped(failures: int, outputs: int, confidence: float) -> float:
    """By Ville's inequality, on likelihood ratios that need no order of the outputs."""

    def chance(rate: float) -> float:
        gains = np.log1p(_STAKES * rate / (1 - rate)) * (outputs - failures)
        wealth = np.logaddexp.reduce(gains + np.log1p(-_STAKES) * failures)
        return math.exp(min(0, math.log(len(_STAKES)) - wealth))

    return crossing(chance, 1 - confidence, failures / outputs, outputs**-0.5)


def stratified_upper_bound(
    flagged: Stratum,
    passed: Stratum,
    *,
    unscored: int = 0,
    confidence: float = 0.95,
    reach: Reach | None = for_new_items,
    share: float = 1,
) -> float:
    """Exact. Each stratum is (failures found, outputs labelled, outputs with that verdict).

    With `reach=None` it bounds the rate among these outputs. The `unscored` ones count as failed.
    The labels may spend only `share` of their part of the error.
    """
    alpha = arguments.error_rate(confidence) / (2 if reach else 1)
    flagged, passed = _checked(flagged, "flagged"), _checked(passed, "passed")
    unscored = arguments.count(unscored, "unscored")
    outputs = arguments.count(flagged[2] + passed[2] + unscored, "the number of outputs", 1)
    most = _most_failures(flagged, passed, alpha * share) + unscored
    return reach(most, outputs, 1 - alpha) if reach else most / outputs


def stratified_lower_bound(
    flagged: Stratum,
    passed: Stratum,
    *,
    unscored: int = 0,
    confidence: float = 0.95,
    reach: Reach | None = for_new_items,
    share: float = 1,
) -> float:
    """The mirror of `stratified_upper_bound`. The `unscored` outputs count as passed."""
    strata = _checked(flagged, "flagged"), _checked(passed, "passed")
    one, other = ((n - k, n, size) for k, n, size in strata)
    return 1 - stratified_upper_bound(
        one, other, unscored=unscored, confidence=confidence, reach=reach, share=share
    )


def allocation(labels: int, flagged: int, passed: int) -> tuple[int, int]:
    """In proportion, but a tenth or more to each verdict. More labels take none from either."""
    labels = min(labels, flagged + passed)
    tenth = math.ceil(labels / 10)
    wanted = min(max(labels * flagged // max(flagged + passed, 1), tenth), labels - tenth)
    taken = min(max(wanted, labels - passed), flagged)
    return taken, labels - taken


def labels_to_decide(
    flagged: int,
    passed: int,
    acceptable: float,
    *,
    unscored: int = 0,
    confidence: float = 0.95,
    reach: Reach | None = for_new_items,
) -> int | None:
    """The labels that decide a claim if all agree with the judge. None if 5,000 would not."""
    refuting = flagged > acceptable * (flagged + passed + unscored)
    side = stratified_lower_bound if refuting else stratified_upper_bound
    bound = partial(side, unscored=unscored, confidence=confidence, reach=reach)
    most = min(flagged + passed, MOST_LABELLED)

    def decides(labels: int) -> bool:
        ones, others = allocation(labels, flagged, passed)
        return (bound((ones, ones, flagged), (0, others, passed)) > acceptable) == refuting

    labels = min(smallest(lambda labels: labels >= most or decides(labels)), most)
    return labels if labels and decides(labels) else None


def _checked(stratum: Stratum, name: str) -> Stratum:
    counts = arguments.counts(stratum, name, 10**7)
    if counts.shape != (3,) or not counts[0] <= counts[1] <= min(counts[2], MOST_LABELLED):
        raise InputError(
            f"{name} is {stratum!r:.40}. Give (failures found, outputs labelled, outputs with that "
            f"verdict), each at most the next, and at most {MOST_LABELLED:,} labelled."
        )
    return int(counts[0]), int(counts[1]), int(counts[2])


def _no_worse(one: Stratum, other: Stratum) -> Ints:
    """For each count of failures in `one`, how many counts in `other` rank no worse than seen.

    Where nearly all fail, the statistic can fall as a failure is added. Its running maximum
    cannot, so a doubtful label may be counted as a failure, and the search may bisect.
    """
    means, variances = [], []
    for _, n, size in one, other:
        k, weight = np.arange(n + 1), size / max(one[2] + other[2], 1)
        means.append(weight * (k + 1) / (n + 1))
        variances.append(weight**2 * (k + 1) * (n - k) / ((n + 1) ** 2 * (n + 2)))
    rank = np.add.outer(*means) + 1.645 * np.sqrt(np.add.outer(*variances))
    rank = np.maximum.accumulate(np.maximum.accumulate(rank, axis=0), axis=1)
    counts: Ints = (rank <= rank[one[0], other[0]] + 1e-12).sum(axis=1)
    return counts


@lru_cache(4096)
def _most_failures(one: Stratum, other: Stratum, alpha: float) -> int:
    """The largest total at which so good a sample has a chance above alpha."""
    from scipy.special import gammaln

    no_worse, log_factorial = _no_worse(one, other), gammaln(np.arange(one[2] + other[2] + 1) + 1)

    def law(failures: int, stratum: Stratum) -> Floats:
        _, n, size = stratum
        k, chances = np.arange(max(0, n + failures - size), min(n, failures) + 1), np.zeros(n + 1)
        logs = -log_factorial[[k, failures - k, n - k, size - failures - n + k]].sum(axis=0)
        chances[k] = np.exp(logs - logs.max())
        return chances / float(chances.sum())

    def frontier(failures: int, least: int, most: int) -> int:
        """The most that `other` can then hold, known to be `least` to `most`. −1 is none."""
        weights = np.bincount(no_worse, law(failures, one), other[1] + 2)[::-1].cumsum()[-2::-1]
        return least + bisect_left(
            range(least + 1, most + 1),
            True,
            key=lambda count: bool(weights @ law(count, other) < alpha * (1 - 1e-8)),
        )

    # An output that was labelled as a pass is no failure.
    top, cap = (size - n + k for k, n, size in (one, other))
    first = frontier(0, -1, cap)
    last = frontier(top, -1, first)
    best, spans = max(first, top + last if last >= 0 else 0), [(0, first, top, last)]
    for low, above, high, below in spans:  # the frontier only falls, which bounds each span
        if high - low > 1 and above >= 0 and high - 1 + above > best:
            middle = (low + high) // 2
            found = frontier(middle, below, above)
            best = max(best, middle + found if found >= 0 else 0)
            spans += [(low, above, middle, found), (middle, found, high, below)]
    return best
