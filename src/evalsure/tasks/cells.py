"""What a cell, or a key of a YAML task, asks to be checked, and which tools it offers."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import regex

from evalsure.core.calls import Tool
from evalsure.core.errors import InputError
from evalsure.core.item import Check
from evalsure.core.record import validated
from evalsure.files.cells import is_empty, readings, to_boolean, to_text
from evalsure.files.documents import read_json, read_yaml
from evalsure.files.rows import name_key
from evalsure.scorers.replies import quoted
from evalsure.scorers.schemas import check_schema
from evalsure.tasks.items import written_list
from evalsure.tasks.judged import built_in_rubric, rubric_source, rubric_text

FILE = re.compile(r"[^\s{\[][^\n]*\.(json|ya?ml)", re.IGNORECASE)
_OPENS_A_LIST = re.compile(r"""\[\s*["'“‘„]""")
_BULLET = re.compile(r"\A(?:[-*•–]|\d{1,2}[.)]) +(?=\S)")
_QUOTED = re.compile(r'["“](\w[^"“”]*)["”]')
_LIKE_A_LIST = re.compile(r"[^,;|]{1,25}(?:(?:, |[;|])[^,;|]{1,25})+")
_NO_TOOL = ("none", "notool", "notools", "nocall", "null")
_AMOUNT = re.compile(r"[$€£]?\s*(?P<number>[\d.,]+(?:e[-+]?\d+)?)\s*(?P<unit>[a-z$€£]*)", re.I)
_UNITS = {
    "max_latency": {
        **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1.0),
        **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
        **dict.fromkeys(("min", "minute", "minutes"), 60.0),
    },
    "max_cost": dict.fromkeys(("", "$", "€", "£", "usd", "eur", "gbp"), 1.0),
}
_LIKELY_MILLISECONDS = 200


def _with_a_point(text: str, place: str) -> str | None:
    return readings(text).get(".") or readings(text).get(",")


@dataclass(frozen=True)
class Cell:
    value: Any
    place: str
    folder: Path  # from which the files that it names are found
    spell: Callable[[str, str], str | None] = _with_a_point
    in_a_row: bool = False  # of a table, which may be a stranger's

    @property
    def text(self) -> str:
        return to_text(self.value).strip()

    def fault(self, what: str, fix: str) -> InputError:
        return InputError(f"{self.place}: {what} {quoted(self.text)} {fix}")


def is_filled(value: object) -> bool:
    return not is_empty(value) and value not in ([], "[]")


def _several(cell: Cell, name: str, separator: str | None = None) -> list[str]:
    """From a list, a list written as text, or text. "[1]" is a citation, and no list."""
    if isinstance(cell.value, dict):
        raise cell.fault(name, "is not text. Put it in quotes.")
    found = [*map(to_text, cell.value)] if isinstance(cell.value, list) else None
    if found is None and cell.text.startswith("["):
        found = written_list(cell.text)
        if _OPENS_A_LIST.match(cell.text) and not found:
            raise cell.fault(name, 'opens as a list and is not one. Write ["first", "second"].')
        if not found and cell.text.endswith("]"):  # as YAML allows, with no quotes
            found = cell.text[1:-1].split(",")
        found = found if found and (len(found) > 1 or _OPENS_A_LIST.match(cell.text)) else None
    if found is None:
        found = [*filter(str.strip, re.split(separator, cell.text))] if separator else [cell.text]
    if not (found and all(map(str.strip, found))):
        raise cell.fault(name, "has an empty value. Remove that.")
    return [each.strip() for each in found]


def _texts(name: str, cell: Cell) -> Iterator[Check]:
    """Bullets, and quotes around what is forbidden, are how it was typed and no part of it."""
    texts, negated = _several(cell, name, r"[\r\n]"), name == "not_contains"
    if all(map(_BULLET.match, texts)) and (texts[1:] or negated):
        texts = [_BULLET.sub("", each) for each in texts]
    for each in texts:
        bare = _QUOTED.fullmatch(each) if negated else None
        doubtful = negated and each == cell.text and not bare and _LIKE_A_LIST.fullmatch(each)
        how: Any = "maybe_several" if doubtful else ""
        yield Check(name=name, value=bare[1] if bare else each, negated=negated, how=how)


def _patterns(name: str, cell: Cell) -> Iterator[Check]:
    """Only strict JSON is a list, since ["'] is a pattern too."""
    listed = cell.value
    with suppress(ValueError, RecursionError):
        listed = json.loads(listed) if isinstance(listed, str) else listed
    if not (isinstance(listed, list) and all(isinstance(each, str) and each for each in listed)):
        if not isinstance(cell.value, str | int | float) or re.match(r'\[".*", ?"', cell.text):
            raise cell.fault(name, "is no list of patterns. In JSON, double each backslash.")
        listed = [cell.text]
    return (Check(name=name, value=each) for each in listed)


def _document(cell: Cell, name: str) -> Any:
    """JSON in the cell, or in the file that it names."""
    if not isinstance(cell.value, str):
        return cell.value
    if FILE.fullmatch(cell.text):
        if not (path := cell.folder / cell.text.removeprefix("file://")).is_file():
            raise InputError(f"{cell.place}: there is no file {path}. Correct its path.")
        return read_json(path) if path.suffix.lower() == ".json" else read_yaml(path)
    try:
        return json.loads(cell.text, strict=False)
    except (ValueError, RecursionError) as error:
        fix = f"is not JSON ({error}). Use straight double quotes, or name a .json file."
        raise cell.fault(name, fix) from None


def _schema(name: str, cell: Cell) -> Iterator[Check]:
    any_json = to_boolean(cell.value) or cell.text.lower() == "json"
    yield _check(name, {} if any_json else _document(cell, name), cell)


def _check(name: str, value: object, cell: Cell) -> Check:
    return validated(Check, {"name": name, "value": value}, cell.place)


def _tool_names(name: str, cell: Cell) -> Iterator[Check]:
    for each in _several(cell, name, r"[\r\n,;]"):
        if name_key(each.strip("()")) in _NO_TOOL:
            yield Check(name=name, value=None)
        elif (barred := re.sub(r"(?i)\Anot? +", "", each)) == each:
            yield Check(name=name, value=each)
        else:
            for tool in re.split(r"(?i) +(?:n?or|and)(?: +not?)? +", barred):
                yield Check(name=name, value=tool, negated=True)


def _arguments(name: str, cell: Cell) -> Iterator[Check]:
    found = _document(cell, name)
    for each in found if isinstance(found, list) else [found]:
        if not isinstance(each, dict):
            raise cell.fault(name, 'is no object. Write it as {"order": 17}.')
        yield _check(name, each, cell)


def _rubrics(name: str, cell: Cell) -> Iterator[Check]:
    named = [built_in_rubric(each) for each in cell.text.split(",")]
    for each in cell.text.split(",") if all(named) else _several(cell, name):
        if built_in := built_in_rubric(each):
            yield Check(name=built_in)
        elif isinstance(source := rubric_source(each, cell.folder), str):
            yield Check(name=name, value=source)
        elif cell.in_a_row and not source.resolve().is_relative_to(cell.folder.resolve()):
            raise cell.fault(name, "is outside the table's folder. Move it there.")
        else:
            yield Check(name=name, value=rubric_text(source))


def _limit(name: str, cell: Cell) -> Iterator[Check]:
    found = _AMOUNT.fullmatch(cell.text)
    number = found and cell.spell(found["number"], cell.place)
    if not (found and number and (unit := _UNITS[name].get(found["unit"].lower()))):
        example = '2, "2 s" or "500 ms"' if name == "max_latency" else "0.01"
        raise cell.fault(name, f"is not an amount. Write it as {example}.")
    if name == "max_latency" and not found["unit"] and float(number) >= _LIKELY_MILLISECONDS:
        raise cell.fault(name, f'would be seconds. Write "{number} ms", or "{number} s".')
    yield Check(name=name, value=round(float(number) * unit, 12))


READERS: dict[str, Callable[[str, Cell], Iterator[Check]]] = {
    "contains": _texts,
    "not_contains": _texts,
    "regex": _patterns,
    "json_schema": _schema,
    "expected_tool": _tool_names,
    "expected_arguments": _arguments,
    "expected_source": _texts,
    "rubric": _rubrics,
    "max_latency": _limit,
    "max_cost": _limit,
}


def usable(check: Check, place: str) -> Check:
    """So that a bad pattern or schema costs no call."""
    if check.name == "json_schema":
        check_schema(check.value, place)
    elif check.name == "regex":
        try:
            regex.compile(str(check.value))
        except (regex.error, ValueError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{place}: {quoted(str(check.value))} is not a regular expression ({error}). Put "
                "a backslash before each special character that is meant literally."
            ) from None
    return check


def tools_in(cell: Cell) -> Iterator[Tool]:
    """As OpenAI or Anthropic describe them, or as bare functions."""
    found = _document(cell, "tools")
    for each in found if isinstance(found, list) else [found]:
        own = each.get("function", each) if isinstance(each, dict) else None
        if not isinstance(own, dict):
            raise cell.fault("tools", 'must each have a "name", a "description" and "parameters".')
        fields = {"parameters" if k == "input_schema" else k: v for k, v in own.items()}
        kept = {k: v for k, v in fields.items() if k not in ("type", "strict") and v is not None}
        yield validated(Tool, kept, f"{cell.place}, tools")
