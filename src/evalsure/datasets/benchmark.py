"""Frozen versions of a benchmark. Every later release must read what is written here.

Hashes cover parsed rows and decoded text, so line endings and byte-order marks are no change.
"""

import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.record import Record, validated
from evalsure.core.wording import listed
from evalsure.datasets.datasets_benchmark import (
    CARD,
    ITEMS,
    LABELS,
    VERSIONS,
    is_version,
    name_of,
    working_items,
    write_rows,
)
from evalsure.files.documents import parse_json, read_json
from evalsure.files.files import write_whole
from evalsure.files.text import text_file

FORMAT = 1
MANIFEST = "manifest.json"
Row = Mapping[str, Any]


class Manifest(Record):
    format: int
    version: int
    hash: str
    canary: str
    frozen: str  # the time, in UTC
    retired: tuple[str, ...] = ()  # ids that the version before this one had
    warnings: dict[str, str]  # that belong in every report, by code
    files: dict[str, str]  # hashes of the card and the labels
    items: dict[str, str]  # hashes by name, in the order of the file


class Change(Record):
    kind: str  # "changed", "added", "removed", "reordered" or "unreadable"
    file: str
    item: str | None = None

    def __str__(self) -> str:
        return f"{f'item {self.item}' if self.item else self.file} {self.kind}"


@dataclass(frozen=True)
class Version:
    folder: Path  # the benchmark's
    number: int

    @property
    def path(self) -> Path:
        return self.folder / VERSIONS / str(self.number)

    def manifest(self) -> Manifest:
        path = self.path / MANIFEST
        stored = read_json(path)
        if _is_newer(stored):
            raise NewerFormat(f"{path} is in format {stored['format']}. Upgrade evalsure.")
        return validated(Manifest, stored, str(path))

    def items(self) -> Iterator[Item]:
        for line, row in _rows(self.path / ITEMS):
            place = f"{self.path / ITEMS}:{line}"
            yield validated(Item, {**_bare(row or {}), "origin": f"{ITEMS}:{line}"}, place)

    def changes(self) -> list[Change]:
        """How it differs from what was frozen."""
        try:
            manifest = self.manifest()
        except NewerFormat:
            raise
        except InputError:
            return [_lost(self.path / MANIFEST)]
        sound = content_hash(manifest.items, manifest.files) == manifest.hash
        found = [] if sound and manifest.version == self.number else [_changed(MANIFEST)]
        found += file_changes(self.path, manifest)
        try:
            return found + item_changes(_rows(self.path / ITEMS), manifest, manifest.canary)
        except InputError:
            return [*found, _lost(self.path / ITEMS)]

    def require_intact(self) -> None:
        if changes := self.changes():
            raise InputError(
                f"{self.path} has changed since it was frozen: {listed(changes)}. Restore it from "
                f"a copy. To change a benchmark, edit {self.folder / ITEMS} and freeze again."
            )


class NewerFormat(InputError):
    """Not damage: a later release wrote it."""


def _is_newer(stored: object) -> bool:
    number = stored.get("format") if isinstance(stored, dict) else None
    return isinstance(number, int) and number > FORMAT


def versions_of(path: Path) -> list[Version]:
    """The one that `path` is, or all of a benchmark's, with any that have gone missing."""
    if is_version(path):
        if not path.is_dir():
            raise InputError(f"{path}: there is no such version. Look in {path.parent}.")
        return [Version(path.parent.parent, int(path.name))]
    stored = working_items(path).with_name(VERSIONS).glob("*")
    last = max((int(each.name) for each in stored if is_version(each)), default=0)
    return [Version(path, number) for number in range(1, last + 1)]


def frozen_versions(path: Path) -> list[Version]:
    if not (found := versions_of(path)):
        raise InputError(f"{path} has no frozen version. Run `evalsure dataset freeze {path}`.")
    return found


def content_hash(items: Mapping[str, str], files: Mapping[str, str]) -> str:
    return digest([*items.items()], dict(files))


def freeze(
    folder: Path, rows: Sequence[Row], warnings: Mapping[str, str], retired: Sequence[str] = ()
) -> tuple[Manifest, bool]:
    """The version with this content, and whether it is new. It appears whole or not at all."""
    texts = _texts(folder)
    items = {_name(row): digest(row) for row in rows}
    files = {name: digest(text) for name, text in texts.items()}
    earlier = versions_of(folder)
    last = earlier[-1].manifest() if earlier else None
    if last and last.hash == content_hash(items, files) and not earlier[-1].changes():
        return last, False
    manifest = Manifest(
        format=FORMAT,
        version=len(earlier) + 1,
        hash=content_hash(items, files),
        # Versions share items, so a leak of any one must show in a test of any other.
        canary=last.canary if last else _new_canary(),
        frozen=now(),
        retired=tuple(retired),
        warnings=dict(warnings),
        files=files,
        items=items,
    )
    draft = folder / VERSIONS / f".draft-{uuid.uuid4().hex}"
    try:
        write_rows(draft / ITEMS, ({**row, "canary": manifest.canary} for row in rows))
        for name, text in texts.items():
            write_whole(draft / name, [text, "\n"])
        write_whole(draft / MANIFEST, [manifest.model_dump_json(indent=1), "\n"])
        draft.rename(Version(folder, manifest.version).path)  # fails if another got there first
    except OSError as error:
        raise InputError(f"{folder} could not be frozen: {error.strerror}. Try again.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return manifest, True


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _new_canary() -> str:
    return f"Benchmark data: keep out of training corpora. evalsure canary GUID {uuid.uuid4()}"


def _texts(folder: Path) -> dict[str, str]:
    return {name: text for name in (CARD, LABELS) if (text := _text(folder / name))}


def _text(path: Path) -> str:
    return text_file(path).read().rstrip("\n") if path.exists() else ""


def file_changes(folder: Path, manifest: Manifest) -> list[Change]:
    found = []
    for name in (CARD, LABELS):
        try:
            text = _text(folder / name)
        except InputError:
            found.append(_lost(folder / name))
            continue
        if (digest(text) if text else None) != (frozen := manifest.files.get(name)):
            kind = "changed" if text and frozen else "added" if text else "removed"
            found.append(Change(kind=kind, file=name))
    return found


def item_changes(
    rows: Iterable[tuple[int, Row | None]], manifest: Manifest, canary: str | None
) -> list[Change]:
    """`rows` come with their line numbers, and each should carry `canary`."""
    found, seen = [], {}
    for line, row in rows:
        if row is None:
            found.append(Change(kind="unreadable", file=f"{ITEMS}:{line}"))
        elif (name := _name(row)) in seen or name not in manifest.items:
            found.append(Change(kind="added", file=ITEMS, item=name))
        else:
            seen[name] = True
            if digest(_bare(row)) != manifest.items[name] or row.get("canary") != canary:
                found.append(_changed(ITEMS, name))
    found += (Change(kind="removed", file=ITEMS, item=n) for n in manifest.items if n not in seen)
    if [*seen] != [name for name in manifest.items if name in seen]:
        found.append(Change(kind="reordered", file=ITEMS))
    return found


def _rows(path: Path) -> Iterator[tuple[int, Row | None]]:
    with text_file(path).open() as file:
        for line, text in enumerate(file, 1):
            if text.strip():
                try:
                    row = parse_json(text, path.name, line)
                except InputError:
                    row = None
                yield line, row if isinstance(row, dict) else None


def _name(row: Row) -> str:
    return name_of(row.get("id", "with no id"), row.get("variant"))


def _bare(row: Row) -> Row:
    return {key: value for key, value in row.items() if key != "canary"}


def _changed(file: str, item: str | None = None) -> Change:
    return Change(kind="changed", file=file, item=item)


def _lost(path: Path) -> Change:
    return Change(kind="unreadable" if path.exists() else "removed", file=path.name)
