"""A table and its rows, whatever format they came from."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError, suggestion

_IGNORED = re.compile(r"[\s_\-\ufeff\u200b]+")


def name_key(name: str) -> str:
    """Equal for column names that differ only in case, spaces, underscores and hyphens."""
    return _IGNORED.sub("", name).casefold()


def name_words(name: str) -> list[str]:
    """The words of "gpt4_judgeScore": gpt, judge and score."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def trimmed(name: str) -> str:
    return name.strip().strip("\ufeff\u200b").strip()


def count_expected(names: Iterable[str], expect: Collection[str]) -> int:
    return len({name_key(name) for name in names if len(name) < 200} & {*map(name_key, expect)})


@dataclass(slots=True)
class Row:
    """`values` has every column. An empty cell is "" in text and xlsx, and None elsewhere."""

    source: str  # "items.csv:", or "items.json, row " where rows have no lines of their own
    line: int
    values: dict[str, Any]

    @property
    def place(self) -> str:
        return f"{self.source}{self.line}"


@dataclass(frozen=True)
class Table:
    """Each iteration reads the rows afresh. Empty rows are left out."""

    path: Path
    columns: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    separator: str | None = None  # None for JSON and Parquet, "" for a spreadsheet
    # What the reader had to assume, for the user to check, by warning code.
    warnings: dict[str, str] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def find(self, *names: str) -> str | None:
        """The column with the first of these names, ignoring case, spaces, "_" and "-"."""
        for name in names:
            if name in self.columns:
                return name
            found = [column for column in self.columns if name_key(column) == name_key(name)]
            if len(found) > 1:
                raise InputError(
                    f'{self.path.name}: both "{found[0]}" and "{found[1]}" could be the column '
                    f'"{name}". Rename one.'
                )
            if found:
                return found[0]
        return None

    def column(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            hint = suggestion(name, (column[:60] for column in self.columns))
            raise InputError(f'{self.path.name}: there is no column "{name}". {hint}')
        return found
