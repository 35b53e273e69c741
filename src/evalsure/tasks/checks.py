"""Which of a table's columns are checks, and the items with the checks of their rows."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import regex

from evalsure.core.calls import Tool
from evalsure.core.errors import InputError
from evalsure.core.item import Check, Item
from evalsure.datasets.context import passages_in
from evalsure.files.cells import number_speller, to_text
from evalsure.files.rows import Row, Table, name_key
from evalsure.files.spool import spooled
from evalsure.scorers.checks import JUDGED, LIMITS
from evalsure.scorers.judge import FAITHFULNESS, OWN_CONTEXT
from evalsure.scorers.tool_calls import expects_a_call
from evalsure.tasks.cells import FILE, READERS, Cell, is_filled, tools_in, usable
from evalsure.tasks.columns import Named
from evalsure.tasks.items import Items
from evalsure.tasks.promptfoo import assertions_in

TOOLS, PROMPTFOO = "tools", "__expected"
KEYS = (*READERS, TOOLS)

_BY_KEY = {name_key(name): name for name in KEYS}
_ALSO = "(?:all|any|text|words?|phrases?|strings?)?"
# What people call these elsewhere.
_OTHER_NAMES = {
    "not_contains": rf"(?:must|should|does|do)?(?:not|n'?t|never|no)i?(?:contain|include)s?{_ALSO}"
    r"|excludes|(?:must|should)(?:exclude|notsay|notmention)|containsnot"
    r"|(?:must|should|do)?(?:not|never)(?:say|mention|reveal)"
    r"|(?:forbidden|banned|disallowed)(?:text|words?|phrases?|strings?)|forbidden",
    "contains": rf"(?:must|should|expected|expect)?(?:i?contains?|includes){_ALSO}"
    r"|(?:must|should)(?:include|mention|say)|(?:expected|required)(?:keyword|phrase|substring)s?",
    "regex": r"(?:expected|match|matches|not)?regex(?:p|es|pattern|match)?|expectedpattern"
    r"|(?:must|should)match",
    "json_schema": r"(?:expected|output|response)(?:json)?schema|isjson",
    "expected_tool": r"expect(?:ed|s)?(?:tool|function)(?:name|call)?s?",
    "expected_arguments": r"expect(?:ed|s)?(?:tool)?(?:arg|argument|param|parameter)s?",
    "expected_source": r"expect(?:ed|s)?(?:source|doc|document)(?:id)?s?",
    "rubric": r"(?:llm|judge|grading)rubrics?",
    "max_latency": r"max(?:imum)?(?:latency|responsetime|seconds).{0,9}|latency(?:max|limit).{0,9}",
    "max_cost": r"max(?:imum)?cost.{0,5}|cost(?:max|limit).{0,5}",
}
_FORBIDS = re.compile(
    r"(?:forbid(?:den)?|banned|disallowed|prohibited|unexpected|(?:must|should|do)?(?:not|never))"
    r"(?:expected)?(?:tool|call|action|toolcall)s?"
)
_WHOLE_NUMBER = re.compile(r"-?\d+\.0")
_DEFINES_TOOLS = re.compile(r"\s*\[?\s*\{")


@dataclass(frozen=True)
class Checking:
    """Where a task's checks and tools come from."""

    columns: Mapping[str, str] = field(default_factory=dict)  # each with its key, or PROMPTFOO
    for_all: tuple[Check, ...] = ()
    tools: tuple[Tool, ...] = ()
    grounded: bool = False  # a judge of faithfulness needs every row's passages
    keeps_cells: bool = False  # in the metadata, for a scorer of the user's own

    @property
    def may_judge(self) -> bool:
        names = {*self.columns.values(), *(each.name for each in self.for_all)}
        return not names.isdisjoint((*JUDGED, PROMPTFOO))

    def has_checks(self, table: Table) -> bool:
        own = [column for column, key in self.columns.items() if key != TOOLS]
        return bool(self.for_all) or any(is_filled(r.values[c]) for c in own for r in table)


def check_columns(table: Table, named: Named, taken: Collection[str] = ()) -> dict[str, str]:
    """`named` is the user's own word on them. "contains_2" is a second column of "contains"."""
    found = {}
    for column in table.columns:
        key = _BY_KEY.get(name_key(column).rstrip("0123456789"))
        free = key not in named and column not in taken and not column.startswith("_")
        if key and free and (key != TOOLS or _defines_tools(table, column)):
            found[column] = key
    stated = ((key, name) for key, name in named.items() if key in KEYS and isinstance(name, str))
    return found | {table.column(name): key for key, name in stated}


def _defines_tools(table: Table, column: str) -> bool:
    """A column of that name may be a mere label."""
    cells = (to_text(row.values[column]).strip() for row in table)
    return any(_DEFINES_TOOLS.match(each) or FILE.fullmatch(each) for each in cells)


def near_misses(table: Table, placed: Collection[str]) -> Iterator[str]:
    """Ignored, such a column would leave its rows passing unchecked."""
    for column in table.columns:
        key = name_key(column).rstrip("0123456789")
        if column in placed or column.startswith("_") or key in _BY_KEY:
            continue
        if _FORBIDS.fullmatch(key):
            fix = 'Write "not NAME" under "expected_tool"'
        elif meant := next((name for name in _OTHER_NAMES if _resembles(key, name)), None):
            fix = f'Rename it "{meant}"'
        else:
            continue
        yield (
            f'{table.path.name}: the column "{column:.60}" is no check, and would be ignored. '
            f'{fix} to apply it, or name it "_{column:.60}" to keep it as a note.'
        )


def _resembles(key: str, name: str) -> bool:
    own = name_key(name)
    mistyped = sorted(key) == sorted(own) or regex.fullmatch(f"(?:{own}){{e<=1}}", key)
    return bool(mistyped or re.fullmatch(_OTHER_NAMES[name], key))


def check_warnings(table: Table, checking: Checking, named: Named) -> dict[str, str]:
    """Where a column checks less than its author may think."""
    warnings = {}
    for column, key in check_columns(table, named).items():
        if column not in checking.columns and column not in named.values():
            warnings["column_not_checked"] = (
                f'The column "{column}" is left to your prompt or scorer, and is no check. To '
                f"apply it, write columns: {{{key}: {column}}} in a YAML task."
            )
    return warnings


def checks_for_all(cells: Mapping[str, Cell]) -> tuple[Check, ...]:
    return tuple(
        usable(check, cell.place)
        for key, cell in cells.items()
        for check in READERS[key](key, cell)
    )


def with_cells(items: Items, table: Table, checking: Checking, context: Sequence[str]) -> Items:
    """`items` are the table's rows, in order, and `context` the columns in their prompts."""
    if not (checking.columns or checking.for_all or checking.tools or checking.grounded):
        return items
    reader = _Reader(table)

    def checked(item: Item, row: Row) -> Item:
        filled = {c: key for c, key in checking.columns.items() if is_filled(row.values[c])}
        own = [each for c, key in filled.items() if key != TOOLS for each in reader(row, c, key)]
        limited = {each.name for each in own if each.name in LIMITS}
        checks = (*item.checks, *(e for e in checking.for_all if e.name not in limited), *own)
        _refuse_impossible(checks, row.place)
        offers = (reader.cell(row, c) for c, key in filled.items() if key == TOOLS)
        tools = (*item.tools, *checking.tools, *(t for cell in offers for t in tools_in(cell)))
        dropped = () if checking.keeps_cells else checking.columns
        metadata = {key: each for key, each in item.metadata.items() if key not in dropped}
        grounded = checking.grounded or any(each.name == FAITHFULNESS for each in checks)
        if grounded and not metadata.get(OWN_CONTEXT) and (passages := passages_in(row, context)):
            metadata[OWN_CONTEXT] = [*passages]
        named = {each.name: each for each in tools}
        update = {"checks": checks, "tools": (*named.values(),), "metadata": metadata}
        return item.model_copy(update=update)

    return spooled(map(checked, items(), table))


class _Reader:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._speller = cache(lambda column: number_speller(table, column))
        self._widened = cache(self._is_widened)

    def __call__(self, row: Row, column: str, key: str) -> Iterator[Check]:
        if key == PROMPTFOO:
            found = assertions_in(row, column)
        else:
            found = READERS[key](key, self.cell(row, column))
        return (usable(each, row.place) for each in found)

    def cell(self, row: Row, column: str) -> Cell:
        value, folder = row.values[column], Path(self._table.path).parent
        if isinstance(value, str) and self._widened(column):
            value = value.strip().removesuffix(".0")
        return Cell(value, row.place, folder, self._speller(column), in_a_row=True)

    def _is_widened(self, column: str) -> bool:
        """A data frame writes 30 as 30.0 in a column of whole numbers that has gaps."""
        cells = [to_text(row.values[column]).strip() for row in self._table]
        return "" in cells and all(map(_WHOLE_NUMBER.fullmatch, filter(None, cells)))


def _refuse_impossible(checks: Sequence[Check], place: str) -> None:
    none = any(each.name == "expected_tool" and each.value is None for each in checks)
    if none and expects_a_call(checks):
        raise InputError(f"{place}: this row expects both no tool and a call. Remove one of them.")
