"""Each item with a twin that was never published: rephrased by the user, or generated anew."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalsure.benchmarks import fresh
from evalsure.core.errors import InputError
from evalsure.core.hashing import seed_from
from evalsure.core.item import Item
from evalsure.files.cells import to_label, to_text
from evalsure.files.rows import name_key
from evalsure.files.table import read_table
from evalsure.tasks.options import TaskOptions

Pair = tuple[Item, Item]

_COLUMN = "rephrased"


def rephrased(items: Sequence[Item], source: str | Path | None) -> dict[str, str]:
    """New questions by id: from a file, or a column of the items, by default "rephrased"."""
    if source is not None and (Path(source).is_file() or isinstance(source, Path)):
        return _from_file(Path(source), {item.id for item in items})
    key = name_key(source or _COLUMN)
    found = {
        item.id: text
        for item in items
        for name, cell in item.metadata.items()
        if name_key(name) == key and (text := to_text(cell)).strip()
    }
    if source is not None and not found:
        raise InputError(
            f"--rephrased {source}: this is neither a file nor a filled column of the items. "
            f'Name a column, or a table with "id" and "{_COLUMN}".'
        )
    return found


def rephrased_pairs(items: Sequence[Item], questions: dict[str, str]) -> Iterator[Pair]:
    """As a variant, the twin is never shown the original as a solved example."""
    for item in items:
        if not (text := questions.get(item.id)):
            continue
        twin = item.model_copy(update={"input": text, "variant": f"{item.variant} rephrased"})
        if not isinstance(item.input, str):
            last = item.input[-1].model_copy(update={"content": text})
            twin = twin.model_copy(update={"input": (*item.input[:-1], last)})
        if twin.input != item.input:
            yield item, twin


def regenerated_pairs(items: Sequence[Item], options: TaskOptions) -> Iterator[Pair]:
    """Each puzzle of `fresh`, with the next of its pattern under another seed."""
    seed = seed_from("regenerated", options.seed)
    others = fresh.build(TaskOptions(seed=seed, subset=options.subset, limit=10**12)).iter_items()
    waiting: dict[object, list[Item]] = defaultdict(list)
    for item in items:
        while not waiting[_pattern(item)]:
            other = next(others)
            waiting[_pattern(other)].append(other)
        yield item, waiting[_pattern(item)].pop(0)


def _pattern(item: Item) -> object:
    return item.category, item.metadata["level"], item.metadata["kind"]


def _from_file(path: Path, ids: set[str]) -> dict[str, str]:
    table = read_table(path, expect=("id", _COLUMN))
    id_column, text_column = table.column("id"), table.column(_COLUMN)
    found: dict[str, str] = {}
    for row in table:
        name = to_label(row.values[id_column])
        if name in found:
            raise InputError(f'{row.place}: the id "{name:.60}" is here twice. Keep one row.')
        found[name] = to_text(row.values[text_column])
    # Other ids are no fault: --subset leaves items out.
    usable = {name: text for name, text in found.items() if name in ids and text.strip()}
    if not usable:
        raise InputError(
            f'{path.name}: no row rephrases an item of the task. Use its ids, such as "{min(ids)}".'
        )
    return usable
