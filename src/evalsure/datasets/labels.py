"""The labels file: JSON Lines that is only ever added to, so that no label is lost."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.record import Record, Text, digest, validated
from evalsure.files.cells import to_label
from evalsure.files.documents import parse_json
from evalsure.files.text import text_file

FORMAT = 1
FILE_NAME = "labels.jsonl"

Kind = Literal["person", "model"]
Key = tuple[str, str | None, int | None]  # an item's id, its variant, and a reply's repeat
_Name = Annotated[Text, Field(min_length=1), BeforeValidator(to_label)]


class Label(Record):
    """One rater's judgement of an item or, if it has a `repeat`, of a reply to it."""

    item: _Name
    variant: _Name | None = None
    repeat: int | None = Field(default=None, ge=0)
    item_hash: str | None = None  # `shown_hash` of what was labelled; None if that is unknown
    rater: _Name
    labelled_by: Kind
    label: Annotated[Text, BeforeValidator(to_label)]  # "" takes back an earlier label
    note: Text = ""

    @property
    def key(self) -> Key:
        return self.item, self.variant, self.repeat


class Draw(Record):
    """What decides a sample within a scorer's verdicts."""

    measure: Text
    frame: str  # a hash of the replies and their verdicts
    size: int = Field(ge=1)
    number: int = Field(ge=1, le=10**4)  # 1 for the first sample of these replies


def labels_beside(source: Path, name: str = "") -> Path:
    """A label names no system, so each system of a source has a file under its own `name`."""
    file = f"{name}.{FILE_NAME}" if name else FILE_NAME
    return source / file if source.is_dir() else source.with_name(f"{source.stem}.{file}")


def samples_beside(labels: Path) -> Path:
    return labels.with_suffix(".samples.json")


def sheets_beside(labels: Path) -> Path:
    stem = labels.stem.removesuffix("labels").rstrip(".")
    return labels.with_name(f"{stem}.sheets" if stem else "sheets")


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100]


def read_samples(labels: Path) -> dict[str, Any]:
    if not (path := samples_beside(labels)).exists():
        return {}
    found = parse_json(text_file(path).read(), path.name)
    if not isinstance(found, dict) or found.pop("format", None) != FORMAT:
        raise InputError(
            f"{path}: this is not a record of samples in format {FORMAT}. If a later release "
            "wrote it, upgrade evalsure."
        )
    return found


class _Drawn(Record, extra="ignore"):
    draw: Draw | None = None


class _Samples(Record, extra="ignore"):
    samples: tuple[_Drawn, ...] = ()


def read_draws(labels: Path) -> list[Draw]:
    """The latest last."""
    found = validated(_Samples, read_samples(labels), samples_beside(labels).name)
    return [each.draw for each in found.samples if each.draw]


def shown_hash(item: Item, reply: str | None = None) -> str:
    """Pins what a rater saw. The target is no part of it, so correcting one keeps the labels."""
    return item.prompt_hash if reply is None else digest(item.prompt_hash, reply)


def read_labels(path: Path) -> list[Label]:
    """The labels that count: each rater's last on each item, unless it was taken back.

    Once an item is labelled in a new wording, labels of its other wordings do not count.
    """
    labels = last_labels(path)
    wording = {label.key: label.item_hash for label in labels if label.item_hash}
    return [label for label in labels if label.item_hash in (None, wording.get(label.key))]


def last_labels(path: Path) -> list[Label]:
    """Each rater's last label of each item, whatever its wording was, the oldest first."""
    last: dict[tuple[Key, str], Label] = {}
    for label in _lines(path):
        last.pop((label.key, label.rater), None)
        last[label.key, label.rater] = label
    return [label for label in last.values() if label.label]


def _lines(path: Path) -> Iterator[Label]:
    file = text_file(path)
    file.check_lines()
    with file.open() as text:
        for line, written in enumerate(text, 1):
            # Files that were joined end to end keep their byte-order marks.
            if written := written.lstrip("\ufeff").strip():
                yield _label(parse_json(written, path.name, line), f"{path.name}:{line}")


def _label(found: object, place: str) -> Label:
    version = found.get("format") if isinstance(found, dict) else None
    if not isinstance(found, dict) or type(version) is not int or version < 1:
        raise InputError(
            f'{place}: this is not a label. Each line is one object with "format": {FORMAT}, '
            '"item", "rater", "labelled_by" and "label".'
        )
    if version > FORMAT:
        raise InputError(
            f"{place}: this label has format {version}, and this release reads up to {FORMAT}. "
            "Upgrade evalsure."
        )
    return validated(Label, {key: each for key, each in found.items() if key != "format"}, place)


def append_labels(path: Path, labels: Iterable[Label]) -> None:
    """On disk when it returns. A failure, such as a full disk, leaves the file as it was."""
    records = ({"format": FORMAT, **label.model_dump(exclude_none=True)} for label in labels)
    lines = "".join(json.dumps(record) + "\n" for record in records).encode()
    if not lines:
        return
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")), path.open("a+b", buffering=0) as file:
            file.seek(0)
            if b"\0" in file.read(512):  # as in UTF-16 and gzip, which adding to would spoil
                raise InputError(f"{path} cannot be added to. Save it as plain UTF-8 text.")
            size = file.seek(0, os.SEEK_END)
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):
                lines = b"\n" + lines
            try:
                while lines:
                    lines = lines[file.write(lines) :]
                os.fsync(file.fileno())
            except BaseException:
                file.truncate(size)
                raise
    except OSError as error:
        raise InputError(
            f"{path} could not be written: {error.strerror}. Fix that, or choose another --labels."
        ) from None
