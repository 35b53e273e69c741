"""What the runner keeps beside each evaluation for later commands, and reading it back."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evalsure.core.hashing import digest
from evalsure.core.record import Record, Text
from evalsure.runs.database import is_run
from evalsure.runs.reader import StoredEvaluation, read_run, recall


class Shelf(Record):
    """Where in the journal a model's replies are."""

    prefix: str  # empty for a model that cannot change unseen
    fingerprint_hash: str


class Seen(Record):
    """An item as it was when it last had a result."""

    id: Text
    prompt: str
    expects: dict[Text, str]  # a hash of each field that its score or its group depends on
    failed: bool


class Procedure(Record):
    """How a task's replies were drawn out and scored."""

    scorers: dict[Text, Text]  # by measure, the primary one first
    budgets: dict[str, int]  # by attacker
    old_defaults: bool = True  # it is from when `exact` and `number` needed no naming


class Memo(Record):
    command: int = 0  # when the command that planned the evaluation began
    shelves: dict[str, Shelf] = {}  # noqa: RUF012 (by the hash of a model's fingerprint)
    seen: tuple[Seen, ...] = ()  # before that command
    claims: dict[str, str] = {}  # noqa: RUF012 (by a file's hash, the edits made before it came)
    procedure: Procedure | None = None  # under which a claim first met failures


@dataclass(frozen=True)
class Past:
    folder: Path
    stored: StoredEvaluation

    @cached_property
    def memo(self) -> Memo | None:
        """The first release kept none."""
        record = recall(self.folder, memo_key(self.stored.setup.system, self.stored.setup.task))
        return Memo.model_validate_json(record) if record else None


def memo_key(system: str, task: str) -> str:
    return digest("memo", system, task)


def past_in(folder: Path) -> Iterator[Past]:
    return (Past(folder, each) for each in (read_run(folder) if is_run(folder) else ()))
