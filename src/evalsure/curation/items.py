"""The items of whatever a user names, for the commands that run no model."""

from pathlib import Path

from evalsure.benchmarks import mmlu
from evalsure.core.errors import InputError
from evalsure.core.task import Task
from evalsure.datasets.datasets_benchmark import CARD, ITEMS, is_version
from evalsure.tasks.catalogue import BUILT_IN, find_task
from evalsure.tasks.options import TaskOptions


def task_named(source: str | Path, options: TaskOptions) -> Task:
    """A built-in name, a task file, a table, a benchmark folder, or a folder of MMLU's files."""
    path = Path(source)
    if source not in BUILT_IN and path.is_dir():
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
