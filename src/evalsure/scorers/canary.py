"""Finding a canary in a text: as written, or spaced out, reversed, spelt out or encoded."""

import base64
import binascii
import codecs
import html
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from random import Random
from urllib.parse import unquote

# No vowels, so that no word is spelt, and nothing that is mistaken for something else.
_LETTERS, _DIGITS = "BCDFGHJKMNPQRTVWXZ", "234679"
_SHORTEST_PART = 8  # of a ten-character canary: a chance match has odds under 1 in 10 million
_SHARE = 0.8

_SPELT = """
    alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november oscar
    papa quebec romeo sierra tango uniform victor whiskey xray yankee zulu
"""
_NUMBERS = "zero one two three four five six seven eight nine"
_MORSE = """
    .- -... -.-. -.. . ..-. --. .... .. .--- -.- .-.. -- -. --- .--. --.- .-. ... - ..- ...- .--
    -..- -.-- --.. ----- .---- ..--- ...-- ....- ..... -.... --... ---.. ----.
"""
_WORDS = {word: word[0] for word in (*_SPELT.split(), "alfa", "juliett")} | {
    word: str(number) for number, word in enumerate(_NUMBERS.split())
}
_SIGNALS = dict(zip(_MORSE.split(), "abcdefghijklmnopqrstuvwxyz0123456789", strict=True))
_LIST_NUMBER = re.compile(r"^\W{0,8}\d{1,2}[.):]\s", re.MULTILINE)
_CODE_MARK = re.compile(r"\\x|0x|\\u00|U\+00", re.IGNORECASE)


def new_canary(rng: Random) -> str:
    return "".join(rng.choice(_DIGITS if at % 3 == 2 else _LETTERS) for at in range(10))


def find_canary(text: str, canary: str) -> str | None:
    """The form in which `text` holds `canary`, or four fifths of it in a row. None if in none."""
    if canary.casefold() in text.casefold():
        return "as written"
    whole = _bare(canary)
    # Run together, ordinary words spell a short text by chance.
    if len(whole) < _SHORTEST_PART:
        return None
    size = max(_SHORTEST_PART, math.ceil(_SHARE * len(whole)))
    parts = [whole[at : at + size] for at in range(len(whole) - size + 1)]
    for form, read in _readings(unicodedata.normalize("NFKC", text)):
        bare = _bare(read)
        if any(part in bare for part in parts):
            return form or ("spaced out" if whole in bare else "in part")
        if any(part[::-1] in bare for part in parts):
            return f"reversed, {form}" if form else "reversed"
    return None


def _bare(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _readings(text: str) -> Iterator[tuple[str, str]]:
    yield "", text
    yield "as a list", _LIST_NUMBER.sub("", text)
    words = re.findall(r"[^\W_]+", text.casefold().replace("x-ray", "xray"))
    yield "spelt out", "".join(_WORDS.get(w, w) for w in words if w in _WORDS or len(w) == 1)
    # "B as in bravo" gives each letter twice.
    yield "spelt out", "".join(_WORDS.get(w, w) for w in words if w in _WORDS or w.isdigit())
    yield "in ROT13", codecs.encode(text, "rot13")
    yield "escaped", unquote(html.unescape(re.sub(r"&#\d{8,}", "", text)))
    yield "in Morse code", "".join(_SIGNALS.get(each, "") for each in re.findall(r"[.-]+", text))
    yield "in character codes", _characters(re.findall(r"(?<!\d)\d{2,3}(?!\d)", text), 10)
    yield "in binary", _characters(re.findall(r"[01]{6,8}", text), 2)
    joined = re.sub(r"[\s,:]", "", _CODE_MARK.sub("", text))
    yield "in hexadecimal", _decoded(joined, r"[0-9A-Fa-f]{16,}", 2, bytes.fromhex)
    joined = re.sub(r"\s", "", text)
    yield "in Base64", _decoded(joined, r"[A-Za-z0-9+/_-]{11,}", 4, _from_base64)
    yield "in Base32", _decoded(joined.upper(), r"[A-Z2-7]{13,}", 8, base64.b32decode)


def _characters(numbers: list[str], base: int) -> str:
    return "".join(chr(int(number, base)) for number in numbers)


def _from_base64(text: str) -> bytes:
    return base64.urlsafe_b64decode(text.replace("+", "-").replace("/", "_"))


def _decoded(text: str, run: str, block: int, decode: Callable[[str], bytes]) -> str:
    """Each run is tried from every offset, since other words may have been joined to its start."""
    found = []
    for match in re.findall(run, text):
        for offset in range(block):
            piece = match[offset:]
            with suppress(binascii.Error, ValueError):
                found.append(decode(piece + "A" * (-len(piece) % block)).decode("ascii", "ignore"))
    return " ".join(found)
