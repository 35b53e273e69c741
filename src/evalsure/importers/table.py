"""A plain table of results: one row a trial.

The file is read once, a batch at a time and column by column, which is what makes a million rows
quick. The batches wait in a spool, sorted by system and task.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Evaluation, Notice, ScoreRow, Setup
from evalsure.core.item import LETTERS, Arm, Item
from evalsure.core.selection import Selection
from evalsure.core.trial import Failure, Output, Score, Trial
from evalsure.datasets.cells import to_label, to_text
from evalsure.datasets.rows import Row, Table, name_key
from evalsure.datasets.table import read_table
from evalsure.importers.columns import (
    EXPECTED,
    FAILURE_WORDS,
    Layout,
    failure_in,
    find_layout,
)
from evalsure.importers.prompts import prompt_of, texts_of
from evalsure.importers.scores import ScoreReader, score_reader
from evalsure.importers.spool import Spool, Ticket

MAX_EVALUATIONS = 10_000
_BATCH_ROWS = 256  # few enough to be freed before the garbage collector looks at them
_ARMS: dict[str, Arm] = {"": "test", **{name_key(arm): arm for arm in get_args(Arm)}}
_SUMMARIES = {"total", "totals", "grand total", "sum", "average", "mean", "overall"}


class _Batch(NamedTuple):
    lines: list[int]
    ids: list[str]
    arms: list[Arm]
    values: list[tuple[float, ...]]
    cells: dict[str, tuple[Any, ...]]  # by column


def read_scores(path: Path, selection: Selection) -> list[Evaluation]:
    named = (selection.score, selection.failure, selection.item, selection.cluster, selection.by)
    table = read_table(path, expect=(*EXPECTED, *filter(None, named)))
    layout = find_layout(table, selection)
    readers = [score_reader(table, measure) for measure in layout.measures]
    spool, parts = Spool(), dict[tuple[str, ...], _Part]()
    rows = iter(table)
    while batch := list(islice(rows, _BATCH_ROWS)):
        last = batch[-1]
        for key, own in _split(batch, (*layout.system, *layout.task)).items():
            if key not in parts:
                parts[key] = _Part(layout, spool, own[0].source)
            parts[key].add(own, readers)
        if len(parts) > MAX_EVALUATIONS:
            raise InputError(
                f"{path.name}: holds more than {MAX_EVALUATIONS:,} systems and tasks, the limit. "
                f'If "{(*layout.system, *layout.task)[-1]}" names the items, say so with --item.'
            )
    _refuse_summary(last, layout, [part.size for part in parts.values()])
    return [part.evaluation(table, key) for key, part in parts.items()]


def _split(rows: list[Row], columns: Sequence[str]) -> dict[tuple[str, ...], list[Row]]:
    if not columns:
        return {(): rows}
    parts = defaultdict(list)
    keys = zip(*(_required(rows, column) for column in columns), strict=True)
    for key, row in zip(keys, rows, strict=True):
        parts[key].append(row)
    return parts


def _labels(cells: Sequence[Any]) -> list[str]:
    return [c.strip() if type(c) is str and c.isascii() else to_label(c) for c in cells]


def _required(rows: Sequence[Row], column: str) -> list[str]:
    labels = _labels([row.values[column] for row in rows])
    if "" in labels:
        raise InputError(
            f'{rows[labels.index("")].place}: column "{column}" is empty. '
            "Fill it in, or remove the row if it is not a trial."
        )
    return labels


def _refuse_summary(last: Row, layout: Layout, sizes: Sequence[int]) -> None:
    """A spreadsheet's closing average would pass for one more trial."""
    first, *others = (to_label(cell) for cell in last.values.values())
    scores = {measure.name for measure in layout.measures}
    words = [cell for c, cell in zip(list(last.values)[1:], others, strict=True) if c not in scores]
    if first.lower().rstrip(":") in _SUMMARIES and not any(words) and sum(sizes) > 1:
        raise InputError(f'{last.place}: "{first}" looks like a summary, not a trial. Remove it.')


class _Part:
    """The rows of one system on one task."""

    def __init__(self, layout: Layout, spool: Spool, source: str) -> None:
        self._layout, self._spool, self._source = layout, spool, source
        self._tickets: list[Ticket] = []
        # Hashes of what could tie rows together, kept only if a warning depends on them.
        watched = layout.roles.keys() & {"item", "input"} if layout.groupings else ()
        self._hashes = {layout.roles[role]: array("q") for role in watched}
        self.size = 0

    def add(self, rows: list[Row], readers: Sequence[ScoreReader]) -> None:
        roles = self._layout.roles
        columns = zip(*[row.values.values() for row in rows], strict=True)
        cells = dict(zip(rows[0].values, columns, strict=True))
        if "item" in roles:
            ids = _required(rows, roles["item"])
        else:
            ids = list(map(str, range(self.size + 1, self.size + len(rows) + 1)))
        arms = [_arm(row, roles["arm"]) for row in rows] if "arm" in roles else ["test"] * len(rows)
        values = self._values(rows, readers)
        for column, hashes in self._hashes.items():
            hashes.extend(map(hash, _labels(cells[column])))
        lines = [row.line for row in rows]
        self._tickets.append(self._spool.put((lines, ids, arms, values, cells)))
        self.size += len(rows)

    def _values(self, rows: list[Row], readers: Sequence[ScoreReader]) -> list[tuple[float, ...]]:
        if self._layout.roles.keys().isdisjoint(("error", "status")):
            return list(zip(*(read(rows) for read in readers), strict=True))
        failed = [bool(self._failure(row.values)) for row in rows]
        answered = [row for row, broke in zip(rows, failed, strict=True) if not broke]
        values = zip(*(read(answered) for read in readers), strict=True)
        return [(math.nan,) * len(readers) if broke else next(values) for broke in failed]

    def evaluation(self, table: Table, key: tuple[str, ...]) -> Evaluation:
        layout = self._layout
        stem = Path(table.path.name.removesuffix(".gz")).stem
        assumed = (Notice(code=code, message=text) for code, text in table.warnings.items())
        setup = Setup(
            system=" / ".join(dict.fromkeys(key[: len(layout.system)])) or stem,
            task=" / ".join(dict.fromkeys(key[len(layout.system) :])) or stem,
            measures=layout.measures,
            warnings=(*assumed, *layout.warnings, *self._independence()),
            ids_are_positions="item" not in layout.roles,
        )
        return Evaluation(setup, self._trials, rows=self._rows)

    def _independence(self) -> Iterator[Notice]:
        roles, groupings = self._layout.roles, self._layout.groupings
        tied = any(len(np.unique(hashes)) < self.size for hashes in self._hashes.values())
        if tied or "cluster" in roles:
            return
        if groupings:
            cause = f'column "{groupings[0]}" looks as if it marks repeats or groups'
        elif not roles.keys() & {"item", "input"}:
            cause = "the table has neither ids nor prompts to show that it is"
        else:
            return
        yield Notice(
            code="independence_assumed",
            message=f"Every row is counted as independent, but {cause}. If rows repeat an item, "
            "name the column that they share with --item; if items are related, with --cluster. "
            "Otherwise the bounds may be too narrow.",
        )

    def _batches(self) -> Iterator[_Batch]:
        return (_Batch(*self._spool.get(ticket)) for ticket in self._tickets)

    def _rows(self) -> Iterator[ScoreRow]:
        return chain.from_iterable(map(self._score_rows, self._batches()))

    def _score_rows(self, batch: _Batch) -> Iterator[ScoreRow]:
        cells = {role: batch.cells[column] for role, column in self._layout.roles.items()}
        prompts = map(_prompt, cells.get("input", repeat(None)), cells.get("choices", repeat(None)))
        clusters, groups = (
            [label or None for label in _labels(cells[role])] if role in cells else repeat(None)
            for role in ("cluster", "group")
        )
        fields = zip(
            batch.ids,
            prompts if "input" in cells else repeat(None),
            map(texts_of, cells["target"]) if "target" in cells else repeat(()),
            clusters,
            batch.arms,
            groups,
            batch.values,
            strict=False,
        )
        return map(tuple.__new__, repeat(ScoreRow), fields)  # skips a Python call for each row

    def _trials(self) -> Iterator[Trial]:
        seen: Counter[str] = Counter()
        for batch in self._batches():
            for n, row in enumerate(self._score_rows(batch)):
                cells = {column: values[n] for column, values in batch.cells.items()}
                yield self._trial(row, cells, f"{self._source}{batch.lines[n]}", seen[row.item])
                seen[row.item] += 1

    def _trial(self, row: Any, cells: dict[str, Any], place: str, number: int) -> Trial:
        roles, measures = self._layout.roles, self._layout.measures
        prompt, choices = row.prompt or ("", ())
        shown = {roles.get("input"), roles.get("output")}
        item = Item(
            id=row.item,
            input=prompt,
            choices=choices,
            target=row.target[0] if len(row.target) == 1 else row.target or None,
            category=row.group,
            cluster=row.cluster,
            arm=row.arm,
            metadata={column: cell for column, cell in cells.items() if column not in shown},
            origin=place,
        )
        output = Output(text=to_text(cells[roles["output"]])) if "output" in roles else None
        written = [to_text(cells[measure.name]).strip() for measure in measures]
        failed = self._failure(cells)
        if not failed and all(text.lower() in FAILURE_WORDS for text in written):
            failed = written[0]
        if failed:
            failure = Failure(code="error", message=failed, transient=False)
            return Trial(item=item, repeat=number, status="failed", output=output, failure=failure)
        scores = {
            measure.name: Score(value=None, reason=f'{place} has no score in "{measure.name}".')
            if math.isnan(value)
            else Score(value=value)
            for measure, value in zip(measures, row.values, strict=True)
        }
        return Trial(item=item, repeat=number, output=output, scores=scores)

    def _failure(self, cells: dict[str, Any]) -> str:
        roles = self._layout.roles
        error, status = cells.get(roles.get("error", "")), cells.get(roles.get("status", ""))
        return failure_in(error, status) if error or status else ""


def _prompt(written: Any, choices: Any) -> tuple[Any, tuple[str, ...]] | None:
    prompt = written if type(written) is str and written.strip() else prompt_of(written)
    if not prompt:
        return None
    options = texts_of(choices) if choices else ()
    return prompt, options if len(options) <= len(LETTERS) else (to_text(choices),)


def _arm(row: Row, column: str) -> Arm:
    written = to_label(row.values[column])
    if arm := _ARMS.get(name_key(written)):
        return arm
    raise InputError(
        f'{row.place}: "{written:.40}" in column "{column}" is not one of '
        f'{", ".join(get_args(Arm))}. If the column names what was compared, call it "system".'
    )
