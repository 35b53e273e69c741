"""What there is to label in a SOURCE, as a rater may see it, and where its labels are kept."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evalsure.api.sources import open_source
from evalsure.core.calls import as_text
from evalsure.core.errors import InputError, suggestion
from evalsure.core.evaluation import Evaluation
from evalsure.core.hashing import digest
from evalsure.core.item import LETTERS, Item
from evalsure.core.record import Record
from evalsure.core.selection import Selection
from evalsure.core.trial import Trial
from evalsure.datasets.datasets_benchmark import CARD, labelling_guidelines, working_items
from evalsure.datasets.labels import FILE_NAME, Key, shown_hash
from evalsure.files.cells import to_label, to_text
from evalsure.files.rows import name_key
from evalsure.files.table import read_table
from evalsure.importers.logs import read_log
from evalsure.runs.database import FILE_NAME as RUN_FILE
from evalsure.tasks.columns import KNOWN_NAMES, assign_roles
from evalsure.tasks.items import numbered
from evalsure.tasks.table import table_items

_PAIR = ("output_1", "output_2")


class Whereabouts(Record):
    labels: Path | None = None
    system: str | None = None
    task: str | None = None


@dataclass(frozen=True)
class Subject:
    """An item, or a reply to one."""

    item: Item
    reply: str | None = None
    repeat: int | None = None
    judged: tuple[str, ...] = ()  # the keys of its metadata that hold the texts to rate

    @property
    def key(self) -> Key:
        return to_label(self.item.id), to_label(self.item.variant) or None, self.repeat

    @property
    def item_hash(self) -> str:
        return shown_hash(self.item, self.reply)

    def texts(self, show: Sequence[str] = ()) -> dict[str, str]:
        """All that a rater sees, by heading."""
        item = self.item
        # A judged item's input is its question, and then the outputs again.
        texts = {"input": as_text(item.input[:1] if self.judged else item.input)}
        if item.choices:
            texts["choices"] = "\n".join(map("{}. {}".format, LETTERS, item.choices))
        texts |= {name: to_text(item.metadata[name]) for name in self.judged}
        if self.reply is not None:
            texts["reply"] = self.reply
        return texts | {f"{name} (given)": self._given(name) for name in show}

    def texts_hash(self, show: Sequence[str]) -> str:
        return digest(self.texts(show))

    def showable(self) -> dict[str, str]:
        target = {"target": " | ".join(self.item.targets)} if self.item.targets else {}
        return {name: to_text(cell) for name, cell in self.item.metadata.items()} | target

    def _given(self, name: str) -> str:
        found = (text for key, text in self.showable().items() if name_key(key) == name_key(name))
        return next(found, "")


@dataclass(frozen=True)
class Source:
    path: Path
    labels: Path
    # None stands for a trial with no reply to read.
    subjects: Callable[[], Iterator[Subject | None]]
    is_run: bool = False
    is_benchmark: bool = False

    @property
    def guidelines(self) -> str:
        return labelling_guidelines(self.path) if self.is_benchmark else ""

    @property
    def samples(self) -> Path:
        return self.labels.with_suffix(".samples.json")

    @property
    def sheets(self) -> Path:
        stem = self.labels.stem.removesuffix("labels").rstrip(".")
        return self.labels.with_name(f"{stem}.sheets" if stem else "sheets")

    def find(self, keys: set[Key]) -> dict[Key, Subject]:
        return {each.key: each for each in self.subjects() if each and each.key in keys}

    def check_showable(self, subjects: Sequence[Subject], show: Sequence[str]) -> None:
        known = {name_key(name): name for each in subjects for name in each.showable()}
        for name in show:
            if name_key(name) not in known:
                hint = suggestion(name, known.values()) if known else "Remove --show."
                raise InputError(f'{self.path}: there is no column "{name}" to show. {hint}')


def name_of(key: Key) -> str:
    item, variant, repeat = key
    parts = (f"item {item}", variant, f"sample {repeat + 1}" if repeat else None)
    return ", ".join(filter(None, parts))


def file_stem(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip(".-")[:100]


def open_for_labelling(source: str | Path, where: Whereabouts) -> Source:
    path = Path(source)
    path = path.parent if path.name == RUN_FILE else path
    is_benchmark = (path / CARD).is_file()
    beside = path / FILE_NAME if path.is_dir() else path.with_name(f"{path.stem}.{FILE_NAME}")
    if not is_benchmark and (not path.is_file() or read_log(path)):
        return _replies(path, where, beside)
    if where.system or where.task:
        raise InputError(f"{path} holds items, and --system and --task pick from a run.")
    items = items_in(working_items(path) if is_benchmark else path)
    return Source(
        path, where.labels or beside, lambda: map(Subject, items()), is_benchmark=is_benchmark
    )


def items_in(path: Path) -> Callable[[], Iterator[Item]]:
    table = read_table(path, expect=KNOWN_NAMES)
    # Items may have no targets yet, and a column "system" may name the system under test.
    named = {"target": None, "system": table.find("system_prompt", "system_message")}
    columns = assign_roles(table, named, None)
    return numbered(table_items(table, columns, None), path.name)


def _replies(path: Path, where: Whereabouts, beside: Path) -> Source:
    if path.is_dir() and not any(path.iterdir()):
        raise InputError(f"{path} is empty. Name a benchmark's folder, a table of items or a run.")
    evaluation = _only(open_source(path, Selection(system=where.system, task=where.task)), path)
    if (where.system or where.task) and len(open_source(path)) > 1:
        # A label names no system, so each has a file of its own.
        stem = file_stem(f"{evaluation.setup.system}.{evaluation.setup.task}")
        beside = beside.with_name(beside.name.removesuffix(FILE_NAME) + f"{stem}.{FILE_NAME}")
    judging = evaluation.setup.task == "judging" and evaluation.setup.judge is not None
    return Source(
        path,
        where.labels or beside,
        lambda: (_subject(trial, judging) for trial in evaluation.trials()),
        is_run=True,
    )


def _only(evaluations: Sequence[Evaluation], path: Path) -> Evaluation:
    for kind in ("system", "task"):
        names = dict.fromkeys(getattr(each.setup, kind) for each in evaluations)
        if len(names) > 1:
            raise InputError(
                f"{path} holds several {kind}s. Pick one with --{kind}. {suggestion('', names)}"
            )
    return evaluations[0]


def _subject(trial: Trial, judging: bool) -> Subject | None:
    item, output = trial.item, trial.output
    if trial.status != "done" or output is None:
        return None
    if judging:
        judged = _PAIR if "swapped" in output.state else ("output",)
        # A judge's reply would give its verdict away: the rater sees what the judge saw.
        return Subject(item, judged=judged)
    if output.logprobs and not output.text:
        return None
    return Subject(item, output.text, trial.repeat)
