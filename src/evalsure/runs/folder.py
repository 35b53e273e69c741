"""Which folder a run goes to, and what is kept there for later commands."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.item import Item
from evalsure.core.record import Record, Text, digest
from evalsure.core.task import Part
from evalsure.core.trial import Output
from evalsure.core.units import FIRST_ITEMS_ONLY
from evalsure.runs.database import FILE_NAME, StoredEvaluation, is_run, read_run, recall
from evalsure.runs.settings import RunSettings

REPORT_NAME = "report.html"
SCORED = "_scored"  # ends the name of a folder that `score` chose
_RUNS = Path("runs")
_SYSTEMS_NAMED = 2  # in a folder's name, which has a limited length


class Place(NamedTuple):
    folder: Path  # where to write
    predecessor: Path | None  # the run that this one continues or repeats
    beside: Sequence[Path] = ()  # the folders of the same command with no --out, newest first
    of_the_system: Sequence[Path] = ()  # and those of its other tasks
    nearby: Sequence[Path] = ()  # and every other run in sight


def choose_folder(
    name: str, recipes: Sequence[Collection[str]], settings: RunSettings, *, may_change: bool
) -> Place:
    """`--out`, or else the latest run with these recipes if it may be reused, or a new folder.

    `recipes` has, for each evaluation, those that it may be stored under.
    """
    if settings.reuse and settings.fresh:
        raise InputError("--reuse keeps the stored replies, and --fresh drops them. Give one.")
    if out := settings.out:
        if (out / REPORT_NAME).exists() and not is_run(out):
            raise InputError(
                f"{out} is not a run, and its {REPORT_NAME} would be overwritten. "
                "Use another --out."
            )
        return Place(out, out if is_run(out) and not settings.fresh else None)

    numbered = _numbered(_RUNS, f"{name}-")
    existing = [each for each in (*numbered.values(), _RUNS / name) if each.exists()]
    new = _RUNS / (f"{name}-{max(numbered, default=1) + 1}" if existing else name)
    alike = _RUNS.glob(f"*_{name.rpartition('_')[2]}*")  # by the end of the system's name
    others = sorted({*alike} - {*existing}, key=lambda each: -each.stat().st_mtime)
    nearby = sorted(each.parent for at in (_RUNS, Path()) for each in at.glob(f"*/{FILE_NAME}"))
    for folder in () if settings.fresh else existing:
        stored = _readable(folder)
        # An audit that was cut short may not have reached its baseline.
        if stored and {each.recipe for each in stored} <= {*chain(*recipes)}:
            finished = sum(each.finished for each in stored) >= len(recipes)
            again = finished and may_change and not settings.reuse
            return Place(new if again else folder, folder, existing, others, nearby)
    return Place(new, None, existing, others, nearby)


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
    also: tuple[str, str] = ("", "")  # known by its bare input and by its id, each with its target
    unaided: str = ""  # the hash of its whole prompt, if that did not hold its target


class Procedure(Record):
    """How a test is defined, apart from its items."""

    scorers: dict[Text, Text]  # by measure, the primary one first
    old_defaults: bool = True  # it is from when `exact` and `number` needed no naming
    parts: dict[Text, Part] = {}  # noqa: RUF012
    stop: tuple[Text, ...] = ()
    limit: int = 0  # the tokens that a reply could have


class Failed(Record):
    """A reply that did not pass, kept to be scored again."""

    item: Item
    output: Output
    shortfalls: dict[Text, float]  # by measure, the primary one first
    under: Procedure  # without its parts
    claimed: bool
    share: float = 1  # of its run's trials, that it stands for


class Memo(Record):
    command: int = 0  # when the command that planned the evaluation began
    shelves: dict[str, Shelf] = {}  # noqa: RUF012 (by the hash of a model's fingerprint)
    seen: tuple[Seen, ...] = ()  # before that command
    claims: dict[str, str] = {}  # noqa: RUF012 (by a file's hash, the edits made before it came)
    procedure: Procedure | None = None  # the strictest under which a claim has met failures
    parts: dict[Text, Part] = {}  # noqa: RUF012 (its task's own)
    failures: tuple[Failed, ...] = ()  # a sample, from before that command
    columns: tuple[Text, ...] = ()  # edited since in failed items; only a user's scorer reads them


@dataclass(frozen=True)
class Past:
    folder: Path
    stored: StoredEvaluation

    @cached_property
    def memo(self) -> Memo | None:
        """The first release kept none."""
        record = recall(self.folder, memo_key(self.stored.setup.system, self.stored.setup.task))
        return Memo.model_validate_json(record) if record else None


def past_runs(*folders: Path) -> Iterator[Past]:
    """What each folder holds, and then what it held before, newest first."""
    for folder in dict.fromkeys(folders):
        for run in (folder, *_numbered(folder / "earlier", "").values()):
            yield from (Past(run, each) for each in _readable(run))


def began_on_first_items(task: str, settings: RunSettings, command: str | None) -> bool:
    """Whether this very command left a run unfinished that took the first items."""
    folders = [settings.out] if settings.out else _RUNS.glob(f"*{task}*")
    return any(
        (setup.supplement, setup.command) == (task, command)
        and setup.fingerprint["settings"].get("limit") == settings.limit
        and any(each.code == FIRST_ITEMS_ONLY for each in setup.premises)
        for folder in folders
        for setup in (each.setup for each in _readable(folder) if not each.finished)
    )


def later_run(folder: Path, setup: Setup) -> Path | None:
    """The newest folder to which the same command, with no --out, has written since."""
    base, _, number = folder.name.rpartition("-")
    for name, own in ((folder.name, 1), (base, int(number) if number.isdecimal() else 0)):
        for at, later in _numbered(folder.parent, f"{name}-").items() if own else ():
            held = [each.setup for each in _readable(later)] if at > own else []
            alike = [each.task for each in held if each.system == setup.system]
            chosen = (folder_name(alike, setup.system), joint_name([each.name for each in held]))
            if setup.task in alike and name.removesuffix(SCORED) in chosen:
                return later
    return None


def _numbered(parent: Path, prefix: str) -> dict[int, Path]:
    """The highest number first."""
    ends = ((each.name.removeprefix(prefix), each) for each in parent.glob(f"{prefix}*"))
    return dict(sorted(((int(end), each) for end, each in ends if end.isdecimal()), reverse=True))


def _readable(folder: Path) -> list[StoredEvaluation]:
    try:
        return read_run(folder) if is_run(folder) else []
    except InputError:  # damaged, or from a newer release: leave it alone
        return []


def folder_name(tasks: Sequence[str], *systems: str) -> str:
    ends = (re.split(r"[/\\]", system.rstrip("/\\"))[-1] for system in systems)
    short = (end.removeprefix("py:").replace(".py:", "-") for end in ends)
    return "_".join(map(_slug, ("+".join(tasks), *short)))


def joint_name(names: Sequence[tuple[str, str]]) -> str:
    """For one command's evaluations, each a system and a task."""
    systems, tasks = ([*dict.fromkeys(each[at] for each in names)] for at in (0, 1))
    if len(systems) > _SYSTEMS_NAMED:
        systems[1:] = [f"and {len(systems) - 1} more"]
    return folder_name(tasks, *systems)


def _slug(text: str) -> str:
    return re.sub(r"[^\w.+]+", "-", text).encode()[:80].decode(errors="ignore").strip("-.")


def memo_key(system: str, task: str) -> str:
    return digest("memo", system, task)


def past_in(folder: Path) -> Iterator[Past]:
    return (Past(folder, each) for each in (read_run(folder) if is_run(folder) else ()))
