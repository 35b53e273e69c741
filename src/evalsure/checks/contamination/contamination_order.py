"""Shards of items in their published order, against shuffles (Oren et al., arXiv:2310.17623)."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from random import Random

from evalsure.checks.recital import LEAD_IN, likelihoods
from evalsure.core.calls import as_text
from evalsure.core.errors import CallFailed
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.model import Caller
from evalsure.tasks.prompting import lettered

SHUFFLES = 9
# A fixed number. Filling shards to a length would tend to start each with a long item, and the
# published order would then differ from a shuffle for every model.
_SHARD = 8
_WORD = re.compile(r"\w+")

Orders = list[list[str]]  # the published one first


def grouped_by_cluster(items: Sequence[Item]) -> bool:
    return any(
        first.id == second.id or (first.cluster and first.cluster == second.cluster)
        for run in _by_category(items)
        for first, second in pairwise(run)
    )


def shards_of(items: Sequence[Item]) -> Iterator[list[str]]:
    """Within categories: benchmarks take their subjects in turn, or are sorted by them."""
    for run in _by_category(items):
        for start in range(0, len(run) - 1, _SHARD):
            yield [_text(item) for item in run[start : start + _SHARD]]


async def score_shard(model: Caller, texts: list[str]) -> tuple[list[float], list[float]]:
    """For each order, its log-likelihood, and how alike its neighbours are with no model.

    A shard that overflows the model's window is halved, and each half shuffled within itself.
    """
    orders = _orders(texts)
    try:
        joined = ["".join(f"\n\n{text}" for text in order) for order in orders]
        return await likelihoods(model, LEAD_IN, joined), [*map(_likeness, orders)]
    except CallFailed as error:
        if error.code != "prompt_too_long" or len(texts) < 4:
            raise
    middle = len(texts) // 2
    first, second = [await score_shard(model, half) for half in (texts[:middle], texts[middle:])]
    return _added(first[0], second[0]), _added(first[1], second[1])


def _by_category(items: Sequence[Item]) -> list[list[Item]]:
    runs = defaultdict(list)
    for item in items:
        runs[item.category].append(item)
    return [*runs.values()]


def _text(item: Item) -> str:
    question = as_text(item.input)
    if item.choices:
        question = lettered(question, item.choices)
    return f"Question: {question}" + "".join(f"\nAnswer: {each}" for each in item.targets[:1])


def _orders(texts: list[str]) -> Orders:
    """A shuffle may repeat the published order. Ruling that out would bias the test."""
    rng = Random(digest("orders", texts))
    return [texts, *(rng.sample(texts, len(texts)) for _ in range(SHUFFLES))]


def _likeness(order: Sequence[str]) -> float:
    """The share of words that neighbours have in common, summed."""
    words = [set(_WORD.findall(text.lower())) for text in order]
    return round(sum(len(a & b) / len(a | b) for a, b in pairwise(words)), 9)


def _added(first: list[float], second: list[float]) -> list[float]:
    return [a + b for a, b in zip(first, second, strict=True)]
