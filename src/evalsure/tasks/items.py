"""Checks and finishing touches for a stream of items, from a table or from Python."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence

from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import LETTERS, Item
from evalsure.core.labels import label_key
from evalsure.files.cells import readings
from evalsure.files.rows import name_key
from evalsure.tasks.choices import TargetFormat, letters, target_format

Items = Callable[[], Iterator[Item]]

_ZERO_PADDED = re.compile(r"\s*[-+]?0\d")


def numbered(items: Items, source: str) -> Items:
    """Give an item with no id its ordinal, and check that there are items."""

    def filled() -> Iterator[Item]:
        for ordinal, item in enumerate(items(), 1):
            yield item if item.id else item.model_copy(update={"id": str(ordinal)})

    if next(items(), None) is None:
        raise InputError(f"{source}: there are no items. Add some.")
    return filled


def with_targets(items: Items, targets: Callable[[Item], Sequence[str] | None]) -> Items:
    def changed() -> Iterator[Item]:
        for item in items():
            found = tuple(targets(item) or ())
            yield item.model_copy(update={"target": found[0] if len(found) == 1 else found or None})

    return changed


def has_choices(items: Items) -> bool:
    return bool(next(items()).choices)


def with_letters(items: Items, stated: TargetFormat | None = None) -> Items:
    """Check the items' choices, and turn each target into the letter of one."""
    if not any(item.choices for item in items()):
        return items
    for item in items():
        if len(item.choices) < 2:
            raise InputError(
                f"{item.place}: a multiple-choice item needs at least two choices. Add them, or "
                "keep free-text items in a task of their own."
            )
        for letter, choice in zip(LETTERS, item.choices, strict=False):
            if not choice.strip():
                raise InputError(f"{item.place}: choice {letter} is empty. Fill it in.")
    form = target_format(items(), stated)
    return with_targets(items, lambda item: letters(item, form))


def in_subset(items: Items, subset: Sequence[str], source: str) -> Items:
    if not subset:
        return items
    known = {item.category for item in items() if item.category}
    if not known:
        raise InputError(f"{source}: --subset picks categories, and the items have none.")
    keys, wanted = set(map(label_key, known)), set(map(label_key, subset))
    for name in subset:
        if label_key(name) not in keys:
            raise InputError(f'{source}: no category "{name}". {suggestion(name, sorted(known))}')
    return lambda: (item for item in items() if label_key(item.category or "") in wanted)


def is_number(target: str) -> bool:
    """007 is a code, which 7 would not answer."""
    return bool(readings(target)) and not _ZERO_PADDED.match(target)


def default_scorer(items: Items) -> str:
    return "choice" if has_choices(items) else "answer"


def label_warnings(items: Items) -> dict[str, str]:
    """Labels that are grouped in a way their author may not have meant."""
    labels = {
        (role, label): None
        for item in items()
        for role in ("category", "cluster", "split")
        if (label := getattr(item, role))
    }
    warnings = {}
    if len(splits := [label for role, label in labels if role == "split"]) > 1:
        warnings["splits_pooled"] = (
            f'Items come from several splits ("{splits[0]}", "{splits[1]}"), and all are scored.'
        )
    first: dict[tuple[str, str], str] = {}
    for role, label in labels:
        folded = name_key(unicodedata.normalize("NFKC", label)).rstrip(".")
        if label_key(other := first.setdefault((role, folded), label)) != label_key(label):
            warnings["labels_alike"] = (
                f'The {role} "{label}" differs from "{other}". If they are one, respell it.'
            )
    return warnings
