"""Agreement between raters, and failure rates seen through a judge that makes mistakes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.arguments import Floats, Ints
from evalsure.stats.intervals import Interval, binomial_lower_bound, upper_bound
from evalsure.stats.numerics import beta_upper
from evalsure.stats.units import Labels, numbered

_DRAWS = 20_000
_BATCHES, _BATCH = 40, 100  # of bootstrap replicates
_COMMONEST = 6  # labels from which an unseen unit is made
_CONTRARY = -1 / 3  # the least kappa of raters who agree half of the time
MOST_LABELS = 50  # the work grows with its square
_HIGHEST_CONFIDENCE = 0.999  # leaves ten draws beyond each limit


def cohens_kappa(table: ArrayLike, *, confidence: float = 0.95) -> Interval:
    """Cohen's kappa. `table[i][j]` counts independent items that the raters labelled i and j.

    The interval is approximate, and the same on every call. If both raters only ever gave one and
    the same label, kappa is undefined: `value` is None and the interval is −1 to 1.
    """
    cells = arguments.counts(table, "table")
    if cells.ndim != 2 or not 2 <= len(cells) == cells.shape[1] <= MOST_LABELS:
        raise InputError(
            f"table has shape {cells.shape}. Give a square table of counts, "
            f"with a row and a column for each of 2 to {MOST_LABELS} labels."
        )
    alpha = _tail(confidence)
    total = int(cells.sum())
    chance = sum(int(r) * int(c) for r, c in zip(cells.sum(1), cells.sum(0), strict=True))
    if chance == total**2:
        return Interval(None, -1.0, 1.0, float(confidence), "dirichlet", total)
    value = (int(cells.trace()) * total - chance) / (total**2 - chance)
    low, high = _limits(cells, alpha)
    return Interval(value, min(low, value), max(high, value), float(confidence), "dirichlet", total)


def clustered_kappa(first: Ints, second: Ints, clusters: Labels, confidence: float) -> Interval:
    """Cohen's kappa from two raters' label numbers, where items are not independent."""
    labels = int(max(first.max(initial=1), second.max(initial=1))) + 1
    marks = np.eye(labels)

    def terms(a: Ints, b: Ints) -> Floats:
        return np.column_stack([a == b, marks[a], marks[b]])

    def kappa(sums: Floats) -> Floats:
        rows, columns = sums[:, 1 : labels + 1], sums[:, labels + 1 :]
        total, chance = rows.sum(1), (rows * columns).sum(1)
        return _ratio(sums[:, 0] * total - chance, total**2 - chance)

    common = _commonest(np.bincount(np.concatenate([first, second]), minlength=labels))
    unseen = np.array([terms(*cells.T).mean(0) for cells in _unseen_cells(common)])
    return _bootstrap(kappa, terms(first, second), unseen, clusters, confidence)


def fleiss_kappa(
    counts: ArrayLike, *, clusters: Labels | None = None, confidence: float = 0.95
) -> Interval:
    """Fleiss' kappa (1971). `counts[i][j]` is how many raters gave item i the label j.

    Every item needs the same number of raters. The interval is an approximate, seeded bootstrap
    over clusters. If only one label was ever given, `value` is None and the interval is −1 to 1.
    """
    votes = _votes(counts)
    raters = votes.sum(1)
    if len(votes) and not 2 <= raters.min() == raters.max():
        raise InputError(
            f"counts has {raters.min()} to {raters.max()} ratings for an item. Give every item "
            "the same number, two or more, or use krippendorff_alpha."
        )
    return _pooled(votes, clusters, confidence, small_sample=False)


def krippendorff_alpha(
    counts: ArrayLike, *, clusters: Labels | None = None, confidence: float = 0.95
) -> Interval:
    """Krippendorff's alpha for unordered labels. The arguments are those of `fleiss_kappa`.

    Items may have any number of ratings. Those with fewer than two are left out.
    """
    votes = _votes(counts)
    pairable = votes.sum(1) >= 2
    units = None if clusters is None else numbered(clusters, "clusters", len(votes))[pairable]
    return _pooled(votes[pairable], units, confidence, small_sample=True)


def _votes(counts: ArrayLike) -> Ints:
    votes = arguments.counts(counts, "counts")
    if votes.ndim != 2 or not 2 <= votes.shape[1] <= MOST_LABELS:
        raise InputError(
            f"counts has shape {votes.shape}. Give a row for each item, "
            f"and a column for each of 2 to {MOST_LABELS} labels."
        )
    return votes


def _pooled(
    votes: Ints, clusters: Labels | None, confidence: float, *, small_sample: bool
) -> Interval:
    """1 − observed/expected disagreement. Alpha draws its chance pairs without replacement."""

    def terms(rows: Ints) -> Floats:
        raters = rows.sum(1).astype(float)
        return np.column_stack([(raters**2 - (rows**2).sum(1)) / (raters - 1), rows])

    def coefficient(sums: Floats, drawn: int = 0) -> Floats:
        total = sums[:, 1:].sum(1)
        expected = total**2 - (sums[:, 1:] ** 2).sum(1)
        return 1 - _ratio(sums[:, 0] * (total - drawn), expected)

    raters = int(votes.sum(1).max(initial=2))
    common, marks = _commonest(votes.sum(0)), np.eye(votes.shape[1], dtype=np.int64)
    unanimous = [raters * marks[label] for label in common]
    half = raters // 2
    split = [(raters - half) * marks[a] + half * marks[b] for a, b in combinations(common, 2)]
    unseen = terms(np.array([*unanimous, *split]))
    unseen = np.vstack([unseen, unseen[:2].mean(0)])  # unanimous, half on each of two labels
    found = _bootstrap(coefficient, terms(votes), unseen, clusters, confidence)
    if not small_sample or found.value is None:
        return found
    # The limits are for the population, where the correction vanishes.
    value = float(coefficient(terms(votes).sum(0, keepdims=True), drawn=1)[0])
    return replace(found, value=value, high=max(found.high, value))


def _bootstrap(
    statistic: Callable[[Floats], Floats],
    terms: Floats,
    unseen: Floats,
    clusters: Labels | None,
    confidence: float,
) -> Interval:
    """Quantiles of a function of summed `terms` [items, terms], under Gamma weights on units.

    A unit made of each kind of `unseen` item is added in turn, so that perfect agreement on a
    few units does not give an interval of no width.
    """
    alpha, items = _tail(confidence), len(terms)
    unit = np.arange(items) if clusters is None else numbered(clusters, "clusters", items)
    units = int(unit.max(initial=-1)) + 1
    value = float(statistic(terms.sum(0, keepdims=True))[0])
    if np.isnan(value):
        return Interval(None, -1.0, 1.0, float(confidence), "bootstrap", units)
    sums = np.zeros((units, terms.shape[1]))
    np.add.at(sums, unit, terms)
    kinds, times = np.unique(sums, axis=0, return_counts=True)
    rng = np.random.default_rng(0)
    draws = np.concatenate(
        [rng.gamma(times, size=(_BATCH, len(times))) @ kinds for _ in range(_BATCHES)]
    )
    weight = rng.exponential(items / units, size=(len(draws), 1))
    replicates = np.array([statistic(draws + weight * item) for item in unseen])
    lows, highs = np.nanquantile(replicates, (alpha, 1 - alpha), axis=1)
    low, high = max(float(lows.min()), -1.0), min(float(highs.max()), 1.0)
    return Interval(value, min(low, value), max(high, value), float(confidence), "bootstrap", units)


def _commonest(totals: Ints, most: int = _COMMONEST) -> Sequence[int]:
    return [int(label) for label in np.argsort(-totals, kind="stable")[:most]]


def _unseen_cells(labels: Sequence[int]) -> list[Ints]:
    """Where an unseen item may lie, as [cells, 2]: in one cell, or half in each of two.

    Kappa is above 0 only with two cells on the diagonal, and below it only with two off it. A few
    items may have shown neither.
    """
    a, b = labels[:2]
    singles = ([cell] for cell in product(labels, labels))
    return [np.array(cells) for cells in (*singles, [(a, a), (b, b)], [(a, b), (b, a)])]


def _ratio(above: Floats, below: Floats) -> Floats:
    return above / np.where(below > 0, below, np.nan)


def _tail(confidence: float) -> float:
    alpha = arguments.error_rate(confidence) / 2
    if confidence > _HIGHEST_CONFIDENCE:
        raise InputError(
            f"confidence is {confidence}. For kappa, use {_HIGHEST_CONFIDENCE} or less."
        )
    return alpha


def _limits(cells: Ints, alpha: float) -> tuple[float, float]:
    """Quantiles of kappa under Gamma weights, with one unseen item put in each place in turn."""
    rng = np.random.default_rng(0)
    rows, columns = np.zeros((2, len(cells), _DRAWS))
    agreed = np.zeros(_DRAWS)
    for i, j in np.argwhere(cells):
        weight = rng.gamma(cells[i, j], size=_DRAWS)
        rows[i] += weight
        columns[j] += weight
        agreed += weight * (i == j)
    unseen = rng.exponential(size=_DRAWS)
    total, chance = rows.sum(0) + unseen, (rows * columns).sum(0)
    beyond = max(int(alpha * _DRAWS) - 1, 0)
    low, high = 1.0, -1.0
    for place in _unseen_cells(_commonest(cells.sum(0) + cells.sum(1), len(cells))):
        i, j = place.T
        with_itself = unseen * (i[:, None] == j).mean()
        expected = chance + unseen * (columns[i].mean(0) + rows[j].mean(0) + with_itself)
        kappas = ((agreed + unseen * (i == j).mean()) * total - expected) / (total**2 - expected)
        kappas.sort()
        low, high = min(low, float(kappas[beyond])), max(high, float(kappas[-1 - beyond]))
    if low < _CONTRARY:
        # Here kappa turns on a balance of two cells, which quantiles seldom reach. So take the
        # least kappa that the exact limit on agreement allows.
        least = binomial_lower_bound(int(cells.trace()), int(cells.sum()), confidence=1 - alpha)
        low = min(low, (least - 1) / (least + 1))
    return max(low, -1.0), min(high, 1.0)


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
