"""The user's own tasks: a plain table, a YAML file or Python."""

from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.task import Task
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.own.declared import table_task, yaml_task
from evalsure.tasks.own.scripted import completed, task_in_file

__all__ = ["load_task"]


def load_task(source: Path | Task, options: TaskOptions) -> Task:
    """A task that is ready to run: it and each of its fallbacks has `play` and `scorers`.

    Every item is read and checked here, so that bad input never costs a model call.
    """
    if isinstance(source, Task):
        return completed(source, options)
    match source.suffix.lower():
        case ".py":
            return completed(task_in_file(source), options, source.parent)
        case ".yaml" | ".yml":
            return yaml_task(source, options)
    if options.data:
        raise InputError(
            f"{source.name} is itself the data, so --data has no use. Name one of the two files."
        )
    return table_task(source, options)
