"""Which n-grams stand for each item, once the text that many items share is set aside."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evalsure.analysis.scores import Codes
from evalsure.core.item import Item
from evalsure.curation.overlap.overlap_words import Hashes, hashed, ngrams, words_of

_NONE = np.empty(0, np.uint64)
# In the name of a column that holds a worked or reference solution.
_SOLUTION = re.compile(
    r"solution|rationale|explanation|reasoning|working|worked|steps|proof|derivation|thought"
    r"|answer|reference|response|completion|output|(\b|_)(cot|code|program)(\b|_)",
    re.IGNORECASE,
)
_CALCULATION = re.compile(r"<<[^<>]*=[^<>]*>>")  # GSM8K's, which training sets often drop
_SHORTEST_SOLUTION = 5  # words; "return a + b" is in any corpus


@dataclass(frozen=True)
class Signature:
    """What is looked for, of one item."""

    grams: Hashes  # of the full length
    # The whole of its question or of a solution that has no n-gram of its own, with its length.
    short: dict[int, int]


def signatures(items: Sequence[Item], unit: Codes, n: int, shared: int) -> list[Signature]:
    """Boilerplate is what `shared` independent units have: a passage of one cluster is not."""
    parts = [[*_parts(item)] for item in items]
    texts = [[hashed(words_of(text)) for text, _ in own] for own in parts]
    grams = [[_grams(words, n) for words in own] for own in texts]
    common = _common([np.concatenate(own) for own in grams], unit, shared)
    shortest = ([least for _, least in own] for own in parts)
    found = [_signature(*own, common, n) for own in zip(texts, grams, shortest, strict=True)]
    stock = set(_common([np.array([*e.short], np.uint64) for e in found], unit, shared).tolist())
    return [Signature(e.grams, {h: e.short[h] for h in e.short.keys() - stock}) for e in found]


def solution_fields(item: Item) -> dict[str, str]:
    """By name. Steps that are given as a list are one text."""
    found = {}
    for name, value in item.metadata.items():
        steps = [s for s in (value if isinstance(value, list) else [value]) if isinstance(s, str)]
        if steps and _SOLUTION.search(name):
            found[name] = "\n".join(steps)
    return found


def among(values: Hashes, known: Hashes) -> NDArray[np.bool_]:
    """`known` is sorted."""
    if not len(known):
        return np.zeros(len(values), np.bool_)
    found: NDArray[np.bool_] = known.take(np.searchsorted(known, values), mode="clip") == values
    return found


def _parts(item: Item) -> Iterator[tuple[str, int | None]]:
    """Each text, and the fewest words for which it is looked for whole if it is short.

    Parts stay apart, since a copy may put labels between them.
    """
    if isinstance(item.input, str):
        asked = [item.input]
    else:
        asked = [turn.content for turn in reversed(item.input) if turn.role != "system"] or [""]
    yield asked[0], 1
    yield from ((text, None) for text in (*asked[1:], *item.choices))
    for text in (*(() if item.choices else item.targets), *solution_fields(item).values()):
        yield text, _SHORTEST_SOLUTION
        if (bare := _CALCULATION.sub("", text)) != text:
            yield bare, _SHORTEST_SOLUTION


def _grams(words: Hashes, n: int) -> Hashes:
    return [*ngrams(words, n)][-1] if len(words) >= n else _NONE


def _common(grams: Sequence[Hashes], unit: Codes, shared: int) -> Hashes:
    by_unit: dict[int, list[Hashes]] = {}
    for code, own in zip(unit.tolist(), grams, strict=True):
        by_unit.setdefault(code, []).append(own)
    once_each = np.concatenate([np.unique(np.concatenate(own)) for own in by_unit.values()])
    values, counts = np.unique(once_each, return_counts=True)
    return values[counts >= shared]


def _signature(
    texts: list[Hashes], grams: list[Hashes], shortest: list[int | None], common: Hashes, n: int
) -> Signature:
    whole, short = [_NONE], {}
    for words, own, least in zip(texts, grams, shortest, strict=True):
        runs = [*_own_runs(words, own, common, n)]
        whole += [own[start : end - n + 1] for start, end in runs if end - start >= n]
        start, end = max(runs, key=lambda run: run[1] - run[0], default=(0, 0))
        if least and least <= end - start < n:
            short[int(_grams(words[start:end], end - start)[0])] = end - start
    return Signature(np.unique(np.concatenate(whole)), short)


def _own_runs(words: Hashes, grams: Hashes, common: Hashes, n: int) -> Iterator[tuple[int, int]]:
    """The stretches that no boilerplate covers. An n-gram that is part boilerplate says little."""
    start = 0
    for at in np.flatnonzero(among(grams, common)).tolist() if len(grams) else ():
        if at > start:
            yield start, at
        start = at + n
    if start < len(words):
        yield start, len(words)
