"""Whether a judge leans to a position, to longer outputs or to its own.

Neither of the two usual measures of a lean is safe alone. Where longer outputs really are better,
a judge that errs at random picks them less often than the raters do; and where the raters err too,
a fair judge overrules their picks of the shorter one more often. A flag therefore needs both.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from evalsure import stats
from evalsure.agreement.agreement_ratings import NONE, SIGNED, Estimator, Mask, Ratings, neutral
from evalsure.analysis.estimates import Estimate
from evalsure.core.record import Record
from evalsure.stats.arguments import Floats, Ints

Test = Callable[[Estimator], Sequence[Estimate]]


class Bias(Record):
    name: str
    estimates: tuple[Estimate, ...]  # the effect, then any measure that has to confirm it
    flagged: bool


def find_biases(estimator: Estimator) -> list[Bias]:
    """Holm's procedure asks each test that is left again, at a looser level."""
    tests = dict(_tests(estimator.ratings))
    left = set(tests)
    while left:
        strict = replace(estimator, confidence=1 - (1 - estimator.confidence) / len(left))
        shown = {name for name in left if _one_sign(tests[name](strict))}
        if not shown:
            break
        left -= shown
    return [
        Bias(name=name, estimates=(*map(neutral, test(estimator)),), flagged=name not in left)
        for name, test in tests.items()
    ]


def _tests(ratings: Ratings) -> Iterator[tuple[str, Test]]:
    if ratings.verdict is None:
        return
    if ratings.pair and ratings.swapped is not None:
        orders = (_side(ratings, ratings.verdict), _side(ratings, ratings.swapped))
        yield "position_bias", partial(_position, *orders)
    if ratings.raters and (ratings.pair or ratings.failure is not None):
        orders_given = [each for each in (ratings.verdict, ratings.swapped) if each is not None]
        judge = np.mean([_side(ratings, each) for each in orders_given], axis=0)
        test = _in_pairs if ratings.pair else _in_single_outputs
        for name, trait in ratings.traits.items():
            yield name, partial(test, name, trait, judge, _side(ratings, ratings.majority))


def _side(ratings: Ratings, labels: Ints) -> Floats:
    """+1 for the first output or a pass, −1 for the second or a failure, 0 for a tie."""
    if ratings.pair:
        side = (labels == ratings.pair[0]).astype(float) - (labels == ratings.pair[1])
    else:
        side = np.where(labels == ratings.failure, -1.0, 1.0)
    return np.where(ratings.readable(labels) == NONE, np.nan, side)


def _position(original: Floats, swapped: Floats, estimator: Estimator) -> list[Estimate]:
    """Each output is shown first once, so its merit cancels out."""
    every = np.ones(len(original), bool)
    return [estimator.mean("position_bias", (original - swapped) / 2, every, SIGNED)]


def _in_pairs(
    name: str, trait: Ints, judge: Floats, raters: Floats, estimator: Estimator
) -> list[Estimate]:
    rows = (trait != 0) & ~np.isnan(raters)
    overruled = (1 - judge * raters) / 2
    against, along = rows & (raters == -trait), rows & (raters == trait)
    return [
        estimator.mean(name, trait * (judge - raters) / 2, rows, SIGNED),
        _gap(estimator, f"{name}_in_errors", overruled, against, along),
    ]


def _in_single_outputs(
    name: str, trait: Ints, judge: Floats, raters: Floats, estimator: Estimator
) -> list[Estimate]:
    having, lacking = ((trait == sign) & ~np.isnan(raters) for sign in (1, -1))
    failed = raters == -1
    return [
        _gap(estimator, name, (judge - raters) / 2, having, lacking, SIGNED),
        _gap(estimator, f"{name}_in_errors", (judge + 1) / 2, having & failed, lacking & failed),
    ]


def _gap(
    estimator: Estimator,
    name: str,
    scores: Floats,
    first: Mask,
    second: Mask,
    span: tuple[float, float] = (0, 1),
) -> Estimate:
    """The difference of two means. A union bound allows for units that have rows in both."""
    halved = replace(estimator, confidence=(1 + estimator.confidence) / 2)
    a, b = (halved.mean(name, scores, rows, span) for rows in (first, second))
    value = None if a.value is None or b.value is None else a.value - b.value
    found = stats.Interval(value, a.low - b.high, a.high - b.low, estimator.confidence, a.method, 0)
    rows, width = first | second, span[1] - span[0]
    return estimator.of(name, found, rows & ~np.isnan(scores), rows, (-width, width))


def _one_sign(estimates: Sequence[Estimate]) -> bool:
    return all(each.low > 0 for each in estimates) or all(each.high < 0 for each in estimates)
