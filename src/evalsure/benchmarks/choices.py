"""The fresh puzzles as multiple choice, which gives a prompt more formats and a confidence."""

import re
from random import Random

from evalsure.benchmarks import fresh
from evalsure.benchmarks.assembly import Mode, benchmark, by_letter
from evalsure.core.errors import InputError
from evalsure.core.hashing import digest
from evalsure.core.item import LETTERS, Item
from evalsure.core.task import Task
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import BY_LIKELIHOOD, Layout, lettered, rank

NAME = "fresh_choices"
_CHOICES = 4


def build(options: TaskOptions) -> Task:
    if options.shots:
        raise InputError(f"{NAME}: it shows no solved examples. Leave out --shots.")
    puzzles = fresh.build(options)
    layout = Layout(
        question=lambda item: f"Question: {lettered(str(item.input), item.choices)}\nAnswer:"
    )
    ranked = rank(layout, lambda item: LETTERS[: len(item.choices)])
    return benchmark(
        NAME,
        version="1",
        items=[*map(_with_choices, puzzles.iter_items())],
        modes=[Mode("likelihood", BY_LIKELIHOOD, ranked, ("choice",)), *by_letter()],
        details={key: puzzles.details[key] for key in ("seed", "subset")},
        published=False,
        generated=True,
    )


def _with_choices(item: Item) -> Item:
    rng, answer = Random(digest(NAME, item.input)), item.targets[0]
    others = [each for each in _rivals(item, rng) if each != answer]
    choices = [answer, *others[: _CHOICES - 1]]
    rng.shuffle(choices)
    changes = {"choices": tuple(choices), "target": LETTERS[choices.index(answer)]}
    return item.model_copy(update={**changes, "metadata": {"level": item.metadata["level"]}})


def _rivals(item: Item, rng: Random) -> list[str]:
    """Wrong answers that look like the right one, so that the choices alone give nothing away."""
    answer, pattern = item.targets[0], item.metadata["pattern"]
    if not isinstance(pattern, str):
        value = int(answer)
        # Steps of ten keep the last digit, which is far easier to work out than the rest.
        step = 10 if abs(value) >= 100 else 1
        lowest = value - step * rng.randrange(_CHOICES)
        lowest = max(lowest, 1) if value > 0 else lowest
        return [str(lowest + step * place) for place in range(_CHOICES)]
    if item.metadata["kind"] == "string":
        orders: dict[str, None] = {}
        while len(orders) < _CHOICES:
            orders["".join(rng.sample(answer, len(answer)))] = None
        return [*orders]
    named = [*dict.fromkeys(re.findall(rf"\b(?:{pattern})\b", str(item.input)))]
    return rng.sample(named, len(named))
