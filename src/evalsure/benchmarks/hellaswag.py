"""HellaSwag: choose the most plausible ending of an everyday scene."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import Field

from evalsure.benchmarks.assembly import (
    Dataset,
    Fields,
    Mode,
    Split,
    benchmark,
    by_letter,
    checked,
    rows,
    solved_examples,
)
from evalsure.core.item import LETTERS, Item, Label
from evalsure.core.task import Task
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import BY_LIKELIHOOD, Layout, rank

# The test split has no labels, so the validation split is the benchmark.
DATASET = Dataset(
    repo="Rowan/hellaswag",
    test=Split("data/validation-00000-of-00001.parquet", ("*val*.jsonl*", "data/*val*.jsonl*")),
    train=Split("data/train-00000-of-00001.parquet", ("*train*.jsonl*", "data/*train*.jsonl*")),
)


class _Row(Fields):
    ind: Label
    activity_label: str
    ctx_a: str
    ctx_b: str
    endings: tuple[str, ...] = Field(min_length=4, max_length=4)
    label: int = Field(ge=0, le=3)
    source_id: str  # the video or article, such as "wikihow~123"


def build(options: TaskOptions) -> Task:
    options.refuse("subset", because="hellaswag has no subsets")
    shots = options.shots or 0
    source = DATASET.locate(options.data, shots)
    items = list(_items(source.test))
    examples, warnings = solved_examples(_items(source.train), items, shots, "hellaswag")
    layout = Layout(
        question=lambda item: item.input,
        answer=lambda item: item.choices[LETTERS.index(item.targets[0])],
        examples=examples,
    )
    ranked = rank(layout, lambda item: item.choices)
    return benchmark(
        "hellaswag",
        version="1",
        items=items,
        modes=[
            Mode("likelihood", BY_LIKELIHOOD, ranked, ("choice", "choice_norm")),
            *by_letter(examples, lambda item: f"Which ending is most plausible?\n\n{item.input}"),
        ],
        details={**source.details, "shots": shots},
        warnings=warnings,
    )


def _items(files: Sequence[Path]) -> Iterator[Item]:
    for place, row in checked(_Row, rows(files)):
        yield Item(
            id=f"{row.source_id}-{row.ind}",
            input=_cleaned(f"{row.activity_label}: {row.ctx_a} {row.ctx_b.capitalize()}"),
            choices=tuple(map(_cleaned, row.endings)),
            target=LETTERS[row.label],
            category=row.source_id.split("~")[0] if "~" in row.source_id else None,
            cluster=row.source_id,
            origin=place,
        )


def _cleaned(text: str) -> str:
    """Without wikiHow's markup, such as "[step]". Stray spaces stay just as lm-eval leaves them."""
    sentences = text.strip().replace(" [title]", ". ")
    return re.sub(r"\[[^]\n]*]", "", sentences).replace("  ", " ")
