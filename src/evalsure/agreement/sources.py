"""What `agree` reads, a table, a labels file or a run, and what the user can say about it."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from evalsure.api.sources import open_source
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Evaluation, Notice, Setup
from evalsure.core.item import cluster_columns, marks_by_row
from evalsure.core.judges import Judge
from evalsure.core.premises import ITEMS_CHANGED
from evalsure.core.record import Rate, Record
from evalsure.core.selection import Selection
from evalsure.core.trial import Trial
from evalsure.core.units import UnitFinder
from evalsure.core.wording import counted
from evalsure.datasets.benchmark import CARD, ITEMS
from evalsure.datasets.labels import Key, Kind, Label, read_draws, read_labels, shown_hash
from evalsure.files.cells import to_label
from evalsure.files.rows import Row, Table
from evalsure.files.spool import read_once
from evalsure.files.table import read_table
from evalsure.importers.logs import read_log
from evalsure.importers.selecting import select
from evalsure.runs.database import FILE_NAME
from evalsure.stats.arguments import Ints
from evalsure.tasks.declared import items_in

ID_NAMES = ("id", "idx", "item", "item_id")
_STEP = re.compile(r"""\[(-?\d{1,9})\]|\[["'](.*?)["']\]|([^.\[]+)""")
_ABSENT = object()
_RUN_PARTS = ("metadata", "scores", "state")  # a later one's key hides an earlier one's

_PROMPT_NAMES = ("instruction", "input", "prompt", "question", "context")


@dataclass(frozen=True)
class RatedTable:
    table: Table
    rows: list[Row]
    keys: list[Key]
    setup: Setup | None = None
    prompts: Sequence[Hashable] = ()  # one for each row, where the source records them
    hashes: Sequence[tuple[str, ...]] = ()  # what a label of each trial may carry
    unfinished: Sequence[int] = ()  # the rows of trials that failed or never ran
    labels: dict[str, list[str]] = field(default_factory=dict)  # a column for each rater
    kinds: dict[str, set[Kind]] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()

    @property
    def judge(self) -> Judge | None:
        return self.setup.judge if self.setup else None

    def name(self, wanted: str) -> str:
        """As the source spells it."""
        return wanted if wanted in self.labels else self.table.find(wanted) or wanted

    def cells(self, name: str) -> Sequence[Any]:
        """A rater's labels, a column, or a path into one such as `results[-1].winner`."""
        if name in self.labels:
            return self.labels[name]
        if column := self.table.find(name):
            return [row.values[column] for row in self.rows]
        first, *steps = ["".join(parts) for parts in _STEP.findall(name)] or [name]
        column = replace(self.table, columns=(*self.table.columns, *self.labels)).column(first)
        if column in self.labels:
            return self.labels[column]
        cells = [row.values[column] for row in self.rows]
        for step in steps:
            if all(_inside(cell, step) is _ABSENT for cell in cells):
                keys = next((f" It has: {', '.join(c)}." for c in cells if isinstance(c, dict)), "")
                raise InputError(
                    f'{self.table.path.name}: no row has "{step}" in the path "{name}".{keys:.300}'
                    " Correct the path."
                )
            cells = [_inside(cell, step) for cell in cells]
        return [None if cell is _ABSENT else cell for cell in cells]


def _renamings(value: object) -> object:
    """`OLD=NEW`, several of them, or a dictionary."""
    if isinstance(value, dict):
        return {to_label(old): to_label(new) for old, new in value.items()}
    rules = [*map(str, value)] if isinstance(value, list | tuple) else [str(value)]
    if not all("=" in rule for rule in rules):
        raise ValueError("write each as OLD=NEW, such as Tie=0")
    return _renamings(dict(rule.rsplit("=", 1) for rule in rules))


class AgreeOptions(Record):
    rater: tuple[str, ...] = ()
    verdict: str | None = None
    swapped: str | None = None
    labels: Path | None = None
    labelled_by: Literal["person", "model"] | None = None
    join: Path | None = None
    on: str | None = None
    positive: tuple[Annotated[str, BeforeValidator(to_label)], ...] = ()
    map: Annotated[dict[str, str], BeforeValidator(_renamings)] = Field(default_factory=dict)
    threshold: FiniteFloat | None = None
    keep_unreadable: bool = False
    text: tuple[str, ...] = Field(default=(), max_length=2)
    author: tuple[str, ...] = Field(default=(), max_length=2)
    own: str | None = None
    cluster: tuple[str, ...] = ()
    system: str | None = None
    task: str | None = None
    confidence: Rate = Field(default=0.95, ge=0.5, le=0.999)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.join) != bool(self.on):
            raise ValueError("--join FILE and --on COL go together. Give both")
        if "" in self.map:
            raise ValueError("--map cannot give an empty cell a label. See --keep-unreadable")
        if self.own and not self.author:
            raise ValueError("--own needs --author, the column that says who wrote each output")
        return self


@read_once()
def read_source(path: Path, options: AgreeOptions) -> RatedTable:
    selection = Selection(system=options.system, task=options.task)
    is_labels = False
    if not path.is_file() or path.name == FILE_NAME:
        source = _of_run(path, open_source(path, selection), options)
    elif logs := read_log(path):
        source = _of_run(path, select(logs, selection, str(path)), options)
    elif options.system or options.task:
        raise InputError(f"{path.name} is not a run or a log. Leave out --system and --task.")
    else:
        table = read_table(path, expect=[*options.rater, options.verdict or "label"])
        is_labels = {"format", "item", "rater", "label"} <= set(table.columns)
        source = _of_labels(path) if is_labels else _of_table(table, options.on)
    if not source.rows:
        raise InputError(f"{path.name}: there are no rows. Add some.")
    if options.join and options.on:
        source = _joined(source, read_table(options.join, expect=[options.on]), options.on)
    if is_labels and path.with_name(CARD).is_file() and not source.table.find("cluster"):
        source = _clustered(source, path.with_name(ITEMS))
    if options.labels and read_draws(options.labels):
        raise InputError(
            f"{options.labels}: these replies were drawn by their verdict, which distorts the "
            "scorer's agreement. Use `evalsure evidence --labels`, or draw a plain sample with "
            "another --labels file."
        )
    if options.labels:
        source = _labelled(source, read_labels(options.labels), options.labels)
    return source


def _inside(cell: object, step: str) -> object:
    if isinstance(cell, dict):
        return cell.get(step, _ABSENT)
    if isinstance(cell, list) and re.fullmatch(r"-?\d{1,9}", step):
        return cell[int(step)] if -len(cell) <= int(step) < len(cell) else _ABSENT
    return _ABSENT


def _of_table(table: Table, on: str | None) -> RatedTable:
    rows, column = [*table], table.find(*ID_NAMES, *filter(None, [on]))
    ids = [(column and to_label(row.values[column])) or row.place for row in rows]
    return RatedTable(table, rows, [(each, None, None) for each in ids], notices=_assumed(table))


def _assumed(table: Table) -> tuple[Notice, ...]:
    return tuple(Notice(code=code, message=text) for code, text in table.warnings.items())


def _of_labels(path: Path) -> RatedTable:
    labels = read_labels(path)
    shown = {label.key: label.item_hash or label.key for label in labels}
    rows = [Row(f"{path.name}, item ", n, {"id": key[0]}) for n, key in enumerate(shown, 1)]
    table = Table(path, ("id",), rows.__iter__)
    source = RatedTable(table, rows, [*shown], prompts=[*shown.values()])
    return _labelled(source, labels, path) if labels else source


def _clustered(source: RatedTable, items: Path) -> RatedTable:
    """A label does not say which items are related, but its benchmark does."""
    clusters = {to_label(item.id): item.cluster for item in items_in(items)()}
    rows = [
        replace(row, values=row.values | {"cluster": clusters.get(key[0])})
        for row, key in zip(source.rows, source.keys, strict=True)
    ]
    table = Table(source.table.path, tuple(rows[0].values), rows.__iter__)
    return replace(source, table=table, rows=rows)


def _of_run(path: Path, evaluations: Sequence[Evaluation], options: AgreeOptions) -> RatedTable:
    if len(evaluations) > 1:
        names = ", ".join(f"{each.setup.system} on {each.setup.task}" for each in evaluations)
        raise InputError(f"{path} holds {names:.300}. Pick one with --task or --system.")
    setup = evaluations[0].setup
    records, keys, prompts, hashes = [], list[Key](), [], list[tuple[str, ...]]()
    unfinished = []
    trials, notices = _trials_judged(evaluations[0], options)
    for row, trial in enumerate(trials):
        if trial.status != "done" or trial.failure:
            unfinished.append(row)
        item, reply = trial.item, trial.output.text if trial.output else None
        records.append(_fields(trial, setup))
        keys.append((to_label(item.id), to_label(item.variant) or None, trial.repeat))
        prompts.append(item.prompt_hash if item.input else item.id)
        hashes.append((shown_hash(item), shown_hash(item, reply)))
    homes = {name: part for part in _RUN_PARTS for record in records for name in record[part]}
    rows = [
        Row(f"{path.name}, trial ", n, record | {k: record[p].get(k) for k, p in homes.items()})
        for n, record in enumerate(records, 1)
    ]
    table = Table(path, tuple(rows[0].values if rows else ()), rows.__iter__)
    message = f"{counted(len(unfinished), 'trial')} failed or never ran. None counts either way."
    notices += (Notice(code="incomplete", message=message),) if unfinished else ()
    # In `judging`, a row that "passed" may be one that the judge got wrong.
    edits = (p for p in setup.premises if p.stops("support") or setup.task == "judging")
    notices += tuple(Notice(code=p.code, message=p.cause) for p in edits if p.code == ITEMS_CHANGED)
    return RatedTable(table, rows, keys, setup, prompts, hashes, unfinished, notices=notices)


def _trials_judged(
    evaluation: Evaluation, options: AgreeOptions
) -> tuple[Iterable[Trial], tuple[Notice, ...]]:
    """An item that a measure is not about has no verdict to miss."""
    measures = evaluation.setup.measures
    unaided = options.labels or len(options.rater) == 1
    verdict = options.verdict or (measures[0].name if unaided else "")
    measure = next((m for m in measures if m.name == verdict.removeprefix("scores.")), None)
    if measure is None or not measure.is_partial:
        return evaluation.trials(), ()
    which = f'whose target is "{measure.only_target}"'
    which = f'with a "{measure.only_with}"' if measure.only_with else which
    message = (
        f"Only items {which} are read, since {measure.name} is "
        "about no others. Name another measure with --verdict."
    )
    applying = (trial for trial in evaluation.trials() if measure.applies_to(trial.item))
    return applying, (Notice(code="measure_of_some_items", message=message),)


def _fields(trial: Trial, setup: Setup) -> dict[str, Any]:
    scores = dict.fromkeys((measure.name for measure in setup.measures), None)
    names = {"id", "input", "target", "category", "cluster", "variant", "split", "metadata"}
    return trial.item.model_dump(mode="json", include=names) | {
        "repeat": trial.repeat,
        "output": trial.output.text if trial.output else None,
        "scores": scores | {name: score.value for name, score in trial.scores.items()},
        "state": trial.output.state if trial.output else {},
    }


def _joined(source: RatedTable, other: Table, on: str) -> RatedTable:
    """Every column of the other table is also reachable as `joined.NAME`."""
    column, by_id = other.column(on), dict[str, Row]()
    for row in other:
        if not (key := to_label(row.values[column])) or by_id.setdefault(key, row) is not row:
            cause = f'"{key:.60}" again' if key else "empty"
            raise InputError(f'{row.place}: "{column}" is {cause}. Give each row its own value.')
    ids = [to_label(cell) for cell in source.cells(on)]
    if by_id.keys().isdisjoint(ids):
        raise InputError(
            f'{other.path.name}: no value of "{column}" is in {source.table.path.name}. Check --on.'
        )
    added = [name for name in other.columns if not source.table.find(name)]
    rows = []
    for row, key in zip(source.rows, ids, strict=True):
        values = by_id[key].values if key in by_id else {}
        more = {name: values.get(name) for name in added} | {"joined": values}
        rows.append(replace(row, values=row.values | more))
    notices = [*source.notices, *_assumed(other)]
    lacking, spare = sum(key not in by_id for key in ids), len(by_id.keys() - ids)
    if lacking or spare:
        message = (
            f"{other.path.name} has no match for {counted(lacking, 'row')}, whose cells from it "
            f"are empty. {spare:,} of its own rows match nothing and are left out."
        )
        notices.append(Notice(code="rows_unmatched", message=message))
    table = Table(source.table.path, tuple(rows[0].values), rows.__iter__)
    return replace(source, table=table, rows=rows, notices=tuple(notices))


def _labelled(source: RatedTable, labels: Sequence[Label], path: Path) -> RatedTable:
    columns, kinds, used = dict(source.labels), dict(source.kinds), 0
    for label, row in _placed(source, labels, path):
        if label.rater not in columns:
            columns[label.rater] = [""] * len(source.rows)
        columns[label.rater][row] = label.label
        kinds.setdefault(label.rater, set()).add(label.labelled_by)
        used += 1
    if not used:
        raise InputError(
            f"{path.name}: none of its labels is of an item or a reply in "
            f"{source.table.path.name}. Use the file that was made for it."
        )
    notices = source.notices
    if used < len(labels):
        message = (
            f"{len(labels) - used:,} of the {len(labels):,} labels in {path.name} are left out: "
            "what they describe is not in the source, or has changed since."
        )
        notices += (Notice(code="labels_unmatched", message=message),)
    return replace(source, labels=columns, kinds=kinds, notices=notices)


def _placed(source: RatedTable, labels: Iterable[Label], path: Path) -> Iterator[tuple[Label, int]]:
    """A label that names no repeat is of the item's only row."""
    exact = {key: row for row, key in enumerate(source.keys)}
    loose = {key[:2]: row for row, key in enumerate(source.keys)}
    times = Counter(source.keys) + Counter(key[:2] for key in source.keys)
    for label in labels:
        whole = label.key in exact or label.repeat is not None
        if times[label.key if whole else label.key[:2]] > 1:
            raise InputError(
                f'{path.name}: item "{label.item}" has several rows in {source.table.path.name}. '
                'Give each its own id, or say which trial a label is of with "repeat".'
            )
        row = exact.get(label.key) if whole else loose.get(label.key[:2])
        if row is not None and (
            not source.hashes or label.item_hash in (None, *source.hashes[row])
        ):
            yield label, row


def units_of(source: RatedTable, cluster: Sequence[str], texts: Sequence[str]) -> Ints:
    """Rows are linked by an id, a cluster or a prompt. `cluster` overrules a table's prompts."""
    parent = [*range(len(source.rows))]

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for keys in _links(source, cluster, texts):
        first: dict[Hashable, int] = {}
        for row, key in enumerate(keys):
            if key is not None:
                parent[root(row)] = root(first.setdefault(key, row))
    return np.unique([*map(root, range(len(parent)))], return_inverse=True)[1]


def _links(
    source: RatedTable, cluster: Sequence[str], texts: Sequence[str]
) -> Iterator[Sequence[Hashable]]:
    yield [key[0] for key in source.keys]
    yield source.prompts
    yield _values(source, cluster or _present(source, "cluster"))
    if not cluster and not any(_values(source, _present(source, "cluster"))):
        yield _marked(source)
    if not source.prompts:
        prompt = _present(source, *_PROMPT_NAMES)
        if prompt:
            yield _values(source, [*prompt, *texts] if cluster and texts else [*prompt, *cluster])
        elif texts and not cluster:
            yield _values(source, texts)


def _marked(source: RatedTable) -> list[int]:
    """By a column such as conversation_id, as in a report."""
    names = cluster_columns(source.table.columns)
    marks = marks_by_row({name: source.cells(name) for name in names})
    finder = UnitFinder(stated_only=bool(source.setup and source.setup.engagement))
    for key, own in zip(source.keys, marks, strict=False):
        finder.add((key[0], None, (), own, "test"))
    units: list[int] = finder.units().unit.tolist()
    return units


def _present(source: RatedTable, *names: str) -> list[str]:
    return [column for name in names if (column := source.table.find(name))]


def _values(source: RatedTable, names: Sequence[str]) -> list[Hashable]:
    columns = [[" ".join(to_label(cell).split()) for cell in source.cells(name)] for name in names]
    return [key if any(key) else None for key in zip(*columns, strict=True)]
