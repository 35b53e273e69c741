"""The user's own tasks: a plain table, a frozen benchmark, a YAML file or Python."""

from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.task import Task
from evalsure.datasets.datasets_benchmark import is_version
from evalsure.files.documents import read_yaml_with_lines
from evalsure.security.declared import yaml_scenario
from evalsure.security.scenario import Scenario
from evalsure.tasks.declared import table_task, yaml_task
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.scripted import completed, task_in_file
from evalsure.tasks.tasks_frozen import frozen_task

__all__ = ["load_task"]


def load_task(source: Path | Task, options: TaskOptions) -> Task | Scenario:
    """A task that is ready to run: it and each of its fallbacks has `play` and `scorers`.

    Every item is read and checked here, so that bad input never costs a model call.
    """
    if isinstance(source, Task):
        return completed(source, options)
    if source.is_dir() or is_version(source):
        return frozen_task(source, options)
    match source.suffix.lower():
        case ".py":
            found = task_in_file(source)
            return completed(found, options, source.parent) if isinstance(found, Task) else found
        case ".yaml" | ".yml":
            document, lines = read_yaml_with_lines(source)
            if isinstance(document, dict) and document.keys() & {"scenario", "threat"}:
                return yaml_scenario(source, document, lines)
            return yaml_task(source, document, lines, options)
    if options.data:
        raise InputError(
            f"{source.name} is itself the data, so --data has no use. Name one of the two files."
        )
    return table_task(source, options)
