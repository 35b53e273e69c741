"""JSON and YAML documents and the tables in them, read so that no value changes its meaning."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from evalsure.core.errors import InputError
from evalsure.core.record import R, describe_invalid
from evalsure.files.rows import Row, Table, count_expected, name_key, trimmed
from evalsure.files.spool import read_once, spooled
from evalsure.files.text import MAX_DEPTH, MAX_RECORD, TextFile, text_file, too_deep

MAX_ALIASED = 4 * MAX_RECORD  # how much a YAML file's aliases may add to it, in characters
# The line of each value of a document, by the keys and indexes that lead to it.
Lines = dict[tuple[str | int, ...], int]
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{0,30}[1-9])?")

MAX_COLUMNS = 16_384  # as in a spreadsheet; every row is given every column
_ABOUT_THE_FILE = {"_meta", "_metadata", "__meta__", "_header", "_comment"}  # as a row's only key


@read_once()
def read_json(path: Path) -> Any:
    return parse_json(text_file(path).read(), path.name)


def parse_json(text: str, name: str, line: int | None = None) -> Any:
    """Parse the whole file `name`, or the one `line` of it."""
    try:
        value = _decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}:{line or error.lineno}: not valid JSON at column {error.colno} "
            f"({error.msg.removesuffix(' at').removesuffix(' starting')}). {_fix(error)}"
        ) from None
    except ValueError as error:  # a repeated key, or an integer of thousands of digits
        raise InputError(f"{_place(name, line)}: {str(error).partition('; use')[0]}") from None
    except RecursionError:
        raise too_deep(_place(name, line)) from None
    if text.count("[") + text.count("{") > MAX_DEPTH and nests_too_deep(value):
        raise too_deep(_place(name, line))
    if _SURROGATE.search(text):  # half of a pair could never be printed or stored
        spelt = json.dumps(value, ensure_ascii=False)
        return json.loads(spelt.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return value


def _fix(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].strip()
    if not after or error.msg.startswith("Unterminated"):
        return "It seems cut off: complete or remove it."
    if after == "," or (before.endswith(",") and after[0] in "]}"):
        return "Remove the last comma."
    if after[0] in "/#":
        return "Remove the comment."
    return "Use double quotes." if after[0] in "'“" else "Correct it."


def nests_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list)
        ]
        if not level:
            return False
    return True


def _place(name: str, line: int | None) -> str:
    return f"{name}:{line}" if line else name


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f'the key "{key}" appears twice in one object. Keep one.')
    return result


_decode = json.JSONDecoder(object_pairs_hook=_object, strict=False).decode


def read_yaml(path: Path) -> Any:
    """One YAML document as JSON values.

    A bare scalar is a number or boolean only if that prints back exactly as it was written, so
    007, 1.10, 1e3, 12:30, no and 2024-01-02 stay text. Pydantic turns them into what a field needs.
    """
    return read_yaml_with_lines(path)[0]


@read_once()
def read_yaml_with_lines(path: Path) -> tuple[Any, Lines]:
    text = text_file(path).read(MAX_RECORD)
    # Only the parser's events are used, so nothing in the file can construct an object.
    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    builder = _Builder(path.name, events)
    try:
        return builder.document(), builder.lines
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise InputError(
            f"{_place(path.name, line)}: not valid YAML ({error.problem}). Indent with spaces, "
            'and put quotes around text that holds ": " or starts with a bracket or a symbol.'
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{path.name}: holds a control character. Remove it.") from None


def _bare_scalar(text: str) -> object:
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match[1] else int(text)
        return number if str(number) == text else text
    return _WORDS.get(text, text)


class _Builder:
    """Builds values from parser events, counting what aliases would expand to."""

    _VALUE_SIZE = 64  # charged for each value beside its text, since each costs time to walk

    def __init__(self, name: str, events: Iterator[yaml.Event]) -> None:
        self.name, self.events = name, events
        self.lines: Lines = {}
        self.anchors: dict[str | None, tuple[Any, int]] = {}
        self.size = self.aliased = 0

    def document(self) -> Any:
        found = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (value := self.node(event, ())) is not None:
                if found is not None:
                    raise self.error(event, 'a second document starts here. Remove the "---".')
                found = value
        if nests_too_deep(found):  # possible through aliases
            raise too_deep(self.name)
        return found

    def node(self, event: Any, at: tuple[str | int, ...]) -> Any:
        if len(at) > MAX_DEPTH:
            raise too_deep(f"{self.name}:{event.start_mark.line + 1}")
        self.lines.setdefault(at, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(event, f"the tag {event.tag} is not read. Remove it or quote it.")
        before = self.size
        self.size += self._VALUE_SIZE
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            value = event.value if event.style or event.tag else _bare_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(child, (*at, n)) for n, child in enumerate(self.children())]
        else:
            value = self.mapping(at)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - before
        return value

    def children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, at: tuple[str | int, ...]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for event in self.children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be text. Quote text that starts with {{.")
            if event.value in result:
                raise self.error(event, f'the key "{event.value}" appears twice. Keep one.')
            self.lines[*at, event.value] = _line(event)
            result[event.value] = self.node(next(self.events), (*at, event.value))
        merged = result.get("<<")
        parents = merged if isinstance(merged, list) else [merged]
        if all(isinstance(parent, dict) for parent in parents):
            del result["<<"]
            for parent in parents:
                result = {**(parent or {}), **result}
        return result

    def alias(self, event: yaml.AliasEvent) -> Any:
        if event.anchor not in self.anchors:
            raise self.error(event, f"*{event.anchor} names no earlier anchor. Quote it.")
        value, size = self.anchors[event.anchor]
        self.size += size
        self.aliased += size
        if self.aliased > MAX_ALIASED:
            raise self.error(event, "aliases expand beyond the limit of 64 MiB. Use fewer.")
        return value

    def error(self, event: yaml.Event, message: str) -> InputError:
        return InputError(f"{self.name}:{_line(event)}: {message}")


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def place_of(path: Path, lines: Lines, *keys: str | int) -> str:
    """The file and line of the deepest of `keys` that the file has."""
    while keys and keys not in lines:
        keys = keys[:-1]
    return f"{path.name}:{lines[keys]}" if keys else path.name


def validated_at(record: type[R], values: object, path: Path, lines: Lines) -> R:
    """Build a record from a document, or name the line that is wrong."""
    try:
        return record.model_validate(values)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        place = place_of(path, lines, *problem["loc"])
        raise InputError(f"{place}: {describe_invalid(error, record)}") from None


def read_objects(file: TextFile, expect: Collection[str]) -> Table:
    name = file.path.name
    if _is_json_lines(file):
        file.check_lines()
        return object_table(file.path, f"{name}:", spooled(_data(_json_lines(file))))
    rows = _rows_of(parse_json(file.read(), name), file.path, expect)
    return object_table(file.path, f"{name}, row ", lambda: _data(enumerate(rows, 1)))


def _data(rows: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """Without the lines that describe the file, of which files joined end to end have several."""
    for line, found in rows:
        if not (type(found) is dict and len(found) == 1 and found.keys() <= _ABOUT_THE_FILE):
            yield line, found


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
