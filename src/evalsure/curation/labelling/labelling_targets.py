"""Making the labels that raters agree on the targets of a benchmark's working items."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS
from evalsure.curation.labelling.labelling_source import Source, Subject, name_of
from evalsure.curation.labelling.samples import folded, spelt
from evalsure.datasets.datasets_benchmark import working_items
from evalsure.datasets.labels import Key, Label
from evalsure.files.cells import is_empty, to_label, to_text
from evalsure.files.documents import parse_json
from evalsure.files.files import write_whole
from evalsure.files.table import read_table
from evalsure.files.text import text_file
from evalsure.tasks.columns import KNOWN_NAMES, assign_roles


@dataclass
class Adopted:
    filled: int = 0  # had no target
    confirmed: int = 0
    replaced: list[tuple[Key, str, str]] = field(default_factory=list)  # with the old and the new
    disputed: int = 0
    single: int = 0  # labelled by one rater only
    without_target: int = 0
    by_models: int = 0  # of those agreed on, how many no person labelled


def adopt(source: Source, labels: Sequence[Label], offered: Collection[str]) -> Adopted:
    """`labels` are of the items as they now read. `offered` is all that raters could give."""
    by_key: dict[Key, list[Label]] = defaultdict(list)
    for label in labels:
        by_key[label.key].append(label)
    adopted, agreed = Adopted(), {}
    for key, given in by_key.items():
        if len(given) < 2:
            adopted.single += 1
        elif len({label.label for label in given}) > 1:
            adopted.disputed += 1
        else:
            agreed[key] = given[0].label
            adopted.by_models += all(label.labelled_by == "model" for label in given)

    path = working_items(source.path)
    table = read_table(path, expect=KNOWN_NAMES)
    column = assign_roles(table, {}, None).roles.get("target", "target")
    lines = text_file(path).read().split("\n")
    rows = [(row, each) for row, each in zip(table, source.subjects(), strict=True) if each]
    # All the targets of a file pick a choice in one way: by its letter, or by its text.
    by_text = any(len(to_label(row.values.get(column))) > 1 for row, _ in rows)
    for row, subject in rows:
        old = row.values.get(column)
        if subject.key not in agreed:
            adopted.without_target += is_empty(old)
            continue
        new = _as_target(agreed[subject.key], subject)
        if is_empty(old):
            adopted.filled += 1
        elif (before := _as_offered(old, subject, offered)) == new:
            adopted.confirmed += 1
            continue
        else:
            adopted.replaced.append((subject.key, before, new))
        if by_text and subject.item.choices:
            new = subject.item.choices[LETTERS.index(new)]
        # Only this line is written again, so the rest of the file stays as its author left it.
        fields: Any = parse_json(lines[row.line - 1].lstrip("\ufeff"), path.name, row.line)
        lines[row.line - 1] = json.dumps(fields | {column: new}, ensure_ascii=False)
    if adopted.filled or adopted.replaced:
        write_whole(path, ["\n".join(lines).encode(errors="backslashreplace").decode()])
    return adopted


def _as_target(label: str, subject: Subject) -> str:
    if not subject.item.choices:
        return label
    if letter := _letter(label, subject):
        return letter
    raise InputError(
        f'{subject.item.place}: the label "{label}" is not one of this item\'s choices, so it '
        "cannot be its target. No target was changed; the labels are stored. Leave out --adopt."
    )


def _as_offered(target: object, subject: Subject, offered: Collection[str]) -> str:
    """Labels that rate an item, such as "clear", must not take the place of its answer."""
    text = to_text(target)
    if found := _letter(text, subject) if subject.item.choices else spelt(text, [*offered]):
        return found
    raise InputError(
        f'{subject.item.place}: {name_of(subject.key)} has the target "{text:.60}", which raters '
        "could not have given. No target was changed; the labels are stored. Leave out --adopt, "
        "or empty that target."
    )


def _letter(text: str, subject: Subject) -> str | None:
    choices = dict(zip(LETTERS, subject.item.choices, strict=False))
    by_text = (letter for letter, choice in choices.items() if folded(choice) == folded(text))
    return spelt(text, [*choices]) or next(by_text, None)
