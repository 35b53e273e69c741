"""MMLU: exam questions with four choices, in 57 subjects."""

import re
from collections import defaultdict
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
    interleaved,
    rows,
    solved_examples,
)
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import LETTERS, Item, Label
from evalsure.core.task import Task
from evalsure.files.table import read_table
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import BY_LIKELIHOOD, Examples, Layout, lettered, rank

SUBJECTS = 57
_CHOICES = tuple("ABCD")

DATASET = Dataset(
    repo="cais/mmlu",
    test=Split(
        "all/test-00000-of-00001.parquet",
        ("test/*_test.csv", "*_test.csv", "data/test/*_test.csv", "*/test-*.parquet"),
    ),
    train=Split(
        "all/dev-00000-of-00001.parquet",
        ("dev/*_dev.csv", "*_dev.csv", "data/dev/*_dev.csv", "*/dev-*.parquet", "../dev/*_dev.csv"),
    ),
    several_files=True,
)


class _Row(Fields):
    subject: str = Field(min_length=1)
    question: str
    choices: tuple[Label, ...] = Field(min_length=4, max_length=4)
    answer: int = Field(ge=0, le=3)


def build(options: TaskOptions) -> Task:
    shots = options.shots or 0
    source = DATASET.locate(options.data, shots)
    tests = _by_subject(source.test, options.subset)
    for name in options.subset:
        if name not in tests:
            known = suggestion(name, _by_subject(source.test, ()), most=SUBJECTS)
            raise InputError(f'{source.details["data"]}: no MMLU subject "{name}". {known}')
    dev = _by_subject(source.train, list(tests))
    examples: dict[str | None, Examples] = {}
    warnings: dict[str, str] = {}
    for subject, items in tests.items():
        examples[subject], caveats = solved_examples(
            dev.get(subject, ()), items, shots, f"mmlu {subject}"
        )
        warnings |= caveats
    if not options.subset and len(tests) < SUBJECTS:
        warnings["missing_subjects"] = (
            f"The data holds {len(tests)} of MMLU's {SUBJECTS} subjects, so the overall score "
            "does not compare with published ones."
        )
    layout = Layout(
        preamble=lambda item: (
            "The following are multiple choice questions (with answers) about "
            f"{str(item.category).replace('_', ' ')}.\n\n"
        ),
        question=lambda item: f"{lettered(str(item.input), item.choices)}\nAnswer:",
        examples=lambda item: examples[item.category](item),
    )
    return benchmark(
        "mmlu",
        version="1",
        items=interleaved(tests.values()),
        modes=[
            Mode("likelihood", BY_LIKELIHOOD, rank(layout, lambda item: _CHOICES), ("choice",)),
            *by_letter(layout.examples),
        ],
        details={**source.details, "subset": [*sorted(set(options.subset))], "shots": shots},
        warnings=warnings,
    )


def _by_subject(files: Sequence[Path], wanted: Sequence[str]) -> dict[str, list[Item]]:
    found: dict[str, list[Item]] = defaultdict(list)
    for file in files:
        original = ".csv" in file.suffixes
        for place, row in checked(_Row, _original_rows(file, wanted) if original else rows([file])):
            if wanted and row.subject not in wanted:
                continue
            items = found[row.subject]
            item = Item(
                id=f"{row.subject}-{len(items)}",
                input=row.question.strip(),
                choices=row.choices,
                target=LETTERS[row.answer],
                category=row.subject,
                origin=place,
            )
            items.append(item)
    return dict(sorted(found.items()))


def _original_rows(file: Path, wanted: Sequence[str]) -> Iterator[tuple[str, object]]:
    """The authors' files have no header, and only their names give the subject."""
    subject = re.sub(r"(_(test|dev|val))?\.csv.*", "", file.name)
    if wanted and subject not in wanted:
        return
    for row in read_table(file, header=False):
        cells = list(row.values.values())
        if len(cells) != 6:
            raise InputError(
                f"{row.place}: the row has {len(cells)} cells. MMLU's files have six and no "
                "header: a question, four choices and a letter. Correct the row, or --data."
            )
        question, *choices, letter = cells
        if letter not in _CHOICES:
            raise InputError(f'{row.place}: the answer "{letter!s:.40}" is not a choice. Use A-D.')
        values = {"question": question, "choices": choices, "answer": _CHOICES.index(letter)}
        yield row.place, {"subject": subject, **values}
