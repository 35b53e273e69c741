"""SQuAD 1.1: answer a question with a span of a Wikipedia passage."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from pydantic import Field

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
from evalsure.core.item import Item, Label
from evalsure.core.record import digest
from evalsure.core.task import Task
from evalsure.files.documents import read_json
from evalsure.scorers.squad import SQUAD_EXACT
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import CHAT, COMPLETION, Layout, generate

DATASET = Dataset(
    repo="rajpurkar/squad",
    test=Split("plain_text/validation-00000-of-00001.parquet", ("dev-v1.1.json", "*quad*.json")),
    train=Split("plain_text/train-00000-of-00001.parquet", ("train-v1.1.json",)),
)


class _Answers(Fields):
    text: tuple[Label, ...]


class _Row(Fields):
    id: Label
    title: str
    context: str
    question: str
    answers: _Answers


class _Answer(Fields):
    text: Label


class _Question(Fields):
    id: Label
    question: str
    answers: tuple[_Answer, ...]


class _Passage(Fields):
    context: str
    qas: tuple[_Question, ...]


class _Article(Fields):
    title: str
    paragraphs: tuple[_Passage, ...]


class _OriginalFile(Fields):
    data: tuple[_Article, ...] = Field(min_length=1)


def build(options: TaskOptions) -> Task:
    options.refuse("subset", because="squad has no subsets")
    shots = options.shots or 0
    source = DATASET.locate(options.data, shots)
    items = list(_items(source.test))
    # Neighbouring questions share a passage, and would make every example look the same.
    train = (next(group) for _, group in groupby(_items(source.train), lambda item: item.cluster))
    examples, warnings = solved_examples(train, items, shots, "squad")
    text = Layout(question=lambda item: f"{item.input}\n\nAnswer:", examples=examples)
    chat = Layout(
        question=lambda item: (
            f"{item.input}\n\nReply with the shortest span of the background that answers the "
            "question, and nothing else."
        ),
        examples=examples,
    )
    scorers = (SQUAD_EXACT, "f1")
    line = generate(text.text, Sampling(max_tokens=256, stop=("\n",)))
    reply = generate(chat.messages, Sampling())
    return benchmark(
        "squad",
        version="1",
        items=items,
        modes=[Mode("text", COMPLETION, line, scorers), Mode("chat", CHAT, reply, scorers)],
        details={**source.details, "shots": shots},
        warnings=warnings,
    )


def _items(files: Sequence[Path]) -> Iterator[Item]:
    for file in files:
        found = _original_rows(file) if ".json" in file.suffixes else rows([file])
        for place, row in checked(_Row, found):
            if not row.answers.text:
                raise InputError(
                    f"{place}: the question has no answer, as in SQuAD 2.0. Use version 1.1."
                )
            yield Item(
                id=row.id,
                input=(
                    f"Title: {row.title}\n\nBackground: {row.context}\n\nQuestion: {row.question}"
                ),
                target=tuple(dict.fromkeys(row.answers.text)),
                cluster=digest(row.context)[:12],
                origin=place,
            )


def _original_rows(file: Path) -> Iterator[tuple[str, object]]:
    ((_, document),) = checked(_OriginalFile, [(file.name, read_json(file))])
    for article in document.data:
        for passage in article.paragraphs:
            for question in passage.qas:
                values = {
                    "id": question.id,
                    "title": article.title,
                    "context": passage.context,
                    "question": question.question,
                    "answers": {"text": [answer.text for answer in question.answers]},
                }
                yield f"{file.name}, question {question.id}", values
