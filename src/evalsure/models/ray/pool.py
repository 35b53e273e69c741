"""Many copies of a model, behind the `Model` protocol."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Generic, Protocol, TypeVar

from pydantic import JsonValue

from evalsure.core.calls import Generate, Prompt, Reply, Request, Sampling
from evalsure.core.errors import CallFailed, RunStopped
from evalsure.core.model import Capability, Fingerprint
from evalsure.models.ray.protocol import Cluster, Worker, WorkerLost

# A request that has seen two workers die is a suspect. It then gets a worker to itself, so that
# a further death is its own doing and costs no other request a try.
_TRIES_IN_COMPANY = 2
_TRIES_ALONE = 2

_MOST_FAILED_STARTS = 3  # in a row, before a place is given up
_TRIVIAL = Generate(prompt="1", sampling=Sampling(max_tokens=1))

# How many more requests than the least busy worker one may have, and still be given a prompt...
_LEAD_FOR_REPEATS = 64  # that repeats or continues an earlier one: a sample, an agent's next turn
_LEAD_FOR_PREFIXES = 16  # that only starts like one. For these, an idle worker comes first.
_REMEMBERED = 2**16  # prefixes
_STRIDE = 32  # lines


@dataclass(eq=False)
class Member:
    worker: Worker
    load: int = 0  # requests in flight
    answered: int = 0
    lost: asyncio.Event = field(default_factory=asyncio.Event)


class Pool:
    changes_unseen = False

    def __init__(self, name: str, cluster: Cluster, concurrency: int | None = None) -> None:
        self.name = name
        self.concurrency = concurrency or 1
        self._asked_concurrency = concurrency
        self._cluster = cluster
        self._reset()

    def _reset(self) -> None:
        self._supervisor = Supervisor(self.name, self._cluster)
        self._router: Router[Member] = Router()
        self._one_suspect = asyncio.Lock()
        self._interrupted = 0

    async def open(self) -> Fingerprint:
        await self.close()
        self._reset()
        fingerprint = await self._supervisor.open()
        each = self._supervisor.members[0].worker.concurrency
        self.concurrency = self._asked_concurrency or each * self._supervisor.places
        return fingerprint

    async def supports(self, capability: Capability) -> bool:
        supervisor = self._supervisor
        for _ in range(supervisor.places + _TRIES_IN_COMPANY):
            await supervisor.until(lambda: supervisor.available)
            member = next(iter(supervisor.available))
            try:
                return await member.worker.supports(capability)
            except WorkerLost:
                supervisor.lose(member)
        raise RunStopped(f"{self.name}: its workers keep dying. Check the cluster's logs.")

    async def __call__(self, request: Request) -> Reply:
        supervisor = self._supervisor
        for _ in range(_TRIES_IN_COMPANY):
            await supervisor.until(lambda: supervisor.available)
            with suppress(WorkerLost):
                member = self._router.choose(request.prompt, supervisor.available)
                return await self._send(member, request)
        for _ in range(_TRIES_ALONE):
            try:
                return await self._send_alone(request)
            except WorkerLost as loss:
                cause = str(loss)
        raise CallFailed(
            "worker_lost",
            f"{_TRIES_IN_COMPANY + _TRIES_ALONE} workers died on this request, the last "
            f"{_TRIES_ALONE} with no other work ({cause}). It may need more memory than they have.",
        )

    def observed(self) -> dict[str, JsonValue]:
        members = self._supervisor.members
        return {
            "workers": self._supervisor.places,
            "nodes": len({member.worker.node for member in members}),
            "workers_lost": self._supervisor.lost,
            "requests_interrupted": self._interrupted,
            "engines": [
                {"host": each.worker.host, "answered": each.answered, **each.worker.observed}
                for each in members
            ],
        }

    async def close(self) -> None:
        await self._supervisor.close()

    async def _send(self, member: Member, request: Request) -> Reply:
        member.load += 1
        try:
            reply = await member.worker(request)
        except WorkerLost:
            self._interrupted += 1
            self._supervisor.lose(member)
            raise
        finally:
            member.load -= 1
            if not member.load:
                self._supervisor.notify()
        member.answered += 1
        return reply

    async def _send_alone(self, request: Request) -> Reply:
        supervisor = self._supervisor
        async with self._one_suspect:
            while True:
                await supervisor.until(lambda: supervisor.available)
                member = min(supervisor.available, key=lambda each: each.load)
                del supervisor.available[member]
                try:
                    await supervisor.until(lambda: not member.load)  # noqa: B023 (awaited at once)
                    if not member.lost.is_set():
                        return await self._send(member, request)
                finally:
                    if not member.lost.is_set():
                        supervisor.available[member] = None
                        # After the next suspect has woken, or it would wait for a new crowd.
                        asyncio.get_running_loop().call_soon(supervisor.notify)


class Supervisor:
    def __init__(self, name: str, cluster: Cluster) -> None:
        self.places = 0
        self.members: list[Member] = []  # all that ever served
        self.available: dict[Member, None] = {}  # an ordered set
        self.lost = 0
        self._name = name
        self._cluster = cluster
        self._first: tuple[str, Fingerprint] | None = None  # with its host
        self._untried: set[int] = set()
        self._vacant: set[int] = set()  # places that could not be filled
        self._keepers: list[asyncio.Task[None]] = []
        self._changed = asyncio.Event()
        self._stopped: Exception | None = None

    async def open(self) -> Fingerprint:
        """Returns once every place has been tried, so that no call precedes a mismatch."""
        self.places = await self._cluster.connect()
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
        await self._cluster.close()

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
                member.worker.stop()

    async def _start(self, place: int) -> Member | None:
        worker = await self._cluster.start()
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
            worker.stop()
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
