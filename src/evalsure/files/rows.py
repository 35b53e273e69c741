"""A table and its rows, whatever format they came from."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress, islice
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError, suggestion
from evalsure.core.wording import counted
from evalsure.files.spool import spooled

_IGNORED = re.compile(r"[\s_\-\ufeff\u200b]+")

Cells = list[str]
Numbered = tuple[int, Cells]  # with the line on which the row starts

SAMPLE_ROWS = 200
_TITLE_ROWS = 30
_RULE = re.compile(r"\s*:?-{3,}:?\s*")
_NUMERIC = re.compile(r"\s*[-+]?[\d.,]+%?\s*")


@lru_cache(1024)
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
    """Each iteration starts at the first row. Empty rows are left out."""

    path: Path
    columns: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    separator: str | None = None  # None for JSON and Parquet, "" for a spreadsheet
    # What the reader had to assume, for the user to check, by warning code.
    warnings: dict[str, str] = field(default_factory=dict)
    prefix: str = ""  # the path to the columns, if the rows were wrapped in an object

    def __iter__(self) -> Iterator[Row]:
        return self.rows()

    def find(self, *names: str) -> str | None:
        """The column with the first of these names, ignoring case, spaces, "_" and "-"."""
        for name in names:
            if name in self.columns:
                return name
            key = name_key(name.removeprefix(self.prefix))
            found = [column for column in self.columns if name_key(column) == key]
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


def sample(rows: Iterable[Numbered]) -> list[Numbered]:
    return list(islice((row for row in rows if "".join(row[1]).strip()), SAMPLE_ROWS))


def find_header(rows: Sequence[Cells], expect: Collection[str]) -> int:
    """The index of the header among the first non-empty rows. Those above it are a title."""
    filled = [[n for n, cell in enumerate(row) if cell.strip()] for row in rows]
    counts = Counter(map(len, filled))
    typical = max(counts, key=lambda count: (count > 1, counts[count], count))
    left = min(columns[0] for columns in filled)
    hits = [count_expected(row, expect) for row in rows[:_TITLE_ROWS]]

    def is_title(n: int) -> bool:
        narrow = 2 * len(filled[n]) <= typical and filled[n][0] == left
        return hits[n] < 2 and (narrow or rows[n][0].startswith("# "))

    first = next((n for n in range(len(hits)) if not is_title(n)), 0)
    if hits[first]:
        return first
    if max(hits) >= 2:
        return hits.index(max(hits))
    # A header that leaves most columns unnamed is as narrow as a title.
    if 1 in hits[:first]:
        return hits.index(1)
    return 0 if _NUMERIC.fullmatch(rows[first][filled[first][0]]) else first


def grid_table(
    path: Path,
    read: Callable[[], Iterator[Numbered]],
    separator: str,
    header: bool,
    expect: Collection[str],
) -> Table:
    read = spooled(read())
    start = sample(read())
    if not start:
        raise InputError(f"{path.name}: the file is empty. Add a header and rows.")
    warnings = {}
    if header:
        at = find_header([cells for _, cells in start], expect)
        header_line, heading = start[at]
        names = [trimmed(cell) for cell in heading]
        least = max((n + 1 for n, name in enumerate(names) if name), default=0)
        names += [""] * _padding([cells for _, cells in start[at + 1 :]], len(names))
        if at:
            warnings["title_skipped"] = (
                f"{path.name}: line {header_line} was taken as the header, and the text above it "
                f'("{start[0][1][0].strip():.40}") as a title.'
            )
    else:
        header_line, heading = 0, []
        least = Counter(len(cells) for _, cells in start).most_common(1)[0][0]
        names = [""] * least
    source, width = f"{path.name}:", len(names)
    skipped = _end_of_header(start, header_line)
    # The header recurs, perhaps with a byte-order mark, where files were joined end to end.
    repeats = (heading, ["\ufeff" + heading[0], *heading[1:]]) if heading and least > 1 else ()

    def body() -> Iterator[Numbered]:
        for row in read():
            line, cells = row
            if line <= skipped or not (cells and (cells[0].strip() or "".join(cells).strip())):
                continue
            if cells in repeats:
                continue
            if len(cells) != width:
                if not least <= len(cells) < width:
                    raise _ragged(f"{source}{line}", len(cells), len(heading) or width, separator)
                cells += [""] * (width - len(cells))
            yield row

    used = _used_columns(names, body())
    if header:
        names = [name or f"column {n + 1}" for n, name in enumerate(names)]
    columns = tuple(compress(names, used)) if header else tuple(map(str, range(sum(used))))
    _check_distinct(columns, f"{source}{header_line}")

    def rows() -> Iterator[Row]:
        whole = all(used)
        for line, cells in body():
            yield Row(source, line, dict(zip(columns, cells if whole else compress(cells, used))))  # noqa: B905

    return Table(path, columns, rows, separator, warnings)


def _end_of_header(start: Sequence[Numbered], header_line: int) -> int:
    """Markdown and database shells draw a rule under the header."""
    line, cells = next((row for row in start if row[0] > header_line), (0, []))
    filled = [cell for cell in cells if cell.strip()]
    return line if len(filled) > 1 and all(map(_RULE.fullmatch, filled)) else header_line


def _padding(rows: Sequence[Cells], width: int) -> int:
    """How many empty cells every row has beyond the header, as a trailing separator gives.

    In only some rows, they would be the sign of an unquoted separator that shifted the cells.
    """
    if not rows or any("".join(row[width:]).strip() for row in rows):
        return 0
    return max(0, min(map(len, rows)) - width)


def _used_columns(names: Sequence[str], body: Iterable[Numbered]) -> list[bool]:
    """A column with neither a name nor a value is not a column."""
    empty = {n for n, name in enumerate(names) if not name}
    for _, cells in body if empty else ():
        empty = {n for n in empty if not cells[n].strip()}
        if not empty:
            break
    return [n not in empty for n in range(len(names))]


def _check_distinct(columns: Sequence[str], place: str) -> None:
    for name, times in Counter(columns).most_common(1):
        if times > 1:
            raise InputError(
                f'{place}: the header names "{name:.60}" {times} times. Give each column its own '
                "name, or add a header if this line is not one."
            )


def _ragged(place: str, found: int, width: int, separator: str) -> InputError:
    shown = "tab" if separator == "\t" else f'"{separator}"'
    fix = (
        f"Put double quotes around a cell that holds a {shown}."
        if found > width
        else f"Complete it if it is cut off, add a {shown} for each empty cell, "
        "and put double quotes around a cell that holds a line break."
    )
    cells, columns = counted(found, "cell"), counted(width, "column")
    return InputError(f"{place}: this row has {cells}, but the table has {columns}. {fix}")
