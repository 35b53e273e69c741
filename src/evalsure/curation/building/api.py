"""A benchmark's folder: starting, splitting, freezing, verifying and describing it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.item import Item
from evalsure.core.record import Options, Rate, Record
from evalsure.core.task import Split, overuse
from evalsure.core.wording import counted, listed, percent
from evalsure.curation.building.analysis import (
    CardFacts,
    Composition,
    by_split,
    duplicates,
    empty_fields,
    labelling,
    leaks,
    missing_kinds,
)
from evalsure.curation.building.report import card_blocks, splits_table, verification_blocks
from evalsure.datasets.benchmark import (
    CARD,
    ITEMS,
    LABELS,
    VERSIONS,
    Version,
    blank_card,
    freeze,
    frozen_versions,
    is_version,
    name_of,
    read_card,
    read_uses,
    row_of,
    versions_of,
    write_rows,
)
from evalsure.datasets.labels import read_labels
from evalsure.datasets.splits import (
    SIMILARITY,
    Groups,
    assign,
    leaked,
    near_duplicates,
    related,
    split_of,
)
from evalsure.files.cells import to_label
from evalsure.files.documents import read_json
from evalsure.files.outputs import write_whole
from evalsure.files.text import text_file
from evalsure.reports.blocks import Block, Facts, Paragraph
from evalsure.reports.results import Result
from evalsure.tasks.checks import KEYS
from evalsure.tasks.declared import declared_items
from evalsure.tasks.frozen import (
    SETTINGS,
    frozen_row,
    read_working,
    require_unique,
    unfrozen_changes,
)
from evalsure.tasks.judged import rubric_source

_DEV_SHARE = 0.25
_LARGE_GROUP, _LARGE_SHARE = 20, 0.1  # a group is large when it exceeds both


class DatasetResult(Result):
    """The facts of `to_dict()`, and a document that says them."""

    def __init__(
        self,
        title: str,
        facts: Mapping[str, Any],
        blocks: Iterable[Block],
        notices: Iterable[Notice] = (),
    ) -> None:
        self._title, self._facts = title, facts
        self._document, self._notices = [*blocks], [*notices]

    def to_dict(self) -> dict[str, Any]:
        return {**self._facts, "warnings": self._warnings()}

    def _blocks(self) -> Iterator[Block]:
        yield from self._document
        yield from (Paragraph(each.message, "warning") for each in self._notices)

    def _rows(self) -> list[dict[str, Any]]:
        return [{"fact": key, "value": value} for key, value in _flat(self._facts, "")]


def freeze_dataset(folder: str | Path) -> DatasetResult:
    """Store the items, card and labels as the next version, unless the latest is the same."""
    folder = Path(folder)
    return _frozen(folder, read_working(folder))


def _frozen(
    folder: Path, items: list[Item], retired: Sequence[str] = (), notices: Sequence[Notice] = ()
) -> DatasetResult:
    if unsplit := next((item for item in items if not split_of(item)), None):
        raise InputError(
            f"{unsplit.place}: this item has no split. Run `evalsure dataset split {folder}`."
        )
    if 0 < len(blank := [i.id for i in items if not (i.targets or i.checks)]) < len(items):
        raise InputError(
            f"{folder / ITEMS}: unlike the others, these items have no target: {listed(blank)}. "
            "Give each one, or remove it."
        )
    if (folder / LABELS).exists():
        read_labels(folder / LABELS)  # once frozen, a damaged file could never be mended
    overlap = [*leaks(items, related(items, near_duplicates(items))), *_studied(folder, items)]
    warnings = {each.code: each.message for each in overlap}
    manifest, new = freeze(folder, [*map(frozen_row, items)], warnings, retired)
    path, parts = Version(folder, manifest.version).path, by_split(items)
    facts = {
        "folder": str(folder),
        **manifest.model_dump(include={"version", "hash", "canary"}),
        "new": new,
        "retired": [*retired],
        "splits": {name: part.model_dump() for name, part in parts.items()},
    }
    text = f"Frozen as version {manifest.version}, in {path}."
    shown = [("Hash", manifest.hash), ("Canary", manifest.canary)]
    blocks: list[Block] = [
        Paragraph(text if new else f"Nothing has changed since version {manifest.version}."),
        Facts(shown + ([("Retired", listed(retired))] if retired else [])),
        splits_table(parts),
    ]
    gaps = [*missing_kinds(items), *empty_fields(read_card(folder / CARD))]
    return DatasetResult("Frozen benchmark", facts, blocks, [*notices, *overlap, *gaps])


def _studied(folder: Path, items: Sequence[Item]) -> Iterator[Notice]:
    """Moving or deleting a development item does not undo having seen it."""
    former: dict[tuple[str, str], Item] = {}
    for version in versions_of(folder):
        with suppress(InputError):  # `verify` reports damage; it must not block a new version
            former |= {(i.id, i.prompt_hash): i for i in version.items() if i.split == "dev"}
    for item in items:
        if split_of(item) == "dev":
            former.pop((item.id, item.prompt_hash), None)
    if not former:
        return
    pool = [*(item for item in items if split_of(item) == "test"), *former.values()]
    if found := leaked(pool, related(pool, near_duplicates(pool))):
        names = [name_of(item.id, item.variant) for item in found]
        message = (
            f"{counted(len(names), 'test item was', 'test items were')} in the development split "
            f"of an earlier version, or had a relative there: {listed(names)}. Whatever was tuned "
            "on that split may score too well."
        )
        yield Notice(code="test_items_were_dev", message=message)


def verify_dataset(folder: str | Path) -> DatasetResult:
    """Check every frozen version, or the one that `folder` is. See `to_dict()["intact"]`."""
    folder = Path(folder)
    found = [(version, version.changes()) for version in frozen_versions(folder)]
    hashes = {version: version.manifest().hash for version, changes in found if not changes}
    facts = {
        "folder": str(folder),
        "intact": len(hashes) == len(found),
        "versions": [
            {
                "version": version.number,
                "hash": hashes.get(version),
                "changes": [each.model_dump() for each in changes],
            }
            for version, changes in found
        ],
    }
    latest = found[-1][0]
    notices = edits_since(latest) if latest in hashes and not is_version(folder) else ()
    return DatasetResult("Verification", facts, verification_blocks(found, hashes), notices)


def edits_since(version: Version) -> Iterator[Notice]:
    if changes := unfrozen_changes(version.folder, version.manifest()):
        message = (
            f"The working files differ from version {version.number}: {listed(changes)}. "
            "Runs use none of that until it is frozen."
        )
        yield Notice(code="unfrozen_changes", message=message)


def retire_items(folder: str | Path, saturated: str | Path | Sequence[str]) -> DatasetResult:
    """Freeze a new version without some items: ids, or a file from `dataset saturation -o`."""
    folder = Path(folder)
    items, latest = read_working(folder), frozen_versions(folder)[-1]
    ids = _saturated(Path(saturated)) if isinstance(saturated, str | Path) else saturated
    wanted = set(map(to_label, ids))
    latest.require_intact()
    if changes := unfrozen_changes(folder, latest.manifest()):
        raise InputError(
            f"{folder} has edits that are not frozen: {listed(changes)}. Freeze or undo them "
            "first, so that the new version differs only in the retired items."
        )
    gone = {name for version in versions_of(folder) for name in version.manifest().retired}
    if unknown := sorted(wanted - gone - {item.id for item in items}):
        raise InputError(
            f"{folder} has no items with the ids {listed(unknown)}. Measure saturation on runs "
            "of this benchmark."
        )
    controls = {item.id for item in items if item.arm != "test"} & wanted
    leaving = wanted - controls
    kept = [item for item in items if item.id not in leaving]
    if not any(item.arm == "test" and split_of(item) == "test" for item in kept):
        raise InputError(f"{folder}: no test item would be left. Add harder items first.")
    retired = [*dict.fromkeys(item.id for item in items if item.id in leaving)]
    outcome = _frozen(folder, kept, retired, [*_retirement(retired, controls, latest.number)])
    write_rows(folder / ITEMS, map(row_of, kept))
    return outcome


def _saturated(path: Path) -> list[object]:
    document = read_json(path)
    ids = document.get("saturated") if isinstance(document, dict) else None
    if not isinstance(ids, list):
        raise InputError(
            f'{path.name}: there is no list of ids under "saturated". Write one with '
            "`evalsure dataset saturation RUN... -o FILE.json`."
        )
    return ids


def _retirement(retired: Sequence[str], controls: set[str], last: int) -> Iterator[Notice]:
    if retired:
        message = (
            f"With {counted(len(retired), 'item')} retired, scores do not compare with those on "
            f"version {last}. The rest were kept because today's models fail them, which favours "
            "any model that had no part in the choice."
        )
        yield Notice(code="scores_not_comparable", message=message)
    if controls:
        message = f"Controls are kept, since they are meant to be easy: {listed(sorted(controls))}."
        yield Notice(code="controls_kept", message=message)


def dataset_card(folder: str | Path) -> DatasetResult:
    """Describe the working benchmark, or the frozen version that `folder` is."""
    path = Path(folder)
    latest = next(reversed(versions_of(path)), None)
    if latest:
        latest.require_intact()
    pinned = latest if is_version(path) else None
    items = [*pinned.items()] if pinned else read_working(path)
    card, similar = read_card(path / CARD), near_duplicates(items)
    groups = related(items, similar)
    labels = read_labels(path / LABELS) if (path / LABELS).exists() else []
    labelled, doubts = labelling(card.name, items, groups, labels)
    edits = [*edits_since(latest)] if latest and not pinned else []
    # A hash must never stand beside content that it does not cover.
    frozen = latest.manifest().model_dump(exclude={"items"}) if latest and not edits else {}
    facts = CardFacts(
        name=card.name,
        card=card.texts,
        task=card.task,
        **{key: frozen.get(key) for key in ("version", "hash", "canary", "frozen")},
        retired=frozen.get("retired", ()),
        test_uses=len(read_uses(pinned.folder if pinned else path)),
        items=len(items),
        splits=by_split(items),
        categories=dict(sorted(Counter(item.category for item in items if item.category).items())),
        duplicates=duplicates(items, similar),
        labels=labelled,
    )
    notices = [
        *(*empty_fields(card), *missing_kinds(items), *leaks(items, groups), *doubts, *edits),
        *_standing(latest, facts.test_uses),
    ]
    return DatasetResult(
        "Benchmark card", facts.model_dump(mode="json"), card_blocks(facts), notices
    )


def _standing(latest: Version | None, uses: int) -> Iterator[Notice]:
    if not latest:
        yield Notice(code="not_frozen", message="No version is frozen, so it cannot be run yet.")
    if message := overuse(uses):
        yield Notice(code="test_split_reused", message=message)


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
    rubric = spec.rubric if isinstance(spec.rubric, str) else None
    if rubric and isinstance(file := rubric_source(rubric, Path(items).parent), Path):
        task["rubric"] = text_file(file).read()  # so that it is frozen with the card
    if spec.target_format:
        task["target_format"] = "letter"
    kept = {*SETTINGS, *KEYS, "name", "version", "data", "items", "columns", "prompt"}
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


def _flat(value: object, key: str) -> Iterator[tuple[str, object]]:
    if not isinstance(value, Mapping | list):
        yield key, value
        return
    for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _flat(each, f"{key}.{name}" if key else str(name))
