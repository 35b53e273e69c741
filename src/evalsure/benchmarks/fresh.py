"""Reasoning puzzles generated from a seed, which no model can have memorised."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

from evalsure.benchmarks.grading import ACCURACY
from evalsure.benchmarks.puzzles import CATEGORIES, LEVELS
from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError, suggestion
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.task import Task
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import CHAT, COMPLETION, Examples, Layout, generate

DEFAULT_ITEMS = 120
_PLAIN_TEXT_SHOTS = 3  # a base model learns the format from these
_MOST_SHOTS = 100


def build(options: TaskOptions) -> Task:
    categories = _categories(options)
    chat_shots = options.shots or 0
    text_shots = _PLAIN_TEXT_SHOTS if options.shots is None else options.shots

    def items() -> Iterator[Item]:
        for position in range(options.limit or DEFAULT_ITEMS):
            index, turn = divmod(position, len(categories))
            yield _item(options.seed, categories[turn], index)

    chat = Layout(
        question=lambda item: (
            f"{item.input}\n\nWork it out briefly, then finish with "
            f'"Answer:" and the {item.metadata["kind"]}.'
        ),
        answer=lambda item: f"Answer: {item.target}",
        examples=_examples(options.seed, categories, chat_shots),
    )
    text = Layout(
        question=lambda item: f"Question: {item.input}\nAnswer:",
        examples=_examples(options.seed, categories, text_shots),
    )
    task = Task(
        name="fresh",
        version="1",
        items=items,
        scorers=(ACCURACY,),
        play=generate(chat.messages, Sampling()),
        needs=("chat",),
        protocol=CHAT,
        details={"seed": options.seed, "subset": list(categories), "shots": chat_shots},
        _limited=True,
    )
    fallback = replace(
        task,
        play=generate(text.text, Sampling(stop=("\n",)).expecting(32)),
        needs=("text",),
        protocol=COMPLETION,
        details={**task.details, "shots": text_shots},
    )
    return replace(task, fallback=fallback)


def _categories(options: TaskOptions) -> list[str]:
    options.refuse("data", because="fresh: its items are generated, not read")
    if (options.shots or 0) > _MOST_SHOTS:
        raise InputError(f"fresh: --shots {options.shots} is too many. Use at most {_MOST_SHOTS}.")
    for name in options.subset:
        if name not in CATEGORIES:
            raise InputError(f'fresh: no category "{name}". {suggestion(name, CATEGORIES)}')
    return [name for name in CATEGORIES if name in (options.subset or CATEGORIES)]


def _examples(seed: int, categories: Sequence[str], shots: int) -> Examples:
    """Short puzzles of the item's category, from a stream that no item is drawn from."""
    solved: dict[str | None, list[Item]] = {
        category: [_item(seed, category, -1 - shot, LEVELS[:3]) for shot in range(shots)]
        for category in categories
    }
    return lambda item: solved[item.category]


def _item(seed: int, category: str, index: int, levels: Sequence[int] = LEVELS) -> Item:
    rng = Random(digest("fresh", seed, category, index))
    level = rng.choice(levels)
    puzzle = CATEGORIES[category](rng, level)
    return Item(
        id=f"{category}-{seed}-{index}",
        input=puzzle.question,
        target=puzzle.answer,
        category=category,
        metadata={"level": level, "kind": puzzle.kind, "pattern": puzzle.pattern},
    )
