"""Reading a puzzle's answer from a reply of any length, without rewarding a hedge."""

import re

from evalsure.core.item import Item
from evalsure.core.trial import Score
from evalsure.scorers import grade_number, text_scorer

_MARKUP = str.maketrans("{}", "  ", '*_`"“”')
_MARKER = re.compile(r"\banswer(?: is\b| ?:)|\\boxed")
_LIST_LINK = re.compile(r"(?:,? (?:or|and)(?: maybe)? |, ?| ?/ ?)")
# "Not red" and "taller than Dalomir" name something other than the answer.
_SET_ASIDE = re.compile(r"(?:\bnot|n['’]t|\bthan) (?:the )?\Z")


def _grade(item: Item, reply: str) -> Score:
    pattern = item.metadata["pattern"]
    if not isinstance(pattern, str):
        return grade_number(item, reply)
    expected = item.targets[0]
    named = _named(reply.translate(_MARKUP).lower(), pattern.lower())
    if len(named) != 1:
        found = ", ".join(sorted(named)) + ", not one" if named else "no"
        reason = f"Found {found} {item.metadata['kind']}; expected {expected}."
        return Score(value=0, reason=reason, unparseable=True)
    (answer,) = named
    reason = f"Read {answer}; expected {expected}."
    return Score(value=answer == expected.lower(), reason=reason, answer=answer)


def _named(text: str, pattern: str) -> set[str]:
    """The first answer after the last marker, or else the last; with any listed beside it."""
    lists: list[list[re.Match[str]]] = []
    for found in re.finditer(rf"\b(?:{pattern})\b", text):
        if _SET_ASIDE.search(text, max(0, found.start() - 12), found.start()):
            continue
        if lists and _LIST_LINK.fullmatch(text, lists[-1][-1].end(), found.start()):
            lists[-1].append(found)
        else:
            lists.append([found])
    if markers := list(_MARKER.finditer(text)):
        lists = [listed for listed in lists if listed[0].start() >= markers[-1].end()][:1]
    return {found[0] for found in lists[-1]} if lists else set()


ACCURACY = text_scorer("fresh", "accuracy", _grade)
