"""What is left of a prompt once its case, spacing and punctuation are set aside."""

import re
import string
import unicodedata
from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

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
