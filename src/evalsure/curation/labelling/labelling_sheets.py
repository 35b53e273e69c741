"""A rater's sheet. Whatever an item says, its cell is text, and all of it is there."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evalsure.reports.spreadsheet import to_csv
from evalsure.reports.visible import visible

CODE, LABEL, NOTE = "code", "label", "note"

# A cell holds 32,767 UTF-16 units, of which a character may take two.
_CELL = 16_000
_WIDTH, _LINE_HEIGHT, _MOST_LINES = 70, 15, 27  # a row is at most 409 points high
_NOT_XML = re.compile("[\ufffe\uffff]")
_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")  # a spreadsheet would read _x0041_ as A


@dataclass(frozen=True)
class Sheet:
    texts: Mapping[str, Mapping[str, str]]  # by code and heading
    labels: Sequence[str]
    instructions: str

    def records(self) -> list[dict[str, str]]:
        """A text too long for one cell goes on in the next, under "input, part 2"."""
        rows = {
            code: {name: _parts(text) for name, text in texts.items()}
            for code, texts in self.texts.items()
        }
        widths: dict[str, int] = {}
        for row in rows.values():
            widths |= {name: max(len(parts), widths.get(name, 0)) for name, parts in row.items()}
        return [
            {
                CODE: code,
                **{
                    f"{name}, part {n + 1}" if n else name: "".join(row.get(name, [])[n : n + 1])
                    for name, width in widths.items()
                    for n in range(width)
                },
                LABEL: "",
                NOTE: "",
            }
            for code, row in rows.items()
        ]


def overflows(text: str) -> bool:
    """Whether a spreadsheet's tallest row would hide the end of it."""
    return _lines(text) > _MOST_LINES


def _lines(text: str) -> int:
    return sum(len(line) // (_WIDTH - 5) + 1 for line in text.split("\n"))


def _parts(text: str) -> list[str]:
    text = _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], visible(text))
    return [text[start : start + _CELL] for start in range(0, len(text) or 1, _CELL)]


def as_csv(sheet: Sheet) -> bytes:
    # Without the mark, Excel does not take the file for UTF-8.
    return to_csv(sheet.records()).encode("utf-8-sig")


def as_xlsx(sheet: Sheet) -> bytes:
    from openpyxl import Workbook

    book = Workbook()
    guide: Any = book.active
    guide.title = "Guidelines"
    guide.column_dimensions["A"].width = _WIDTH
    for line in sheet.instructions.split("\n"):
        for part in _parts(line):
            _append(guide, [part])
    _fill(book.create_sheet("Labelling"), sheet)
    # A list written into the drop-down itself could hold no comma, and only 255 characters.
    values = book.create_sheet("Values")
    values.sheet_state = "hidden"
    for label in sheet.labels:
        _append(values, [label])
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def _fill(page: Any, sheet: Sheet) -> None:
    from openpyxl.styles import Font
    from openpyxl.worksheet.datavalidation import DataValidation

    records = sheet.records()
    for cell in _append(page, [*records[0]]):
        cell.font = Font(bold=True)
        width = {CODE: 16, LABEL: 18, NOTE: 30}.get(cell.value, _WIDTH)
        page.column_dimensions[cell.column_letter].width = width
    page.freeze_panes = "A2"
    drop_down = DataValidation(
        type="list",
        formula1=f"Values!$A$1:$A${len(sheet.labels)}",
        allow_blank=True,
        showErrorMessage=True,
    )
    page.add_data_validation(drop_down)
    for record in records:
        *_, label, note = _append(page, [*record.values()])
        label.number_format = note.number_format = "@"  # or 1/2 would become a date
    column = label.column_letter
    drop_down.add(f"{column}2:{column}{len(records) + 1}")


def _append(page: Any, texts: Sequence[str]) -> list[Any]:
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.styles import Alignment

    cells = [WriteOnlyCell(page, _ESCAPE.sub("_x005F_", text) or None) for text in texts]
    wrapped = Alignment(wrap_text=True, vertical="top")
    for cell in cells:
        cell.alignment = wrapped
        if cell.value:  # openpyxl takes "=1+1" for a formula and "#N/A" for an error
            cell.data_type, cell.quotePrefix = "s", True
    page.append(cells)
    lines = min(max(map(_lines, texts)), _MOST_LINES)
    page.row_dimensions[cells[0].row].height = _LINE_HEIGHT * lines + 3
    return cells
