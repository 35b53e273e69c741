"""What a task's own analysis adds to its estimates."""

from typing import Literal

from evalsure.core.evaluation import Notice
from evalsure.core.record import Record, Text


class Flag(Record):
    """Something that a probe found, which `explain` can follow up."""

    kind: str  # such as "answer_flips"
    item: str | None  # the item that shows it best
    group: str | None = None
    severity: float  # from 0 to 1; orders flags of one kind
    text: Text  # says what was measured, and no more


class Supplement(Record):
    """Subclasses add their figures."""

    kind: str
    flags: tuple[Flag, ...] = ()  # the worst first
    warnings: tuple[Notice, ...] = ()
    verdict: Literal["supported", "refuted", "undecided"] | None = None  # on a claim of its own
