"""Tasks written in Python."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from evalsure.core.errors import EvalsureError, InputError
from evalsure.core.item import Item
from evalsure.core.record import validated
from evalsure.core.task import Task, TaskTemplate
from evalsure.core.usercode import (
    describe_exception,
    load_module,
    refuse_async,
    relative_to,
    users_working_folder,
)
from evalsure.tasks.checked import asked_and_checked
from evalsure.tasks.items import Items, default_scorer, in_subset, letters, numbered, with_letters
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import Asking

_KINDS = (Task, TaskTemplate)


def task_in_file(path: Path) -> Task | TaskTemplate:
    """The file's `task`, which may be a function, or else its only Task or Scenario."""
    defined = vars(load_module(path))
    if callable(named := defined.get("task")) or isinstance(named, _KINDS):
        return task_from(named, f"{path.name}: task()")
    tasks = {name: value for name, value in defined.items() if isinstance(value, _KINDS)}
    if not tasks:
        raise InputError(f"{path.name}: defines no task. Add task = evalsure.Task(...).")
    if len(set(map(id, tasks.values()))) > 1:
        raise InputError(
            f'{path.name}: defines several tasks ({", ".join(tasks)}). Name the one to run "task".'
        )
    return next(iter(tasks.values()))


def task_from(named: object, place: str) -> Task | TaskTemplate:
    """A task, or a function that makes one."""
    refuse_async(named, place)
    try:
        with users_working_folder():
            found = named() if callable(named) else named
    except (Exception, SystemExit) as error:
        raise InputError(f"{place} raised {describe_exception(error)}") from None
    if not isinstance(found, _KINDS):
        raise InputError(f"{place} gave {found!r:.60}. Return an evalsure.Task.")
    return found


def completed(task: Task, options: TaskOptions, folder: Path = Path()) -> Task:
    """Fill in what the author left out, in `task` and its fallbacks."""
    options.refuse("data", because=f"{task.name}: its items come from Python")
    if task.play:
        options.refuse("shots", because=f"{task.name}: its own play builds the prompts")
    if task.fallback and not task.play:
        raise InputError(f"{task.name}: a task with a fallback needs a play. Add one.")
    given: Any = task.scorers
    scorers = given if isinstance(given, list | tuple) else [given]
    own_scorers = tuple(relative_to(folder, scorer) for scorer in scorers)
    task = replace(task, scorers=options.scorer or own_scorers)
    items = numbered(_checked_items(task), task.name)
    if not task.play:
        # An Item's target is a letter by definition, so that reading comes first.
        lettered = all(letters(item, "letter") is not None for item in items())
        items = with_letters(items, "letter" if lettered else None)
        asking = Asking(
            shots=options.shots or 0, subset=options.subset, max_turns=options.max_turns
        )
        return asked_and_checked(task, items, asking, options, options.allow_unsandboxed)
    fallback = task.fallback
    if fallback and fallback.items is task.items:  # a generator can be read only once
        fallback = replace(fallback, items=items)
    subset: Any = sorted(set(options.subset))
    return replace(
        task,
        items=in_subset(items, subset, task.name),
        scorers=task.scorers or (default_scorer(items),),
        details={**task.details, "subset": subset} if subset else task.details,
        fallback=fallback and completed(fallback, options, folder),
    )


def _checked_items(task: Task) -> Items:
    source: Any = task.items

    def items() -> Iterator[Item]:
        try:
            given = source() if callable(source) else source
            if isinstance(given, str | Mapping | Item) or not isinstance(given, Iterable):
                raise InputError(
                    f"{task.name}: items is {given!r:.60}. Give a list of evalsure.Item, "
                    "or a function that yields them."
                )
            for ordinal, item in enumerate(given, 1):
                yield _as_item(item, f"{task.name}, item {ordinal}")
        except EvalsureError:
            raise
        except Exception as error:
            raise InputError(f"{task.name}: its items raised {describe_exception(error)}") from None

    if isinstance(source, Iterator):
        source = list(items())
    elif list(islice(items(), 3)) != list(islice(items(), 3)):
        raise InputError(
            f"{task.name}: its items differ from one call to the next. Make a new iterator in "
            "each call, and seed any randomness inside the function."
        )
    return items


def _as_item(given: object, place: str) -> Item:
    if not isinstance(given, Item | Mapping):
        raise InputError(f'{place}: {given!r:.60} is not an item. Use Item(input="...").')
    item = given if isinstance(given, Item) else validated(Item, dict(given), place)
    if not item.input:
        raise InputError(f"{place}: the input is empty. Fill it in, or remove the item.")
    return item
