"""Which of a task's items have their text in a corpus."""

import re
import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray
from pydantic import Field

from evalsure.analysis.estimates import Estimate
from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.scored import row_of
from evalsure.analysis.scores import build_table
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.item import Item
from evalsure.core.record import Record, Text
from evalsure.core.selection import Selection
from evalsure.core.twins import Codes
from evalsure.core.wording import counted
from evalsure.curation.items import share_of
from evalsure.curation.overlap.corpus import PIECE, Corpus, Piece

_NONE = np.empty(0, np.uint64)
# In the name of a column that holds a worked or reference solution.
_SOLUTION = re.compile(
    r"solution|rationale|explanation|reasoning|working|worked|steps|proof|derivation|thought"
    r"|answer|reference|response|completion|output|(\b|_)(cot|code|program)(\b|_)",
    re.IGNORECASE,
)
_CALCULATION = re.compile(r"<<[^<>]*=[^<>]*>>")  # GSM8K's, which training sets often drop
_SHORTEST_SOLUTION = 5  # words; "return a + b" is in any corpus

_SIEVE_SHIFT = np.uint64(40)  # leaves 24 bits
_EDGE = 2  # words at a cut may be halves of words, or of JSON escapes
_QUOTED = 400  # characters

Hashes = NDArray[np.uint64]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ーｰ"
_LETTER = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]]"
_INVISIBLE = "\u00ad\u200b\u200c\u200d\u2060\ufeff"
# In a script that is written without spaces, each character stands for a word.
_WORD = regex.compile(
    rf"(?V1){_LETTER}[a-zA-Z0-9]*+[{_LETTER}\p{{M}}{_INVISIBLE}]*+|[\p{{L}}\p{{N}}][\p{{M}}ﾞﾟ]*+"
)
_DROPPED = regex.compile(f"[{_INVISIBLE}]")
_ASCII_WORDS = {code: chr(code).lower() if chr(code).isalnum() else " " for code in range(128)}
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class OverlapOptions(IntervalOptions):
    ngram: int = Field(default=13, ge=2, le=100)
    boilerplate: int = Field(default=5, ge=2)


class ItemOverlap(Record):
    id: str
    category: str | None
    # "weak" is a match of a whole question or solution that is shorter than n.
    # "unknown" was not found, but could be in a file that was not read.
    status: Literal["overlap", "weak", "not_found", "unknown", "unchecked"]
    ngrams: int  # of the full length, without boilerplate
    ngrams_found: int
    place: Text | None
    text: Text | None  # as the corpus has it


@dataclass(frozen=True)
class OverlapFindings:
    estimates: list[Estimate]  # among the items with an n-gram, then those with a short text
    counts: dict[str, tuple[int, int]]  # by estimate: the items found, of those looked for
    items: list[ItemOverlap]
    solutions: list[str]  # the fields that were looked for as reference solutions
    warnings: list[Notice]

    @property
    def matches(self) -> list[ItemOverlap]:
        """The most fully copied first."""
        found = (each for each in self.items if each.place)
        return sorted(found, key=lambda each: -each.ngrams_found / max(each.ngrams, 1))


def find_overlap(
    task: str, items: Sequence[Item], corpus: Corpus, options: OverlapOptions
) -> OverlapFindings:
    unit = build_table((row_of(item, (), Selection()) for item in items), ()).unit
    sought = signatures(items, unit, options.ngram, options.boilerplate)
    if not (wanted := _by_length(sought, options.ngram)):
        raise InputError(f"{task}: no item has words of its own to look for. Raise --boilerplate.")
    found = search(corpus, wanted)
    if not corpus.characters:
        raise InputError(f"{corpus.paths[0]}: there is no text in the corpus. Check the path.")
    results = [_result(*each, found, corpus) for each in zip(items, sought, strict=True)]
    setup = Setup(system="corpus", task=task, measures=())
    parts = {
        "overlap": [(each.ngrams > 0, each.ngrams_found > 0) for each in results],
        "weak_overlap": [(bool(e.short), any(h in found for h in e.short)) for e in sought],
    }
    estimates, counts = [], {}
    for name, (rows, hits) in ((name, np.array(marks).T) for name, marks in parts.items()):
        if not rows.any():
            continue
        marks = np.where(hits[rows], 1.0, np.nan if corpus.unread else 0.0)
        share = share_of(name, marks, unit[rows], setup, options)
        # Only the matches are then certain, and a mean of those alone is no share.
        estimates.append(share.model_copy(update={"value": None}) if share.unscored else share)
        counts[name] = int(hits.sum()), int(rows.sum())
    solutions = [*dict.fromkeys(name for item in items for name in solution_fields(item))]
    warnings = [*_warnings(results, corpus, options.ngram)]
    return OverlapFindings(estimates, counts, results, solutions, warnings)


@dataclass(frozen=True)
class Signature:
    """What is looked for, of one item."""

    grams: Hashes  # of the full length
    # The whole of its question or of a solution that has no n-gram of its own, with its length.
    short: dict[int, int]


def _by_length(sought: Sequence[Signature], n: int) -> dict[int, Hashes]:
    parts = defaultdict(list)
    for each in sought:
        parts[n].append(each.grams)
        for whole, length in each.short.items():
            parts[length].append(np.array([whole], np.uint64))
    joined = {length: np.unique(np.concatenate(own)) for length, own in parts.items()}
    return {length: hashes for length, hashes in joined.items() if len(hashes)}


class Match(NamedTuple):
    place: str
    text: str


def _result(
    item: Item, sought: Signature, found: Mapping[int, Match], corpus: Corpus
) -> ItemOverlap:
    whole, short = (
        Counter(found[gram] for gram in grams if gram in found)
        for grams in (sought.grams.tolist(), sought.short)
    )
    best = max(sorted(whole or short), key=whole.__getitem__, default=None)
    absent = "unknown" if corpus.unread else "not_found"
    checked = len(sought.grams) or sought.short
    return ItemOverlap(
        id=item.id,
        category=item.category,
        status="overlap" if whole else "weak" if short else absent if checked else "unchecked",
        ngrams=len(sought.grams),
        ngrams_found=whole.total(),
        place=best.place if best else None,
        text=best.text if best else None,
    )


def _warnings(results: Sequence[ItemOverlap], corpus: Corpus, n: int) -> Iterator[Notice]:
    unchecked = sum(each.status == "unchecked" for each in results)
    if short := sum(not each.ngrams for each in results) - unchecked:
        message = (
            f"{counted(short, 'item has', 'items have')} fewer than {n} words in a row that are "
            "not boilerplate. Each was looked for whole. Short text recurs by chance, so "
            "such a match is weak evidence."
        )
        yield Notice(code="short_items", message=message)
    if unchecked:
        message = (
            f"{counted(unchecked, 'item was', 'items were')} not looked for, having only text "
            "that many others share, or no words. Raise --boilerplate to include shared text."
        )
        yield Notice(code="unchecked_items", message=message)
    for code, files, cause in (
        ("files_skipped", corpus.skipped, "not searched, as not text, JSON Lines or Parquet"),
        ("files_garbled", corpus.garbled, "not all UTF-8, so matches may have been missed"),
        ("items_in_corpus", corpus.of_items, "the source of the items, which match themselves"),
    ):
        if files:
            listed = ", ".join(files[:3]) + ", …" * (len(files) > 3)
            message = f"{counted(len(files), 'file was', 'files were')} {cause}: {listed}."
            yield Notice(code=code, message=message)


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


def words_of(text: str) -> list[str]:
    """One for each of `spans_of`."""
    if text.isascii():
        return text.translate(_ASCII_WORDS).split()
    together = _DROPPED.sub("", "\0".join(_WORD.findall(text)))
    return unicodedata.normalize("NFKC", together).casefold().split("\0") if together else []


def spans_of(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer(text)]


def hashed(words: list[str]) -> Hashes:
    """These hold within one process only."""
    return np.fromiter(map(hash, words), np.int64, len(words)).view(np.uint64)


def ngrams(words: Hashes, longest: int) -> Iterator[Hashes]:
    """For each length from 1, the hash of the n-gram that starts at each word."""
    grams = words
    yield grams
    for length in range(1, longest):
        grams = grams[:-1] * _MULTIPLIER + words[length:]
        yield grams
