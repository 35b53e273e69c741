"""Playing an evaluation's trials with a bounded number in flight."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from evalsure.core.evaluation import Size
from evalsure.core.item import Item
from evalsure.core.trial import Trial
from evalsure.runs.scheduler import Player


class Referee(Protocol):
    """Decides when a run has shown enough."""

    order: Sequence[int]  # the plan's items, as they are to be played
    settled: int  # how many of them must be, whatever they show
    max_cluster_size: int

    def add(self, position: int, trial: Trial) -> Size | None: ...


@dataclass(frozen=True)
class _Turn:
    position: int
    key: str
    item: Item
    repeat: int
    identity: str


class _Decided(Exception):
    def __init__(self, size: Size) -> None:
        self.size = size


@dataclass(frozen=True)
class Playing:
    player: Player
    evaluation: int
    task: str
    samples: int
    seed: int
    concurrency: int
    referee: Referee | None
    finished_one: Callable[[Trial], None]

    async def run(self) -> Size | None:
        """The size at which the referee stopped it, if that happened."""
        turns = self._turns()
        settled = self.referee.settled * self.samples if self.referee else 0
        try:
            # The settled part goes first, so that a run that is already decided makes no call.
            for part in (islice(turns, settled), turns):
                async with asyncio.TaskGroup() as workers:
                    for _ in range(self.concurrency):
                        workers.create_task(self._work(part))
        except BaseExceptionGroup as errors:
            first = errors.exceptions[0]
            if isinstance(first, _Decided):
                return first.size
            raise first from first.__cause__
        return None

    async def _work(self, turns: Iterator[_Turn]) -> None:
        for turn in turns:
            trial = await self.player.trial(turn.item, turn.repeat, turn.identity)
            self.player.journal.save_trial(self.evaluation, turn.key, trial)
            self.finished_one(trial)
            if self.referee and (size := self.referee.add(turn.position, trial)):
                raise _Decided(size)
            # Lets Ctrl-C through, and other finished trials join this commit.
            await asyncio.sleep(0)
            self.player.journal.commit()

    def _turns(self) -> Iterator[_Turn]:
        for position, (name, key, item) in enumerate(self.player.journal.items(self.evaluation)):
            for repeat in range(self.samples):
                yield _Turn(position, key, item, repeat, f"{self.task}/{name}/{repeat}/{self.seed}")
