"""Tables whose rows are objects: JSON, JSON Lines, and lists inside other documents."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError
from evalsure.files.documents import parse_json
from evalsure.files.rows import Row, Table, count_expected, name_key, trimmed
from evalsure.files.text import MAX_RECORD, TextFile

MAX_COLUMNS = 16_384  # as in a spreadsheet; every row is given every column


def read_objects(file: TextFile, expect: Collection[str]) -> Table:
    name = file.path.name
    if _is_json_lines(file):
        file.check_lines()
        return object_table(file.path, f"{name}:", lambda: _json_lines(file))
    rows = _rows_of(parse_json(file.read(), name), file.path, expect)
    return object_table(file.path, f"{name}, row ", lambda: enumerate(rows, 1))


def object_table(path: Path, source: str, read: Callable[[], Iterable[tuple[int, Any]]]) -> Table:
    """A table from numbered objects, whose keys may vary from row to row."""
    shapes: dict[tuple[str, ...], None] = {}
    keys: dict[str, None] = {}
    for line, found in read():
        if not isinstance(found, dict):
            raise InputError(
                f"{source}{line}: {json.dumps(found):.40} is not an object. "
                'Write each row with its column names, as {"input": "...", "target": "..."}.'
            )
        if (shape := tuple(found)) not in shapes:
            shapes[shape] = None
            keys.update(dict.fromkeys(shape))
            if len(keys) > MAX_COLUMNS:
                raise InputError(
                    f"{source}{line}: more than {MAX_COLUMNS} different keys, the limit. "
                    "Use the same keys in every row."
                )
    if not keys:
        raise InputError(f"{path.name}: there are no rows. Add some.")
    column_of = _columns(keys, shapes)
    blank = dict.fromkeys(column_of.values())
    respelt = any(key != column for key, column in column_of.items())

    def rows() -> Iterator[Row]:
        for line, found in read():
            if respelt:
                found = {column_of.get(key, key): value for key, value in found.items()}
            if found:
                yield Row(source, line, blank | found)

    return Table(path, tuple(blank), rows)


def _columns(keys: Iterable[str], shapes: Iterable[tuple[str, ...]]) -> dict[str, str]:
    """Each key's column. "Input" in one row and "input" in the next are one column."""
    alike = {key: name_key(key) for key in keys}
    together = set()
    for shape in shapes if len(set(alike.values())) < len(alike) else ():
        seen = set()
        for key in shape:
            if alike[key] in seen:
                together.add(alike[key])
            seen.add(alike[key])
    first: dict[str, str] = {}
    return {
        key: key if common in together else first.setdefault(common, trimmed(key))
        for key, common in alike.items()
    }


def _is_json_lines(file: TextFile) -> bool:
    """Whether the first line is a whole value and more follows."""
    with file.open() as text:
        lines = iter(lambda: text.readline(MAX_RECORD + 1), "")
        start = list(islice((line for line in lines if not line.isspace()), 2))
    if len(start) < 2 or not start[0].lstrip().startswith("{"):
        return False
    try:
        parse_json(start[0], file.path.name)
    except InputError:
        return start[1].startswith("{")  # in one document, "{" cannot follow on the next line
    return True


def _json_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    name = file.path.name
    with file.open() as text:
        for line, written in enumerate(text, 1):
            # Files that were joined end to end keep their byte-order marks.
            if written := written.lstrip("\ufeff").rstrip():
                yield line, parse_json(written, name, line)


def _rows_of(document: Any, path: Path, expect: Collection[str]) -> list[Any]:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    lists = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    # One row can hold a list of objects too, such as the messages of a chat.
    inner = max((count_expected(rows[0], expect) for rows in lists.values()), default=0)
    one_line = not {".jsonl", ".ndjson"}.isdisjoint(path.suffixes)
    if count_expected(document, expect) > inner or (one_line and not inner):
        return [document]
    if len(lists) > 1:
        raise InputError(
            f"{path.name}: the rows could be any of the lists {', '.join(map(json.dumps, lists))}. "
            "Save the one you mean in a file of its own."
        )
    if not lists and all(isinstance(value, dict | list) for value in document.values()):
        raise InputError(f"{path.name}: holds no list of rows. Write a list with one object a row.")
    return next(iter(lists.values()), [document])
