"""`judging`: the model under test is a judge, and rules on the stored outputs in a table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

from pydantic import JsonValue

from evalsure.core.calls import Message, as_messages, visible_text
from evalsure.core.errors import InputError
from evalsure.core.item import Check, Item
from evalsure.core.judges import JUDGE, JudgeConfig, Procedure, Way
from evalsure.core.model import Capability, Models
from evalsure.core.record import digest, validated
from evalsure.core.task import Measure, Play, Scorer, Task
from evalsure.core.trial import Output, Score
from evalsure.datasets.context import passages_in, refuse_unplaced
from evalsure.files.cells import is_empty, to_label, to_text
from evalsure.files.rows import Row, Table
from evalsure.files.table import read_table
from evalsure.scorers.judge import (
    BY_ROW,
    FAITHFULNESS,
    OWN_CONTEXT,
    for_row,
    measure_of,
    own_context,
    question_of,
    rulings_on,
    score_of,
)
from evalsure.tasks.columns import SYNONYMS, Columns, assign_roles
from evalsure.tasks.items import Items, in_subset, numbered
from evalsure.tasks.judged import built_in_rubric, procedure_for, validation_in
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.table import choices_in, prompt_in, target_in, wants_lists

_QUESTIONS = ("input", *SYNONYMS["input"].split())
_OUTPUTS = ("output", "response", "completion", "reply", "answer")
_PAIRS = [(f"{name}_{a}", f"{name}_{b}") for name in _OUTPUTS for a, b in ("12", "ab")]
# Never "label" or "gold", which here hold the verdict that the judge is tested against.
_REFERENCES = ("target", "reference", "reference_answer", "expected_answer", "ground_truth")
_LABELS = {"id": ("id", "idx"), "category": ("category",), "cluster": ("cluster",)}
_ORDERS = ("verdict", "swapped")


@dataclass(frozen=True)
class _Columns:
    question: Columns
    outputs: dict[str, str]  # by key in the metadata
    reference: str | None
    labels: dict[str, str]


def build(options: TaskOptions) -> Task:
    if options.data is None:
        raise InputError("judging needs a table of stored outputs. Add --data TABLE.")
    options.refuse(
        "judge", "judge_url", "scorer", "shots", because="In judging, --model is the judge"
    )
    expected = [*_QUESTIONS, *_OUTPUTS, *(name for pair in _PAIRS for name in pair)]
    table = read_table(options.data, expect=expected)
    columns = _columns(table, options.against)
    paired, validation = len(columns.outputs) == 2, validation_in(options)
    unguided = not (options.rubric or paired or columns.reference)
    if rubrics := table.find("rubric") if unguided else None:
        options = options.model_copy(update={"rubric": BY_ROW})
    grounded = built_in_rubric(options.rubric) == FAITHFULNESS
    items = _items(table, columns, rubrics, grounded=grounded)
    items = in_subset(items, options.subset, table.path.name)

    def form(way: Way, *needs: Capability, fallback: Task | None = None) -> Task:
        referenced = columns.reference is not None
        procedure = procedure_for("judging", options, way, paired=paired, referenced=referenced)
        config = JudgeConfig(procedure=procedure, validation=validation)
        details: dict[str, JsonValue] = {"data": table.path.name, "rubric": procedure.rubric}
        return Task(
            name="judging",
            items=items,
            play=_play(procedure, tuple(columns.outputs)),
            scorers=(
                Scorer(name=JUDGE, measure=measure_of(procedure), score=_score, judge=config),
                *([_CONSISTENCY] if paired else []),
            ),
            needs=("chat", *needs),
            fallback=fallback,
            protocol=f"verdicts from {way}",
            details=details,
            warnings=table.warnings,
        )

    if options.judge_by:
        return form("text") if options.judge_by == "text" else form("likelihood", "likelihood")
    # Only local models give divergences, and only they score through their chat template.
    return form("likelihood", "divergence", fallback=form("text"))


def _columns(table: Table, against: str | None) -> _Columns:
    pairs = ([*filter(None, map(table.find, pair))] for pair in _PAIRS)
    texts = None if against else next(filter(None, pairs), None)
    if texts and len(texts) == 1:
        raise InputError(f'{table.path.name}: "{texts[0]}" is half of a pair. Add the other half.')
    if not texts:
        rival = against and table.column(against)
        if not (output := _sole(table, _OUTPUTS, "output", but=rival)):
            raise _missing(table, "output or response, or output_1 and output_2")
        texts = [output, rival] if rival else [output]
    keys = ("output_1", "output_2") if len(texts) == 2 else ("output",)
    reference = _sole(table, _REFERENCES, "reference") if len(texts) == 1 else None
    labels = {role: found for role, names in _LABELS.items() if (found := table.find(*names))}
    question = _question_columns(table, [*texts, *filter(None, [reference])])
    return _Columns(question, dict(zip(keys, texts, strict=True)), reference, labels)


def _question_columns(table: Table, taken: list[str]) -> Columns:
    """Those that a run would show the model, and so its judge."""
    named = dict.fromkeys(SYNONYMS.keys() - {"input", "choices", "system", "context"})
    if not table.find(*_QUESTIONS):
        named["input"] = table.find("context", "system")
        if not named["input"]:
            raise _missing(table, "input, question, prompt or instruction")
    columns = assign_roles(table, named, None, taken)
    refuse_unplaced(table, columns.roles["input"], columns.placed or ())
    return columns


def _sole(table: Table, names: tuple[str, ...], role: str, but: str | None = None) -> str | None:
    found = [column for column in map(table.find, names) if column and column != but]
    if len(found) > 1:
        raise InputError(
            f'{table.path.name}: both "{found[0]}" and "{found[1]}" could be the {role}. '
            "Rename the one that is not."
        )
    return found[0] if found else None


def _missing(table: Table, names: str) -> InputError:
    shown = ", ".join(f'"{column:.30}"' for column in table.columns[:12])
    return InputError(
        f"{table.path.name}: no column is named {names}; found {shown}. Add or rename the header."
    )


def _items(table: Table, columns: _Columns, rubrics: str | None, *, grounded: bool) -> Items:
    """An item's input is its question and outputs. Rows that share a question are a cluster."""
    asked = Counter(digest(question_of(_asked(row, columns))) for row in table)
    shown = columns.question
    whole = bool(columns.reference and wants_lists(table, shown, columns.reference))
    used = {*shown.used, *shown.context, *columns.outputs.values()}

    def items() -> Iterator[Item]:
        for row in table:
            question, cells = question_of(_asked(row, columns)), row.values
            texts = {key: to_text(cells[column]) for key, column in columns.outputs.items()}
            fields: dict[str, Any] = {"cluster": key} if asked[key := digest(question)] > 1 else {}
            for role, column in columns.labels.items():
                fields |= {role: label} if (label := to_label(cells[column])) else {}
            if columns.reference:
                _filled(row, to_text(cell := cells[columns.reference]), "reference")
                fields["target"] = target_in(cell, columns.reference, row.place, whole=whole)
            fields["input"] = (
                Message(role="user", content=question),
                *(Message(role="assistant", content=text) for text in texts.values()),
            )
            rest = {
                name: None if is_empty(c) else c for name, c in cells.items() if name not in used
            }
            if rubrics:
                rubric = _filled(row, to_text(cells[rubrics]), "rubric").strip()
                fields["checks"] = (Check(name="rubric", value=rubric),)
            if grounded and not rest.get(OWN_CONTEXT):
                rest[OWN_CONTEXT] = passages = passages_in(row, shown.context)
                _filled(row, "".join(passages), 'column "context", which faithfulness needs,')
            yield validated(
                Item, {**fields, "metadata": rest | texts, "origin": row.place}, row.place
            )

    return numbered(items, table.path.name)


def _asked(row: Row, columns: _Columns) -> Item:
    shown = columns.question
    asking = (shown.roles["input"], *shown.context)
    _filled(row, "".join(to_text(row.values[column]) for column in asking), "question")
    fields = {"input": prompt_in(row, shown), "choices": choices_in(row, shown)}
    return validated(Item, fields, row.place)


def _filled(row: Row, text: str, what: str) -> str:
    if not text.strip():
        raise InputError(f"{row.place}: the {what} is empty. Fill it in, or remove the row.")
    return text


def _play(procedure: Procedure, keys: tuple[str, ...]) -> Play:
    async def play(item: Item, models: Models, rng: Random) -> Output:
        question = as_messages(item.input)[0].content
        responses = [visible_text(str(item.metadata[key])) for key in keys]
        own, context = for_row(procedure, item), own_context(item) or ()
        rulings = await rulings_on(
            question, responses, item.targets, own, models["target"], context
        )
        state: dict[str, JsonValue] = {
            order: ruling.verdict for order, ruling in zip(_ORDERS, rulings, strict=False)
        }
        return Output(text=rulings[0].reply.text, state=state)

    return play


def _verdicts(output: Output) -> list[str | None]:
    stated = (output.state[order] for order in _ORDERS if order in output.state)
    return [verdict if isinstance(verdict, str) else None for verdict in stated]


async def _score(item: Item, output: Output, models: Models) -> Score:
    return score_of(_verdicts(output))


async def _is_consistent(item: Item, output: Output, models: Models) -> Score:
    first, second = verdicts = _verdicts(output)
    if None in verdicts:
        return score_of(verdicts)
    return Score(value=first == second, reason=f"The verdicts are {first} and, swapped, {second}.")


_CONSISTENCY = Scorer(
    name="order_consistency", measure=Measure(name="order_consistency"), score=_is_consistent
)
