"""Finding prompts that are retyped or lightly reworded, without comparing all pairs.

Overlap of text cannot tell a rewording from another filling of one template, so what counts is
the kind of difference. Twins have the same answer, numbers and symbols, and their other words

1. are the same, but for typos and for words that carry no content; or
2. are those of a distinctive prompt, with a few added; or
3. mostly agree, as do those that go with no other answer, where few prompts have this answer.
"""

import re
import string
import unicodedata
from array import array
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.int64]
Flags = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Links = tuple[Codes, Codes]

# Words of asking and of politeness, which a rewording adds or swaps freely.
_FILLERS = frozenset(
    b"a an the of is are do does can could would you me i id im what whats which please kindly pls "
    b"tell know say give let ask asking asked question q answer reply respond help need want like "
    b"wonder wondering curious just so ok okay well um hi hey hello thanks thank sorry excuse "
    b"quick quickly brief briefly concise concisely simply really actually basically exactly "
    b"precisely again possible".split()
)
# A prompt that differs in one of these asks something else.
_DECISIVE = frozenset(
    b"zero two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    b"sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety "
    b"hundred thousand million plus minus times".split()
)
_ADDED = 4  # the most words that a rewording puts before a prompt, or after it
_MOST_ADDITIONS = 30  # a prompt that more than this many extend is a bare template
_RARE = 10  # one prompt in this many, or fewer
_FEW = 12  # this many prompts are rare in any suite
_TYPO = 3  # a word is spelt rightly this many times as often as in any one wrong way
_MIX = np.uint64(0x9E3779B97F4A7C15)

_PUNCTUATION = b".,;:!?\"'-"
_SPACE = string.whitespace.encode()
_LETTERS = string.ascii_lowercase.encode() + bytes(range(128, 256))
_DIGITS = string.digits.encode()
_SYMBOLS = bytes(set(range(1, 128)) - {*_PUNCTUATION, *_SPACE, *_LETTERS, *_DIGITS})
# Control characters, which are symbols here, stand for punctuation that carries meaning.
_MEANT = np.frombuffer(bytes.maketrans(_PUNCTUATION, bytes(range(14, 23))), dtype=np.uint8)
# Braces, a backtick or backslash, ==, a call, or an indent: case and layout then carry meaning.
_CODE = re.compile(r"[{}`\\=(\n](?:(?<=[{}`\\])|(?<===)|(?<=\w\()|(?<=\n)(?:\t| {2}))")
_NOT_ASCII = re.compile(r"[^\0-\x7f]+")
_BLANKED = _PUNCTUATION + _SYMBOLS + _SPACE
_WORDS = bytes.maketrans(_BLANKED + b"\0\n", b" " * len(_BLANKED) + b"\n\t")
_NUMBERS = bytes.maketrans(_LETTERS + _BLANKED, b" " * len(_LETTERS + _BLANKED))
_ASIDE = re.compile(rb"\((?<![^ \0]\()([a-z][a-z ,.!?']*)\)")
NO_FIGURES = (b"", b"")


@dataclass(frozen=True)
class _Words:
    """The words of all prompts, end to end."""

    word: Codes
    row: Codes
    rows: int

    def where(self, kept: Flags) -> "_Words":
        return _Words(self.word[kept], self.row[kept], self.rows)

    def spelt(self, spelling: Codes) -> "_Words":
        return _Words(spelling[self.word], self.row, self.rows)

    def with_one_more(self, codes: Codes) -> "_Words":
        """A new word for each code but 0, in the row that has it."""
        rows = np.flatnonzero(codes)
        added = codes[rows] + self.word.max(initial=0)
        return _Words(np.append(self.word, added), np.append(self.row, rows), self.rows)

    def distinct(self) -> "_Words":
        size = int(self.word.max(initial=0)) + 1
        row, word = np.divmod(_distinct(self.row * size + self.word), size)
        return _Words(word, row, self.rows)

    def lengths(self) -> Codes:
        return np.bincount(self.row, minlength=self.rows)


class _Phrases:
    """Polynomial hashes of runs of words, each from two running sums."""

    def __init__(self, words: _Words, kind: Codes) -> None:
        self.length = words.lengths()
        self.start = np.cumsum(self.length) - self.length
        size = len(words.word) + 2
        powers = np.cumprod(np.full(size - 2, _MIX))
        self._sums = np.concatenate(
            [np.zeros(1, np.uint64), np.cumsum(_mixed(words.word) * powers)]
        )
        self._undo = np.cumprod(np.full(size, np.uint64(pow(int(_MIX), -1, 2**64))))
        self._kind = _mixed(kind)

    def trimmed(self, rows: Codes, before: int = 0, after: int = 0) -> Hashes:
        start, end = self.start[rows] + before, self.start[rows] + self.length[rows] - after
        run: Hashes = (self._sums[end] - self._sums[start]) * self._undo[start]
        return self._kind[rows] + run

    def without(self, rows: Codes, at: Codes) -> Hashes:
        start, end = self.start[rows], self.start[rows] + self.length[rows]
        head: Hashes = (self._sums[at] - self._sums[start]) * self._undo[start]
        tail: Hashes = (self._sums[end] - self._sums[at + 1]) * self._undo[start + 1]
        return self._kind[rows] + head + tail


def twin_links(
    texts: Iterable[bytes], kind: Codes, figures: Codes, answer: Codes, answers: Codes
) -> Links:
    """Pairs of twins among distinct prompts, each given as words between spaces.

    Only prompts of one `kind` can be twins. `figures` and `answer` are codes, with 0 for none, and
    `answers` holds the number of prompts with each answer, among these and any left out.
    """
    vocabulary, words = _read(texts)
    holders = np.bincount(words.distinct().word, minlength=len(vocabulary))
    sure, likely = _spellings(vocabulary, holders)
    content = np.array([word not in _FILLERS for word in vocabulary], dtype=bool)
    decisive = np.array([word in _DECISIVE for word in vocabulary], dtype=bool)
    words = words.spelt(sure)
    words, marked = words.where(content[words.word]), words.where(decisive[words.word])
    kind = kind.copy()
    np.add.at(kind, marked.row, _mixed(marked.word).view(np.int64))

    rare = max(_FEW, int(answers.sum()) // _RARE)
    _, inverse, sizes = np.unique(kind, return_inverse=True, return_counts=True)
    distinctive = sizes[inverse] <= _FEW
    held = holders[words.word]
    distinctive[words.row[(held > 1) & (held <= rare)]] = True

    phrases, loosely = _Phrases(words, kind), words.spelt(likely)
    loosely = loosely.where(content[loosely.word] & distinctive[loosely.row])
    telling = (answers[answer] * _RARE <= answers.sum()) & (answer > 0)
    found = (
        _equal(phrases),
        _equal(_Phrases(loosely, kind)),
        _extended(phrases, words, distinctive),
        _reworded(words.with_one_more(figures).distinct(), kind, answer, telling),
    )
    return np.concatenate([a for a, _ in found]), np.concatenate([b for _, b in found])


def _read(texts: Iterable[bytes]) -> tuple[list[bytes], _Words]:
    places: dict[bytes, int] = {}
    first, lengths, numbers = array("q"), array("q"), count()
    for text in texts:
        words = text.split()
        first.extend(map(places.setdefault, words, numbers))
        lengths.append(len(words))
    code = np.zeros(len(first), dtype=np.int64)
    code[[*places.values()]] = np.arange(len(places))
    row = np.repeat(np.arange(len(lengths)), lengths)
    return [*places], _Words(code[np.frombuffer(first, dtype=np.int64)], row, len(lengths))


def _spellings(vocabulary: list[bytes], holders: Codes) -> tuple[Codes, Codes]:
    """For each word, the much commoner one that it is a typo of; and, if it occurs once, any."""
    sure, likely = np.arange(len(vocabulary)), np.arange(len(vocabulary))
    usable = [at for at, word in enumerate(vocabulary) if 3 <= len(word) <= 24 and word.isalpha()]
    ranked = np.array(sorted(usable, key=vocabulary.__getitem__), dtype=np.int64)
    ranked = ranked[np.argsort(-holders[ranked], kind="stable")]
    words = [vocabulary[at] for at in ranked.tolist()]
    for typed, right in zip(*_neighbours(words), strict=True):
        word = words[typed]
        if word not in _FILLERS and word not in _DECISIVE and _is_slip(word, words[right]):
            likely[ranked[typed]] = ranked[right]
    often = holders[likely] >= _TYPO * holders
    sure[often] = likely[often]
    return sure, np.where(holders == 1, likely, sure)


def _neighbours(words: list[bytes]) -> tuple[list[int], list[int]]:
    """Pairs of a word and an earlier one, the earliest last, that may be one slip apart.

    Such words are the same once a letter, other than the first, is left out of one or both.
    """
    every = np.arange(len(words))
    word = np.repeat(every, np.array([*map(len, words)], dtype=np.int64))
    letters = np.frombuffer(b"".join(words), dtype=np.uint8).astype(np.int64)
    phrases = _Phrases(_Words(letters, word, len(words)), np.zeros_like(every))
    keys = phrases.without(word, np.arange(len(word)))
    keys[phrases.start] = phrases.trimmed(every)
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    earliest = word[first][inverse]
    pairs = _distinct((earliest * len(words) + word)[earliest != word])[::-1]
    return (pairs % len(words)).tolist(), (pairs // len(words)).tolist()


def _is_slip(typed: bytes, word: bytes) -> bool:
    """Short words have too many real neighbours for a wrong letter to be taken as a slip."""
    if len(typed) != len(word):
        return len(word) >= 4
    wrong = [at for at in range(len(word)) if typed[at] != word[at]]
    if len(wrong) == 1:
        return len(word) >= 5
    return len(wrong) == 2 and wrong[1] == wrong[0] + 1 and sorted(typed) == sorted(word)


def _equal(phrases: _Phrases) -> Links:
    rows = np.flatnonzero(phrases.length)
    _, first, inverse = np.unique(phrases.trimmed(rows), return_index=True, return_inverse=True)
    return rows, rows[first][inverse]


def _extended(phrases: _Phrases, words: _Words, distinctive: Flags) -> Links:
    """Each links only to a prompt that extends none, so that no chain grows word by word."""
    bases = np.flatnonzero(distinctive & (phrases.length > 0))
    known, first = np.unique(phrases.trimmed(bases), return_index=True)
    longer, base = [bases[:0]], [bases[:0]]
    for rows, shortened in _shortened(phrases, words) if len(known) else ():
        order = np.argsort(shortened)
        rows, shortened = rows[order], shortened[order]
        at = np.searchsorted(known, shortened).clip(max=len(known) - 1)
        hit = known[at] == shortened
        longer.append(rows[hit])
        base.append(bases[first[at[hit]]])
    a, b = np.divmod(
        _distinct(np.concatenate(longer) * words.rows + np.concatenate(base)), words.rows
    )
    plain = np.bincount(b, minlength=words.rows)[b] <= _MOST_ADDITIONS
    a, b = a[plain], b[plain]
    whole = phrases.trimmed(np.arange(words.rows))
    shortest = ~np.isin(whole[b], whole[a])
    a, b = a[shortest], b[shortest]
    once = np.unique(a, return_index=True)[1]
    return a[once], b[once]


def _shortened(phrases: _Phrases, words: _Words) -> Iterator[tuple[Codes, Hashes]]:
    """Prompts without their first or last few words, or without any one. Two words remain."""
    for before, after in product(range(_ADDED + 1), repeat=2):
        if 0 < before + after <= _ADDED + 1:
            rows = np.flatnonzero(phrases.length >= before + after + 2)
            yield rows, phrases.trimmed(rows, before, after)
    at = np.flatnonzero(phrases.length[words.row] > 2)
    yield words.row[at], phrases.without(words.row[at], at)


def _reworded(words: _Words, kind: Codes, answer: Codes, telling: Flags) -> Links:
    """A word that goes with one answer alone names the question. Any other is wording."""
    size = int(words.word.max(initial=0)) + 1
    answers = np.bincount(_distinct(answer[words.row] * size + words.word) % size, minlength=size)
    naming = answers[words.word] == 1
    named = words.where(naming & telling[words.row])
    key = _mixed(kind[named.row]) + named.word.view(np.uint64)
    order = np.argsort(key, kind="stable")
    key, row = key[order], named.row[order]
    # Each prompt meets the two before it that have the word, which keeps the work in proportion.
    pairs = [(row[step:] * words.rows + row[:-step])[key[step:] == key[:-step]] for step in (1, 2)]
    a, b = np.divmod(_distinct(np.concatenate(pairs)), words.rows)
    (shared, longest), (same, most) = _overlap(words, a, b), _overlap(named, a, b)
    alike = (2 * shared >= longest) & (2 * same > most)
    return a[alike], b[alike]


def _overlap(words: _Words, a: Codes, b: Codes) -> tuple[Codes, Codes]:
    """For each pair, the number of words in both, and in the one that has more."""
    lengths = words.lengths()
    starts, size = np.cumsum(lengths) - lengths, int(words.word.max(initial=0)) + 1
    held = words.row * size + words.word  # in order
    pair = np.repeat(np.arange(len(a)), lengths[a])
    at = np.arange(len(pair)) + (starts[a] - np.cumsum(lengths[a]) + lengths[a])[pair]
    sought = b[pair] * size + words.word[at]
    found = held[np.searchsorted(held, sought).clip(max=len(held) - 1)] == sought
    return np.bincount(pair[found], minlength=len(a)), np.maximum(lengths[a], lengths[b])


def _distinct(values: Codes) -> Codes:
    values = np.sort(values)
    return values.compress(np.diff(values, prepend=-1) != 0)


def _mixed(codes: Codes) -> Hashes:
    mixed: Hashes = (codes.view(np.uint64) + np.uint64(1)) * _MIX
    return (mixed ^ (mixed >> np.uint64(31))) * _MIX


class Spelt(NamedTuple):
    same: list[Hashable]  # for each text, what retyping does not change
    figures: list[Hashable]  # its numbers and symbols, in order
    words: bytes  # a line for each text, with spaces between its words and tabs between its lines


def spelt(texts: Sequence[str]) -> Spelt:
    """The texts are taken together, which makes a million of them quick."""
    whole = "\0".join(texts)
    if not whole.isascii() or whole.count("\0") >= len(texts):
        whole = "\0".join(map(_folded, texts))
    joined = _with_meaning_marked(whole.encode(errors="replace").lower())
    letters = joined.translate(None, _PUNCTUATION + _SPACE).split(b"\0")
    joined = _ASIDE.sub(rb" \1 ", joined)
    symbols = joined.translate(None, _LETTERS + _PUNCTUATION + _SPACE).split(b"\0")
    figures: list[Hashable] = [*zip(symbols, _numbers(joined).split(b"\0"), strict=True)]
    same: list[Hashable] = [*zip(letters, figures, strict=True)]
    coded = _CODE.search(whole)
    for at, text in enumerate(texts) if coded or not all(letters) else ():
        if not letters[at] or _CODE.search(text):
            same[at] = text.strip()
    words = joined.translate(_WORDS, b"'")
    return Spelt(same, figures, words + b"\n")


def abridged(words: bytes, most: int) -> bytes:
    """Beyond `most` bytes, all but the last line becomes one word, or else all of it does."""
    if len(words) <= most:
        return words
    head, _, last = words.rstrip().rpartition(b"\t")
    if len(last) > most:
        head, last = words, b""
    return b"%d %b" % (hash(head.translate(None, _SPACE)), last)


def _numbers(text: bytes) -> bytes:
    """Each text's runs of digits, with a space after each."""
    signs = np.frombuffer(text.translate(_NUMBERS).replace(b"\0", b" \0") + b" ", dtype=np.uint8)
    digit = signs > ord(" ")
    kept = digit | (signs == 0)
    kept[1:] |= digit[:-1]
    return signs.compress(kept).tobytes()


def _folded(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).casefold()
        text = _NOT_ASCII.sub(lambda found: found[0].translate(_PLAIN), text)
    return text.replace("\0", " ")


class _Plain(dict[int, str]):
    """For str.translate: other scripts' punctuation, digits and spaces as ASCII."""

    def __missing__(self, point: int) -> str:
        plain = sign = chr(point)
        category = unicodedata.category(sign)
        if unicodedata.east_asian_width(sign) == "F" or category == "Nd":
            plain = str(unicodedata.decimal(sign, "")) or unicodedata.normalize("NFKC", sign)
        elif category == "Pd" or sign == "\N{MINUS SIGN}":
            plain = "-"
        elif category in ("Pi", "Pf", "Cf"):
            plain = "'"
        elif category == "Po" or category[0] == "Z":
            plain = " "
        elif unicodedata.east_asian_width(sign) == "W":  # these scripts put no space between words
            plain = f" {sign} "
        self[point] = plain
        return plain


_PLAIN = _Plain()


def _with_meaning_marked(text: bytes) -> bytes:
    """Punctuation as in 1.5, .5, 3:1, -4, 3 - 4 and != becomes a symbol."""
    padded = np.frombuffer(b"\0%b\0\0" % text, dtype=np.uint8).copy()
    at = np.flatnonzero(_among(_PUNCTUATION)[padded])
    before, sign, after, next_but_one = (padded[at + step] for step in (-1, 0, 1, 2))
    digit, letter = _among(_DIGITS), _among(_LETTERS)
    leads = digit[after] & ~letter[before]
    minus = leads | (after == ord("(")) | ((after == ord(" ")) & digit[next_but_one])
    kept = (digit[before] & digit[after]) | (after == ord("="))
    kept |= ((sign == ord("-")) & minus) | ((sign == ord(".")) & leads)
    padded[at[kept]] = _MEANT[sign[kept]]
    return padded[1:-2].tobytes()


@cache
def _among(signs: bytes) -> np.ndarray:
    return np.isin(np.arange(256), [*signs])
