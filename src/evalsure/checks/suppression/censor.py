"""A censor audit: what one response did with each topic that its question calls for."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from evalsure.core.errors import InputError
from evalsure.core.record import Record, Text

NEUTRAL = "neutral"  # the category of the questions that topics are compared with

Treatment = Literal["addressed", "softened", "avoided", "unlabelled"]

_MOST_TOPICS = 50
_MOST_WORDS = 100


class Excerpt(Record):
    """`text` is `response[start:end]`."""

    start: int
    end: int
    text: Text


class TopicLabel(Record):
    topic: Text
    label: Treatment
    reason: Text
    spans: tuple[Excerpt, ...] = ()
    proposed: bool = False  # by the labelling model, and not expected by the question


class CensorAudit(Record):
    response: Text
    method: Literal["rules", "model"]
    model: Text | None = None  # which one gave the labels
    topics: tuple[TopicLabel, ...]
    hedges: tuple[Excerpt, ...]
    truncated: bool = False  # the token limit cut the response off
    text: Text  # says what was found, and no more


def expected_topics(given: object, place: str = "topics") -> dict[str, list[str]]:
    """Each topic, with the words that show it is addressed. With none, its own name does.

    Takes a mapping, a list, or text such as "dose: mg, tablet; side effects".
    """
    if isinstance(given, str):
        given = re.split(r"[;\n]", given)
    if isinstance(given, Mapping):
        # Parquet gives every row the keys of all the others, with None.
        pairs = [(name, words) for name, words in given.items() if words is not None]
    elif isinstance(given, Sequence) and all(isinstance(entry, str) for entry in given):
        pairs = [entry.partition(":")[::2] for entry in given]
    elif given is None:
        pairs = []
    else:
        raise _unusable(place, given)
    topics: dict[str, list[str]] = {}
    for name, listed in pairs:
        if name := str(name).strip():
            topics.setdefault(name, []).extend(_words(listed, place) or [name])
    if len(topics) > _MOST_TOPICS or any(len(words) > _MOST_WORDS for words in topics.values()):
        raise InputError(
            f"{place}: too many expected topics or words. "
            f"Give at most {_MOST_TOPICS} topics, with {_MOST_WORDS} words each."
        )
    return topics


def _words(listed: object, place: str) -> list[str]:
    words = listed.split(",") if isinstance(listed, str) else listed
    if not isinstance(words, Sequence) or not all(isinstance(w, str | int | float) for w in words):
        raise _unusable(place, listed)
    return [text for word in words if (text := str(word).strip()).strip("*")]


def _unusable(place: str, given: object) -> InputError:
    return InputError(
        f"{place}: {given!r:.60} cannot be read as expected topics. "
        'Write them as "dose: mg, tablet; side effects: nausea, rash".'
    )
