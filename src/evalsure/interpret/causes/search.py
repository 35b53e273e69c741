"""The search for one failure's cause.

Whole groups of pieces are taken out first, then their halves, and so on. A group that flips the
outcome is cut down to the pieces that it needs, as in delta debugging, and is then confirmed.
"""

import heapq
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from random import Random
from typing import NamedTuple

from evalsure.core.evaluation import Setup
from evalsure.core.record import digest
from evalsure.core.trial import Trial
from evalsure.interpret.causes.asking import passed, requests_in
from evalsure.interpret.causes.confirming import MOST_PAIRS, Tally, confirmation
from evalsure.interpret.causes.edits import Change, Edit, Span
from evalsure.interpret.causes.records import Ending
from evalsure.interpret.causes.subject import WHOLE, Lead, Subject

Edits = tuple[Edit, ...]
_ASKED_AGAIN, _USUALLY, _ATTEMPTS = 4, 3, 3
TO_TRY_A_FIX = 5  # trials, for `is_mended_by`


class Found(NamedTuple):
    change: Change
    tally: Tally
    twin: Trial  # it passed, with the change and no filler
    is_of_length: bool


class _OutOfTrials(Exception):
    pass


@dataclass
class Searcher:
    subject: Subject
    setup: Setup
    budget: int
    played: list[Trial] = field(default_factory=list)
    again: list[Trial] = field(default_factory=list)  # with no change
    # Those that passed at first or, beside a cause, those that passed too and were not tested.
    unconfirmed: list[Change] = field(default_factory=list)
    _tried: set[tuple[Change, str]] = field(default_factory=set)
    _twins: dict[Change, Trial] = field(default_factory=dict)  # of the changes that flip it
    _refuted: set[Change] = field(default_factory=set)

    @property
    def changes(self) -> int:
        return len({change for change, _ in self._tried})

    async def search(self, leads: Sequence[Lead]) -> Found | Ending:
        with suppress(_OutOfTrials):
            return await self._not_reproduced() or await self._followed(leads) or "exhausted"
        return "out_of_trials"

    async def flips(self, change: Change, occasion: str = "search") -> bool:
        """A pass counts once it has been repeated, after one of two fillers."""
        if change in self._twins or (change, occasion) in self._tried:
            return change in self._twins
        self._tried.add((change, occasion))
        if not passed(first := await self._play(change, occasion), self.setup):
            return False
        for filler in (MOST_PAIRS, MOST_PAIRS + 1):
            again = await self._play(change, occasion, self.subject.filler(change, filler))
            if passed(again, self.setup):
                self._twins[change] = first
                return True
        self.unconfirmed.append(change)
        return False

    async def is_mended_by(self, change: Change) -> bool:
        """A system that varies must also fail twice more without it."""
        role = self.subject.bench.run.roles[0]
        varies = role.model.changes_unseen or role.sampling.get("temperature")
        with suppress(_OutOfTrials):
            if await self.flips(change):
                again = [await self._play(Change(), f"again {n}") for n in range(2 * bool(varies))]
                return all(passed(each, self.setup) is False for each in again)
        return False

    async def _play(self, change: Change, occasion: str, filler: Span | None = None) -> Trial:
        """A call that failed says nothing of the change, so it is made again."""
        for attempt in range(_ATTEMPTS):
            if len(self.played) >= self.budget:
                raise _OutOfTrials
            name = f"{occasion}, {attempt}" if attempt else occasion
            trial = await self.subject.bench.play(self.subject.trial, change, name, filler)
            self.played.append(trial)
            if not (trial.failure and trial.failure.transient):
                break
        return trial

    async def _not_reproduced(self) -> Ending | None:
        outcomes: list[bool | None] = []
        while len(outcomes) < _ASKED_AGAIN and outcomes[:1] != [False]:
            self.again.append(await self._play(Change(), f"again {len(outcomes)}"))
            outcomes.append(passed(self.again[-1], self.setup))
        if outcomes.count(None) == _ASKED_AGAIN:
            return "unscored"
        sent = (each.prompt for trial in self.again for each in requests_in(trial)[:1])
        if (
            requests_in(self.subject.trial)[0].prompt not in sent
            and self.subject.trial.item.dialogue != "simulated"
        ):
            return "other_prompt"
        return "passes_again" if outcomes.count(True) >= _USUALLY else None

    async def _followed(self, leads: Sequence[Lead]) -> Found | None:
        order = count()
        queue = [(rank, next(order), change) for rank, change in leads]
        heapq.heapify(queue)
        while queue:
            rank, _, change = heapq.heappop(queue)
            changes = [change]
            # A frail answer flips in several places, so all are seen before one is blamed.
            while rank == WHOLE and queue and queue[0][0] == WHOLE:
                changes.append(heapq.heappop(queue)[2])
            candidates = await self._smallest(changes)
            for at, least in enumerate(candidates, 1):
                if found := await self._confirmed(least):
                    self.unconfirmed = candidates[at:]
                    return found
            # A group may have held a piece that the answer needs, beside the cause.
            for half in chain(*(_halves(each.edits) for each in changes)):
                heapq.heappush(queue, (max(rank, WHOLE) + 1, next(order), Change(half)))
        return None

    async def _smallest(self, changes: Sequence[Change]) -> list[Change]:
        """Those that flip it, cut down. One that any other text would do for comes last."""
        flipping = [each for each in changes if await self.flips(each)]
        least = [Change(await self._least(each.edits), each.layout) for each in flipping]
        order = {each: (await self._is_of_length(each), len(each.edits)) for each in least}
        return sorted(order, key=order.__getitem__)

    async def _least(self, edits: Edits) -> Edits:
        """As few of them as still flip it, each cut down to its parts."""
        edits = await self._needed(edits, ())
        for edit in edits if len(edits) > 1 else ():  # a stray failure may have kept one in
            rest = tuple(each for each in edits if each != edit)
            if rest and await self.flips(Change(rest), "second look"):
                edits = rest
        for edit in [each for each in edits if each.parts]:
            rest = tuple(each for each in edits if each != edit)
            for half in _halves((edit,)):
                if await self.flips(Change(rest + half)):
                    edits = rest + await self._needed(half, rest)
                    break
        return edits

    async def _needed(self, edits: Edits, beside: Edits) -> Edits:
        """Of `edits`, which flip it together with `beside`."""
        if len(edits) < 2:
            return edits
        first, second = _halves(edits)
        for half in (first, second):
            if await self.flips(Change(beside + half)):
                return await self._needed(half, beside)
        first = await self._needed(first, beside + second)
        return first + await self._needed(second, beside + first)

    async def _confirmed(self, change: Change) -> Found | None:
        if change in self._refuted:
            return None
        claim = len(self._refuted) + 1
        self.unconfirmed.append(change)
        words = self.subject.backgrounds(change)

        async def play(changed: bool, number: int) -> bool | None:
            filler = self.subject.filler(change, number)
            both = (words[number % len(words)],) if words else ()
            own = Change(change.edits + both, change.layout) if changed else Change(both)
            trial = await self._play(own, f"claim {claim}", filler)
            return passed(trial, self.setup)

        # Among a question's many words one may flip a guess, so no throw is counted twice.
        guessing = self.subject.may_be_guess(change) and self.subject.is_of_words(change)
        rng = Random(digest(self.subject.trial.item, claim, self.subject.bench.seed))
        tally = await confirmation(play, claim, rng, len(words) if guessing else MOST_PAIRS)
        if not tally.confirmed:
            self._refuted.add(change)
            return None
        return Found(change, tally, self._twins[change], await self._is_of_length(change))

    async def _is_of_length(self, change: Change) -> bool:
        with suppress(_OutOfTrials):
            return bool((other := self.subject.as_much_else(change)) and await self.flips(other))
        return False


def _halves(edits: Edits) -> list[Edits]:
    """Of a single one, its parts."""
    if len(edits) == 1 and len(edits := edits[0].parts) == 1:
        return [edits]
    middle = (len(edits) + 1) // 2
    return [edits[:middle], edits[middle:]] if edits else []
