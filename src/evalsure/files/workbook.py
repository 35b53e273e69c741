"""Excel workbooks. Cells become the text that the sheet shows, but are never rounded."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from evalsure.core.errors import InputError
from evalsure.files.rows import Cells, Table, count_expected, find_header, grid_table, sample
from evalsure.files.text import MAX_DOCUMENT, MAX_RECORD, check_unpacked, chunks, too_long

Sheet = dict[int, Cells]  # the non-empty rows, by number

_MAX_ROWS = 1_048_576  # Excel's own limit
_MAX_CELLS = 20_000_000  # counting the empty ones between those with values
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_LITERALS = re.compile(r'"[^"]*"|\\.|\[[^]]*]')


def read_workbook(path: Path, header: bool, expect: Collection[str]) -> Table:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and other parts not read
            sheets = _read_sheets(path)
    except InputError:
        raise
    except Exception:  # openpyxl lets through whatever its zip and XML parsers raise
        raise InputError(
            f"{path.name}: this zip file is not an xlsx workbook, or is damaged. "
            "Save the table as xlsx or CSV."
        ) from None
    sheet = _choose(sheets, path, expect)
    return grid_table(path, lambda: iter(sheet.items()), "", header, expect)


def _read_sheets(path: Path) -> dict[str, Sheet]:
    content = io.BytesIO(b"".join(chunks(path, MAX_DOCUMENT)))
    archive = zipfile.ZipFile(content)
    # zipfile never yields more than a member's declared size.
    check_unpacked(path, sum(member.file_size for member in archive.infolist()), MAX_DOCUMENT)
    book: Any = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
    sheets = {}
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        # Read-only mode, the one with bounded memory, hides formulas and merged ranges.
        xml = archive.read(sheet._worksheet_path)
        formulas = _formula_cells(content, sheet.title) if _FORMULA.search(xml) else set()
        if rows := _read_sheet(sheet, formulas, path.name):
            _fill_merged(rows, xml)
            sheets[sheet.title] = rows
    return sheets


def _formula_cells(content: io.BytesIO, title: str) -> set[tuple[int, int]]:
    sheet: Any = openpyxl.load_workbook(content, read_only=True, keep_links=False)[title]
    sheet.reset_dimensions()
    rows = sheet.iter_rows(max_row=_MAX_ROWS)
    return {(cell.row, cell.column) for row in rows for cell in row if cell.data_type == "f"}


def _read_sheet(sheet: Any, formulas: set[tuple[int, int]], name: str) -> Sheet:
    sheet.reset_dimensions()  # some writers declare a range that leaves rows out
    rows: Sheet = {}
    width = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        cells = []
        for column, cell in enumerate(row, 1):
            if problem := _problem(cell, (line, column) in formulas):
                raise InputError(f'{name}: cell {cell.coordinate} of "{sheet.title}" {problem}')
            cells.append(_shown(cell))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            if sum(map(len, cells)) > MAX_RECORD:
                raise too_long(f"{name}:{line}")
            rows[line] = cells
            width = max(width, len(cells))
        if line > _MAX_ROWS or len(rows) * width > _MAX_CELLS:
            raise InputError(
                f'{name}: "{sheet.title}" is over the limit of {_MAX_ROWS:,} rows or '
                f"{_MAX_CELLS:,} cells. Save it as CSV."
            )
    return {line: cells + [""] * (width - len(cells)) for line, cells in rows.items()}


def _problem(cell: Any, is_formula: bool) -> str | None:
    if is_formula and cell.value is None and cell.data_type != "str":
        return (
            "is a formula with no saved result. Open the file in a spreadsheet and save it, "
            "or store the cell as text."
        )
    if cell.data_type == "e":
        return f"holds the error {cell.value}. Correct or clear it."
    if isinstance(cell.value, date) and "y" not in cell.number_format.lower():
        return (
            f"is the date {cell.value:%Y-%m-%d} shown without a year, which is what a spreadsheet "
            "makes of 1/2 or 3-4. Format the cell as text and type it again."
        )
    return None


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return re.sub(r"(?:_x000D_|\r)\n?", "\n", value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _number(value, _LITERALS.sub("", cell.number_format).partition(";")[0])
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, time | timedelta) and "s" not in cell.number_format.lower():
        return str(value).removesuffix(":00")
    return str(value)


def _number(value: float, pattern: str) -> str:
    """With the zeros and the percent sign of `pattern`: 007, 2.50, 35%."""
    percent = "%" if "%" in pattern else ""
    # Spreadsheets keep 15 digits; the rest is binary noise.
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")
    whole, _, fraction = f"{abs(number.scaleb(2) if percent else number):f}".partition(".")
    if "E" not in pattern.upper():
        before, _, after = pattern.partition(".")
        whole = whole.zfill(before.count("0"))
        fraction = fraction.rstrip("0").ljust(after.count("0"), "0")
    return f"{'-' if number < 0 else ''}{whole}{'.' if fraction else ''}{fraction}{percent}"


def _fill_merged(rows: Sheet, xml: bytes) -> None:
    """A cell merged downwards, such as a category, belongs to each row beside it."""
    last = max(rows)
    for merged in _MERGED.findall(xml):
        column, top, _, bottom = (bound or 0 for bound in range_boundaries(merged.decode()))
        if top in rows and column <= len(rows[top]):
            for line in range(top + 1, min(bottom, last) + 1):
                if line in rows:
                    rows[line][column - 1] = rows[top][column - 1]


def _choose(sheets: dict[str, Sheet], path: Path, expect: Collection[str]) -> Sheet:
    """The only sheet with data, or the only one with an expected column."""

    def has_expected(sheet: Sheet) -> bool:
        rows = [cells for _, cells in sample(sheet.items())]
        return bool(rows and count_expected(rows[find_header(rows, expect)], expect))

    titles = [title for title, sheet in sheets.items() if has_expected(sheet)] or list(sheets)
    if len(titles) > 1:
        listed = ", ".join(f'"{title}"' for title in titles)
        raise InputError(
            f"{path.name}: the table could be on any of the sheets {listed}. "
            "Hide the others, or save the one you mean in a file of its own."
        )
    return sheets[titles[0]] if titles else {}
