"""A rater's sheet, written and read back. Whatever an item says, its cell is text."""

import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError, suggestion
from evalsure.curation.labelling.samples import (
    Entry,
    Labellable,
    Register,
    Sample,
    Subject,
    spelt,
)
from evalsure.datasets.labels import Key, Kind, Label, file_stem
from evalsure.files.cells import to_label, to_text
from evalsure.files.rows import Row, Table
from evalsure.files.table import read_table
from evalsure.reports.blocks import visible
from evalsure.reports.results import to_csv

_MOST_FAULTS = 10
_NOT_PLAIN = re.compile(r"[^0-9A-Za-z]+")

CODE, LABEL, NOTE = "code", "label", "note"

# A cell holds 32,767 UTF-16 units, of which a character may take two.
_CELL = 16_000
_WIDTH, _LINE_HEIGHT, _MOST_LINES = 70, 15, 27  # a row is at most 409 points high
_NOT_XML = re.compile("[\ufffe\uffff]")
_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")  # a spreadsheet would read _x0041_ as A


@dataclass(frozen=True)
class _Issued:
    sample: Sample
    rater: str
    entry: Entry


@dataclass
class Returned:
    """What one sheet holds."""

    path: Path
    rater: str
    size: int  # as it was handed out
    warnings: dict[str, str]
    labels: list[tuple[str, Label]] = field(default_factory=list)  # with the place of each
    outdated: list[Key] = field(default_factory=list)  # labelled, but since changed or removed
    remarks: list[str] = field(default_factory=list)  # notes on rows with no label


def read_sheets(
    paths: Sequence[Path], source: Labellable, register: Register, kind: Kind
) -> Iterator[Returned]:
    issued = {
        code: _Issued(sample, rater, entry)
        for sample in register.samples
        for rater in sample.raters
        for code, entry in sample.rows(rater).items()
    }
    if not issued:
        raise InputError(
            f"There is no {source.samples}, so no sample of {source.path} is known. Give the "
            "SOURCE and any --labels that `evalsure dataset sample` was given."
        )
    for path in paths:
        table = read_table(path, expect=(CODE, LABEL, NOTE))
        rows = _identified(table, issued, source)
        yield _returned(table, rows, rows[0][1].sample.unchanged(source), kind)


def _identified(
    table: Table, issued: Mapping[str, _Issued], source: Labellable
) -> list[tuple[Row, _Issued]]:
    """The rows with their items. All belong to one sample and one rater."""
    code_column, label_column = table.column(CODE), table.column(LABEL)
    rows = []
    for row in table:
        code = to_label(row.values[code_column])
        if code.lower() in issued:
            rows.append((row, issued[code.lower()]))
        elif code or to_label(row.values[label_column]):
            cause = f'"{code:.40}" is from no sample of {source.path}' if code else "it is empty"
            raise InputError(
                f'{row.place}, column "{code_column}": {cause}. Restore the code, remove the row, '
                "or name the SOURCE that the sheet was drawn from."
            )
    if not rows:
        raise InputError(f"{table.path.name}: there are no rows. Is it the rater's sheet?")
    # Hashing a sample for each row would take quadratic time.
    owners = Counter((id(each.sample), each.rater) for _, each in rows)
    (sample, rater), _ = owners.most_common(1)[0]
    for row, each in rows:
        if (id(each.sample), each.rater) != (sample, rater):
            other = "another sample" if each.rater == rater else f"the sheet of {each.rater}"
            raise InputError(
                f'{row.place}, column "{code_column}": this row is from {other}. Move it to a '
                "file of its own."
            )
    for other in rows[0][1].sample.raters:
        if other != rater and file_stem(other).casefold() == table.path.stem.casefold():
            raise InputError(
                f"{table.path.name} is named for {other}, but is the sheet of {rater}. If {rater} "
                f"filled it in, rename it. If not, {other} needs to fill in their own."
            )
    return rows


def _returned(
    table: Table, rows: Sequence[tuple[Row, _Issued]], subjects: Mapping[Key, Subject], kind: Kind
) -> Returned:
    sample, rater = rows[0][1].sample, rows[0][1].rater
    _check_aligned(table, rows, subjects, sample)
    # Only labels and notes are read, so a guessed encoding or a title does little harm.
    warnings = {code: text for code, text in table.warnings.items() if code != "title_skipped"}
    sheet = Returned(table.path, rater, len(sample.entries), warnings)
    label_column, note_column, faults = table.column(LABEL), table.find(NOTE), []
    for row, each in rows:
        written = to_label(row.values[label_column])
        note = to_text(row.values[note_column]).strip() if note_column else ""
        place = f'{row.place}, column "{label_column}"'
        if not written:
            sheet.remarks += [f'{row.place} "{note:.200}"'] if note else []
        elif each.entry.key not in subjects:
            sheet.outdated.append(each.entry.key)
        elif label := spelt(written, allowed := sample.allowed(subjects[each.entry.key])):
            sheet.labels.append((place, each.entry.labelled(rater, kind, label, note)))
        else:
            hint = suggestion(written, allowed)
            faults.append(f'{place}: "{written:.60}" is not a label. {hint}')
    if faults:
        more = [f"And {len(faults) - _MOST_FAULTS:,} more."] if faults[_MOST_FAULTS:] else []
        raise InputError("\n".join([*faults[:_MOST_FAULTS], *more, "Nothing was stored."]))
    return sheet


def _check_aligned(
    table: Table,
    rows: Sequence[tuple[Row, _Issued]],
    subjects: Mapping[Key, Subject],
    sample: Sample,
) -> None:
    """Sorting only some columns parts the codes from the texts that were labelled."""
    texts = {key: subject.texts(sample.show) for key, subject in subjects.items()}
    for column in table.columns:
        starts = {key: _start(each[column]) for key, each in texts.items() if column in each}
        known = set(starts.values()) - {""}
        for row, each in rows if known else ():
            found = _start(to_text(row.values[column]))
            if found in known and found != starts.get(each.entry.key, found):
                raise InputError(
                    f'{row.place}, column "{column}": this text belongs to another row\'s code, '
                    "as when only some columns are sorted. Undo that, and sort whole rows."
                )


def _start(text: str) -> str:
    """What survives of a text in any encoding."""
    return _NOT_PLAIN.sub("", visible(text[:4000]))[:500]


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
