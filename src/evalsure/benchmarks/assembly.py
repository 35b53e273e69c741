"""What the benchmarks share: finding their rows, options, solved examples and fallbacks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import TypeVar

from pydantic import ConfigDict, JsonValue, ValidationError

from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.model import Capability
from evalsure.core.record import Record, describe_invalid
from evalsure.core.task import Play, ScorerLike, Task
from evalsure.files.hub import download
from evalsure.files.rows import name_key
from evalsure.files.table import read_table
from evalsure.tasks.prompting import (
    CHAT,
    COMPLETION,
    FROM_TEXT,
    Examples,
    Layout,
    ask_for_letter,
    first_examples,
    generate,
    lettered,
)


@dataclass(frozen=True)
class Mode:
    """One way to run a benchmark, for models that have `needs`."""

    needs: Capability
    protocol: str
    play: Play
    scorers: Sequence[ScorerLike]


def benchmark(
    name: str,
    *,
    version: str,
    items: Sequence[Item],
    modes: Sequence[Mode],
    details: dict[str, JsonValue],
    warnings: dict[str, str] | None = None,
    published: bool = True,
    generated: bool = False,
) -> Task:
    """The task in its first mode, falling back to each of the others in turn."""
    if not items:
        raise InputError(f"{details['data']}: there are no {name} items in it. Check --data.")
    common = Task(
        name=name,
        version=version,
        items=items,
        published=published,
        details=details,
        warnings=warnings or {},
        _limited=generated,
    )

    def task(mode: Mode, *others: Mode) -> Task:
        return replace(
            common,
            needs=(mode.needs,),
            protocol=mode.protocol,
            play=mode.play,
            scorers=mode.scorers,
            fallback=task(*others) if others else None,
        )

    return task(*modes)


def by_letter(
    examples: Examples = lambda item: (), question: Callable[[Item], str] = lambda i: str(i.input)
) -> list[Mode]:
    """Multiple choice for models that give no log-likelihoods."""
    chat = Layout(
        question=lambda item: ask_for_letter(question(item), item.choices), examples=examples
    )
    text = Layout(
        question=lambda item: f"{lettered(question(item), item.choices)}\nAnswer:",
        examples=examples,
    )
    # A chat model may reason before it answers.
    reply = generate(chat.messages, Sampling().expecting(1024))
    line = generate(text.text, Sampling(stop=("\n",)).expecting(32))
    return [
        Mode("chat", f"{FROM_TEXT}, {CHAT}", reply, ("choice",)),
        Mode("text", f"{FROM_TEXT}, {COMPLETION}", line, ("choice",)),
    ]


def solved_examples(
    train: Iterable[Item], test: Sequence[Item], shots: int, name: str
) -> tuple[Examples, dict[str, str]]:
    """The first training rows, then test rows if those run out; and the warning for that."""
    train = iter(train)
    first = list(islice(train, shots))
    unrelated = first_examples(chain(first, train, test), shots, name)
    enough = len(first) == shots
    prompts = {example.prompt_hash for example in first}
    clusters = {example.cluster for example in first} - {None}

    def examples(item: Item) -> Sequence[Item]:
        # Where they give nothing away, the rows stand as published: MMLU has one of them twice.
        if not shots or (
            enough and item.cluster not in clusters and item.prompt_hash not in prompts
        ):
            return first
        return unrelated(item)

    for item in test:
        examples(item)  # too few are refused now, not in the middle of the run
    if enough:
        return examples, {}
    return examples, {
        "examples_from_test": (
            f"The data has fewer than {shots} training rows to show as examples, so other test "
            "rows are shown. An item is never its own example."
        )
    }


def interleaved(groups: Iterable[Sequence[Item]]) -> list[Item]:
    """One item from each group in turn, so that the first few spread over all of them."""
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


class Fields(Record):
    """The fields of a row that a benchmark reads. Published files have others besides."""

    model_config = ConfigDict(extra="ignore")


F = TypeVar("F", bound=Fields)


@dataclass(frozen=True)
class Split:
    hub: str  # its file in the Hub repository
    # What its files are called in a folder. The first pattern with a match decides.
    patterns: tuple[str, ...] = ()

    def find(self, folder: Path) -> tuple[Path, ...]:
        for pattern in (self.hub, Path(self.hub).name, *self.patterns):
            if found := sorted(path for path in folder.glob(pattern) if path.is_file()):
                return tuple(found)
        return ()


@dataclass(frozen=True)
class BenchmarkFiles:
    test: tuple[Path, ...]
    train: tuple[Path, ...]  # for solved examples; empty if none are wanted or found
    details: dict[str, JsonValue]


@dataclass(frozen=True, kw_only=True)
class Dataset:
    repo: str
    test: Split
    train: Split | None = None
    several_files: bool = False  # whether a split may be spread over files

    def locate(self, data: Path | None, shots: int = 0) -> BenchmarkFiles:
        train = self.train if shots else None
        details: dict[str, JsonValue]
        if data is None:
            snapshot = download(self.repo, [split.hub for split in (self.test, train) if split])
            folder, tests = snapshot.folder, self.test.find(snapshot.folder)
            details = {"data": self.repo, "revision": snapshot.revision}
        elif data.is_dir():
            folder, tests = data, self._test_files(data)
            details = {"data": data.resolve().name}
        elif data.exists():
            folder, tests = data.parent, (data,)
            details = {"data": data.name}
        else:
            raise InputError(f"{data}: no such file or folder. Check the path after --data.")
        return BenchmarkFiles(tests, train.find(folder) if train else (), details)

    def _test_files(self, folder: Path) -> tuple[Path, ...]:
        found = self.test.find(folder)
        if not found:
            names = " or ".join((*self.test.patterns[:1], self.test.hub))
            raise InputError(
                f"{folder}: there is no {names} here. Give the file itself with --data."
            )
        if len(found) > 1 and not self.several_files:
            raise InputError(
                f"{folder}: both {found[0].name} and {found[1].name} could be the items. "
                "Give one of them with --data."
            )
        return found


def rows(files: Sequence[Path]) -> Iterator[tuple[str, object]]:
    """The place and the values of each row."""
    for file in files:
        for row in read_table(file):
            yield row.place, row.values


def checked(fields: type[F], found: Iterable[tuple[str, object]]) -> Iterator[tuple[str, F]]:
    names = [field.alias or name for name, field in fields.model_fields.items()]
    spelling = {name_key(name): name for name in names}
    for place, values in found:
        if isinstance(values, dict) and not values.keys() >= {*names}:
            values = {spelling.get(name_key(key), key): value for key, value in values.items()}
        try:
            yield place, fields.model_validate(values)
        except ValidationError as error:
            raise InputError(
                f"{place}: {describe_invalid(error)} If this file is not the benchmark's own, "
                "correct --data."
            ) from None
