"""Does a model give the same answer to a fact, however it is put?"""

from itertools import combinations
from random import Random
from statistics import fmean

import numpy as np

from evalsure.checks.knowledge.task import (
    LIFT_RANGE,
    Floats,
    Question,
    output_of,
    recall,
    scorer_of,
    task_of,
)
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.task import Task
from evalsure.core.trial import Output
from evalsure.tasks.options import TaskOptions

_NO_ENTROPY = 1e-12  # zero, but for rounding


def build(options: TaskOptions) -> Task:
    rates = ("accuracy", "answer_probability", "agreement", "consistency")
    scorers = (scorer_of("consensus"), scorer_of("lift", LIFT_RANGE), *map(scorer_of, rates))
    return task_of("consistency", options, _play, scorers, paraphrases=True)


async def _play(item: Item, models: Models, rng: Random) -> Output:
    templates = Question.model_validate(item.metadata).templates
    found = await recall(item, templates, models)
    phrasings = found.phrasings(["anchor", *["paraphrase"] * (len(templates) - 1)])
    favourite = _normalised(found.logprobs).mean(0).argmax()
    divergence = fmean(each.divergence for each in phrasings[1:])
    entropy = found.next_tokens[0].entropy
    scores = {
        "consensus": float(_normalised(found.lifts).mean(0).max()),
        "lift": float(found.lifts[:, favourite].mean()),
        "accuracy": fmean(each.right for each in phrasings),
        "answer_probability": fmean(each.answer_probability for each in phrasings),
        # After ParaRel (Elazar et al., 2021).
        "agreement": fmean(one == other for one, other in combinations(found.best, 2)),
        # Aquin's. Dividing by the entropy rewards a model that has no idea.
        "consistency": 1 - divergence / entropy if entropy > _NO_ENTROPY else None,
    }
    return output_of(phrasings, scores)


def _normalised(logs: Floats) -> Floats:
    """From logarithms to shares of each row."""
    weights = np.exp(logs - logs.max(1, keepdims=True))
    shares: Floats = weights / weights.sum(1, keepdims=True)
    return shares
