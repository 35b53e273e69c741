"""Giving each row of a table of answers its item from a separate key."""

import unicodedata
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.item import Item
from evalsure.curation.saturation.answers import Answers, stem_of


def with_key(answers: Answers, key: Sequence[Item]) -> tuple[Answers, list[Notice]]:
    """Rows find their item by question, or else by id, or else by position.

    A file that is named for one of the key's categories is matched within it.
    """
    name, rows = answers.table.path.name, answers.items
    key = [item for item in key if item.category == stem_of(answers.table.path)] or key
    unchecked = None
    if all(any(item.input for item in side) for side in (rows, key)):
        found = _matched(rows, key, "question", _question)
    elif all(item.id for item in (*rows, *key)):
        found, unchecked = _matched(rows, key, "id", lambda item: item.id), "id"
    elif len(rows) == len(key):
        found, unchecked = list(key), "position"
    else:
        raise InputError(
            f"{name} has {len(rows):,} rows and the key has {len(key):,}, so they do not line up. "
            "Give both a question or an id column."
        )
    items = [_merged(row, item) for row, item in zip(rows, found, strict=True)]
    message = f"{name} was lined up with the key by {unchecked}, with no questions to check."
    notices = [Notice(code=f"paired_by_{unchecked}", message=message)] if unchecked else []
    return replace(answers, items=items), notices


def _matched(
    rows: Sequence[Item], key: Sequence[Item], what: str, name_of: Callable[[Item], str]
) -> list[Item]:
    waiting: dict[str, deque[Item]] = defaultdict(deque)
    for item in key:
        waiting[name_of(item)].append(item)
    found = []
    for row in rows:
        if not (same := waiting[name_of(row)]):
            raise InputError(
                f'{row.place}: the {what} "{name_of(row):.60}" is not in the key. '
                "Correct the row, or --key."
            )
        fitting = [item for item in same if _same_choices(row, item)]
        if not fitting:
            raise InputError(
                f"{row.place}: the choices differ from those at {same[0].place}, or are in "
                "another order, so the letters would not agree. Correct the row, or --key."
            )
        # Items that ask the same are taken in turn.
        same.remove(fitting[0])
        same.append(fitting[0])
        found.append(fitting[0])
    return found


def _merged(row: Item, item: Item) -> Item:
    if not item.targets:
        raise InputError(f"{item.place}: the key gives no answer. Add a target column.")
    kept = ("id", "input", "choices", "category", "cluster")
    return item.model_copy(update={n: getattr(item, n) or getattr(row, n) for n in kept})


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _question(item: Item) -> str:
    return _plain(item.input if isinstance(item.input, str) else item.input[-1].content)


def _same_choices(row: Item, item: Item) -> bool:
    both = row.choices and item.choices
    return not both or [*map(_plain, row.choices)] == [*map(_plain, item.choices)]
