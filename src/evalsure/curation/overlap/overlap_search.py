"""One pass over a corpus, for the first place of each n-gram that is wanted."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from evalsure.analysis.scores import Codes
from evalsure.curation.overlap.corpus import PIECE, Piece
from evalsure.curation.overlap.overlap_index import among
from evalsure.curation.overlap.overlap_words import Hashes, hashed, ngrams, spans_of, words_of

_SIEVE_SHIFT = np.uint64(40)  # leaves 24 bits
_EDGE = 2  # words at a cut may be halves of words, or of JSON escapes
_QUOTED = 400  # characters


class Match(NamedTuple):
    place: str
    text: str


def search(pieces: Iterable[Piece], wanted: Mapping[int, Hashes]) -> dict[int, Match]:
    """`wanted` has sorted hashes by their length in words. Memory depends on them alone."""
    waiting = dict(wanted)
    # Nearly every n-gram of the corpus is turned away by one look at this table.
    sieve = np.zeros(2 ** (64 - int(_SIEVE_SHIFT)), np.bool_)
    for hashes in wanted.values():
        sieve[hashes >> _SIEVE_SHIFT] = True
    found: dict[int, Match] = {}
    for pieces_read in _batches(pieces):
        batch = _Batch(pieces_read)
        for length, grams in enumerate(ngrams(batch.words, max(wanted)), 1):
            if length not in waiting:
                continue
            hits = np.flatnonzero(sieve[grams >> _SIEVE_SHIFT])
            hits = hits[among(grams[hits], waiting[length])]
            if not len(hits):
                continue
            for run in np.split(hits, np.flatnonzero(np.diff(hits) > 1) + 1):
                if new := [gram for gram in grams[run].tolist() if gram not in found]:
                    found |= dict.fromkeys(new, batch.match(run, length))
            waiting[length] = waiting[length][~among(waiting[length], np.unique(grams[hits]))]
    return found


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.text) + 16
        if size >= PIECE:
            yield batch
            batch, size = [], 0
    yield batch


class _Batch:
    """The words of several pieces in one array. A blank after each keeps matches within it."""

    def __init__(self, pieces: list[Piece]) -> None:
        self._pieces = pieces
        self._spans: dict[int, list[tuple[int, int]]] = {}
        words: list[str] = []
        sizes = []
        for piece in pieces:
            own = words_of(piece.text)
            words += own[_EDGE * piece.cut_before : -_EDGE if piece.cut_after else None]
            words.append(" ")
            sizes.append(len(words))
        self._starts = [0, *sizes]
        self.words = hashed(words)

    def match(self, run: Codes, length: int) -> Match:
        at = bisect_right(self._starts, int(run[0])) - 1
        piece = self._pieces[at]
        if at not in self._spans:
            self._spans[at] = spans_of(piece.text)[_EDGE * piece.cut_before :]
        spans, first = self._spans[at], int(run[0]) - self._starts[at]
        start, end = spans[first][0], spans[first + len(run) + length - 2][1]
        text = piece.text[start : min(end, start + _QUOTED)] + "…" * (end > start + _QUOTED)
        return Match(piece.place(start), " ".join(text.split()))
