"""What one command may spend, and how often it may call. Stored replies are free."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from pydantic import Field

from evalsure.core.calls import Reply
from evalsure.core.errors import RunStopped
from evalsure.core.evaluation import Prices, cost_of
from evalsure.core.model import Model
from evalsure.core.record import Record
from evalsure.core.wording import counted

_POLL = 0.01  # seconds
_TURNS = 10  # kept in hand for each open conversation, which a stop would send back to its start


class LimitOptions(Record):
    max_spend: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    max_calls: int | None = Field(default=None, ge=1)
    calls_per_minute: float | None = Field(default=None, gt=0, allow_inf_nan=False)


class Limits:
    """`prices` are those of the system under test."""

    def __init__(self, options: LimitOptions, prices: Prices | None) -> None:
        self._options, self._prices = options, prices
        self._calls = self._in_flight = 0
        self._spent = 0.0
        self._dearest: float | None = None  # of the calls so far
        self._unpriced = ""  # a model whose cost cannot be told
        self._next_start = defaultdict[int, float](float)  # by model

    async def call(
        self, model: Model, ask: Callable[[], Awaitable[Reply]], *, tested: bool, opens: bool
    ) -> Reply:
        """With `opens`, it starts a conversation with an application that keeps state."""
        # Calls in flight are paid for, so they end and are stored before the run stops.
        while reason := self._held_back(self._in_flight * (_TURNS if opens else 1)):
            if not self._in_flight:
                raise RunStopped(reason)
            await asyncio.sleep(_POLL)
        self._calls += 1
        self._in_flight += 1
        try:
            await self._pace(model)
            reply = await ask()
        finally:
            self._in_flight -= 1
        cost = cost_of(reply, self._prices if tested else None)
        if cost is not None:
            self._spent += cost
            self._dearest = max(self._dearest or 0, cost)
        elif model.changes_unseen and (tested or reply.usage):  # not a local model
            self._unpriced = model.name
        return reply

    def _held_back(self, to_come: int) -> str | None:
        """Each call that is yet to end is taken to cost as much as the dearest so far."""
        most, cap = self._options.max_calls, self._options.max_spend
        if most and self._calls - self._in_flight + to_come >= most:
            return f"The run has made the {counted(most, 'call')} that --max-calls allows."
        if not cap:
            return None
        if self._unpriced:
            return (
                f"--max-spend cannot be held, since the cost of a reply from {self._unpriced} is "
                "not known. It must report its usage, and have prices: --price-input and "
                '--price-output, or "prices" in its system file. Or use --max-calls.'
            )
        each = self._dearest if self._dearest is not None else cap
        if self._spent + (to_come + 1) * each > cap * (1 + 1e-9):
            return f"The run has spent {self._spent:.4g}, and --max-spend allows {cap:g}."
        return None

    async def _pace(self, model: Model) -> None:
        if rate := self._options.calls_per_minute:
            now = time.monotonic()
            start = max(now, self._next_start[id(model)])
            self._next_start[id(model)] = start + 60 / rate
            await asyncio.sleep(start - now)
