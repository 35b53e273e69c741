"""Harmless ways to show an item differently: the order of its choices, and its format."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from evalsure.checks.sensitivity.variants import (
    LISTINGS,
    RESPACINGS,
    Unfit,
    compared_as,
    reordered,
    respaced,
)
from evalsure.core.calls import Request
from evalsure.core.item import Item
from evalsure.core.task import Task, scorer_name
from evalsure.tasks.prompting import CHOICE_SCORERS, Asks, Varied

_ROTATED, _REVERSED = "order_rotated", "order_reversed"
_MOST_ROTATIONS = 4


@dataclass(frozen=True)
class Layouts:
    """They are named as the sensitivity check names them. "order_rotated 2" is that twice."""

    task: Task

    def names(self, item: Item, sent: Request) -> Iterator[str]:
        """Those that change what is sent, the orders first. None is chosen by the answer."""
        seen = {compared_as(self.request(item, "", sent))}
        turns = range(1, min(len(item.choices), _MOST_ROTATIONS + 1))
        own = (
            (*(f"{_ROTATED} {n}" for n in turns), _REVERSED, *LISTINGS) if self._lists(item) else ()
        )
        for name in dict.fromkeys((*own, *RESPACINGS)):
            with suppress(Unfit):
                if (shown := compared_as(self.request(item, name, sent))) not in seen:
                    seen.add(shown)
                    yield name

    def request(self, item: Item, name: str, sent: Request) -> Request:
        """What would be sent in place of `sent`, before any system prompt."""
        if isinstance(self.task.play, Asks):
            sent = self.task.play.request(self.shown(item, name))
        return respaced(sent, name)

    def graded(self, item: Item, name: str) -> Item:
        """With its choices and its target in the order shown."""
        order, _, times = name.partition(" ")
        for _ in range(int(times or 1)):
            item = reordered(item, order)
        return item

    def shown(self, item: Item, name: str) -> Item:
        if not (name and self._lists(item)):
            return item
        changed = dict(self.graded(item, name))
        return Varied.model_construct(**changed, original=item, listing=LISTINGS.get(name))

    def _lists(self, item: Item) -> bool:
        """Whether the task lays out its choices, and reads a reply by them."""
        reads = scorer_name(self.task.scorers[0]) in ("answer", *CHOICE_SCORERS)
        return bool(item.choices) and reads and isinstance(self.task.play, Asks)


def is_order(name: str) -> bool:
    return name.startswith("order_")
