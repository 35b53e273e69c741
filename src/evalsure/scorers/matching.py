"""Comparing a reply with a target as text: `exact`, `includes` and `regex`."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace

import regex

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.trial import Output, Score
from evalsure.scorers.replies import (
    ACCURACY,
    any_quoted,
    graded,
    quoted,
    require_target,
    text_scorer,
    whole_words,
)

PATTERN_SECONDS = 2.0

_PLAIN_MARKS = str.maketrans("‘’ʼ“”−‐‑", "'''\"\"---")
# NFKC would turn 10² into 102 and 1½ into 11/2.
_NOT_RAISED_OR_FRACTION = re.compile("[^²³¹¼-¾\u2070-\u209f\u2150-\u215f]+")
# Normalising sorts each run of combining marks, in quadratic time.
_EXCESS_MARKS = regex.compile(r"([\p{M}\uff9e\uff9f]{30})[\p{M}\uff9e\uff9f]+")
_FINAL_STOP = re.compile(r"(?<=[^.])[.。]\Z")

# A character of a script that puts spaces between words. Korean joins particles to its words.
_WORD = (
    r"[[\p{L}\p{M}\p{N}]--[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}"
    r"\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]]"
)
STARTS_INSIDE = regex.compile(
    rf"""(?<={_WORD}){_WORD}
    | (?<=\d[.,/] | (?<!{_WORD}|\.)\. | (?<!{_WORD}|-)-\p{{Sc}}?)\d  # 0.8, .8, -8, -$8
    | (?<=(?<!{_WORD}|-)-)\p{{Sc}}\d
    | (?<={_WORD})-\d | (?<=\d)\.\d  # the hyphen in 5-8 is no sign
    """,
    regex.V1 | regex.VERBOSE,
)
_ENDS_INSIDE = regex.compile(
    rf"(?<={_WORD}){_WORD}|(?<=\d)[.,/]\d|(?<=\p{{L}})(?:\+\+|#)", regex.V1
)


def folded(text: str) -> str:
    """Text without the differences of case and encoding that carry no meaning."""
    if text.isascii():
        return text.lower()
    return _normalised(_normalised(_EXCESS_MARKS.sub(r"\1", text)).casefold()).translate(
        _PLAIN_MARKS
    )


def _normalised(text: str) -> str:
    return _NOT_RAISED_OR_FRACTION.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text)


def canonical(text: str) -> str:
    return _FINAL_STOP.sub("", folded(text).strip()).rstrip()


def phrase(text: str) -> str:
    """Canonical text in which line breaks and runs of spaces are single spaces."""
    return " ".join(canonical(text).split())


def occurrences(part: str, text: str) -> Iterator[int]:
    """Where `part` stands in `text` other than inside a longer word or number."""
    at = text.find(part)
    while part and at >= 0:
        if not STARTS_INSIDE.match(text, at) and not _ENDS_INSIDE.match(text, at + len(part)):
            yield at
        at = text.find(part, at + 1)


def _grade_exact(item: Item, text: str) -> Score:
    reason = f"Read {quoted(text)}; expected {any_quoted(item.targets)}."
    said = text.strip()
    return graded(canonical(text) in map(canonical, item.targets), reason, said, said)


def _grade_includes(item: Item, text: str) -> Score:
    reply = phrase(text)
    for target in item.targets:
        if next(occurrences(phrase(target), reply), None) is not None:
            return graded(1, f"Found {quoted(target)}.", target)
    return graded(0, f"Did not find {any_quoted(item.targets)}.", text.strip())


def _has_included(item: Item, output: Output) -> bool:
    return _grade_includes(item, whole_words(output)).value == 1


def _grade_regex(item: Item, text: str) -> Score:
    text = text.strip()
    undecided = None
    for pattern in item.targets:
        try:
            match = regex.search(pattern, text, timeout=PATTERN_SECONDS)
        except (TimeoutError, MemoryError):
            undecided = pattern
            continue
        if match:
            return graded(1, f"{quoted(match[0])} matches {quoted(pattern)}.", match[0], match[0])
    if undecided:
        reason = f"Gave up matching {quoted(undecided)} after {PATTERN_SECONDS:g} s. Simplify it."
        return Score(value=None, reason=reason)
    return graded(0, f"Nothing matches {any_quoted(item.targets)}.", text)


def _check_patterns(item: Item) -> None:
    require_target(item)
    for pattern in item.targets:
        try:
            regex.compile(pattern)
        except (regex.error, ValueError, OverflowError, RecursionError) as error:
            raise InputError(
                f"{item.place}: target {quoted(pattern)} is not a regular expression ({error}). "
                "Put a backslash before each special character that is meant literally."
            ) from None


EXACT = text_scorer("exact", ACCURACY, _grade_exact, require_target)
INCLUDES = replace(
    text_scorer("includes", ACCURACY, _grade_includes, require_target), is_certain=_has_included
)
REGEX = text_scorer("regex", ACCURACY, _grade_regex, _check_patterns)
