"""Where does a model's knowledge end: which facts does it keep when the prompt is damaged?"""

import math
from collections.abc import Sequence
from functools import partial
from random import Random

import numpy as np

from evalsure.checks.knowledge.knowledge import KNOWN
from evalsure.checks.knowledge.task import (
    LIFT_RANGE,
    Floats,
    Question,
    output_of,
    recall,
    scorer_of,
    task_of,
)
from evalsure.checks.knowledge.tasks_facts import SLOT
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.task import Task
from evalsure.core.trial import Output
from evalsure.tasks.options import TaskOptions

_SHUFFLES = 200  # tries at an order that is new


def build(options: TaskOptions) -> Task:
    rates = ("accuracy", "known", "robustness")
    scorers = (scorer_of("corrupted_lift", LIFT_RANGE), *map(scorer_of, rates))
    return task_of("boundary", options, partial(_play, options.seed), scorers, paraphrases=False)


def corruptions(template: str, seed: int) -> tuple[dict[str, str], dict[str, str]]:
    """By name: the corrupted templates, and why any other was skipped.

    The subject counts as one word, so it stays whole and the controls are corrupted alike.
    """
    words = template.split()
    size = max(3, math.ceil(len(words) / 2))
    head, tail = words[:-size], words[-size:]
    tried = {
        "shuffle tail": head + _shuffled(tail, Random(digest(template, seed))),
        "reverse tail": head + tail[::-1],
        "drop last word": words[:-1],
        "repeat last word": words + words[-1:],
    }
    kept, skipped = {}, {}
    for name, corrupted in tried.items():
        if corrupted == words:
            skipped[name] = "the tail has no other order"
        elif SLOT not in (text := " ".join(corrupted)):
            skipped[name] = "it deletes the subject"
        else:
            kept[name] = text
    return kept, skipped


def _shuffled(tail: Sequence[str], rng: Random) -> list[str]:
    """An order other than this one and its reverse, or this one if there is none."""
    orders = (rng.sample(tail, len(tail)) for _ in range(_SHUFFLES))
    return next((order for order in orders if [*tail] not in (order, order[::-1])), [*tail])


async def _play(seed: int, item: Item, models: Models, rng: Random) -> Output:
    anchor = Question.model_validate(item.metadata).templates[0]
    corrupted, skipped = corruptions(anchor, seed)
    found = await recall(item, [anchor, *corrupted.values()], models)
    phrasings, best = found.phrasings(["anchor", *corrupted]), found.best[0]
    scores: dict[str, float | None] = {
        "corrupted_lift": float(found.lifts[1:, best].mean()),
        "accuracy": float(phrasings[0].right),
        "known": float(bool(item.targets) and phrasings[0].answer_probability >= KNOWN),
        "robustness": _robustness(found.logprobs[:, found.answer]),
        # It needs no answer, so it is the one that compares real subjects with invented ones.
        "candidate_robustness": _robustness(found.logprobs[:, best]),
    }
    return output_of(phrasings, scores, skipped)


def _robustness(logprobs: Floats) -> float:
    """Aquin's 1 − mean drop / clean probability. A rise is no drop, and offsets none."""
    return float(np.exp(np.minimum(logprobs[1:] - logprobs[0], 0)).mean())
