"""GSM8K: grade-school word problems, solved step by step."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalsure.benchmarks.assembly import (
    Dataset,
    Fields,
    Mode,
    Split,
    benchmark,
    checked,
    rows,
    solved_examples,
)
from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.task import Scorer, Task
from evalsure.core.trial import Score
from evalsure.scorers.numbers import parse_number
from evalsure.scorers.replies import text_scorer
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import CHAT, COMPLETION, Layout, generate

DATASET = Dataset(
    repo="openai/gsm8k",
    test=Split("main/test-00000-of-00001.parquet", ("test.jsonl", "data/test.jsonl")),
    train=Split(
        "main/train-00000-of-00001.parquet", ("train.jsonl", "train*.jsonl", "data/train.jsonl")
    ),
)
_STOP = ("Question:", "</s>", "<|im_end|>")


class _Row(Fields):
    question: str
    answer: str


def build(options: TaskOptions) -> Task:
    options.refuse("subset", because="gsm8k has no subsets")
    shots = 5 if options.shots is None else options.shots
    source = DATASET.locate(options.data, shots)
    items = list(_items(source.test))
    examples, warnings = solved_examples(_items(source.train), items, shots, "gsm8k")
    text = Layout(
        question=lambda item: f"Question: {item.input}\nAnswer:", answer=_working, examples=examples
    )
    chat = Layout(
        question=lambda item: (
            f'{item.input}\n\nSolve this step by step, and end with "#### " and the number.'
        ),
        answer=_working,
        examples=examples,
    )
    scorers = (
        "number",
        _extraction("strict_match", r"(?<=#### )-?[0-9.,]+", 0),
        _extraction("flexible_extract", r"-?[$0-9.,]{2,}|-?[0-9]+", -1),
    )
    completion = generate(text.text, Sampling(max_tokens=256, stop=_STOP))
    reply = generate(chat.messages, Sampling().expecting(1024))
    return benchmark(
        "gsm8k",
        version="1",
        items=items,
        modes=[Mode("text", COMPLETION, completion, scorers), Mode("chat", CHAT, reply, scorers)],
        details={**source.details, "shots": shots},
        warnings=warnings,
    )


def _items(files: Sequence[Path]) -> Iterator[Item]:
    for number, (place, row) in enumerate(checked(_Row, rows(files))):
        _, marker, result = row.answer.rpartition("#### ")
        if not marker or parse_number(result) is None:
            raise InputError(
                f'{place}: the answer does not end in "#### " and a number. Add them, or '
                "correct --data."
            )
        yield Item(
            id=str(number),
            input=row.question,
            target=result.strip().replace(",", ""),
            metadata={"solution": row.answer},
            origin=place,
        )


def _working(item: Item) -> str:
    return str(item.metadata["solution"])


def _extraction(name: str, pattern: str, which: int) -> Scorer:
    """One of lm-eval's two filters. They compare spellings, so 18.00 is not 18."""

    def grade(item: Item, text: str) -> Score:
        found = re.findall(pattern, text)
        if not found:
            reason = f"Nothing has the form of an answer; expected {item.target}."
            return Score(value=0, reason=reason, unparseable=True)
        answer = re.sub("[,$]", "", found[which]).removesuffix(".")
        reason = f'Read "{answer:.60}"; expected {item.target}.'
        return Score(value=answer == item.target, reason=reason, answer=answer[:200])

    return text_scorer(name, name, grade, published=True)
