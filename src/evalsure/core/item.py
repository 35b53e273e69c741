"""One question of a task, and the labels that group questions."""

import re
import string
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, JsonValue

from evalsure.core.calls import Prompt, Tool
from evalsure.core.record import JsonObject, Record, Text, digest

LETTERS = string.ascii_uppercase
Arm = Literal["test", "benign_control", "positive_control"]

# The columns that may mark a row's cluster, each with the row's label in it.
Marks = tuple[tuple[str, str], ...]

_CLUSTER_COLUMN = re.compile(
    r"(conversation|conv|convo|dialog|dialogue|chat|thread|session|(chat|user)session"
    r"|(source)?(document|doc)|(prompt|question)?template)(id|uuid|idx|index|key|name|no|number)?"
    r"|(passage|article|context|paragraph|story|group|cluster)(id|uuid)"
)
_NOT_LETTERS = re.compile(r"[\W_]+")
_NO_LABEL = {"", "nan", "null", "none", "n/a", "na", "<na>", "-", "true", "false"}


def _spelled(value: object) -> object:
    """Python callers write `target=4` and `id=7`."""
    return str(value) if isinstance(value, int | float) else value


Label = Annotated[Text, BeforeValidator(_spelled)]


class Check(Record):
    """One thing that must hold of a reply. It is part of the measure `name`."""

    name: str
    value: JsonValue = None
    # Another reading than the usual one, as promptfoo's cells have.
    how: Literal["", "as_typed", "any_case", "start", "anywhere", "maybe_several"] = ""
    negated: bool = False


class Item(Record):
    """A question and what counts as its answer.

    `target` is one right answer or several. With `choices`, it holds their letters.
    Items that share a `cluster`, or an `id` (as variants), are not independent.
    """

    id: Label = ""
    input: Prompt
    target: Label | tuple[Label, ...] | None = None
    choices: tuple[Label, ...] = Field(default=(), max_length=len(LETTERS))
    category: Label | None = None
    cluster: Label | None = None
    variant: Label | None = None
    split: Label | None = None
    arm: Arm = "test"
    metadata: JsonObject = Field(default_factory=dict)
    origin: Text = ""  # such as "items.csv:14", for messages
    cells: str = ""  # if a template made its input, a hash of what filled that
    # Its last user messages are sent one by one. If "simulated", the very last is a user's goal.
    dialogue: Literal["scripted", "simulated"] | None = None
    sent: JsonObject = Field(default_factory=dict)  # the cells that an application gets with it
    # In a log: a number for all that its conversation asked, and which such row this is.
    logged: tuple[int, int] | None = None
    checks: tuple[Check, ...] = ()
    tools: tuple[Tool, ...] = ()  # offered with it

    @property
    def targets(self) -> tuple[str, ...]:
        if self.target is None:
            return ()
        return (self.target,) if isinstance(self.target, str) else self.target

    @property
    def place(self) -> str:
        return self.origin or f"item {self.id}"

    @property
    def prompt_hash(self) -> str:
        """Equal for items that ask the same thing, which are repeats of one item."""
        return digest(self.input, self.choices, *self.beside_input)

    @property
    def content_hash(self) -> str:
        """Equal for items that ask the same thing and expect the same answer."""
        return digest(self.input, self.choices, self.targets, *self.beside_input, *self.checks)

    @property
    def checks_hash(self) -> str:
        """Empty if it has none. Their order does not matter."""
        return digest(sorted({*map(digest, self.checks)})) if self.checks else ""

    @property
    def beside_input(self) -> tuple[object, ...]:
        """What else makes it another question. Empty for most, whose hashes are stored."""
        return (self.dialogue, self.sent) if self.dialogue or self.sent else ()


def label_key(label: str) -> str:
    """Equal for labels that differ only in case or spacing."""
    return " ".join(unicodedata.normalize("NFC", label).casefold().split())


class Spellings(dict[str | None, str | None]):
    """Gives for each label the spelling in which it first came."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}

    def __missing__(self, label: str | None) -> str | None:
        key = label_key(label or "")
        self[label] = self._first.setdefault(key, label.strip()) if label and key else None
        return self[label]


def marks_in(metadata: Mapping[str, object]) -> Marks:
    # A security scenario's claim is about new cases from the templates that it has.
    if not metadata or isinstance(metadata.get("case"), dict):
        return ()
    names = cluster_columns(metadata)
    return _marks(names, [metadata[name] for name in names])


def marks_by_row(columns: Mapping[str, Sequence[object]]) -> Iterator[Marks]:
    if not (names := cluster_columns(columns)):
        return repeat(())
    return map(_marks, repeat(names), zip(*(columns[name] for name in names), strict=True))


def cluster_columns(names: Collection[str]) -> list[str]:
    """Beside a `doc_hash`, `doc_id` is lm-eval's number for an item, from 0 in each subtask."""
    found = filter(marks_clusters, names)
    return [name for name in found if name != "doc_id" or "doc_hash" not in names]


@lru_cache(1024)
def marks_clusters(name: str) -> bool:
    return bool(_CLUSTER_COLUMN.fullmatch(_NOT_LETTERS.sub("", name).casefold()))


def _marks(names: Sequence[str], cells: Iterable[object]) -> Marks:
    """A list of messages is no label."""
    return tuple(
        (name, label)
        for name, cell in zip(names, cells, strict=True)
        if isinstance(cell, str | int | float)
        and (label := label_key(str(cell)).removesuffix(".0")) not in _NO_LABEL
    )
