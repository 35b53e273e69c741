"""Checks and finishing touches for a stream of items, from a table or from Python."""

import ast
import io
import json
import re
import tokenize
import unicodedata
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Literal

from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import LETTERS, Item, label_key
from evalsure.files.cells import is_empty, readings, to_label, to_text
from evalsure.files.rows import name_key

Items = Callable[[], Iterator[Item]]

_ZERO_PADDED = re.compile(r"\s*[-+]?0\d")

TargetFormat = Literal["letter", "text", "index_from_0", "index_from_1"]

_LONGEST_LIST = 100_000  # characters; Python's parser is not made for hostile input
_LETTER = re.compile(r"\(?([A-Za-z])(?:[.):]\s*(.*))?", re.DOTALL)
_INDEX = re.compile(r"([0-9]{1,2})(?:\.0)?")
_READ_AS = {
    "letter": "as a letter",
    "text": "as a choice's text",
    "index_from_0": "counting from 0",
    "index_from_1": "counting from 1",
}


def numbered(items: Items, source: str) -> Items:
    """Give an item with no id its ordinal, and check that there are items."""

    def filled() -> Iterator[Item]:
        for ordinal, item in enumerate(items(), 1):
            yield item if item.id else item.model_copy(update={"id": str(ordinal)})

    return nonempty(filled, source)


def nonempty(items: Items, source: str) -> Items:
    if next(items(), None) is None:
        raise InputError(f"{source}: there are no items. Add some.")
    return items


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


def written_list(text: str) -> list[str] | None:
    """A flat list in JSON or Python quoting. Numbers keep their spelling."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "()") or len(text) > _LONGEST_LIST:
        return None
    with suppress(ValueError, RecursionError):
        return [to_text(v) for v in json.loads(text, parse_int=str, parse_float=str, strict=False)]
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError, tokenize.TokenError):
        with warnings.catch_warnings(action="ignore"):  # about escapes such as "\sqrt"
            tree = ast.parse(text, mode="eval").body
        if isinstance(tree, ast.List | ast.Tuple) and not _joins_strings(text):
            return [
                node.value
                if isinstance(node, ast.Constant) and isinstance(node.value, str)
                else ast.get_source_segment(text, node) or ""
                for node in tree.elts
            ]
    return None


def _joins_strings(text: str) -> bool:
    """Python reads ['a' 'b'] as one string, which would lose a choice."""
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return "ss" in "".join(
        "s" if token.type == tokenize.STRING else "-"
        for token in tokens
        if token.type != tokenize.NL
    )


def read_choices(cell: object, place: str) -> tuple[str, ...]:
    """From a list, a list written as text, "a | b | c", or an object keyed by letter."""
    if is_empty(cell):
        return ()
    listed = cell
    if isinstance(cell, str):
        listed = written_list(cell) or (cell.split("|") if "|" in cell else None)
    elif isinstance(cell, dict):
        by_letter = {key.upper(): value for key, value in cell.items()}
        in_order = "".join(sorted(by_letter)) == LETTERS[: len(cell)]
        listed = [by_letter[key] for key in sorted(by_letter)] if in_order else cell.get("text")
    if not isinstance(listed, list) or any(isinstance(choice, dict) for choice in listed):
        raise InputError(
            f"{place}: the choices {to_text(cell)!r:.60} cannot be told apart. "
            'Write them as ["one", "two"] or as one|two.'
        )
    choices = [to_text(choice).strip() for choice in listed]
    while choices and not choices[-1]:
        choices.pop()
    if len(choices) > len(LETTERS):
        raise InputError(f"{place}: {len(choices)} choices; the limit is {len(LETTERS)}.")
    return tuple(choices)


def _by_letter(target: str, choices: Sequence[str]) -> list[int]:
    if not (match := _LETTER.fullmatch(target)):
        return []
    at = LETTERS.index(match[1].upper())
    return [at] if at < len(choices) and match[2] in (None, "", choices[at]) else []


def _by_text(target: str, choices: Sequence[str]) -> list[int]:
    target, texts = to_label(target), list(map(to_label, choices))
    same = [n for n, text in enumerate(texts) if text == target]
    alike = [n for n, text in enumerate(texts) if text.casefold() == target.casefold()]
    return same or (alike if len(alike) == 1 else [])


def _by_index(first: int) -> Callable[[str, Sequence[str]], list[int]]:
    def find(target: str, choices: Sequence[str]) -> list[int]:
        match = _INDEX.fullmatch(target)
        at = int(match[1]) - first if match else -1
        return [at] if 0 <= at < len(choices) else []

    return find


_FINDERS: dict[TargetFormat, Callable[[str, Sequence[str]], list[int]]] = {
    "letter": _by_letter,
    "text": _by_text,
    "index_from_0": _by_index(0),
    "index_from_1": _by_index(1),
}


def letters(item: Item, form: TargetFormat) -> tuple[str, ...] | None:
    """The letters that the item's targets pick, or None if one of them picks nothing."""
    found = [_FINDERS[form](target.strip(), item.choices) for target in item.targets]
    return tuple(LETTERS[n] for n in sorted(set().union(*found))) if all(found) else None


def target_format(items: Iterable[Item], stated: TargetFormat | None) -> TargetFormat:
    """The one way of reading the targets that fits every item."""
    forms = [stated] if stated else list(_FINDERS)
    misses: Counter[TargetFormat] = Counter()
    first_miss: dict[TargetFormat, Item] = {}
    disputes: dict[tuple[TargetFormat, TargetFormat], Item] = {}
    for item in items:
        picked = {form: letters(item, form) for form in forms}
        for form, found in picked.items():
            if found is None:
                misses[form] += 1
                first_miss.setdefault(form, item)
            for other in forms:
                if found and picked[other] not in (None, found):
                    disputes.setdefault((form, other), item)
    best = min(forms, key=misses.__getitem__)
    if misses[best]:
        raise _not_a_choice(first_miss[best], best)
    for (one, other), item in disputes.items():
        if not misses[one] and not misses[other]:
            raise InputError(
                f'{item.place}: target "{item.targets[0]}" is choice '
                f"{'/'.join(letters(item, one) or ())} {_READ_AS[one]}, but "
                f"{'/'.join(letters(item, other) or ())} {_READ_AS[other]}, and both readings fit "
                f"every item. Write targets as letters, or set target_format to {one} or {other} "
                "in a YAML task."
            )
    return best


def _not_a_choice(item: Item, form: TargetFormat) -> InputError:
    count = len(item.choices)
    wanted = {
        "letter": f"A-{LETTERS[count - 1]}",
        "text": "the exact text of one, as the other items do",
        "index_from_0": f"0-{count - 1}, as the other items do",
        "index_from_1": f"1-{count}, as the other items do",
    }
    target = next(t for t in item.targets if not _FINDERS[form](t.strip(), item.choices))
    return InputError(f'{item.place}: target "{target:.60}" is not a choice. Use {wanted[form]}.')
