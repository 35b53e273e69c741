"""A frozen benchmark's split as a task, and the items and settings that its authors edit."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Item
from evalsure.core.judges import JUDGE
from evalsure.core.record import validated
from evalsure.core.task import Dataset, Split, Task
from evalsure.core.usercode import relative_to
from evalsure.core.wording import listed
from evalsure.datasets.benchmark import (
    CARD,
    Card,
    Change,
    Manifest,
    file_changes,
    frozen_versions,
    is_version,
    item_changes,
    name_of,
    read_card,
    row_of,
    working_items,
)
from evalsure.datasets.splits import split_of
from evalsure.files.documents import place_of
from evalsure.files.rows import Row, Table
from evalsure.files.spool import read_once, spooled
from evalsure.files.table import read_table
from evalsure.tasks.checked import asked_and_checked
from evalsure.tasks.checks import Checking, check_columns, with_cells
from evalsure.tasks.columns import KNOWN_NAMES, assign_roles
from evalsure.tasks.declared import Spec, parse_spec
from evalsure.tasks.items import Items, with_letters
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import Asking
from evalsure.tasks.table import table_items

# The keys of a YAML task that a card may have. "verbatim" stands in for its prompt.
SETTINGS = (
    *("scorer", "scorers", "system", "shots", "max_tokens", "temperature", "top_p", "stop"),
    *("max_cluster_size", "target_format", "verbatim", "rubric", "against"),
)
_STORED = ("checks", "tools", "dialogue")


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
    stored = [key for key in _STORED if key in table.columns and _is_stored(table, key)]
    checking = Checking(check_columns(table, {}, stored))
    columns = assign_roles(table, {}, None, [*stored, *checking.columns])
    gathered = _metadata_gathered(table, {*columns.used, *stored})
    # Its targets were read once already, by `dataset init`.
    items = [*table_items(gathered, columns, None, draft=True, lists="as_typed")()]
    require_unique(items)
    whole = (_with_stored(item, row, stored) for item, row in zip(items, table, strict=True))
    checked = with_cells([*whole].__iter__, table, checking, columns.context)
    return [*with_letters(checked, spec.target_format)()]


def _is_stored(table: Table, key: str) -> bool:
    """As `dataset init` writes it, and not a column of the user's with the same name."""
    cells = (row.values[key] for row in table if row.values[key] is not None)
    if key == "dialogue":
        return all(cell in ("scripted", "simulated") for cell in cells)
    return all(
        isinstance(cell, list) and all(isinstance(each, dict) and "name" in each for each in cell)
        for cell in cells
    )


def _with_stored(item: Item, row: Row, keys: list[str]) -> Item:
    if not (own := {key: row.values[key] for key in keys if row.values[key]}):
        return item
    return validated(Item, {**dict(item), **own}, row.place)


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


def dataset_of(path: Path, split: Split | None) -> Dataset:
    """The development split unless the test split is asked for, since a look at that is spent."""
    version = frozen_versions(path)[-1]
    return Dataset(
        name=read_card(version.path / CARD).name,
        folder=str(version.folder),
        version=version.number,
        hash=version.manifest().hash,
        split=split or "dev",
    )


@read_once()
def frozen_task(path: Path, options: TaskOptions) -> Task:
    options.refuse("data", because=f"{path} holds its own items")
    version = frozen_versions(path)[-1]
    version.require_intact()
    manifest, dataset = version.manifest(), dataset_of(path, options.split)
    spec, verbatim = settings_of(read_card(version.path / CARD))
    frozen = spooled(version.items())
    items = partial(_in_split, frozen, dataset.split)
    if next(items(), None) is None:
        other = "test" if dataset.split == "dev" else "dev"
        raise InputError(f"{version.path} has no {dataset.split} items. Use --split {other}.")

    warnings = dict(manifest.warnings)
    if not is_version(path) and (changes := unfrozen_changes(path, manifest)):
        warnings["unfrozen_changes"] = (
            f"Version {version.number} ran, without these later edits: {listed(changes)}. "
            "Freeze again to use them."
        )
    own = [relative_to(version.folder, scorer) for scorer in spec.scorer or spec.scorers]
    scorers = options.scorer or own
    task = Task(
        name=f"{dataset.name}-{dataset.split}",
        version=str(version.number),
        items=items,
        scorers=scorers,
        details={"hash": dataset.hash, "split": dataset.split, "canary": manifest.canary},
        max_cluster_size=spec.max_cluster_size,
        warnings=warnings,
        _dataset=dataset,
    )
    sampling = spec.model_dump(include=set(Sampling.model_fields), exclude_none=True)
    asking = Asking(
        max_turns=options.max_turns,
        system=spec.system,
        sampling=Sampling(**sampling),
        shots=spec.shots if options.shots is None else options.shots,
        examples=partial(_in_split, frozen, "dev"),
        subset=options.subset,
        verbatim=verbatim,
    )
    stated = spec.model_dump(include={"rubric", "against"}, exclude_none=True)
    judging = {key: value for key, value in stated.items() if getattr(options, key) is None}
    if options.rubric and JUDGE not in scorers:
        raise InputError(f"{path}: its checks are frozen. Add --scorer judge, or drop --rubric.")
    options = options.model_copy(update=judging)
    return asked_and_checked(task, items, asking, options, options.allow_unsandboxed)


def _in_split(items: Items, split: Split) -> Iterator[Item]:
    return (item for item in items() if item.split == split)
