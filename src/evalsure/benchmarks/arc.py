"""ARC: school science questions, in an easy and a challenge set."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import Field, JsonValue

from evalsure.benchmarks.assembly import (
    Dataset,
    Fields,
    Mode,
    Split,
    benchmark,
    by_letter,
    checked,
    interleaved,
    rows,
    solved_examples,
)
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import LETTERS, Item, Label
from evalsure.core.task import Task
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import BY_LIKELIHOOD, Examples, Layout, rank


def _split(part: str, split: str) -> Split:
    original = f"{part}-{split.title()}*.jsonl*"
    return Split(f"{part}/{split}-00000-of-00001.parquet", (original, f"{part}/{original}"))


DATASETS = {
    subset: Dataset(repo="allenai/ai2_arc", test=_split(part, "test"), train=_split(part, "train"))
    for subset, part in (("easy", "ARC-Easy"), ("challenge", "ARC-Challenge"))
}


class _Choice(Fields):
    text: Label
    label: Label  # a letter or a digit


class _Question(Fields):
    stem: str
    choices: tuple[_Choice, ...] = Field(min_length=2, max_length=len(LETTERS))


class _Row(Fields):
    id: Label
    question: _Question
    answer: Label = Field(alias="answerKey")


def build(options: TaskOptions) -> Task:
    shots = options.shots or 0
    subsets = _subsets(options)
    groups = []
    examples: dict[str | None, Examples] = {}
    details: dict[str, JsonValue] = {}
    warnings: dict[str, str] = {}
    for subset in subsets:
        source = DATASETS[subset].locate(options.data, shots)
        groups.append(items := list(_items(source.test, subset)))
        examples[subset], caveats = solved_examples(
            _items(source.train, subset), items, shots, f"arc {subset}"
        )
        details |= source.details
        warnings |= caveats
    layout = Layout(
        question=lambda item: f"Question: {item.input}\nAnswer:",
        answer=lambda item: item.choices[LETTERS.index(item.targets[0])],
        examples=lambda item: examples[item.category](item),
    )
    ranked = rank(layout, lambda item: item.choices)
    return benchmark(
        "arc",
        version="1",
        items=interleaved(groups),
        modes=[
            Mode("likelihood", BY_LIKELIHOOD, ranked, ("choice", "choice_norm")),
            *by_letter(layout.examples),
        ],
        details={**details, "subset": list(subsets), "shots": shots},
        warnings=warnings,
    )


def _subsets(options: TaskOptions) -> list[str]:
    """Those asked for, or else those that the data holds. Only a file's name tells which."""
    for name in options.subset:
        if name not in DATASETS:
            raise InputError(f'arc: no subset "{name}". {suggestion(name, DATASETS)}')
    asked = [name for name in DATASETS if name in options.subset]
    data = options.data
    if data is None or not data.exists():
        return asked or list(DATASETS)
    paths = [data]
    if data.is_dir():
        paths = [path for dataset in DATASETS.values() for path in dataset.test.find(data)]
        if not paths:
            return asked or ["easy"]  # locating it says which files are missing
    held = [name for name in DATASETS if name in map(_named_subset, paths)]
    if not held and len(asked) != 1:
        raise InputError(
            f"{data}: its name does not say which ARC set this is. "
            "Add --subset easy or --subset challenge."
        )
    if held and (absent := [name for name in asked if name not in held]):
        raise InputError(
            f"{data}: this is the {held[0]} set, without the {absent[0]} one. "
            f"Use --subset {held[0]}, or other data."
        )
    return asked or held


def _named_subset(file: Path) -> str | None:
    names = (file.name.lower(), file.absolute().parent.name.lower())
    return next((subset for name in names for subset in DATASETS if subset in name), None)


def _items(files: Sequence[Path], subset: str) -> Iterator[Item]:
    found = ((place, _as_original(values)) for place, values in rows(files))
    for place, row in checked(_Row, found):
        labels = [choice.label for choice in row.question.choices]
        if row.answer not in labels:
            raise InputError(
                f'{place}: answerKey "{row.answer}" is not a choice. Use {", ".join(labels)}.'
            )
        yield Item(
            id=row.id,
            input=row.question.stem,
            choices=tuple(choice.text for choice in row.question.choices),
            target=LETTERS[labels.index(row.answer)],
            category=subset,
            origin=place,
        )


def _as_original(values: object) -> object:
    """The Hub keeps the choices beside the question, as two lists."""
    match values:
        case {"question": stem, "choices": {"text": [*texts], "label": [*labels]}, **others}:
            if len(texts) == len(labels):
                choices = [{"text": t, "label": k} for t, k in zip(texts, labels, strict=True)]
                return {**others, "question": {"stem": stem, "choices": choices}}
    return values
