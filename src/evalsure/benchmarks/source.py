"""Where a benchmark's rows come from: the Hub, a copy of its layout, or the authors' files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, JsonValue, ValidationError

from evalsure.core.errors import InputError
from evalsure.core.record import Record, describe_invalid
from evalsure.files.hub import download
from evalsure.files.rows import name_key
from evalsure.files.table import read_table


class Fields(Record):
    """The fields of a row that a benchmark reads. Published files have others besides."""

    model_config = ConfigDict(extra="ignore")


F = TypeVar("F", bound=Fields)


@dataclass(frozen=True)
class Split:
    hub: str  # its file in the Hub repository
    # What its files are called in a folder. The first pattern with a match decides.
    patterns: tuple[str, ...] = ()

    def find(self, folder: Path) -> tuple[Path, ...]:
        for pattern in (self.hub, Path(self.hub).name, *self.patterns):
            if found := sorted(path for path in folder.glob(pattern) if path.is_file()):
                return tuple(found)
        return ()


@dataclass(frozen=True)
class Source:
    test: tuple[Path, ...]
    train: tuple[Path, ...]  # for solved examples; empty if none are wanted or found
    details: dict[str, JsonValue]


@dataclass(frozen=True, kw_only=True)
class Dataset:
    repo: str
    test: Split
    train: Split | None = None
    several_files: bool = False  # whether a split may be spread over files

    def locate(self, data: Path | None, shots: int = 0) -> Source:
        train = self.train if shots else None
        details: dict[str, JsonValue]
        if data is None:
            snapshot = download(self.repo, [split.hub for split in (self.test, train) if split])
            folder, tests = snapshot.folder, self.test.find(snapshot.folder)
            details = {"data": self.repo, "revision": snapshot.revision}
        elif data.is_dir():
            folder, tests = data, self._test_files(data)
            details = {"data": data.resolve().name}
        elif data.exists():
            folder, tests = data.parent, (data,)
            details = {"data": data.name}
        else:
            raise InputError(f"{data}: no such file or folder. Check the path after --data.")
        return Source(tests, train.find(folder) if train else (), details)

    def _test_files(self, folder: Path) -> tuple[Path, ...]:
        found = self.test.find(folder)
        if not found:
            names = " or ".join((*self.test.patterns[:1], self.test.hub))
            raise InputError(
                f"{folder}: there is no {names} here. Give the file itself with --data."
            )
        if len(found) > 1 and not self.several_files:
            raise InputError(
                f"{folder}: both {found[0].name} and {found[1].name} could be the items. "
                "Give one of them with --data."
            )
        return found


def rows(files: Sequence[Path]) -> Iterator[tuple[str, object]]:
    """The place and the values of each row."""
    for file in files:
        for row in read_table(file):
            yield row.place, row.values


def checked(fields: type[F], found: Iterable[tuple[str, object]]) -> Iterator[tuple[str, F]]:
    names = [field.alias or name for name, field in fields.model_fields.items()]
    spelling = {name_key(name): name for name in names}
    for place, values in found:
        if isinstance(values, dict) and not values.keys() >= {*names}:
            values = {spelling.get(name_key(key), key): value for key, value in values.items()}
        try:
            yield place, fields.model_validate(values)
        except ValidationError as error:
            raise InputError(
                f"{place}: {describe_invalid(error)} If this file is not the benchmark's own, "
                "correct --data."
            ) from None
