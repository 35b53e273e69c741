"""Giving a reply room to end, where its token limit is evalsure's choice and no part of the test.

A model that repeats itself exactly is asked within the task's limit, which lets a local one batch
more, and again with more if that cut the reply. Any other gets all the room at once: to ask it
again would draw a new reply in place of each long one, and so hide what long replies do.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import pairwise

from evalsure.core.calls import ROOM, Generate, Reply
from evalsure.core.errors import CallFailed, asks_too_much

Answered = tuple[int, Reply]  # with the limit that it had

_TEXT_FACTOR = 4  # a base model does not reason, and may never stop
_TAIL, _REPEATS = 100, 3


def most_for(request: Generate) -> int:
    return _TEXT_FACTOR * request.sampling.max_tokens if isinstance(request.prompt, str) else ROOM


@dataclass(frozen=True)
class Attempts:
    """One request, under any limit from `least` to `most`."""

    least: int
    most: int
    ask: Callable[[int], Awaitable[Reply]]  # through the journal
    is_stored: Callable[[int], bool]
    store: Callable[[int, Reply], object]

    async def growing(self) -> Answered:
        reply = await self.ask(self.least)
        for limit, larger in pairwise(self._limits(4)):
            if reply.stop_reason != "length" or _loops(reply.text):
                return limit, reply
            try:
                longer = await self.ask(larger)
            except CallFailed as error:
                if error.code != "prompt_too_long":
                    raise
                self.store(larger, longer := reply)  # so that no resume fills the window again
            if longer == reply:
                return limit, reply
            reply = longer
        return self.most, reply

    async def at_once(self, taken: dict[int, int], size: int) -> Answered:
        """`taken` keeps the most that the server took, for each `size` of prompt."""
        limits = self._limits(2)
        if stored := next(filter(self.is_stored, reversed(limits)), None):
            return stored, await self.ask(stored)
        limits = [each for each in limits if each <= max(self.least, taken.get(size, each))]
        refused = False
        while True:
            limit = limits.pop()
            try:
                reply = await self.ask(limit)
            except CallFailed as error:
                if not (limits and asks_too_much(error)):
                    raise
                refused = True
                continue
            if refused:
                taken[size] = limit
            return limit, reply

    def _limits(self, factor: int) -> list[int]:
        limits = [self.least]
        while limits[-1] < self.most:
            limits.append(min(limits[-1] * factor, self.most))
        return limits


def _loops(text: str) -> bool:
    """More room would cost minutes, and end the same way."""
    return len(text) > _TAIL and text.count(text[-_TAIL:]) >= _REPEATS
