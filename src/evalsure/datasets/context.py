"""Which of a table's other columns belong in the prompt, and how they are put there."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from evalsure.core.errors import InputError
from evalsure.files.cells import is_empty, to_text
from evalsure.files.rows import Row, Table, name_key, name_words

_INSTRUCTIONS = re.compile(r"(task)?instructions?")
_CONTEXTS = re.compile(r"contexts?(text|\d+)?")
# A column with one of these names may hold only ids.
_TEXTS = re.compile(
    r"(source|input)?(passage|document|doc|article|paragraph|story|excerpt|transcript|background"
    r"|premise|dialogue|dialog|conversation|(chat|conversation)?history|schema|startercode|text)"
    r"s?(text|\d+)?"
)
_QUESTIONS = re.compile(r"(input|question|prompt|query|problem)s?")
# Words for what gives the answer away, for other replies, for a scorer, and for bookkeeping.
_WITHHELD = re.compile(
    r"(explanation|rationale|reason|reasoning|justification|solution|working|step|proof|cot|answer"
    r"|target|label|reference|gold|expected|truth|ideal|support|supporting|distractor|correct"
    r"|incorrect|wrong|output|response|reply|completion|prediction|generation|baseline|chosen"
    r"|rejected|rubric|criteria|critique|feedback|judge|judgment|verdict|annotation|annotator"
    r"|test|check|assert|original|rephrased|paraphrase|rewrite|note|comment|meta|metadata|source"
    r"|url|citation|license|licence|canary|tag|topic|id)s?"
)
_MESSAGES = re.compile(r'\s*\[\s*\{\s*"(role|content)"')
_SAMPLED_ROWS = 200
_LONG = 100  # characters, on average
_LONGEST_ID = 40
_TELLING = 20  # a shorter text can be part of another by chance


def context_columns(table: Table, asked: str, answer: str | None, free: Sequence[str]) -> list[str]:
    """Those of `free` that are shown with the column `asked`, in the order to show them."""
    rows = list(islice(table, _SAMPLED_ROWS))
    ranks = {}
    for column in (column for column in free if not column.startswith("_")):
        key = name_key(column)
        if _INSTRUCTIONS.fullmatch(key):
            ranks[column] = 0
        elif _CONTEXTS.fullmatch(key) or (_TEXTS.fullmatch(key) and _is_prose(rows, column)):
            ranks[column] = 1
        elif _QUESTIONS.fullmatch(key) and _is_prose(rows, column):
            ranks[column] = 2
    for column in [c for c in ranks if ranks[c] == 2 or name_key(c) == "text"]:
        if answer and _is_solved(rows, column, asked, answer):
            del ranks[column]
    return sorted(ranks, key=ranks.__getitem__)


def refuse_unplaced(table: Table, asked: str, placed: Collection[str]) -> None:
    """Shown, a long text may give the answer away. Left out, it may be what the question needs."""
    rows = list(islice(table, _SAMPLED_ROWS))
    for column in table.columns:
        key, texts = name_key(column), _texts(rows, column)
        if (
            column not in placed
            and not column.startswith("_")
            and not any(map(_WITHHELD.fullmatch, (key, *name_words(column))))
            and not (_TEXTS.fullmatch(key) or _QUESTIONS.fullmatch(key) or _CONTEXTS.fullmatch(key))
            and sum(map(len, texts)) > _LONG * len(texts)
        ):
            raise InputError(
                f'{table.path.name}: the column "{column:.60}" holds long text, and its name does '
                f'not say whether it belongs in the prompt with "{asked}". Rename it "context" to '
                f'show it, or "_{column:.60}" to keep it out. In a YAML task, write columns: '
                f"{{context: {column:.60}}}, or {{context: null}}."
            )


def _texts(rows: Sequence[Row], column: str) -> list[str]:
    return [text for row in rows if (text := _text(row.values[column]))]


def _is_prose(rows: Sequence[Row], column: str) -> bool:
    texts = _texts(rows, column)
    prose = (" " in text or not text.isascii() or len(text) > _LONGEST_ID for text in texts)
    return 2 * sum(prose) > len(texts)


def _is_solved(rows: Sequence[Row], column: str, asked: str, answer: str) -> bool:
    """Training sets keep a `text` that is the question with its answer written after it."""
    cells = ([_text(row.values[name]) for name in (column, asked, answer)] for row in rows)
    solved = [
        bool(right) and right in whole.partition(question)[2]
        for whole, question, right in cells
        if question
    ]
    return 2 * sum(solved) > len(solved)


def _text(cell: object) -> str:
    """A list of passages is read one after another."""
    if isinstance(cell, list) and all(isinstance(each, str) for each in cell):
        return "\n\n".join(cell).strip()
    return to_text(cell).strip()


def turns_in(cell: object) -> list[dict[str, Any]] | None:
    """The messages that a cell holds, as a list or as JSON."""
    if isinstance(cell, str) and _MESSAGES.match(cell):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    if not (isinstance(cell, list) and cell and all(isinstance(turn, dict) for turn in cell)):
        return None
    # Parquet gives every message the keys of all the others.
    return [{key: value for key, value in turn.items() if value is not None} for turn in cell]


def with_context(row: Row, asked: str, context: Sequence[str]) -> object:
    """The cell `asked` with the others around it. Empty if the row asks nothing."""
    cell, earlier = row.values[asked], list[dict[str, Any]]()
    turns = turns_in(cell)
    if not turns and isinstance(cell, list | dict):
        return cell  # its reader refuses it
    texts = {}
    for column in context:
        if (said := turns_in(row.values[column])) and all("role" in turn for turn in said):
            earlier += said
        else:
            texts[column] = _text(row.values[column])
    question = _text(turns[-1].get("content") if turns else cell)
    # An instruction comes before all that it is about, and a question after it.
    first = _INSTRUCTIONS.fullmatch(name_key(asked))
    after = [column for column in texts if first or _QUESTIONS.fullmatch(name_key(column))]
    if not question and all(is_empty(texts[column]) for column in texts if asks(column)):
        return ""
    material = [column for column in texts if not asks(column)]

    def part(column: str) -> str:
        text = texts[column]
        if text == question or (len(text) >= _TELLING and text in question):
            return ""
        return f"{column}: {text}" if text and len(material) > 1 and column in material else text

    parts = (*(part(c) for c in texts if c not in after), question, *map(part, after))
    whole = "\n\n".join(filter(None, parts))
    if not (turns or earlier):
        return cell if whole == question else whole
    *own, last = turns or [{"role": "user"}]
    system = [turn for turn in own[:1] if turn.get("role") == "system"]
    return [*system, *earlier, *own[len(system) :], {**last, "content": whole}]


def names_material(column: str) -> bool:
    return bool(_CONTEXTS.fullmatch(name_key(column)) or _TEXTS.fullmatch(name_key(column)))


def passages_in(row: Row, context: Sequence[str]) -> list[str]:
    """The material among the columns `context`, without instructions and earlier turns."""
    cells = (row.values[column] for column in context if not asks(column))
    return [text for cell in cells if not turns_in(cell) and (text := _text(cell))]


def asks(column: str) -> bool:
    """Whether it says what to do, where other columns give the material."""
    key = name_key(column)
    return bool(_INSTRUCTIONS.fullmatch(key) or _QUESTIONS.fullmatch(key))
