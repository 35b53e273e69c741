"""The steps that the benchmarks share: options, solved examples and the chain of fallbacks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

from pydantic import JsonValue

from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.model import Capability
from evalsure.core.task import Play, ScorerLike, Task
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
