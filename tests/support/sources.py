"""Looking at what a source gives."""

from collections import defaultdict
from statistics import fmean

from evalsure.api.sources import open_source
from evalsure.core.selection import Selection


def read(path, **selection):
    return open_source(path, Selection(**selection))


def only(path, **selection):
    [evaluation] = read(path, **selection)
    return evaluation


def values(evaluation, name=None):
    """Each trial's score, or None if it is unscored."""
    name = name or evaluation.setup.measures[0].name
    return [t.scores[name].value if name in t.scores else None for t in evaluation.trials()]


def mean(evaluation, name, category=None):
    """Over items, with their repeats averaged first."""
    by_item = defaultdict(list)
    for trial, value in zip(evaluation.trials(), values(evaluation, name), strict=True):
        if value is not None and category in (None, trial.item.category):
            by_item[trial.item.id].append(value)
    return fmean(map(fmean, by_item.values()))


def directions(evaluation):
    return {measure.name: measure.higher_is_better for measure in evaluation.setup.measures}


def codes(evaluation):
    return [each.code for each in (*evaluation.setup.premises, *evaluation.setup.warnings)]


def figures(evaluation):
    return {figure.label: figure for figure in evaluation.setup.reported}
