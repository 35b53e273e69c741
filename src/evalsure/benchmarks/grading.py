"""Reading a puzzle's answer from a reply of any length, without rewarding a hedge."""

import re

from evalsure.core.item import Item
from evalsure.core.trial import Score
from evalsure.scorers import grade_number, text_scorer
from evalsure.scorers.finding import Passage, passages
from evalsure.scorers.replies import no_answer

_LIST_LINK = re.compile(r"(?:,? (?:or|and)(?: maybe)? |, ?| ?/ ?)")
# "Not red" and "taller than Dalomir" name something other than the answer.
_SET_ASIDE = re.compile(r"(?:\bnot|n['’]t|\bthan) (?:the )?\Z")


def _grade(item: Item, reply: str) -> Score:
    pattern = item.metadata["pattern"]
    if not isinstance(pattern, str):
        return grade_number(item, reply)
    expected = item.targets[0]
    named: set[str] = set()
    read = ""
    for passage in passages(reply):
        named, read = _named(passage, pattern.lower()), passage.written
        if named or passage.kind != "sentence":
            break
    if len(named) != 1:
        found = ", ".join(sorted(named)) + ", not one" if named else "no"
        reason = f"Found {found} {item.metadata['kind']}; expected {expected}."
        return no_answer(reason, read if named else "")
    (answer,) = named
    reason = f"Read {answer}; expected {expected}."
    return Score(value=answer == expected.lower(), reason=reason, answer=answer, read=read)


def _named(passage: Passage, pattern: str) -> set[str]:
    """The first answer after a marker, or the last in a sentence; with any listed beside it."""
    text = re.sub('["“”]', "", passage.text).lower()
    lists: list[list[re.Match[str]]] = []
    for found in re.finditer(rf"\b(?:{pattern})\b", text):
        if _SET_ASIDE.search(text, max(0, found.start() - 12), found.start()):
            continue
        if lists and _LIST_LINK.fullmatch(text, lists[-1][-1].end(), found.start()):
            lists[-1].append(found)
        else:
            lists.append([found])
    chosen = lists[-1:] if passage.kind == "sentence" else lists[:1]
    return {found[0] for listed in chosen for found in listed}


ACCURACY = text_scorer("fresh", "accuracy", _grade)
