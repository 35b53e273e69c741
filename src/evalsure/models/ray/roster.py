"""Keeping a number of workers alive, all with the same model."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from evalsure.core.calls import Generate, Sampling
from evalsure.core.errors import CallFailed, RunStopped
from evalsure.core.model import Fingerprint
from evalsure.models.ray.protocol import Fleet, Worker, WorkerLost

_MOST_FAILED_STARTS = 3  # in a row, before a place is given up
_TRIVIAL = Generate(prompt="1", sampling=Sampling(max_tokens=1))


@dataclass(eq=False)
class Member:
    worker: Worker
    load: int = 0  # requests in flight
    answered: int = 0
    lost: asyncio.Event = field(default_factory=asyncio.Event)


class Roster:
    def __init__(self, name: str, fleet: Fleet) -> None:
        self.places = 0
        self.members: list[Member] = []  # all that ever served
        self.available: dict[Member, None] = {}  # an ordered set
        self.lost = 0
        self._name = name
        self._fleet = fleet
        self._first: tuple[str, Fingerprint] | None = None  # with its host
        self._untried: set[int] = set()
        self._vacant: set[int] = set()  # places that could not be filled
        self._keepers: list[asyncio.Task[None]] = []
        self._changed = asyncio.Event()
        self._stopped: Exception | None = None

    async def open(self) -> Fingerprint:
        """Returns once every place has been tried, so that no call precedes a mismatch."""
        self.places = await self._fleet.connect()
        self._untried = set(range(self.places))
        self._keepers = [asyncio.create_task(self._keep(place)) for place in range(self.places)]
        await self.until(lambda: self.available and not self._untried)
        assert self._first is not None
        return self._first[1]

    async def until(self, condition: Callable[[], object]) -> None:
        """Raises whatever has stopped the pool."""
        while self._stopped is None and not condition():
            await self._changed.wait()
        if self._stopped is not None:
            raise self._stopped

    def notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def lose(self, member: Member) -> None:
        if not member.lost.is_set():
            member.lost.set()
            self.lost += 1
            self.available.pop(member, None)
            self.notify()

    async def close(self) -> None:
        self._stop(RunStopped(f"{self._name}: the model was closed before it answered."))
        for keeper in self._keepers:
            keeper.cancel()
        await self._fleet.close()

    def _stop(self, reason: Exception) -> None:
        self._stopped = self._stopped or reason
        self.notify()

    async def _keep(self, place: int) -> None:
        """Fill one place, again and again."""
        failed_starts = 0
        while failed_starts < _MOST_FAILED_STARTS and self._stopped is None:
            try:
                member = await self._start(place)
            except WorkerLost as loss:
                failed_starts += 1
                self.lost += 1
                if failed_starts == _MOST_FAILED_STARTS:
                    advice = "Check that the model fits in memory, or use fewer --workers."
                    self._vacate(place, f"new ones keep dying ({loss}). {advice}")
            except Exception as error:
                # In the middle of a run, a faulty node must leave it resumable.
                self._stop(error if self._untried else RunStopped(str(error)))
            else:
                if member is None:
                    advice = "Free or add resources there."
                    self._vacate(place, f"the cluster has no room for one. {advice}")
                    continue
                failed_starts = 0
                await member.lost.wait()
                member.worker.dismiss()

    async def _start(self, place: int) -> Member | None:
        worker = await self._fleet.hire()
        if worker is None:
            return None
        self._vacant.discard(place)
        try:
            self._check(worker.host, await worker.open())
            if place not in self._untried:
                # If loading the weights is what kills workers, no request is to be blamed.
                with suppress(CallFailed):
                    await worker(_TRIVIAL)
        except WorkerLost:
            worker.dismiss()
            raise
        member = Member(worker)
        self.members.append(member)
        self.available[member] = None
        self._untried.discard(place)
        self.notify()
        return member

    def _vacate(self, place: int, because: str) -> None:
        self._untried.discard(place)
        self._vacant.add(place)
        if len(self._vacant) == self.places:
            self._stop(RunStopped(f"{self._name}: there is no worker, and {because}"))
        self.notify()

    def _check(self, host: str, fingerprint: Fingerprint) -> None:
        first_host, first = self._first = self._first or (host, fingerprint)
        differing = [key for key in first | fingerprint if first.get(key) != fingerprint.get(key)]
        if differing:
            key = differing[0]
            raise RunStopped(
                f"{self._name}: the workers' models differ in {', '.join(differing)}: "
                f"{first.get(key)!s:.120} on {first_host}, but {fingerprint.get(key)!s:.120} on "
                f"{host}. Give every node the same files and package versions."
            )
