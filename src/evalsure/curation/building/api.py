"""Freezing a benchmark, checking that it stayed frozen, and retiring items from it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.item import Item
from evalsure.core.wording import counted, listed
from evalsure.curation.building.analysis import by_split, empty_fields, leaks, missing_kinds
from evalsure.curation.building.dataset_results import DatasetResult
from evalsure.curation.building.report import splits_table, verification_blocks
from evalsure.datasets.benchmark import Version, freeze, frozen_versions, versions_of
from evalsure.datasets.benchmark_card import read_card
from evalsure.datasets.datasets_benchmark import (
    CARD,
    ITEMS,
    LABELS,
    is_version,
    name_of,
    row_of,
    write_rows,
)
from evalsure.datasets.labels import read_labels
from evalsure.datasets.splits import leaked, near_duplicates, related, split_of
from evalsure.files.cells import to_label
from evalsure.files.documents import read_json
from evalsure.reports.blocks import Block, Facts, Paragraph
from evalsure.tasks.frozen import frozen_row, read_working, unfrozen_changes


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
    if 0 < len(blank := [item.id for item in items if not item.targets]) < len(items):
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
