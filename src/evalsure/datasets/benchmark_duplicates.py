"""Finding texts that overlap, without comparing all pairs: MinHash with banding (Broder, 1997).

A split keeps these together too, whatever their targets: there, joining too much costs little.
Similarity is the Jaccard index of two texts' five-character pieces, estimated from 128 hashes.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from evalsure.core.hashing import seed_from
from evalsure.core.twins import Codes as Codes
from evalsure.core.units import linked

_PIECE = 5
_HASHES = 128
# Texts that share a template crowd the same buckets, so each meets only this many neighbours in
# one. A true pair shares many bands, and needs to meet in only one of them.
_NEIGHBOURS = 4
_BATCH = 2**17  # characters, so that a batch stays in the processor's cache
_NOT_WORDS = re.compile(r"\W+")
_MIX = np.uint64(0x9E3779B97F4A7C15)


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
