"""Every measure's value and interval, overall and by group."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from evalsure import stats
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scores import ItemScores, is_pass_or_fail, mean_scores, pass_scores
from evalsure.analysis.sheet import Codes, Sheet
from evalsure.core.evaluation import Setup
from evalsure.core.record import Record
from evalsure.core.task import Measure

_USUAL_K = (1, 2, 5, 10, 100)


class Estimate(Record):
    """A mean over items, with the interval and the counts behind it.

    `value` uses the scored trials. A guaranteed interval holds whatever the unscored ones
    would have been; an approximate one ignores them.
    """

    system: str
    task: str
    name: str
    group: str | None
    value: float | None  # None when nothing was scored
    low: float
    high: float
    confidence: float
    method: str
    trials: int  # scored
    items: int  # with a score
    units: int  # independent, with a score
    unscored: int
    # The value with every unscored trial at the bottom of the range, and at the top.
    unscored_range: tuple[float, float] | None
    range: tuple[float, float]
    higher_is_better: bool
    # A condition of the guarantee: no cluster in the population is larger. None if unclustered.
    max_cluster_size: int | None


def estimate_all(setup: Setup, sheet: Sheet, options: AnalysisOptions) -> list[Estimate]:
    """The primary measure first, and all overall estimates before those of groups."""
    ks = _pass_ks(setup, sheet)

    def of(group: str | None, rows: Codes) -> Iterator[Estimate]:
        build = partial(estimate, setup, options, group)
        for measure in setup.measures:
            yield build(measure, mean_scores(sheet, measure, rows))
        for k in (k for k in ks if k <= _fewest_samples(sheet, rows)):
            scores = pass_scores(sheet, setup.measures[0], rows, k)
            yield build(Measure(name=f"pass@{k}"), scores)

    parts: list[tuple[str | None, Codes]] = [(None, sheet.rows()), *sheet.groups()]
    return [each for group, rows in parts for each in of(group, rows)]


def estimate(
    setup: Setup, options: AnalysisOptions, group: str | None, measure: Measure, scores: ItemScores
) -> Estimate:
    known = scores.known
    largest = largest_cluster(setup, scores)
    span = (measure.low, measure.high)
    interval = partial(
        stats.interval, range=span, confidence=options.confidence, method=options.method
    )
    if options.method == "guaranteed":
        clusters = scores.unit if largest else None
        lower = interval(scores.lowest, clusters=clusters, max_cluster_size=largest)
        upper = lower
        if scores.unscored:
            upper = interval(scores.highest, clusters=clusters, max_cluster_size=largest)
    else:
        clusters = scores.unit[known] if largest else None
        lower = upper = interval(scores.observed[known], clusters=clusters)
    extremes = (scores.lowest.mean(), scores.highest.mean()) if scores.unscored else None
    return Estimate(
        system=setup.system,
        task=setup.task,
        name=measure.name,
        group=group,
        value=scores.observed[known].mean() if len(known) else None,
        low=lower.low,
        high=upper.high,
        confidence=options.confidence,
        method=options.method,
        trials=int(scores.scored.sum()),
        items=len(known),
        units=int(np.count_nonzero(np.bincount(scores.unit[known]))),
        unscored=scores.unscored,
        unscored_range=extremes,
        range=span,
        higher_is_better=measure.higher_is_better,
        max_cluster_size=largest,
    )


def largest_cluster(setup: Setup, scores: ItemScores) -> int | None:
    largest = max(int(scores.cluster_sizes.max(initial=1)), setup.max_cluster_size or 1)
    return largest if largest > 1 else None


def _pass_ks(setup: Setup, sheet: Sheet) -> list[int]:
    """pass@k is for a pass-or-fail primary measure."""
    primary, rows = setup.measures[0], sheet.rows()
    if not (len(rows) and is_pass_or_fail(sheet, primary)):
        return []
    fewest = _fewest_samples(sheet, rows)
    wanted = setup.pass_at or ((*_USUAL_K, fewest) if fewest > 1 else ())
    taken = {measure.name for measure in setup.measures}
    return [k for k in sorted(set(wanted)) if f"pass@{k}" not in taken]


def _fewest_samples(sheet: Sheet, rows: Codes) -> int:
    """No pass@k beyond this can be estimated."""
    return int(np.unique(sheet.item[rows], return_counts=True)[1].min())
