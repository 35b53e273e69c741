"""The items of whatever a user names, for the commands that run no model."""

from pathlib import Path

import numpy as np

from evalsure.analysis.estimates import Estimate, estimate_of
from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.scores import ItemScores
from evalsure.benchmarks import mmlu
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.registry import TASKS
from evalsure.core.task import Measure, Task
from evalsure.core.twins import Codes
from evalsure.core.units import codes_of
from evalsure.datasets.benchmark import CARD, ITEMS, is_version
from evalsure.stats.arguments import Floats
from evalsure.tasks.catalogue import find_task
from evalsure.tasks.options import TaskOptions


def task_named(source: str | Path, options: TaskOptions) -> Task:
    """A built-in name, a task file, a table, a benchmark folder, or a folder of MMLU's files."""
    path = Path(source)
    if source not in TASKS and path.is_dir():
        if (path / CARD).is_file() or is_version(path):
            source = path / ITEMS  # every split, and no model sees it, so no use is logged
        elif mmlu.DATASET.test.find(path) and not options.data:
            source, options = "mmlu", options.model_copy(update={"data": path})
        else:
            raise InputError(
                f"{path} is not a benchmark folder: it has no {CARD}. Name a file in it, or "
                "name a built-in benchmark and give the folder with --data."
            )
    found = find_task(source, options)
    if not isinstance(found, Task):
        raise InputError(f"{source} is a security scenario. Name a benchmark or a table of items.")
    return found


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
