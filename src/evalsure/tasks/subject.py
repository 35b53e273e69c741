"""The task that a check is about."""

from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.task import Task
from evalsure.tasks.catalogue import CHECKS, find_task
from evalsure.tasks.options import TaskOptions


def subject_of(options: TaskOptions) -> Task:
    """What `--of` names, or else the table in `--data`, or else `fresh`."""
    source: str | Path | Task
    if options.of is None and options.data:
        source, rest = options.data, options.model_copy(update={"data": None})
    else:
        source, rest = options.of or "fresh", options.model_copy(update={"of": None})
    found = None if source in CHECKS else find_task(source, rest)
    if not isinstance(found, Task):
        raise InputError(f"--of {source}: name a benchmark or a table of questions, such as mmlu.")
    return found
