"""promptfoo's `__expected` cells as checks, with the meaning that they have there."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

import yaml

from evalsure.core.errors import InputError
from evalsure.core.item import Check
from evalsure.core.record import validated
from evalsure.files.cells import is_empty, to_text
from evalsure.files.rows import SAMPLE_ROWS, Row, Table

_READ = (
    "equals|i?contains(?:-any|-all)?|starts-with|regex|is-json|contains-json|llm-rubric|grade"
    "|latency|cost"
)
_OTHERS = (
    "(?:is|contains|model-graded|context|trace|perplexity|rouge|search|tool-call)-[a-z0-9-]+"
    "|answer-relevance|conversation-relevance|bleu|gleu|meteor|classifier|factuality|g-eval|pi"
    "|finish-reason|guardrails|levenshtein|moderation|perplexity|similar|select-best|max-score"
    "|skill-used|trajectory|word-count|webhook|javascript|python|ruby|fn|eval|file"
)
_ASSERTION = re.compile(
    rf"(?P<not>not-)?(?:(?P<kind>{_READ})|(?P<other>{_OTHERS}))"
    r"(?:\((?P<threshold>\d+(?:\.\d+)?)\))?(?::(?P<value>.*))?",
    re.DOTALL,
)
_UNMISTAKABLE = re.compile(r"[:(]|-(json|sql|xml|html|refusal)$")
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")
# These change what is asked, or when a row passes.
_SETTINGS = ("__threshold", "__config", "__prefix", "__suffix", "__providerOutput")


def promptfoo_columns(table: Table) -> list[str]:
    return [column for column in table.columns if column.startswith("__expected")]


def holds_assertions(table: Table, column: str, share: float = 0) -> bool:
    """In over that share of its rows. A bare "cost" or "context-free" is as likely an answer."""
    rows = islice(table, SAMPLE_ROWS if share else None)
    cells = [to_text(row.values[column]).strip() for row in rows]
    typed = (_ASSERTION.fullmatch(cell) and _UNMISTAKABLE.search(cell) for cell in cells)
    return sum(map(bool, typed)) > share * len(cells)


def assertions_in(row: Row, column: str) -> Iterator[Check]:
    for name in (name for name in row.values if name.startswith(_SETTINGS)):
        if not is_empty(row.values[name]):
            raise _refused(row, f'the column "{name}"')
    cell = to_text(row.values[column]).strip()
    if not (found := _ASSERTION.fullmatch(cell)):
        yield Check(name="equals", value=_rendered(cell, row))
        return
    kind, negated = found["kind"], bool(found["not"])
    if not kind or (negated and kind in ("llm-rubric", "grade", "latency", "cost")):
        raise _refused(row, f'the check "{found["not"] or ""}{kind or found["other"]}"')
    value = _rendered((found["value"] or "").strip(), row)
    if kind in ("latency", "cost"):
        if not found["threshold"]:
            raise InputError(f'{row.place}: "{cell:.60}" has no limit. Write {kind}(NUMBER).')
        limit = float(found["threshold"]) / (1000 if kind == "latency" else 1)
        yield Check(name=f"max_{kind}", value=limit)
    elif kind.endswith("json"):
        how = "as_typed" if kind == "is-json" else "anywhere"
        fields = {"value": _schema(value, row), "how": how, "negated": negated}
        yield validated(Check, {"name": "json_schema", **fields}, row.place)
    elif not value.strip(", "):
        raise InputError(f'{row.place}: "{cell:.60}" has no value. Write {kind}: VALUE.')
    elif kind in ("llm-rubric", "grade"):
        yield Check(name="rubric", value=value)
    elif kind in ("equals", "regex"):
        yield Check(name=kind, value=value, negated=negated)
    else:
        yield from _containing(kind, value, negated=negated)


def _containing(kind: str, value: str, *, negated: bool) -> Iterator[Check]:
    parts = [value]
    if kind.endswith(("-any", "-all")):
        cells = next(csv.reader([value.replace("\n", " ")], skipinitialspace=True))
        parts = [*filter(None, map(str.strip, cells))]
    # One part of a list is enough, so "all" and "none" are a check for each.
    separate = kind.endswith("-any" if negated else "-all")
    for each in parts if separate or len(parts) == 1 else [parts]:
        yield Check(
            name="not_contains" if negated else "contains",
            value=each,
            how="start" if kind == "starts-with" else "any_case" if kind[0] == "i" else "as_typed",
            negated=negated,
        )


def _schema(text: str, row: Row) -> object:
    try:
        return yaml.load(text, yaml.SafeLoader) if text else {}
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{row.place}: the schema {text!r:.60} is not JSON. Mend it.") from None


def _rendered(value: str, row: Row) -> str:
    """promptfoo fills a value in from the row's other cells."""
    if value.startswith(("file://", "package:")):
        raise _refused(row, f'a value from "{value:.60}"')
    unknown = (each[0] for each in _VARIABLE.finditer(value) if each[1] not in row.values)
    rest = re.search(r"\{\{.*?\}\}|\{%", _VARIABLE.sub("", value))
    if template := next(unknown, rest and rest[0]):
        raise _refused(row, f'the template "{template:.60}"')
    return _VARIABLE.sub(lambda each: to_text(row.values[each[1]]), value)


def _refused(row: Row, what: str) -> InputError:
    return InputError(
        f"{row.place}: evalsure does not run {what} of promptfoo. Remove it, or put one of "
        "evalsure's checks or a scorer in its place. Or run promptfoo, and give its output to "
        "`evalsure report`."
    )
