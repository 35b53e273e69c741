"""The one reader for every table. The format is told from the content."""

import csv
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.files.documents import read_objects
from evalsure.files.paths import with_paths
from evalsure.files.rows import (
    Cells,
    Numbered,
    Table,
    count_expected,
    find_header,
    grid_table,
    sample,
)
from evalsure.files.spool import read_once
from evalsure.files.text import MAX_RECORD, TextFile, open_bytes, text_file, too_long

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old (.xls) or password-protected Office file",
    b"%PDF-": "a PDF",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh91AY": "compressed with bzip2",
    b"version https://git-lfs": "a Git LFS pointer, not the data (run git lfs pull)",
    b"<!DOCTYPE": "a web page",
    b"<?xml": "XML",
    b"```": "inside a Markdown code fence (remove the ``` lines)",
}
# A CSV can start with a bracket too, as in "[draft] Items" or "{{x}}".
_JSON_START = re.compile(r"""\s*(\{\s*["'}]|\[\s*[\[\]{"])""")

_SEPARATORS = ",\t;|"
_SNIFFED = 2**16  # characters
# What the sniffer could take for a quote or an escape, and the rest of a long cell, which slows it.
_DISTRACTING = re.compile(r"""['`~\\/@]|(?<=[^,\t;|"\n]{40})[^,\t;|"\n]+""")
_DECLARED = re.compile(r'"?sep=([^\w"\n])"?[,;\t ]*\n?', re.IGNORECASE)  # Excel's first line


@read_once()
def read_table(path: Path, *, header: bool = True, expect: Collection[str] = ()) -> Table:
    """Read CSV, TSV, JSON, JSON Lines, xlsx or Parquet, gzipped or not.

    `expect` holds column names that the caller hopes for. They help to find the header under a
    title, the separator and the sheet, and any that is a path into a cell becomes a column.
    With `header=False`, columns are "0", "1" and so on.
    A fault in a row may be raised only when iteration reaches it.
    """
    return with_paths(_read(path, header, expect), expect)


def _read(path: Path, header: bool, expect: Collection[str]) -> Table:
    with open_bytes(path) as file:
        start = file.read(32)
    if start.startswith(b"PK\x03\x04"):
        from evalsure.files.workbook import read_workbook

        return read_workbook(path, header, expect)
    if start.startswith(b"PAR1\x15"):
        from evalsure.files.parquet import read_parquet

        return read_parquet(path)
    for signature, what in _OTHER_FORMATS.items():
        if start.startswith(signature):
            raise InputError(f"{path.name}: this is {what}. Use CSV, JSON Lines, xlsx or Parquet.")
    text = text_file(path)
    table = read_objects(text, expect) if _is_json(text) else read_delimited(text, header, expect)
    if text.encoding == "cp1252":
        table.warnings["encoding_assumed"] = (
            f"{path.name} is not UTF-8 and was read as Windows-1252. "
            "If its accents look wrong, save it as UTF-8."
        )
    return table


def _is_json(file: TextFile) -> bool:
    with file.open() as text:
        start = text.read(4096)
    named = not {".json", ".jsonl", ".ndjson"}.isdisjoint(file.path.suffixes)
    return bool(_JSON_START.match(start)) or (named and start.lstrip().startswith(("{", "[", "/")))


@dataclass(frozen=True)
class _Dialect:
    file: TextFile
    separator: str
    skipped_lines: int = 0
    quoted: bool = True
    spaced: bool = False  # "a, b, c"
    strict: bool = True

    def read(self) -> Iterator[Numbered]:
        # The csv module has only this process-wide setting.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
        line = first = self.skipped_lines + 1
        with self.file.open() as text:
            reader = csv.reader(
                islice(text, self.skipped_lines, None),
                delimiter=self.separator,
                quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
                skipinitialspace=self.spaced,
                strict=self.strict,
            )
            try:
                for cells in reader:
                    yield line, cells
                    line = reader.line_num + first
            except csv.Error as error:
                raise _explain(error, f"{self.file.path.name}:{line}") from None

    def first_rows(self) -> list[Cells]:
        """Read leniently, up to any fault. Only the dialect that wins gets to report one."""

        def lenient() -> Iterator[Numbered]:
            with suppress(InputError):
                yield from replace(self, strict=False).read()

        return [cells for _, cells in sample(lenient())]


def read_delimited(file: TextFile, header: bool, expect: Collection[str]) -> Table:
    file.check_lines()
    with file.open() as text:
        declared = _DECLARED.fullmatch(text.readline())
    separator = declared[1] if declared else _separator(file, header, expect)
    dialect = _Dialect(file, separator, skipped_lines=1 if declared else 0)
    if start := dialect.first_rows():
        names = start[find_header(start, expect) if header else 0][1:]
        spaced = any(names) and all(name.startswith(" ") for name in names if name)
        dialect = replace(dialect, spaced=spaced)
    if dialect.separator == "\t" and _quotes_are_text(dialect):
        dialect = replace(dialect, quoted=False)
    return grid_table(file.path, dialect.read, dialect.separator, header, expect)


def _separator(file: TextFile, header: bool, expect: Collection[str]) -> str:
    """The sniffer is asked only if the header leaves a choice.

    Left to itself it splits one column of prose at its commas, and it takes 0.2 s to import.
    """
    rows = {each: _Dialect(file, each).first_rows() for each in _SEPARATORS}
    fits = {each: _fit(rows[each], header, expect) for each in _SEPARATORS}
    possible = [each for each, fit in fits.items() if fit == max(fits.values())]
    if len(possible) == 1:
        return possible[0]
    if not fits[possible[0]][1]:  # one column, whose first comma may come after the sample
        whole = (_Dialect(file, each, strict=False) for each in possible)
        unsplit = (each.separator for each in whole if all(len(r) < 2 for _, r in each.read()))
        return next(unsplit, possible[0])

    from clevercsv import Sniffer

    with file.open() as text:
        start = _DISTRACTING.sub("", "".join(text.readlines(_SNIFFED)))[:_SNIFFED]
    found = Sniffer().sniff(start, possible)
    # Between separators that give one shape, as in "1,2;3", its choice would be a guess.
    if found and found.delimiter and len({tuple(map(len, rows[each])) for each in possible}) > 1:
        return found.delimiter
    raise InputError(
        f"{file.path.name}: both {possible[0]!r} and {possible[1]!r} could be the separator. "
        f'Add a first line that names it, such as "sep={possible[1]}".'
    )


def _fit(rows: list[Cells], header: bool, expect: Collection[str]) -> tuple[int, bool, bool]:
    """The expected names in the header, whether it is split, and whether no row is."""
    if not rows:
        return 0, False, False
    at = find_header(rows, expect) if header else 0
    width = len(rows[at])
    regular = sum(len(row) == width for row in rows[at:]) / len(rows[at:])
    # A row of prose with a comma in it must not become the header of a one-column file.
    splits = width > 1 and (at == 0 or (regular > 0.8 and len(rows) > at + 1))
    return count_expected(rows[at], expect), splits, all(len(row) == 1 for row in rows)


def _quotes_are_text(dialect: _Dialect) -> bool:
    """Many programs write TSV with no quoting, so that a cell can start with a bare quote."""
    try:
        merged = [line for line, cells in dialect.read() if _spans_rows(cells)]
    except InputError:
        return not _writer_quotes(dialect)
    if merged and not _writer_quotes(dialect):
        raise InputError(
            f"{dialect.file.path.name}:{merged[0]}: a quote here closes on a later line, and each "
            "of these lines could be a row. If they are rows, quote those cells and double their "
            'own quotes: """To be". If they are one row, quote the names in the header too.'
        )
    return False


def _writer_quotes(dialect: _Dialect) -> bool:
    """A quoted name or a doubled quote shows a writer that does quote."""
    return any(
        cell.startswith('"') and (line == dialect.skipped_lines + 1 or '""' in cell)
        for line, cells in replace(dialect, quoted=False).read()
        for cell in cells
    )


def _spans_rows(cells: Cells) -> bool:
    """Whether each of its lines has a whole row's tabs. Those that indent code do not count."""
    lines = [each for each in "\t".join(cells).split("\n") if each.strip()]
    return len(lines) > 1 and all(0 < e.lstrip("\t").count("\t") == len(cells) - 1 for e in lines)


def _explain(error: csv.Error, place: str) -> InputError:
    if "field limit" in str(error):
        return too_long(place)
    if "end of data" in str(error):
        return InputError(
            f"{place}: a quote opens in this row and never closes. "
            "Close it, or copy the file again if it is cut off."
        )
    return InputError(
        f"{place}: a quoted cell in this row is not closed, or has text after its closing quote. "
        'Quote the whole cell and double the quotes inside it: "say ""hi"" twice".'
    )
