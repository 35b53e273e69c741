"""Which n-grams stand for each item, once the text that many items share is set aside."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evalsure.analysis.overlap_words import Hashes, hashed, ngrams, words_of
from evalsure.analysis.sheet import Codes
from evalsure.core.item import Item

_NONE = np.empty(0, np.uint64)


@dataclass(frozen=True)
class Signature:
    """What is looked for, of one item."""

    grams: Hashes  # of the full length
    short: Hashes  # the whole of its question, where that has no n-gram of its own
    short_length: int


def signatures(items: Sequence[Item], unit: Codes, n: int, shared: int) -> list[Signature]:
    """Boilerplate is what `shared` independent units have: a passage of one cluster is not."""
    texts = [[hashed(words_of(text)) for text in _texts(item)] for item in items]
    grams = [[_grams(words, n) for words in own] for own in texts]
    common = _common([np.concatenate(own) for own in grams], unit, shared)
    found = [_signature(*own, common, n) for own in zip(texts, grams, strict=True)]
    stock = _common([each.short for each in found], unit, shared)
    return [Signature(e.grams, _NONE, 0) if among(e.short, stock).any() else e for e in found]


def among(values: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """`known` is sorted."""
    if not len(known):
        return np.zeros(len(values), np.bool_)
    found: NDArray[np.bool_] = known.take(np.searchsorted(known, values), mode="clip") == values
    return found


def _texts(item: Item) -> list[str]:
    """The question first. Parts stay apart, since a copy may put labels between them."""
    if isinstance(item.input, str):
        asked = [item.input]
    else:
        asked = [turn.content for turn in reversed(item.input) if turn.role != "system"] or [""]
    return [*asked, *(item.choices or item.targets)]


def _grams(words: Hashes, n: int) -> Hashes:
    return [*ngrams(words, n)][-1] if len(words) >= n else _NONE


def _common(grams: Sequence[Hashes], unit: Codes, shared: int) -> Hashes:
    by_unit: dict[int, list[Hashes]] = {}
    for code, own in zip(unit.tolist(), grams, strict=True):
        by_unit.setdefault(code, []).append(own)
    once_each = np.concatenate([np.unique(np.concatenate(own)) for own in by_unit.values()])
    values, counts = np.unique(once_each, return_counts=True)
    return values[counts >= shared]


def _signature(texts: list[Hashes], grams: list[Hashes], common: Hashes, n: int) -> Signature:
    runs = [[*_own_runs(*each, common, n)] for each in zip(texts, grams, strict=True)]
    whole = [
        own[start : end - n + 1]
        for own, spans in zip(grams, runs, strict=True)
        for start, end in spans
        if end - start >= n
    ]
    start, end = max(runs[0], key=lambda run: run[1] - run[0], default=(0, 0))
    length = end - start if end - start < n else 0
    short = _grams(texts[0][start:end], length) if length else _NONE
    return Signature(np.unique(np.concatenate([_NONE, *whole])), short, length)


def _own_runs(words: Hashes, grams: Hashes, common: Hashes, n: int) -> Iterator[tuple[int, int]]:
    """The stretches that no boilerplate covers. An n-gram that is part boilerplate says little."""
    start = 0
    for at in np.flatnonzero(among(grams, common)).tolist() if len(grams) else ():
        if at > start:
            yield start, at
        start = at + n
    if start < len(words):
        yield start, len(words)
