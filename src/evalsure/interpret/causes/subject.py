"""A stored trial as the search sees it: the changes that are open, and what to try first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, product
from typing import NamedTuple

from evalsure.checks.harness import is_harness, wording_of
from evalsure.checks.sensitivity.variants import FORMATS
from evalsure.core.calls import Likelihood, Prompt, as_messages, visible_text
from evalsure.core.item import LETTERS
from evalsure.core.trial import Trial
from evalsure.interpret.causes.asking import Bench, prompt_in, requests_in
from evalsure.interpret.causes.confirming import FILLERS
from evalsure.interpret.causes.differences import differences
from evalsure.interpret.causes.edits import Change, Edit, Span, exchanges, turns_of, with_parts
from evalsure.interpret.causes.layouts import is_order
from evalsure.interpret.causes.pieces import Pieces, holds
from evalsure.interpret.causes.records import Alteration

_PROSE = re.compile(r"""\s*["'(]?[A-Za-zÀ-ɏ]""")
_BULK = ("system_prompt", "example", "earlier_turn", "passage")
WHOLE = 0  # the rank of all that is in one place
_ECHOES = 3
_WORDS_AT_ONCE = 3  # to leave out more would ask something else


def read_from(trial: Trial) -> str | None:
    return next((each.answer for each in trial.scores.values() if each.answer), None)


def reply_in(trial: Trial) -> str:
    return visible_text(trial.output.text) if trial.output else ""


def answer_in(trial: Trial) -> str:
    """What the scorer read, or else the reply. A choice is given by its text."""
    read, choices = read_from(trial), dict(zip(LETTERS, trial.item.choices, strict=False))
    return choices.get(read or "", read or reply_in(trial))


class Lead(NamedTuple):
    rank: int  # the lowest is tried first, and its halves rank one higher
    change: Change


@dataclass(frozen=True)
class Subject:
    bench: Bench
    trial: Trial  # with its requests as the system had them
    guessable: bool
    baseline: Prompt | None = None  # the other run's, if the changes are to come from that

    @property
    def prompt(self) -> Prompt:
        return prompt_in(self.trial)

    def leads(self) -> list[Lead]:
        if self.baseline is not None:
            return [Lead(WHOLE, Change((*self._differences,)))] if self._differences else []
        pieces = self._pieces
        groups = [kept for group in pieces.groups() if (kept := self._open(group))]
        words = self._open(pieces.words())
        runs = (words[at : at + _WORDS_AT_ONCE] for at in range(0, len(words), _WORDS_AT_ONCE))
        around = [each for each in groups if each[0].place not in ("passage", "question")]
        ranked = [
            *((-1, (each,)) for each in islice(self._echoed([*chain(*groups)]), _ECHOES)),
            *((WHOLE, each) for each in groups),
            *((1, (each,)) for each in self._open(pieces.tidied())),
            *([(2, (*chain(*around),))] if len(around) > 1 else []),  # two may say the same
            *((3, each) for each in runs),
            *(
                (3, (each,))
                for each in self._open([*pieces.the_question(), *pieces.instructions()])
            ),
        ]
        return [
            *(Lead(1 if is_order(name) else 3, Change(layout=name)) for name in self._layouts),
            *(Lead(rank, Change(edits)) for rank, edits in ranked),
        ]

    def like(self, change: Change) -> Change | None:
        """Another item's change, if this prompt has all that it changes."""
        if change.layout:
            return change if change.layout in self._layouts else None
        own = {edit.key: edit for edit in reversed([*self._edits()])}
        found = [own.get(edit.key) for edit in change.edits]
        return Change((*filter(None, found),)) if all(found) else None

    def alteration(self, change: Change) -> Alteration:
        if not change.layout:
            return change.alteration()
        item, sent = self.trial.item, requests_in(self.trial)[0]
        before, after = (self.bench.layouts.request(item, n, sent) for n in ("", change.layout))
        if is_order(change.layout):
            shown = self.bench.layouts.graded(item, change.layout).choices
            removed, added = (("\n".join(each),) for each in (item.choices, shown))
            return Alteration(removed=removed, added=added, places=("order",))
        made = Change((*differences(before.prompt, after.prompt, item),)).alteration()
        return made.model_copy(update={"places": ("format",), "format": FORMATS[change.layout]})

    def like_as_failure(self, change: Change) -> Change | None:
        """A system that keeps to a position needs another order for each item."""
        if not is_order(change.layout):
            return self.like(change)
        picked, graded = (read_from(self.trial),), self.bench.layouts.graded
        orders = (
            n
            for n in filter(is_order, self._layouts)
            if graded(self.trial.item, n).targets == picked
        )
        return next((Change(layout=name) for name in orders), None)

    def filler(self, change: Change, number: int) -> Span:
        """A word would break JSON, and be out of place in another script, so those get spaces."""
        turns, at = turns_of(self.prompt), self._filled(change)
        is_prose = _PROSE.match(turns[at].content or turns[-1].content)
        return Span(at, 0, "", FILLERS[number] if is_prose else " " * (number + 1))

    def _filled(self, change: Change) -> int:
        """The question only if the change is in it, since some systems look a question up."""
        turns = turns_of(self.prompt)
        last, touched = len(turns) - 1, {span.at for edit in change.edits for span in edit.spans}
        first = min((each.position[0] for each in change.edits), default=last)
        if first == last or last in touched:
            return last
        if first == 0 or (turns[0].content and self._reaches(0)):
            return 0
        return next(each[0] for each in exchanges(turns) if touched.isdisjoint(each))

    def as_much_else(self, change: Change) -> Change | None:
        """A cut of other text from the same place, at least as long."""
        if self.baseline is not None or {e.place for e in change.edits} - {*_BULK} or change.layout:
            return None
        pool = (e for group in self._pieces.groups() for e in self._open(group))
        others = [e for e in pool if e.place == change.edits[0].place and not _overlap(e, change)]
        cuts = (Change((*others[-n:],)) for n in range(1, len(others) + 1))
        return next((each for each in cuts if _length(each) >= _length(change)), None)

    def may_be_guess(self, change: Change) -> bool:
        cuts = any(each.place in ("question", "passage") for each in change.edits)
        return cuts and self.guessable and self.baseline is None

    def backgrounds(self, change: Change) -> list[Edit]:
        """Other words to leave out of both trials of a pair. Each gives a guess a new throw."""
        words = self._open(self._pieces.words()) if self.may_be_guess(change) else ()
        others = (e for e in words if not _overlap(e, change))
        return sorted(others, key=lambda each: -len(each.removed[0]))  # short ones may not count

    def is_of_words(self, change: Change) -> bool:
        return bool(change.edits) and {*change.edits} <= {*self._pieces.words()}

    def _echoed(self, edits: Sequence[Edit]) -> Iterator[Edit]:
        """The smallest pieces that hold the wrong answer, which may have been copied."""
        for edit in edits:
            if holds(" ".join(edit.removed), [answer_in(self.trial)]):
                yield from [*self._echoed(edit.parts)] or [edit]

    def _edits(self) -> Iterator[Edit]:
        return with_parts([edit for lead in self.leads() for edit in lead.change.edits])

    @cached_property
    def _differences(self) -> tuple[Edit, ...]:
        assert self.baseline is not None
        return self._open(differences(self.prompt, self.baseline, self.trial.item))

    @cached_property
    def _layouts(self) -> list[str]:
        return [*self.bench.layouts.names(self.trial.item, requests_in(self.trial)[0])]

    @cached_property
    def _pieces(self) -> Pieces:
        item = self.trial.item
        own = is_harness(self.bench.run.task) and wording_of(item)
        question = own or as_messages(item.input)[-1].content
        return Pieces(self.prompt, item, question, answer_in(self.trial), self.guessable)

    def _open(self, edits: Sequence[Edit]) -> tuple[Edit, ...]:
        return tuple(
            e for e in edits if all(self._reaches(s.at) and self._in_all(s) for s in e.spans)
        )

    def _reaches(self, at: int) -> bool:
        """An application may be sent only the latest message."""
        app = self.bench.run.roles[0].application
        if not app or at == len(turns_of(self.prompt)) - 1:
            return True
        return app.takes_history if at else app.takes_system

    def _in_all(self, span: Span) -> bool:
        """Where each choice is ranked after a prompt of its own, all must change alike."""
        if not isinstance(requests_in(self.trial)[0], Likelihood):
            return True
        texts = (turns_of(each.prompt)[span.at].content for each in requests_in(self.trial))
        return all(each[span.start : span.end] == span.old for each in texts)


def _overlap(edit: Edit, change: Change) -> bool:
    pairs = product(edit.spans, chain(*(each.spans for each in change.edits)))
    return any(a.at == b.at and a.start < b.end and b.start < a.end for a, b in pairs)


def _length(change: Change) -> int:
    return sum(map(len, change.alteration().removed))
