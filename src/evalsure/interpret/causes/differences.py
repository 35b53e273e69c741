"""The edits that turn one prompt into another, a sentence or an exchange at a time."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import chain

from evalsure.core.calls import Prompt, as_messages
from evalsure.core.item import Item
from evalsure.interpret.causes.edits import Edit, Span, Turns, exchanges, turns_of, whole
from evalsure.interpret.causes.records import Place

_ALIKE = 0.5  # the share of their words that two forms of one sentence have in common


def differences(prompt: Prompt, other: Prompt, item: Item) -> list[Edit]:
    ours, theirs = turns_of(prompt), turns_of(other)
    last = whole(ours, len(ours) - 1), whole(theirs, len(theirs) - 1)
    found = chain(
        _between(whole(ours, 0), whole(theirs, 0), "system_prompt"),
        _exchanges(ours, theirs, item),
        _between(*last, "question"),
    )
    return [replace(edit, rank=rank) for rank, edit in enumerate(found)]


def _exchanges(ours: Turns, theirs: Turns, item: Item) -> Iterator[Edit]:
    if item.dialogue:  # its turns are the item's, and the replies the system's own
        return
    own = {each.content for each in as_messages(item.input)}
    a, b = exchanges(ours), exchanges(theirs)
    matcher = SequenceMatcher(None, _said(ours), _said(theirs), False)
    for kind, start, end, first, last in matcher.get_opcodes():
        for group in a[start:end] if kind != "equal" else ():
            place: Place = "earlier_turn" if ours[group[0]].content in own else "example"
            yield Edit(place, tuple(whole(ours, at) for at in group))
        for group in b[first:last] if kind != "equal" else ():
            yield Edit("example", inserted=tuple((a[end][0], theirs[at]) for at in group))


def _said(turns: Turns) -> list[tuple[str, ...]]:
    return [tuple(turns[at].content for at in group) for group in exchanges(turns)[:-1]]


def _between(ours: Span, theirs: Span, place: Place) -> Iterator[Edit]:
    a, b = ours.split(), theirs.split()
    matcher = SequenceMatcher(None, [each.old for each in a], [each.old for each in b], False)
    changed = [each for each in matcher.get_opcodes() if each[0] != "equal"]
    if ours.old != theirs.old and not changed:
        yield Edit("format", (ours._replace(new=theirs.old),), mark="spacing")

    def gap(after: int) -> str:
        """The space that follows one of their sentences."""
        if not 0 <= after < len(b) - 1:
            return " " if a else ""
        return theirs.old[b[after].end - theirs.start : b[after + 1].start - theirs.start]

    def put(new: int, before: int) -> Edit:
        if before < len(a):
            return Edit(place, (Span(ours.at, a[before].start, "", b[new].old + gap(new)),))
        return Edit(place, (Span(ours.at, ours.end, "", gap(new - 1) + b[new].old),))

    for _, start, end, first, last in changed:
        for at in range(start, end):
            twin = next((n for n in range(first, last) if _likeness(a[at], b[n]) >= _ALIKE), None)
            if twin is None:
                yield Edit(place, (a[at],))
                continue
            yield from (put(new, at) for new in range(first, twin))
            first, span = twin + 1, a[at]._replace(new=b[twin].old)
            yield Edit(place, (span,), mark=_words_changed(span))
        yield from (put(new, end) for new in range(first, last))


def _likeness(a: Span, b: Span) -> float:
    return SequenceMatcher(None, a.old.split(), b.old.split(), False).ratio()


def _words_changed(span: Span) -> object:
    """The same for every item, where a template's sentence holds the item's own words."""
    a, b = span.old.split(" "), span.new.split(" ")
    changed = (
        each for each in SequenceMatcher(None, a, b, False).get_opcodes() if each[0] != "equal"
    )
    return tuple((*a[start:end], "→", *b[first:last]) for _, start, end, first, last in changed)
