"""Evaluations made in memory, for testing what reads them."""

from evalsure.analysis.findings import analyse
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import read
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.item import Item
from evalsure.core.selection import Selection
from evalsure.core.task import Measure
from evalsure.core.trial import Score, Trial

ACCURACY = Measure(name="accuracy")


def trials_of(name, values, measure="accuracy", **fields):
    """One item's repeats. None is an unscored trial."""
    item = Item(**{"id": str(name), "input": f"question {name}", **fields})
    return [
        Trial(item=item, repeat=repeat, scores={measure: Score(value=value)})
        for repeat, value in enumerate(values)
    ]


def evaluation_of(items, measure=ACCURACY, **setup):
    setup = Setup(**{"system": "model", "task": "task", "measures": (measure,), **setup})
    return Evaluation(setup, lambda: (trial for trials in items for trial in trials))


def findings_of(items, measure=ACCURACY, options=None, **setup):
    options = dict(options or {})
    by = options.pop("by", None)
    scored = read(evaluation_of(items, measure, **setup), Selection(by=by))
    return analyse(scored, AnalysisOptions(**options), by=by)
