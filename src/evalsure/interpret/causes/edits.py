"""Changes to a prompt, and making them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from evalsure.core.calls import Message, Prompt, as_messages
from evalsure.interpret.causes.records import Alteration, Place

Turns = tuple[Message, ...]  # always with a system message first, which may be empty

_SENTENCE_END = re.compile(
    r"""(?: (?<=[.!?]) | (?<=[.!?]["')”]) ) (?<!\b(?:Mr|Ms|Dr|St|Mt|Rs|vs|No)\.) (?<!\bMrs\.)
        (?<!\b(?:e\.g|i\.e)\.) (?<!\b[A-Z]\.) (?<!^\d\.) (?<!^\d\d\.) [ \t]+
    | (?<=[。！？]) | \n""",
    re.VERBOSE | re.MULTILINE,
)
PARAGRAPH_END = re.compile(r"\n[ \t]*\n")


class Span(NamedTuple):
    """`old` at `start` in the message `at` of some `Turns`, and what takes its place."""

    at: int
    start: int
    old: str
    new: str = ""

    @property
    def end(self) -> int:
        return self.start + len(self.old)

    def within(self, start: int, end: int | None = None) -> "Span":
        """Without the space at its ends."""
        text = self.old[start:end]
        return Span(self.at, self.start + start + len(text) - len(text.lstrip()), text.strip())

    def split(self, ends: re.Pattern[str] = _SENTENCE_END) -> list["Span"]:
        cuts = [0, *(each.end() for each in ends.finditer(self.old))]
        return [each for each in map(self.within, cuts, [*cuts[1:], None]) if each.old]


@dataclass(frozen=True)
class Edit:
    place: Place
    spans: tuple[Span, ...] = ()
    inserted: tuple[tuple[int, Message], ...] = ()  # each before the message of that number
    parts: tuple["Edit", ...] = field(default=(), compare=False)  # smaller ones within it
    mark: object = None  # what it is known by in other prompts, if not by its whole text
    rank: int = field(default=0, compare=False)  # among those that add text in one place

    @property
    def position(self) -> tuple[int, int, int]:
        if self.inserted:
            return self.inserted[0][0], -1, self.rank
        return self.spans[0].at, self.spans[0].start, self.rank

    @property
    def removed(self) -> tuple[str, ...]:
        return tuple(each.old for each in self.spans if each.old)

    @property
    def added(self) -> tuple[str, ...]:
        texts = (*(each.new for each in self.spans), *(each.content for _, each in self.inserted))
        return tuple(filter(None, map(str.strip, texts)))

    @property
    def key(self) -> object:
        """Equal for the same edit in another item's prompt."""
        return self.place, self.mark or (self.removed, self.added)


@dataclass(frozen=True)
class Change:
    edits: tuple[Edit, ...] = ()
    layout: str = ""  # another order of the choices or another format, by name

    def __post_init__(self) -> None:
        """In the order of the prompt, so that the same edits are the same change."""
        object.__setattr__(self, "edits", (*sorted(self.edits, key=attrgetter("position")),))

    def alteration(self) -> Alteration:
        return Alteration(
            removed=(*chain(*(each.removed for each in self.edits)),),
            added=(*chain(*(each.added for each in self.edits)),),
            places=(*dict.fromkeys(each.place for each in self.edits),),
        )


def with_parts(edits: Sequence[Edit]) -> Iterator[Edit]:
    for edit in edits:
        yield from (edit, *with_parts(edit.parts))


def turns_of(prompt: Prompt) -> Turns:
    messages = as_messages(prompt)
    has_system = len(messages) > 1 and messages[0].role == "system"
    return messages if has_system else (Message(role="system", content=""), *messages)


def whole(turns: Turns, at: int) -> Span:
    return Span(at, 0, turns[at].content).within(0)


def edited(prompt: Prompt, edits: Sequence[Edit], filler: Span | None = None) -> Prompt | None:
    """None if its last message is gone, as when a turn is left out of a conversation."""
    turns = turns_of(prompt)
    spans = defaultdict(list)
    for span in sorted(chain(*(each.spans for each in edits)), key=lambda s: (s.start, s.end)):
        spans[span.at].append(span)
    texts = [_replaced(each.content, spans[at]) for at, each in enumerate(turns)]
    emptied = {at for at, each in enumerate(turns) if at and each.content and not texts[at].strip()}
    gone = {at for group in exchanges(turns) if emptied.intersection(group) for at in group}
    if len(turns) - 1 in gone:
        return None
    if filler and filler.at < len(texts):
        texts[filler.at] = filler.new + texts[filler.at]
    kept: list[Message] = []
    for at, turn in enumerate(turns):
        kept += (new for edit in edits for before, new in edit.inserted if before == at)
        if at not in gone and (at or texts[at]):
            kept.append(turn.model_copy(update={"content": texts[at]}))
    return kept[-1].content if isinstance(prompt, str) else (*kept,)


def exchanges(turns: Turns) -> list[range]:
    """Each message of the user's, with what answers it."""
    starts = [at for at, each in enumerate(turns) if at == 1 or (at and each.role == "user")]
    return [*map(range, starts, [*starts[1:], len(turns)])]


def _replaced(text: str, spans: Sequence[Span]) -> str:
    """A span that is not in this prompt is passed over."""
    found = [each for each in spans if text[each.start : each.end] == each.old]
    ends = [*(each.start for each in found), None]
    made, cut = text[: ends[0]], False
    for span, end in zip(found, ends[1:], strict=True):
        following, cut = span.new + text[span.end : end], cut or not span.new
        if cut and following.strip():
            made, cut = _closed_up(made, following), False
        else:
            made += following
    return made.rstrip() if cut else made


def _closed_up(left: str, right: str) -> str:
    """The largest of the gaps stays, so that paragraphs are not run together."""
    before, after = left.rstrip(), right.lstrip()
    if not before or right[0] in ".,;:!?":
        return before + after
    gaps = (right[: len(right) - len(after)], left[len(before) :])
    gap = max(gaps, key=lambda each: (each.count("\n"), bool(each)))
    return before + ("\n\n" if gap.count("\n") > 2 else gap.lstrip(" ") or gap[:1]) + after
