"""A benchmark's folder: card, working items, frozen versions and the log of their use.

Hashes cover parsed rows and decoded text, so line endings and byte-order marks are no change.
"""

import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from evalsure.core.errors import InputError, suggestion
from evalsure.core.evaluation import Setup
from evalsure.core.item import Item
from evalsure.core.record import Record, digest, validated
from evalsure.core.task import Dataset
from evalsure.core.wording import listed
from evalsure.files.cells import to_text
from evalsure.files.documents import Lines, parse_json, place_of, read_json, read_yaml_with_lines
from evalsure.files.outputs import write_whole
from evalsure.files.text import text_file

FORMAT = 1
MANIFEST = "manifest.json"
Row = Mapping[str, Any]

CARD, ITEMS, LABELS, VERSIONS = "card.yaml", "items.jsonl", "labels.jsonl", "versions"

# Each key's title in the document, and the question that it answers.
FIELDS = {
    "construct": ("What it measures", "Which ability or behaviour does a score stand for?"),
    "failure": ("What counts as failure", "What exactly makes a reply fail?"),
    "guidelines": ("Labelling guidelines", "Which labels may a rater give, and when?"),
    "method": ("How the items were made", "Where do the items come from? How were they chosen?"),
    "made_by": ("Made by", "person, model or both"),
    "authors": ("Authors", "Which people or models made the items?"),
    "hard_cases": ("Hard cases", "What makes the items marked `hard` hard?"),
    "benign_controls": (
        "Benign controls",
        "What do the items with the arm `benign_control` rule out?",
    ),
    "not_covered": ("Not covered", "What does a good score say nothing about?"),
}
_MAKERS = ("person", "model", "both")
_SETTINGS = """
# How `evalsure run` asks and grades the items. For example:
#   task:
#     scorer: includes
#     system: Answer in one word.
"""

USES = "uses.jsonl"
_LONGEST_WAIT = 60  # seconds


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


def is_version(path: Path) -> bool:
    return path.parent.name == VERSIONS and path.name.isdecimal()


def working_items(folder: Path) -> Path:
    for path in (folder, folder.resolve()):  # "." and links can be versions too
        if is_version(path):
            raise InputError(
                f"{path} is a frozen version, which never changes. Name {path.parent.parent}."
            )
    if not (folder / CARD).is_file():
        raise InputError(
            f"{folder} is not a benchmark: it has no {CARD}. Make one with `evalsure dataset init`."
        )
    return folder / ITEMS


def labelling_guidelines(folder: Path) -> str:
    return read_card(working_items(folder).with_name(CARD)).texts["guidelines"]


def name_of(item_id: object, variant: object) -> str:
    return f"{item_id} ({variant})" if variant else str(item_id)


def row_of(item: Item) -> dict[str, Any]:
    return item.model_dump(mode="json", exclude={"origin", "cells"}, exclude_defaults=True)


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_whole(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


@dataclass(frozen=True)
class Card:
    path: Path
    name: str
    texts: dict[str, str]  # every key of FIELDS
    task: object  # settings for a run, still to be checked
    task_lines: Lines


def blank_card(name: str, task: Mapping[str, Any]) -> str:
    questions = "".join(f"\n# {question}\n{key}:\n" for key, (_, question) in FIELDS.items())
    settings = _yaml({"task": dict(task)}) if task else "task:\n"
    return _yaml({"name": name}) + questions + _SETTINGS + settings


def _yaml(value: object) -> str:
    return yaml.safe_dump(value, allow_unicode=True, sort_keys=False)


def read_card(path: Path) -> Card:
    document, lines = read_yaml_with_lines(path)
    if not isinstance(document, dict) or not (name := to_text(document.get("name")).strip()):
        raise InputError(f'{path}: the benchmark has no name. Add a line such as "name: my-set".')
    known = ["name", *FIELDS, "task"]
    for key in document:
        if key not in known:
            place = place_of(path, lines, key)
            raise InputError(f'{place}: unknown key "{key}". {suggestion(key, known)}')
    texts = {key: prose(document.get(key)) for key in FIELDS}
    texts["made_by"] = texts["made_by"].lower()
    if texts["made_by"] not in ("", *_MAKERS):
        raise InputError(
            f'{place_of(path, lines, "made_by")}: made_by is "{texts["made_by"]:.60}". '
            'Use person, model or both, and give names under "authors".'
        )
    task_lines = {at[1:]: line for at, line in lines.items() if at[:1] == ("task",)}
    return Card(path, name, texts, document.get("task") or {}, task_lines)


def prose(value: object) -> str:
    """People write lists, and lines such as "pass: it is right", which YAML takes apart."""
    if isinstance(value, list):
        return "\n".join(f"- {prose(each)}" for each in value)
    if isinstance(value, dict):
        return "\n".join(f"{key}: {prose(each)}" for key, each in value.items())
    return to_text(value).strip()


def read_uses(folder: Path) -> list[dict[str, object]]:
    """A damaged line was a use too, and is given as an empty one."""
    if not (folder / USES).exists():
        return []
    with text_file(folder / USES).open() as file:
        lines = dict.fromkeys(line.strip() for line in file)  # a merge may repeat lines
    return [_entry(line) for line in lines if line]


def _entry(line: str) -> dict[str, object]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}


def logged(dataset: Dataset, resumed: Dataset | None, setup: Setup) -> Dataset:
    """`dataset` with its count, after logging a use of the test split that the log lacks."""
    folder = Path(dataset.folder)
    uses = read_uses(folder)
    if dataset.split != "test":
        return dataset.model_copy(update={"test_uses": len(uses)})
    use = (resumed and resumed.use) or uuid.uuid4().hex
    count, written = len(uses), True
    if all(each.get("use") != use for each in uses):
        entry = {"format": FORMAT, "use": use, "time": now(), "version": dataset.version}
        entry |= {"hash": dataset.hash, "system": setup.system, "task": setup.task}
        try:
            count = _append(folder, entry)
        except (OSError, InputError):
            count, written = count + 1, False
    return dataset.model_copy(update={"test_uses": count, "use": use, "logged": written})


def _append(folder: Path, entry: dict[str, object]) -> int:
    """The number of uses after this one. The whole log is replaced, so it is never half written."""
    from filelock import FileLock

    path, draft = folder / USES, folder / f".{USES}.tmp"
    with FileLock(folder / f".{USES}.lock", timeout=_LONGEST_WAIT):
        earlier = text_file(path).read().rstrip("\n") if path.exists() else ""
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write((earlier and earlier + "\n") + json.dumps(entry) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        return len(read_uses(folder))
