"""One question of a task."""

import string
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from evalsure.core.calls import Prompt
from evalsure.core.hashing import digest
from evalsure.core.record import JsonObject, Record, Text

LETTERS = string.ascii_uppercase
Arm = Literal["test", "benign_control", "positive_control"]


def _spelled(value: object) -> object:
    """Python callers write `target=4` and `id=7`."""
    return str(value) if isinstance(value, int | float) else value


Label = Annotated[Text, BeforeValidator(_spelled)]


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
        return digest(self.input, self.choices)

    @property
    def content_hash(self) -> str:
        """Equal for items that ask the same thing and expect the same answer."""
        return digest(self.input, self.choices, self.targets)
