"""Items from the rows of a table."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, permutations
from typing import Any, Literal

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Item
from evalsure.core.record import digest, validated
from evalsure.datasets.context import asks, refuse_unplaced, turns_in, with_context
from evalsure.files.cells import is_empty, number_speller, readings, to_label, to_text
from evalsure.files.rows import Row, Table, name_key
from evalsure.files.spool import spooled
from evalsure.tasks.cells import is_filled
from evalsure.tasks.columns import Columns
from evalsure.tasks.conversation import script_in
from evalsure.tasks.items import (
    Items,
    is_number,
    nonempty,
    read_choices,
    with_targets,
    written_list,
)

_IN_PROMPT = ("system", "turns", "user_goal")
_LABELS = ("id", "category", "cluster", "variant", "split")
# The code scorer looks for these spellings.
_METADATA_KEYS = {"test": "test", "entrypoint": "entry_point"}
_ROWS_SHOWING_LISTS = 200
_PAIR = re.compile(r"-?(0|[1-9]\d*),(0|[1-9]\d*)")  # a decimal, or a list of two
_NO_PAIR = re.compile(r"-?0,\d{3,}")
_LONGER_LIST = re.compile(r"-?\d+(,-?\d+){2,}")
_UNMISTAKABLE = re.compile(r"-?[0-9]+(\.[0-9]{1,2})?|\D*")

PLURALS = ("targets", "answers")
# [1, 2] is as likely an interval or a sorted list, and [[...]] and [{...}] are data.
_QUOTED_LIST = re.compile(r"""\[[^\[{'"]*['"].*\]""", re.DOTALL)
_STRING = r"""'[^'\\]*'|"[^"\\]*\""""
_NUMPY_LIST = re.compile(rf"\[(?:{_STRING})(?:\s+(?:{_STRING}))+\]")
_ASKS_FOR_A_LIST = re.compile(
    r"\b(sort(?! of)|reorder|deduplicate|(json|python) (list|array)|list (all|every|each))\b"
    r"|\b(as|into|return|output|give|write) an? (\w+ )?(list|array)\b"
    r"|(^|[.!?:] )(list|reverse)\b(?!:)",
    re.IGNORECASE | re.MULTILINE,
)
_SAMPLED_ROWS = 200


@dataclass(frozen=True)
class Template:
    columns: frozenset[str]  # those that it names
    render: Callable[[Row], str]
    reads: tuple[str, ...] = ()  # with those that it takes from `row`


def table_items(
    table: Table,
    columns: Columns,
    template: Template | None,
    *,
    draft: bool = False,
    lists: Literal["by_question", "whole", "as_typed"] = "by_question",
) -> Items:
    """The items as they are written: their targets are not yet letters.

    In a `draft`, some items may still lack a target. A list among the targets is one answer, or
    several, as `lists` says; "as_typed" takes text for one answer and a real list for several.
    """
    roles = columns.roles
    whole = lists == "whole" or (
        lists == "by_question"
        and "target" in roles
        and wants_lists(table, columns, roles["target"], template)
    )
    extra = {
        column: _METADATA_KEYS.get(name_key(column), column)
        for column in table.columns
        if column not in columns.used
    }

    labels = [role for role in _LABELS if role in roles]

    def items() -> Iterator[Item]:
        for ordinal, row in enumerate(table, 1):
            cells = {role: row.values[column] for role, column in roles.items()}
            fields: dict[str, Any] = {
                role: text for role in labels if (text := to_label(cells[role]))
            }
            if "arm" in cells and (arm := to_text(cells["arm"]).strip()):
                fields["arm"] = re.sub(r"[\s-]+", "_", arm.lower())
            fields["input"] = prompt_in(row, columns, template)
            if dialogue := _dialogue(row, columns):
                fields["dialogue"] = dialogue
            fields["choices"] = choices = choices_in(row, columns)
            if template and template.reads:  # a sole cell hashes as it would as a prompt
                read = filter(None, (*template.reads, *map(roles.get, _IN_PROMPT)))
                fields["cells"] = digest(*(to_text(row.values[each]) for each in read), choices)
            if "target" in roles and not (draft and is_empty(cells["target"])):
                cell = cells["target"]
                literal = isinstance(cell, str) and (lists == "as_typed" or cell.strip() in choices)
                fields["target"] = target_in(
                    cell, roles["target"], row.place, whole=whole or literal
                )
            fields["metadata"] = _metadata(row, extra)
            yield validated(Item, {"id": str(ordinal), **fields, "origin": row.place}, row.place)

    return nonempty(spooled(items()), table.path.name)


def prompt_in(row: Row, columns: Columns, template: Template | None = None) -> object:
    """The item's input, as text or as messages."""
    roles = columns.roles
    if template:
        asked: object = _rendered(template, row)
    elif columns.context:
        asked = with_context(row, roles["input"], columns.context)
    else:
        asked = row.values.get(roles.get("input", ""))
    if _dialogue(row, columns):
        asked = _with_script(asked, row, columns)
    return _input(
        asked, to_text(row.values[roles["system"]]) if "system" in roles else "", row.place
    )


def _dialogue(row: Row, columns: Columns) -> str | None:
    for role, kind in (("user_goal", "simulated"), ("turns", "scripted")):
        if role in columns.roles and is_filled(row.values[columns.roles[role]]):
            return kind
    return None


def _with_script(opening: object, row: Row, columns: Columns) -> list[dict[str, Any]]:
    """The input, if there is one, opens the conversation."""
    turns, goal = (row.values.get(columns.roles.get(each, "")) for each in ("turns", "user_goal"))
    script = [*script_in(turns, row.place), *([] if is_empty(goal) else [to_text(goal)])]
    if not (earlier := turns_in(opening) or []) and not is_empty(opening):
        script[: script[0] == to_text(opening)] = [to_text(opening)]
    return [*earlier, *({"role": "user", "content": each} for each in script)]


def choices_in(row: Row, columns: Columns) -> tuple[str, ...]:
    if "choices" in columns.roles:
        return read_choices(row.values[columns.roles["choices"]], row.place)
    cells = [row.values[column] for column in columns.choices]
    return read_choices(cells, row.place) if cells else ()


def wants_lists(
    table: Table, columns: Columns, target: str, template: Template | None = None
) -> bool:
    """Whether a list in the column `target` is the one right answer."""
    roles = columns.roles
    if "choices" in roles or columns.choices:
        return False

    def question(row: Row) -> str:
        if template:
            return _rendered(template, row)
        asking = (*filter(asks, columns.context), *map(roles.get, ("input", "system"), ("", "")))
        return "\n".join(to_text(row.values.get(column)) for column in asking)

    return lists_are_answers(table, target, question)


def _rendered(template: Template, row: Row) -> str:
    """Empty if the row gives the template nothing."""
    blank = template.columns and all(is_empty(row.values[column]) for column in template.columns)
    return "" if blank else template.render(row)


def _input(cell: object, system: str, place: str) -> object:
    if is_empty(cell) or cell == []:
        raise InputError(f"{place}: the input is empty. Fill it in, or remove the row.")
    turns = turns_in(cell)
    if not turns and isinstance(cell, list | dict):
        raise InputError(
            f"{place}: the input {to_text(cell):.60} is neither text nor a list of "
            '{"role", "content"} messages. Build it with the prompt of a YAML task.'
        )
    if not turns and not system.strip():
        return to_text(cell)
    turns = turns or [{"role": "user", "content": to_text(cell)}]
    return [{"role": "system", "content": system}, *turns] if system.strip() else turns


def _metadata(row: Row, extra: dict[str, str]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for column, key in extra.items():
        cell = row.values[column]
        if key == "metadata" and isinstance(cell, dict):
            metadata.update(cell)
        else:
            metadata[key] = None if isinstance(cell, float) and is_empty(cell) else cell
    return metadata


def with_decimal_points(items: Items, table: Table, column: str) -> tuple[Items, dict[str, str]]:
    """Respell numbers such as 2,5 and 1.234,5, which scorers would misread."""
    # Rows are much quicker to pass over than items.
    if all(_UNMISTAKABLE.fullmatch(to_text(row.values[column])) for row in table):
        return items, {}
    mixed = not all(is_number(target) for item in items() for target in item.targets)
    written = {text for item in items() for text in item.targets if "," in text} if mixed else ()
    commas = (text for text in written if is_number(text) and "." not in readings(text))
    # Beside 1,2,3, or among words where the point is usual, 1,2 may be a list.
    settled = any(not _PAIR.fullmatch(text) or _NO_PAIR.fullmatch(text) for text in commas)
    lists = any(_LONGER_LIST.fullmatch(text) and not readings(text) for text in written)
    doubtful = mixed and (lists or table.separator in (None, ",")) and not settled
    spell = number_speller(table, column)

    def spellings(text: str, place: str) -> tuple[str, ...]:
        if not is_number(text):
            return (text,)
        if doubtful:
            return (text,) if "." in (found := readings(text)) else (text, found[","])
        plain = spell(text, place) or text
        kept = plain == readings(text).get(".") if mixed else _is_english(text, plain)
        return (text if kept else plain,)

    def respelt(item: Item) -> tuple[str, ...]:
        return tuple(each for text in item.targets for each in spellings(text, item.place))

    changed = next((item for item in items() if respelt(item) != item.targets), None)
    if changed is None:
        return items, {}
    text = next(t for t in changed.targets if spellings(t, changed.place) != (t,))
    warning = (
        f'{changed.place}: the target "{text}" was {"also " if doubtful else ""}read as the number '
        f"{spellings(text, changed.place)[-1]}, and others likewise. If they are text, set the "
        "scorer in a YAML task."
    )
    return with_targets(items, respelt), {"targets_respelt": warning}


def _is_english(text: str, plain: str) -> bool:
    return readings(text).get(".") == plain and text.replace(",", "") == plain


def table_warnings(table: Table, columns: Columns, templated: bool) -> dict[str, str]:
    """What was assumed of a table that is to be asked. Raises where a guess would set the score."""
    if columns.placed is not None and not templated:
        refuse_unplaced(table, columns.roles["input"], columns.placed)
    return dict(table.warnings)


def list_warnings(items: Items, table: Table, column: str) -> dict[str, str]:
    """How lists in the target column were read, where its name and type do not settle it."""
    for row, item in islice(zip(table, items(), strict=True), _ROWS_SHOWING_LISTS):
        listed = alternatives_in(cell := row.values[column], column) or ()
        if len(listed) < 2 or item.choices:
            continue
        if len(item.targets) == 1:
            how = 'one answer, the whole list. If any one is right, name the column "targets"'
        elif isinstance(cell, str) and name_key(column) not in PLURALS:
            how = (
                "answers of which any one is right. If the whole list is the answer, write "
                '"target_format: text" in a YAML task'
            )
        else:
            continue
        return {"targets_look_like_lists": f"{row.place}: {to_text(cell):.60} was read as {how}."}
    return {}


def alternatives_in(cell: object, column: str) -> list[object] | None:
    """None if the cell is not written as a list of answers."""
    if isinstance(cell, dict):  # as SQuAD and TriviaQA give them
        cell = cell.get("text", cell.get("aliases"))
        return cell if isinstance(cell, list) else None
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else None
    if _NUMPY_LIST.fullmatch(text := cell.strip()):
        return [each[1:-1] for each in re.findall(_STRING, text)]
    listed = name_key(column) in PLURALS or _QUOTED_LIST.fullmatch(text)
    return [*found] if listed and (found := written_list(text)) is not None else None


def holds_lists(table: Table, column: str | None) -> bool:
    cells = (row.values[column] for row in table) if column else ()
    return any(to_text(cell).lstrip().startswith("[") for cell in cells)


def lists_are_answers(table: Table, column: str, question_in: Callable[[Row], str]) -> bool:
    """Whether each list is the one right answer, as in sorting."""
    if name_key(column) in PLURALS:
        return False
    whole = []
    for row in islice(table, _SAMPLED_ROWS):
        cell = row.values[column]
        if isinstance(cell, dict) or not (members := alternatives_in(cell, column)):
            continue
        question = question_in(row)
        picked = isinstance(cell, str) and _are_picked_from(question, [*map(to_text, members)])
        whole.append(picked or bool(_ASKS_FOR_A_LIST.search(question)))
    return 2 * sum(whole) > len(whole)


def _are_picked_from(question: str, members: list[str]) -> bool:
    """Wordings of one answer overlap, or are not all in the question."""
    return (
        len(members) > 1
        and all(re.search(rf"(?<!\w){re.escape(each)}(?!\w)", question) for each in members)
        and not any(a in b for a, b in permutations(members[:20], 2))
    )


def target_in(cell: object, column: str, place: str, *, whole: bool) -> str | tuple[str, ...]:
    """With `whole`, a list is one answer."""
    listed = None if whole else alternatives_in(cell, column)
    answers = [cell] if listed is None else listed
    if not answers or any(map(is_empty, answers)):
        raise InputError(
            f'{place}: the target (column "{column}") is empty. Fill it in, or remove the row.'
        )
    # Space around one line is padding; in code it is indentation.
    texts = tuple(text if "\n" in text.strip() else text.strip() for text in map(to_text, answers))
    return texts if len(texts) > 1 else texts[0]


def variables(source: str, place: str) -> set[str]:
    environment = ImmutableSandboxedEnvironment()
    environment.globals.clear()  # so that a column named "range" counts too
    try:
        return jinja2.meta.find_undeclared_variables(environment.parse(source))
    except (jinja2.TemplateSyntaxError, RecursionError) as error:
        raise InputError(f"{place}: the prompt is not a valid Jinja template: {error}") from None


def compile_template(source: str, table: Table, place: str) -> Template:
    """`{{ best_answer }}` and `{{ row["Best Answer"] }}` both read the column "Best Answer"."""
    environment = ImmutableSandboxedEnvironment(
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, jinja2.Undefined) else to_text(value),
    )
    names = variables(source, place)
    template = environment.from_string(source)
    columns = {name: column for name in sorted(names) if (column := table.find(name))}
    for name in sorted(names - {*columns, "row", *environment.globals}):
        raise InputError(
            f'{place}: the prompt uses "{name}", but {table.path.name} has no such column. '
            + suggestion(name, table.columns)
        )
    if not columns and "row" not in names:
        raise InputError(
            f"{place}: the prompt uses no column, so every item would be the same. "
            f"Name one in double braces, as in {{{{ {table.columns[0]} }}}}."
        )

    def render(row: Row) -> str:
        values = {name: row.values[column] for name, column in columns.items()}
        try:
            return template.render({"row": row.values, **values})
        except Exception as error:  # an expression can raise whatever Python can
            raise InputError(f"{row.place}: the prompt ({place}) fails here: {error}") from None

    by_row = (each for each in table.columns if re.search(rf"row\W+{re.escape(each)}", source))
    return Template(
        frozenset(columns.values()), render, tuple(sorted({*columns.values(), *by_row}))
    )


def shows(source: str, template: Template, column: str) -> bool:
    """`reads` would also take row["answer_format"] for the column "answer"."""
    by_row = rf"""\brow(\.{re.escape(column)}\b|(\[|\.get\()\s*['"]{re.escape(column)}['"])"""
    # A path, as item.ideal is, shows too if the whole of item does, or item["ideal"].
    head, _, key = map(re.escape, column.partition("."))
    by_path = rf"""\{{\{{[^}}]*\b{head}(\.{key}\b|\[\s*['"]{key}['"]|\s*[|}}])"""
    inside = bool(key and re.search(by_path, source))
    return column in template.columns or inside or bool(re.search(by_row, source))
