"""Dividing items into development and test, with related items on one side."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from evalsure.core.calls import as_messages
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.record import digest, seed_from
from evalsure.core.task import Split
from evalsure.core.twins import Codes
from evalsure.core.units import UnitFinder, codes_of, joined, linked, unit_row

SIMILARITY = 0.6
Groups = list[list[int]]  # of positions among the items

_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("dev", "development", "train", "val", "valid", "validation"), "dev"),
    "test": "test",
}


# A split keeps these together too, whatever their targets: there, joining too much costs little.
# Similarity is the Jaccard index of two texts' five-character pieces, estimated from 128 hashes.
_PIECE = 5
_HASHES = 128
# Texts that share a template crowd the same buckets, so each meets only this many neighbours in
# one. A true pair shares many bands, and needs to meet in only one of them.
_NEIGHBOURS = 4
_BATCH = 2**17  # characters, so that a batch stays in the processor's cache
_NOT_WORDS = re.compile(r"\W+")
_MIX = np.uint64(0x9E3779B97F4A7C15)


def split_of(item: Item) -> Split | None:
    if item.split and item.split.lower() not in _SPELLINGS:
        raise InputError(
            f'{item.place}: the split "{item.split:.60}" is neither dev nor test. Correct it, or '
            "draw new splits with `evalsure dataset split --fresh`."
        )
    return _SPELLINGS.get((item.split or "").lower())


def near_duplicates(items: Sequence[Item], similarity: float = SIMILARITY) -> Codes:
    return similar_groups([*map(_wording, items)], similarity)


def _wording(item: Item) -> str:
    """Neither another system message nor another order of choices makes a new question."""
    turns = (turn.content for turn in as_messages(item.input) if turn.role != "system")
    return " ".join([*turns, *sorted(item.choices)])


def related(items: Sequence[Item], similar: Codes) -> Groups:
    """Items that are `similar`, or that a run would count as one unit."""
    finder = UnitFinder()
    for at, item in enumerate(items):
        finder.add((item.id or f"\0{at}", *unit_row(item)[1:4], "test"))
    groups = defaultdict(list)
    for at, code in enumerate(joined(finder.units().unit, codes_of(similar)).tolist()):
        groups[code].append(at)
    return [*groups.values()]


def assign(
    items: Sequence[Item], groups: Groups, earlier: Sequence[Split | None], share: float, seed: int
) -> list[Split]:
    """Each item's split. `share` is aimed at within each arm and category.

    A group keeps its earlier side. One that has both goes to development: a test item whose
    relative may have been studied is no longer a test.
    """
    splits: list[Split] = ["test"] * len(items)
    developed: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    new = defaultdict(list)
    for group in groups:
        stratum = min((items[at].arm, items[at].category or "") for at in group)
        sizes[stratum] += len(group)
        sides = {earlier[at] for at in group}
        if "dev" in sides:
            _develop(splits, group)
            developed[stratum] += len(group)
        elif "test" not in sides:
            new[stratum].append(group)
    due = 0.0  # what rounding leaves over passes to the next stratum
    for stratum in sorted(new, key=lambda each: (each[0], digest(seed, each))):
        due += min(max(share * sizes[stratum] - developed[stratum], 0), sum(map(len, new[stratum])))
        drawn = sorted(new[stratum], key=lambda g: digest(seed, min(items[at].id for at in g)))
        for group in drawn:
            if due < len(group) / 2:
                break
            _develop(splits, group)
            due -= len(group)
    return splits


def _develop(splits: list[Split], group: Iterable[int]) -> None:
    for at in group:
        splits[at] = "dev"


def leaked(items: Sequence[Item], groups: Groups) -> list[Item]:
    """Test items that have a relative in the development split."""
    sides = [*map(split_of, items)]
    mixed = (group for group in groups if any(sides[at] == "dev" for at in group))
    return [items[at] for group in mixed for at in group if sides[at] == "test"]


def similar_groups(texts: Sequence[str], similarity: float) -> Codes:
    """A code for each text, equal for texts that a chain of near-duplicates links."""
    plain = [_plain(text) for text in texts]
    distinct = {text: number for number, text in enumerate(sorted(set(plain)))}
    signatures = np.concatenate([*map(_signatures, _batches([*distinct]))])
    bands = signatures.view("<u8")  # four hashes each
    groups = np.arange(len(distinct))
    for band in range(bands.shape[1]):
        order = np.lexsort((bands[:, band - 1], bands[:, band]))
        a = np.concatenate([order[:-step] for step in range(1, _NEIGHBOURS + 1)])
        b = np.concatenate([order[step:] for step in range(1, _NEIGHBOURS + 1)])
        met = (bands[a, band] == bands[b, band]) & (groups[a] != groups[b])
        a, b = a[met], b[met]
        alike = (signatures[a] == signatures[b]).sum(axis=1) >= similarity * _HASHES
        groups = linked(groups, a[alike], b[alike])
    return groups[[distinct[text] for text in plain]]


def _plain(text: str) -> str:
    words = _NOT_WORDS.sub(" ", unicodedata.normalize("NFKC", text).casefold()).strip()
    return (words or text).ljust(_PIECE)


def _batches(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    start = size = 0
    for end, text in enumerate(texts, 1):
        size += len(text)
        if size >= _BATCH or end == len(texts):
            yield texts[start:end]
            start, size = end, 0


def _signatures(texts: Sequence[str]) -> NDArray[np.uint16]:
    characters = np.frombuffer("".join(texts).encode("utf-32-le"), dtype="<u4")
    lengths = np.array([len(text) for text in texts])
    counts = lengths - (_PIECE - 1)
    firsts = np.cumsum(counts) - counts
    starts = np.arange(counts.sum()) + np.repeat(np.arange(len(texts)) * (_PIECE - 1), counts)
    mixed = np.zeros(len(starts), dtype=np.uint64)
    for offset in range(_PIECE):
        mixed = (mixed ^ (mixed >> np.uint64(29)) ^ characters[starts + offset]) * _MIX
    pieces = ((mixed ^ (mixed >> np.uint64(32))) * _MIX >> np.uint64(32)).astype(np.uint32)
    signatures = np.empty((len(texts), _HASHES), dtype="<u2")
    for n in range(_HASHES):
        # An odd multiplier permutes the 32-bit numbers. The low half of the least one is kept.
        permuted = pieces * np.uint32(2 * seed_from("minhash", n) + 1)
        signatures[:, n] = np.minimum.reduceat(permuted, firsts)
    return signatures
