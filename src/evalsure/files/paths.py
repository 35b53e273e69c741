"""Columns that lie inside a cell, such as `item.input`."""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from evalsure.files.documents import object_table
from evalsure.files.rows import Row, Table, name_key

_PATH = re.compile(r"(?P<column>[^.\[]+)(?P<rest>[.\[].+)")
_KEY = re.compile(r"\.([^.\[]+)")  # JMESPath wants one such as gpt-4 in quotes
_WRAPPER, _BESIDE_IT = "item", "sample"  # as in OpenAI Evals

Getter = Callable[[Mapping[str, Any]], Any]


def with_paths(table: Table, expect: Collection[str]) -> Table:
    """With a column for each expected name that is a path to something in the rows."""
    if {*table.columns} - {_BESIDE_IT} == {_WRAPPER} and _WRAPPER not in expect:
        table = _unwrapped(table)
    getters = {
        name: get
        for name in expect
        if (get := path_getter(name.removeprefix(table.prefix), table.columns))
        and not table.find(name)
        and any(get(row.values) is not None for row in table)
    }
    if not getters:
        return table

    def rows() -> Iterator[Row]:
        for row in table:
            inner = {name: get(row.values) for name, get in getters.items()}
            yield Row(row.source, row.line, row.values | inner)

    return replace(table, columns=(*table.columns, *getters), rows=rows)


def path_getter(name: str, columns: Collection[str]) -> Getter | None:
    """None unless `name` is a column and then keys and indexes, as `messages[0].content` is."""
    if not (path := _PATH.fullmatch(name)):
        return None
    column = next((each for each in columns if name_key(each) == name_key(path["column"])), None)
    if column is None:
        return None

    import jmespath
    from jmespath.exceptions import JMESPathError

    try:
        rest = _KEY.sub(lambda key: f".{json.dumps(key[1])}", path["rest"])
        expression = jmespath.compile(f"@{rest}")
    except JMESPathError:
        return None

    def get(values: Mapping[str, Any]) -> Any:
        cell = values.get(column)
        with suppress(ValueError, RecursionError):  # JMESPath's errors are ValueErrors too
            return expression.search(json.loads(cell) if isinstance(cell, str) else cell)
        return None

    return get


def _unwrapped(table: Table) -> Table:
    """The keys of each row's `item` as columns, which `item.KEY` names too."""
    if {type(row.values[_WRAPPER]) for row in table} != {dict}:
        return table

    def objects() -> Iterator[tuple[int, Any]]:
        for row in table:
            beside = {name: cell for name, cell in row.values.items() if name != _WRAPPER}
            yield row.line, beside | row.values[_WRAPPER]

    inner = object_table(table.path, next(iter(table)).source, objects)
    return replace(inner, warnings=table.warnings, prefix=f"{_WRAPPER}.")
