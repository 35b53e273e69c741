"""The part of a benchmark that its authors edit: the items and the card's task settings."""

from dataclasses import replace
from pathlib import Path

from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Item
from evalsure.datasets.benchmark import Change, Manifest, file_changes, item_changes
from evalsure.datasets.benchmark_card import Card, read_card
from evalsure.datasets.datasets_benchmark import CARD, name_of, row_of, working_items
from evalsure.datasets.splits import split_of
from evalsure.files.documents import place_of
from evalsure.files.table import Row, Table, read_table
from evalsure.tasks.columns import KNOWN_NAMES, assign_roles
from evalsure.tasks.items import numbered, with_letters
from evalsure.tasks.spec import Spec, parse_spec
from evalsure.tasks.table import table_items

# The keys of a YAML task that a card may have. "verbatim" stands in for its prompt.
SETTINGS = (
    *("scorer", "scorers", "system", "shots", "max_tokens", "temperature", "top_p", "stop"),
    *("max_cluster_size", "target_format", "verbatim", "rubric", "against"),
)


def settings_of(card: Card) -> tuple[Spec, bool]:
    """The card's task, and whether its inputs are finished prompts."""
    if not isinstance(card.task, dict):
        raise InputError(f'{card.path}: "task" takes settings, such as "scorer: exact", under it.')
    for key in card.task:
        if key not in SETTINGS:
            place = place_of(card.path, card.task_lines, key)
            raise InputError(f'{place}: unknown task setting "{key}". {suggestion(key, SETTINGS)}')
    stated = dict(card.task)
    if not isinstance(verbatim := stated.pop("verbatim", False), bool):
        place = place_of(card.path, card.task_lines, "verbatim")
        raise InputError(f"{place}: verbatim is true or false.")
    return parse_spec(stated, card.path, card.task_lines), verbatim


def read_working(folder: Path) -> list[Item]:
    path = working_items(folder)
    spec, _ = settings_of(read_card(folder / CARD))
    table = read_table(path, expect=KNOWN_NAMES)
    columns = assign_roles(table, {}, None)
    gathered = _metadata_gathered(table, columns.used)
    # Its targets were read once already, by `dataset init`.
    written = table_items(gathered, columns, None, draft=True, lists="as_typed")
    items = [*numbered(written, path.name)()]
    require_unique(items)
    return [*with_letters(lambda: iter(items), spec.target_format)()]


def _metadata_gathered(table: Table, used: set[str]) -> Table:
    """So that a key which is added to one row changes no other item."""
    extra = [column for column in table.columns if column not in used]

    def gathered(row: Row) -> Row:
        own = {key: row.values[key] for key in extra if row.values[key] is not None}
        nested = own.pop("metadata") if isinstance(own.get("metadata"), dict) else {}
        return Row(row.source, row.line, {**row.values, "metadata": nested | own})

    return replace(table, columns=(*used, "metadata"), rows=lambda: map(gathered, table))


def require_unique(items: list[Item]) -> None:
    seen: dict[str, Item] = {}
    for item in items:
        if (first := seen.setdefault(name_of(item.id, item.variant), item)) is not item:
            raise InputError(
                f'{item.place}: the id "{item.id}" is already used by {first.place}. Give each '
                "item its own id."
            )


def frozen_row(item: Item) -> dict[str, object]:
    return {**row_of(item), "split": split_of(item)}


def unfrozen_changes(folder: Path, manifest: Manifest) -> list[Change]:
    """How the working files differ from a frozen version."""
    try:
        rows = [*map(frozen_row, read_working(folder))]
    except InputError:  # work in progress must not block the use of what is frozen
        return [Change(kind="unreadable", file="the working card or items")]
    return file_changes(folder, manifest) + item_changes(enumerate(rows, 1), manifest, None)
