"""Several systems' scores and answers on the items that all of them were given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from evalsure.analysis.analysis_scores import ItemScores, mean_scores
from evalsure.analysis.comparison import match
from evalsure.analysis.pairing import PairBy
from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Codes, Sheet, codes_of, joined
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.item import Item
from evalsure.core.task import Measure

_ROW = "\0row"  # rides through the pairing beside the measures, to find each trial again


@dataclass(frozen=True)
class Panelist:
    """One system, with an entry for each item."""

    setup: Setup
    scores: ItemScores
    wrong_answers: list[list[str]]  # of the trials that scored the worst and named an answer


@dataclass(frozen=True)
class Panel:
    measure: Measure
    items: list[Item]
    ids: list[list[str]]  # several where rows repeat one item
    unit: Codes
    systems: list[Panelist]
    warnings: list[Notice]


def primary_only(reading: Reading) -> Reading:
    """With one measure and no groups, so that Holm's correction is spent on the pairs alone."""
    measure, sheet = reading.setup.measures[0], reading.sheet
    if measure.neutral:
        raise InputError(f"{measure.name} has no better end. Pick another measure with --score.")
    setup = reading.setup.model_copy(update={"measures": (measure,)})
    values = {**sheet.values, _ROW: np.arange(len(sheet.item), dtype=np.float64)}
    sheet = replace(sheet, values=values, group=np.zeros_like(sheet.group), group_names=[None])
    return replace(reading, evaluation=replace(reading.evaluation, setup=setup), sheet=sheet)


def panel_of(readings: Sequence[Reading], pair_by: PairBy) -> Panel:
    """`readings` come from `primary_only`. Items and their ids are those of the first."""
    first, *others = readings
    matchups = [match(first, other, pair_by) for other in others]
    # In every pairing, an item is known by its first trial in the first system.
    names = [np.array([rows[0] for rows in _trials(each.pairing.baseline)]) for each in matchups]
    common = reduce(np.intersect1d, names)
    if not len(common):
        raise InputError("No item is common to all the systems. Run them on the same items.")
    kept = [np.intersect1d(each, common, return_indices=True)[1] for each in names]
    measure = matchups[0].measures[0][0]
    systems = [
        _panelist(first, measure, matchups[0].pairing.baseline, kept[0]),
        *(
            _panelist(other, each.measures[0][1], each.pairing.candidate, at)
            for other, each, at in zip(others, matchups, kept, strict=True)
        ),
    ]
    wanted, rows = set(common.tolist()), _trials(matchups[0].pairing.baseline)
    notices = (notice for each in matchups for notice in each.warnings())
    return Panel(
        measure=measure,
        items=[trial.item for row, trial in enumerate(first.evaluation.trials()) if row in wanted],
        ids=[[*dict.fromkeys(first.sheet.ids[row] for row in rows[at])] for at in kept[0]],
        unit=reduce(joined, (each.scores.unit for each in systems)),
        systems=systems,
        warnings=[*{notice.message: notice for notice in notices}.values()],
    )


def _trials(paired: Sheet) -> list[Codes]:
    """For each item of a paired sheet, the rows that its trials had in their source."""
    starts = np.flatnonzero(np.diff(paired.item)) + 1
    return np.split(paired.values[_ROW].astype(np.int64), starts)


def _panelist(reading: Reading, measure: Measure, paired: Sheet, kept: Codes) -> Panelist:
    every, rows = mean_scores(paired, measure, paired.rows()), _trials(paired)
    scores = ItemScores(**{name: values[kept] for name, values in vars(every).items()})
    worst = measure.low if measure.higher_is_better else measure.high
    answers = {
        row: answer
        for row, trial in enumerate(reading.evaluation.trials())
        if (score := trial.scores.get(measure.name))
        and score.value == worst
        and not score.unparseable
        and (answer := " ".join((score.answer or "").split()))
    }
    wrong = [[answers[row] for row in rows[at].tolist() if row in answers] for at in kept]
    return Panelist(reading.setup, replace(scores, unit=codes_of(scores.unit)), wrong)
