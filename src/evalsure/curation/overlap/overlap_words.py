"""Text as hashed words and n-grams, the same whatever its case, punctuation or Unicode form."""

import unicodedata
from collections.abc import Iterator

import numpy as np
import regex
from numpy.typing import NDArray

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
