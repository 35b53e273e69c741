"""How often a judge misses and raises false alarms, and the rate corrected for both."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from evalsure import stats
from evalsure.agreement.agreement_ratings import NONE, Estimator, Mask, Ratings, neutral
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.judges import ScorerErrors
from evalsure.stats.arguments import Floats, Ints


def error_estimates(estimator: Estimator, verdict: Ints) -> Iterator[Estimate]:
    ratings = estimator.ratings
    flagged = np.where(verdict == NONE, np.nan, np.isin(verdict, ratings.positive))
    truly, tied = _reference(ratings)
    known = np.where(tied, np.nan, flagged)
    yield estimator.mean("sensitivity", known, truly | tied)
    yield estimator.mean("specificity", 1 - known, ratings.labelled & ~truly)
    yield neutral(estimator.mean("judged_rate", flagged, np.ones(len(verdict), bool)))
    yield neutral(_corrected(estimator, verdict))


def positive_errors(ratings: Ratings, verdict: Ints) -> ScorerErrors:
    """Those of the judge as a detector of the positive labels."""
    (truly, tied), flagged = _reference(ratings), np.isin(verdict, ratings.positive)
    judged = np.where(ratings.readable(verdict) == NONE, np.nan, flagged)
    return _errors(ratings, truly.astype(float), (truly | tied).astype(float), judged)


def failure_errors(ratings: Ratings, verdict: Ints) -> ScorerErrors:
    """Those of the judge as a scorer: of failed outputs, or of the first output's losses."""
    if not ratings.pair:
        if ratings.failure is None:
            return ScorerErrors()
        return positive_errors(replace(ratings, positive=(ratings.failure,)), verdict)
    won, lost = ratings.pair

    def loss(labels: Ints) -> Floats:
        known = np.select([labels == won, labels == lost], [0, 1], 0.5)
        return np.where(ratings.readable(labels) == NONE, np.nan, known)

    orders = [verdict] if ratings.swapped is None else [verdict, ratings.swapped]
    truth = loss(ratings.majority)
    least, most = (np.nan_to_num(truth, nan=end) for end in (0, 1))
    return _errors(ratings, least, most, np.mean([*map(loss, orders)], axis=0))


def _errors(ratings: Ratings, least: Floats, most: Floats, judged: Floats) -> ScorerErrors:
    """`least` and `most` bound each row's true failure, and `judged` is NaN with no verdict.

    A row in doubt counts only if it goes against the judge, and a unit only once.
    """

    def right_of(certain: Mask, possible: Mask, right: Mask) -> tuple[int, int]:
        rows = np.flatnonzero(ratings.labelled & (certain | (possible & ~right)))
        rows = rows[np.unique(ratings.unit[rows], return_index=True)[1]]
        return int(right[rows].sum()), len(rows)

    caught, failures = right_of(least == 1, most > 0, judged >= most)
    cleared, passes = right_of(most == 0, least < 1, judged <= least)
    return ScorerErrors(
        (caught, failures) if failures else None, (passes - cleared, passes) if passes else None
    )


def labels_follow_verdicts(ratings: Ratings, verdict: Ints) -> bool:
    """Whether flagged rows were plainly more, or less, likely to be labelled than the others."""
    flagged = np.isin(verdict, ratings.positive)
    first, second = (
        stats.interval(ratings.labelled[rows], clusters=ratings.unit[rows])
        for rows in (flagged, ~flagged & (verdict != NONE))
    )
    return first.low > second.high or second.low > first.high


def _reference(ratings: Ratings) -> tuple[Mask, Mask]:
    """The rows that most raters call positive, and those on which they split evenly."""
    lead = 2 * ratings.votes[:, [*{*ratings.positive}]].sum(1) - ratings.votes.sum(1)
    return lead > 0, ratings.labelled & (lead == 0)


def _corrected(estimator: Estimator, verdict: Ints) -> Estimate:
    """Rows with no verdict, or on which the raters tie, are taken both ways in the limits."""
    ratings, judged = estimator.ratings, verdict != NONE
    (truly, tied), flagged = _reference(ratings), np.isin(verdict, ratings.positive)

    def rate(positive: Mask, labelled: Mask, shrink: bool) -> stats.Interval:
        def counts(part: Mask, whole: Mask) -> tuple[int, int]:
            share = _independent_share(ratings.unit[whole]) if shrink else 1
            return round(int((part & whole).sum()) * share), round(int(whole.sum()) * share)

        flags, total = counts(flagged, judged)
        strata = []
        for rows, size in ((flagged, flags), (judged & ~flagged, total - flags)):
            k, n = counts(positive, rows & labelled)
            strata.append((k, n) if n <= size else (round(k * size / n), size))
        return stats.corrected_rate(
            flags,
            total,
            among_flagged=strata[0],
            among_unflagged=strata[1],
            confidence=estimator.confidence,
        )

    point, share = rate(truly, ratings.labelled & ~tied, False), float(judged.mean())
    low = share * rate(truly, ratings.labelled, True).low
    high = share * rate(truly | tied, ratings.labelled, True).high + 1 - share
    if point.value is not None:
        low, high = min(low, point.value), max(high, point.value)
    found = stats.Interval(point.value, low, high, point.confidence, point.method, point.units)
    return estimator.of("corrected_rate", found, judged, np.ones_like(judged), (0, 1))


def _independent_share(unit: Ints) -> float:
    """What a row is worth if the rows of a unit always come out alike (Kish)."""
    return len(unit) / float((np.bincount(unit) ** 2).sum()) if len(unit) else 1.0
