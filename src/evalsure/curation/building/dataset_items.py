"""Starting a benchmark, and splitting its items."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from evalsure.core.dataset import Split
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.item import Item
from evalsure.core.options import Options
from evalsure.core.rates import Rate
from evalsure.core.record import Record
from evalsure.core.wording import counted, listed, percent
from evalsure.curation.building.analysis import Composition, by_split, missing_kinds
from evalsure.curation.building.dataset_results import DatasetResult
from evalsure.curation.building.report import splits_table
from evalsure.datasets.benchmark_card import blank_card
from evalsure.datasets.datasets_benchmark import CARD, ITEMS, VERSIONS, name_of, row_of, write_rows
from evalsure.datasets.splits import SIMILARITY, Groups, assign, near_duplicates, related, split_of
from evalsure.files.files import write_whole
from evalsure.files.text import text_file
from evalsure.reports.blocks import Block, Paragraph
from evalsure.tasks.declared import declared_items
from evalsure.tasks.frozen import SETTINGS, read_working, require_unique
from evalsure.tasks.judged import rubric_source

_DEV_SHARE = 0.25
_LARGE_GROUP, _LARGE_SHARE = 20, 0.1  # a group is large when it exceeds both


class _Splitting(Record):
    dev: Annotated[Rate, Field(lt=1)] | None = None
    seed: int = 0
    similarity: Annotated[Rate, Field(ge=0.5)] = SIMILARITY
    fresh: bool = False


def init_dataset(items: str | Path, folder: str | Path) -> DatasetResult:
    """Make a benchmark's folder from a table of items or a YAML task, with a card to fill in."""
    folder = Path(folder)
    for name in (CARD, ITEMS, VERSIONS):
        if (folder / name).exists():
            raise InputError(f"{folder} already has {name}, which is kept. Name a new folder.")
    found, spec, doubts = declared_items(Path(items))
    require_unique(found)
    task = spec.model_dump(mode="json", include={*SETTINGS}, exclude_defaults=True)
    if spec.prompt:
        task["verbatim"] = True
    if spec.rubric and isinstance(file := rubric_source(spec.rubric, Path(items).parent), Path):
        task["rubric"] = text_file(file).read()  # so that it is frozen with the card
    if spec.target_format:
        task["target_format"] = "letter"
    kept = {*SETTINGS, "name", "version", "data", "items", "columns", "prompt"}
    if dropped := sorted(spec.model_fields_set - kept):
        doubts["settings_left_out"] = f"A card has no place for these: {', '.join(dropped)}."
    write_rows(folder / ITEMS, map(row_of, found))
    write_whole(folder / CARD, [blank_card(spec.name or folder.resolve().name, task)])
    text = (
        f"{counted(len(found), 'item')} written to {folder / ITEMS}. Fill in {folder / CARD}, "
        f"then run `evalsure dataset split {folder}`."
    )
    notices = [*(Notice(code=c, message=m) for c, m in doubts.items()), *missing_kinds(found)]
    facts = {"folder": str(folder), "items": len(found)}
    return DatasetResult("New benchmark", facts, [Paragraph(text)], notices)


def split_dataset(folder: str | Path, **options: Any) -> DatasetResult:
    """Give each item that has no split one, keeping related items together.

    `options` are the flags of `evalsure dataset split`.
    """
    folder, asked = Path(folder), Options("split", options, _Splitting).pick(_Splitting)
    items = read_working(folder)
    earlier = [None if asked.fresh else split_of(item) for item in items]
    share = _share(earlier) if asked.dev is None else asked.dev
    groups = related(items, near_duplicates(items, asked.similarity))
    splits = assign(items, groups, earlier, share, asked.seed)
    if "test" not in splits:
        raise InputError(
            f"{folder}: no item would be left for the test split; they form "
            f"{counted(len(groups), 'group')} of related items. Add items, lower --dev, raise "
            "--similarity, or draw again with --fresh."
        )
    placed = [item.model_copy(update={"split": s}) for item, s in zip(items, splits, strict=True)]
    moved = [
        name_of(item.id, item.variant)
        for item, split in zip(items, splits, strict=True)
        if item.split and (item.split.lower() == "test") != (split == "test")
    ]
    write_rows(folder / ITEMS, map(row_of, placed))
    parts, new = by_split(placed), earlier.count(None)
    facts = {
        "folder": str(folder),
        "seed": asked.seed,
        "assigned": new,
        "moved": moved,
        "groups": len(groups),
        "largest_group": max(map(len, groups)),
        "splits": {name: part.model_dump() for name, part in parts.items()},
    }
    notices = [*_moves(moved, asked.fresh), *_imbalance(items, groups, parts, share)]
    return DatasetResult(
        "Splits", facts, _split_blocks(parts, new, len(groups), asked.seed), notices
    )


def _share(earlier: Sequence[Split | None]) -> float:
    """Items added later follow the proportions of those before them."""
    dev, test = earlier.count("dev"), earlier.count("test")
    return dev / (dev + test) if dev and test else _DEV_SHARE


def _split_blocks(
    parts: Mapping[str, Composition], new: int, groups: int, seed: int
) -> Iterator[Block]:
    yield splits_table(parts)
    drawn = f"{counted(new, 'item')} placed with seed {seed}."
    kept = "Every item already had a split; --fresh draws them again."
    apart = f"Of {counted(groups, 'group')} of related items, none is divided."
    yield Paragraph(f"{drawn if new else kept} {apart}", "note")


def _moves(moved: Sequence[str], fresh: bool) -> Iterator[Notice]:
    if not moved:
        return
    why = (
        "changed sides. One that was studied in development is no fair test"
        if fresh
        else "moved from test to development, having a near-duplicate or cluster-mate there"
    )
    yield Notice(
        code="items_moved", message=f"{counted(len(moved), 'item')} {why}: {listed(moved)}."
    )


def _imbalance(
    items: Sequence[Item], groups: Groups, parts: Mapping[str, Composition], share: float
) -> Iterator[Notice]:
    largest = max(groups, key=len)
    if len(largest) > max(_LARGE_GROUP, _LARGE_SHARE * len(items)):
        message = (
            f"{len(largest):,} of {len(items):,} items are related, and all went to one side: "
            f"{listed([items[at].id for at in largest], 5)}. If they only share a template, use "
            "--fresh with a higher --similarity."
        )
        yield Notice(code="large_group", message=message)
    dev = parts["dev"].items if "dev" in parts else 0
    if abs(dev - share * len(items)) > max(1, _LARGE_SHARE * len(items)):
        message = (
            f"The development split has {dev:,} of {len(items):,} items, where {percent(share)} "
            "was aimed at: related items stay together, and earlier ones keep their side."
        )
        yield Notice(code="share_missed", message=message)
