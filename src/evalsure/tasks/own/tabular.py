"""Items from the rows of a table."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.record import validated
from evalsure.datasets.cells import is_empty, number_speller, readings, to_label, to_text
from evalsure.datasets.rows import Row, Table, name_key
from evalsure.tasks.own.choices import read_choices, written_list
from evalsure.tasks.own.columns import Columns
from evalsure.tasks.own.items import Items, is_number, with_targets
from evalsure.tasks.own.template import Template

_LABELS = ("id", "category", "cluster", "variant", "split")
# The code scorer looks for these spellings.
_METADATA_KEYS = {"test": "test", "entrypoint": "entry_point"}
_MEANT_FOR_THE_MODEL = ("context", "passage", "document", "instruction", "question", "prompt")
_UNMISTAKABLE = re.compile(r"-?[0-9]+(\.[0-9]{1,2})?")
_MESSAGES = re.compile(r'\s*\[\s*\{\s*"(role|content)"')


def table_items(
    table: Table, columns: Columns, template: Template | None, *, draft: bool = False
) -> Items:
    """The items as they are written: ids may be missing, and targets are not yet letters.

    In a `draft`, some items may still lack a target.
    """
    roles = columns.roles
    extra = {
        column: _METADATA_KEYS.get(name_key(column), column)
        for column in table.columns
        if column not in columns.used
    }

    def items() -> Iterator[Item]:
        for row in table:
            cells = {role: row.values[column] for role, column in roles.items()}
            fields: dict[str, Any] = {
                role: text for role in _LABELS if (text := to_label(cells.get(role)))
            }
            if arm := to_text(cells.get("arm")).strip():
                fields["arm"] = re.sub(r"[\s-]+", "_", arm.lower())
            asked = _rendered(template, row) if template else cells["input"]
            fields["input"] = _input(asked, to_text(cells.get("system")), row.place)
            if "target" in roles and not (draft and is_empty(cells["target"])):
                fields["target"] = _target(cells["target"], roles["target"], row.place)
            listed = [row.values[column] for column in columns.choices]
            fields["choices"] = read_choices(cells.get("choices", listed), row.place)
            fields["metadata"] = _metadata(row, extra)
            yield validated(Item, {**fields, "origin": row.place}, row.place)

    return items


def _rendered(template: Template, row: Row) -> str:
    """Empty if the row gives the template nothing."""
    blank = template.columns and all(is_empty(row.values[column]) for column in template.columns)
    return "" if blank else template.render(row)


def _input(cell: object, system: str, place: str) -> object:
    if isinstance(cell, str) and _MESSAGES.match(cell):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if is_empty(cell) or cell == []:
        raise InputError(f"{place}: the input is empty. Fill it in, or remove the row.")
    if isinstance(cell, list) and all(isinstance(turn, dict) for turn in cell):
        # Parquet gives every message the keys of all the others.
        turns = [{key: value for key, value in turn.items() if value is not None} for turn in cell]
    elif isinstance(cell, list | dict):
        raise InputError(
            f"{place}: the input {to_text(cell):.60} is neither text nor a list of "
            '{"role", "content"} messages. Build it with the prompt of a YAML task.'
        )
    elif not system.strip():
        return to_text(cell)
    else:
        turns = [{"role": "user", "content": to_text(cell)}]
    return [{"role": "system", "content": system}, *turns] if system.strip() else turns


def _target(cell: object, column: str, place: str) -> str | tuple[str, ...]:
    if isinstance(cell, str) and name_key(column) in ("targets", "answers"):
        listed = written_list(cell)
        cell = cell if listed is None else listed
    answers = cell if isinstance(cell, list) else [cell]
    if not answers or any(map(is_empty, answers)):
        raise InputError(
            f'{place}: the target (column "{column}") is empty. Fill it in, or remove the row.'
        )
    # Space around one line is padding; in code it is indentation.
    texts = tuple(text if "\n" in text.strip() else text.strip() for text in map(to_text, answers))
    return texts if len(texts) > 1 else texts[0]


def _metadata(row: Row, extra: dict[str, str]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for column, key in extra.items():
        cell = row.values[column]
        if key == "metadata" and isinstance(cell, dict):
            metadata.update(cell)
        else:
            metadata[key] = None if isinstance(cell, float) and is_empty(cell) else cell
    return metadata


def with_decimal_points(items: Items, table: Table, column: str) -> tuple[Items, dict[str, str]]:
    """Respell a column of numbers such as 2,5 and 1.234,5, which scorers would misread."""
    # Rows are much quicker to pass over than items.
    if all(_UNMISTAKABLE.fullmatch(to_text(row.values[column])) for row in table):
        return items, {}
    if not all(is_number(target) for item in items() for target in item.targets):
        return items, {}
    spell = number_speller(table, column)

    def respelt(item: Item) -> tuple[str, ...]:
        return tuple(
            text if _is_english(text, plain := spell(text, item.place) or text) else plain
            for text in item.targets
        )

    changed = next((item for item in items() if respelt(item) != item.targets), None)
    if changed is None:
        return items, {}
    warning = (
        f'{changed.place}: the target "{changed.targets[0]}" was read as the number '
        f"{respelt(changed)[0]}, and others likewise. If they are text, set the scorer in a "
        "YAML task."
    )
    return with_targets(items, respelt), {"targets_respelt": warning}


def _is_english(text: str, plain: str) -> bool:
    return readings(text).get(".") == plain and text.replace(",", "") == plain


def table_warnings(table: Table, columns: Columns, templated: bool) -> dict[str, str]:
    """What a table's author may have expected to happen, and will not."""
    warnings = dict(table.warnings)
    name = table.path.name
    unseen = {*filter(None, map(table.find, _MEANT_FOR_THE_MODEL))} - columns.used
    if unseen and not templated:
        warnings["column_not_shown"] = (
            f'{name}: the model sees only "{columns.roles["input"]}", not "{min(unseen)}". '
            "To combine columns, write a prompt in a YAML task."
        )
    target = columns.roles.get("target")
    if target and name_key(target) not in ("targets", "answers"):
        cells = (row.values[target] for row in table)
        if all(isinstance(cell, str) and cell.startswith(('["', "['")) for cell in cells):
            warnings["targets_look_like_lists"] = (
                f'{name}: each cell of "{target}" is one literal answer, brackets and all. '
                'If they are lists of right answers, name the column "targets".'
            )
    return warnings
