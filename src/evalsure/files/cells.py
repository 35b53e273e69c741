"""Turning a cell into text, a number or a boolean, the same way under every locale."""

import json
import math
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

from evalsure.core.errors import InputError
from evalsure.files.rows import Row, Table

_BOOLEANS = {
    **dict.fromkeys(("true", "yes", "y", "t", "pass", "passed", "wahr", "vrai"), True),
    **dict.fromkeys(("false", "no", "n", "f", "fail", "failed", "falsch", "faux"), False),
}
_SPACES = "' ’\u00a0\u202f\u2009"
_FULL_WIDTH = str.maketrans("０１２３４５６７８９．－％", "0123456789.-%")
# How a number is written, by its decimal mark. Digits may be grouped in threes.
_WRITTEN = {
    mark: re.compile(
        rf"(?P<sign>[-+−]?)(?=[{mark}]?\d)"
        rf"(?P<whole>\d*|[1-9]\d{{0,2}}(?P<gap>[{other}{_SPACES}])\d{{3}}(?:(?P=gap)\d{{3}})*)"
        rf"(?:[{mark}](?P<fraction>\d+))?(?P<exponent>[eE][-+]?\d{{1,3}})?"
        r"(?P<percent>[ \u00a0\u202f]?%)?",
        re.ASCII,
    )
    for mark, other in (".,", ",.")
}
_PLAIN = re.compile(
    r"-?(0\.\d+|\d{1,20}(\.\d\d?|\.\d{4,})?)", re.ASCII
)  # the common case, for speed
_LONGEST_NUMBER = 400
_REMEMBERED = 10_000


def is_empty(cell: object) -> bool:
    """Blank text, null, or the NaN that data frames write for a missing value."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def to_text(cell: object) -> str:
    """Text stays as it is. Other values read as in JSON, but 4.0 is "4"."""
    if isinstance(cell, str):
        return cell
    if is_empty(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15:
        return str(int(cell))
    return json.dumps(cell, ensure_ascii=False)


def to_label(cell: object) -> str:
    """An id or a group's name. Padding, and how an accent is stored, must not split a group."""
    return unicodedata.normalize("NFC", to_text(cell).strip())


def to_boolean(cell: object) -> bool | None:
    """true/false, yes/no or pass/fail in any case. None for anything else, numbers included."""
    if isinstance(cell, str):
        return _BOOLEANS.get(cell.strip().lower())
    return cell if isinstance(cell, bool) else None


def readings(text: str) -> dict[str, str]:
    """The plain spellings of `text` as a number, by the decimal mark that each assumes.

    "0,5" gives {",": "0.5"}; "1,234" gives {".": "1234", ",": "1.234"}; a word gives {}.
    """
    if text.isascii() and text.isdigit() and len(text) <= _LONGEST_NUMBER:
        return dict.fromkeys(_WRITTEN, text)
    found: dict[str, str] = {}
    if len(text) > _LONGEST_NUMBER:
        return found
    text = text.translate(_FULL_WIDTH).strip()
    for mark, pattern in _WRITTEN.items():
        if match := pattern.fullmatch(text):
            found[mark] = "".join(
                (
                    "-" if match["sign"] in ("-", "−") else "",
                    match["whole"].replace(match["gap"] or " ", "") or "0",
                    f".{match['fraction']}" if match["fraction"] else "",
                    match["exponent"] or "",
                    "%" if match["percent"] else "",
                )
            )
    return found


def number_speller(table: Table, column: str) -> Callable[[str, str], str | None]:
    """A function of a cell of `column` and its place: the plain spelling, or None for a word."""

    @cache
    def decimal_mark(written_with: str) -> str | None:
        marks: set[str] = set()
        for cell in {cell for row in table if isinstance(cell := row.values[column], str)}:
            if len(found := readings(cell)) == 1:
                marks.update(found)
        if marks:
            return marks.pop() if len(marks) == 1 else None
        # JSON and comma-separated files use the point. Semicolons are a sign of the comma, but
        # too weak a one to risk a factor of 1,000 on.
        if table.separator in (None, ",") or (written_with == "." and table.separator != ";"):
            return "."
        return None

    def spell(text: str, place: str) -> str | None:
        found = readings(text)
        if len(set(found.values())) < 2:
            return next(iter(found.values()), None)
        if mark := decimal_mark("," if "," in text else "."):
            return found[mark]
        small, large = sorted(found.values(), key=len, reverse=True)
        raise InputError(
            f'{place}: "{text.strip()}" in column "{column}" could be {small} or {large}, and '
            f"the rest of the column does not settle it. Write {large}, or {small}0."
        )

    return spell


def number_reader(table: Table, column: str) -> Callable[[Row], float | None]:
    """A function that gives a row's cell in `column` as a finite number, or None if it is empty.

    Booleans are 1 and 0, and 35% is 0.35. Anything else raises `InputError`.
    """
    spell = number_speller(table, column)
    known: dict[str, float | None] = {}

    def convert(cell: Any, row: Row) -> float | None:
        if is_empty(cell):
            return None
        if (boolean := to_boolean(cell)) is not None:
            return float(boolean)
        plain = spell(cell, row.place) if isinstance(cell, str) else to_text(cell)
        try:
            number = _to_float(plain or "")
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(
                f'{row.place}: "{to_text(cell):.60}" in column "{column}" is not a number, '
                "true/false, yes/no or pass/fail. Correct it, or leave the cell empty."
            )
        return number

    def read(row: Row) -> float | None:
        cell = row.values[column]
        if not isinstance(cell, str):
            return cell if isinstance(cell, float) and math.isfinite(cell) else convert(cell, row)
        if cell in known:
            return known[cell]
        number = float(cell) if _PLAIN.fullmatch(cell) else convert(cell, row)
        if len(known) < _REMEMBERED:
            known[cell] = number
        return number

    return read


def _to_float(plain: str) -> float:
    if not plain.endswith("%"):
        return float(plain)
    # Moving the exponent is exact where dividing by 100 is not.
    digits, _, exponent = plain[:-1].lower().partition("e")
    return float(f"{digits}e{int(exponent or 0) - 2}")
