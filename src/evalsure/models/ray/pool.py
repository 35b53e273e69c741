"""Many copies of a model, behind the `Model` protocol."""

import asyncio
from contextlib import suppress

from pydantic import JsonValue

from evalsure.core.calls import Reply, Request
from evalsure.core.errors import CallFailed, RunStopped
from evalsure.core.model import Capability, Fingerprint
from evalsure.models.ray.protocol import Fleet, WorkerLost
from evalsure.models.ray.roster import Member, Roster
from evalsure.models.ray.routing import Router

# A request that has seen two workers die is a suspect. It then gets a worker to itself, so that
# a further death is its own doing and costs no other request a try.
_TRIES_IN_COMPANY = 2
_TRIES_ALONE = 2


class Pool:
    changes_unseen = False

    def __init__(self, name: str, fleet: Fleet, concurrency: int | None = None) -> None:
        self.name = name
        self.concurrency = concurrency or 1
        self._asked_concurrency = concurrency
        self._fleet = fleet
        self._reset()

    def _reset(self) -> None:
        self._roster = Roster(self.name, self._fleet)
        self._router: Router[Member] = Router()
        self._one_suspect = asyncio.Lock()
        self._interrupted = 0

    async def open(self) -> Fingerprint:
        await self.close()
        self._reset()
        fingerprint = await self._roster.open()
        each = self._roster.members[0].worker.concurrency
        self.concurrency = self._asked_concurrency or each * self._roster.places
        return fingerprint

    async def supports(self, capability: Capability) -> bool:
        roster = self._roster
        for _ in range(roster.places + _TRIES_IN_COMPANY):
            await roster.until(lambda: roster.available)
            member = next(iter(roster.available))
            try:
                return await member.worker.supports(capability)
            except WorkerLost:
                roster.lose(member)
        raise RunStopped(f"{self.name}: its workers keep dying. Check the cluster's logs.")

    async def __call__(self, request: Request) -> Reply:
        roster = self._roster
        for _ in range(_TRIES_IN_COMPANY):
            await roster.until(lambda: roster.available)
            with suppress(WorkerLost):
                member = self._router.choose(request.prompt, roster.available)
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
        members = self._roster.members
        return {
            "workers": self._roster.places,
            "nodes": len({member.worker.node for member in members}),
            "workers_lost": self._roster.lost,
            "requests_interrupted": self._interrupted,
            "engines": [
                {"host": each.worker.host, "answered": each.answered, **each.worker.observed}
                for each in members
            ],
        }

    async def close(self) -> None:
        await self._roster.close()

    async def _send(self, member: Member, request: Request) -> Reply:
        member.load += 1
        try:
            reply = await member.worker(request)
        except WorkerLost:
            self._interrupted += 1
            self._roster.lose(member)
            raise
        finally:
            member.load -= 1
            if not member.load:
                self._roster.notify()
        member.answered += 1
        return reply

    async def _send_alone(self, request: Request) -> Reply:
        roster = self._roster
        async with self._one_suspect:
            while True:
                await roster.until(lambda: roster.available)
                member = min(roster.available, key=lambda each: each.load)
                del roster.available[member]
                try:
                    await roster.until(lambda: not member.load)  # noqa: B023 (awaited at once)
                    if not member.lost.is_set():
                        return await self._send(member, request)
                finally:
                    if not member.lost.is_set():
                        roster.available[member] = None
                        # After the next suspect has woken, or it would wait for a new crowd.
                        asyncio.get_running_loop().call_soon(roster.notify)
