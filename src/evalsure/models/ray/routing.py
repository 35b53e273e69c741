"""Which worker gets a prompt: one that has computed its start, unless that one is too busy."""

from collections.abc import Collection
from itertools import accumulate
from typing import Generic, Protocol, TypeVar

from evalsure.core.calls import Prompt

# How many more requests than the least busy worker one may have, and still be given a prompt...
_LEAD_FOR_REPEATS = 64  # that repeats or continues an earlier one: a sample, an agent's next turn
_LEAD_FOR_PREFIXES = 16  # that only starts like one. For these, an idle worker comes first.
_REMEMBERED = 2**16  # prefixes
_STRIDE = 32  # lines


class Loaded(Protocol):
    load: int  # requests in flight


W = TypeVar("W", bound=Loaded)


class Router(Generic[W]):
    def __init__(self) -> None:
        self._holders: dict[int, tuple[W, ...]] = {}
        self._whole: set[int] = set()  # the prefixes that were prompts

    def choose(self, prompt: Prompt, workers: Collection[W]) -> W:
        prefixes = _prefixes(prompt)
        chosen = idlest = min(workers, key=_load)
        if holders := self._holding_most(prefixes, workers):
            if not self._whole.isdisjoint(prefixes):
                lead = _LEAD_FOR_REPEATS
            else:
                lead = _LEAD_FOR_PREFIXES if idlest.load else 0
            holder = min(holders, key=_load)
            if holder.load <= idlest.load + lead:
                chosen = holder
        self._remember(prefixes, chosen)
        return chosen

    def _holding_most(self, prefixes: list[int], workers: Collection[W]) -> list[W]:
        for prefix in reversed(prefixes):
            if holders := [each for each in self._holders.get(prefix, ()) if each in workers]:
                return holders
        return []

    def _remember(self, prefixes: list[int], worker: W) -> None:
        if len(self._holders) > _REMEMBERED:  # at worst, a prefix in use is computed once more
            self._holders.clear()
            self._whole.clear()
        self._whole.add(prefixes[-1])
        # Prompts mostly part near their ends, so the start of a long one is noted sparsely.
        for prefix in prefixes[:-_STRIDE:_STRIDE] + prefixes[-_STRIDE:]:
            holders = self._holders.get(prefix, ())
            if worker not in holders:
                self._holders[prefix] = (*holders, worker)


def _prefixes(prompt: Prompt) -> list[int]:
    """A hash of the prompt up to the end of each of its lines."""
    text = prompt if isinstance(prompt, str) else "\n".join(each.content for each in prompt)
    return list(accumulate(text.split("\n"), lambda *pair: hash(pair), initial=0))[1:]


def _load(worker: Loaded) -> int:
    return worker.load
