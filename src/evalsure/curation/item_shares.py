"""The share of a benchmark's items that have some property."""

import numpy as np

from evalsure.analysis.analysis_scores import ItemScores
from evalsure.analysis.estimates import Estimate, estimate_of
from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.scores import Codes, Floats, codes_of
from evalsure.core.evaluation import Setup
from evalsure.core.task import Measure


def share_of(
    name: str,
    marks: Floats,
    unit: Codes,
    setup: Setup,
    options: IntervalOptions,
    stopping: float | None = None,
) -> Estimate:
    """`marks` has 1 or 0 for each item, or NaN where it could be either."""
    known = ~np.isnan(marks)
    scores = ItemScores(
        observed=marks,
        lowest=np.where(known, marks, 0.0),
        highest=np.where(known, marks, 1.0),
        unit=codes_of(unit),
        scored=known.astype(np.int64),
        planned=np.ones(len(marks), np.int64),
    )
    return estimate_of(setup, options, stopping, None, Measure(name=name, neutral=True), scores)
