"""The bridge from async callers to a synchronous engine: a queue and one thread."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from threading import Condition

from evalsure.core.calls import Generate, Reply, Request
from evalsure.core.errors import CallFailed, EvalsureError, RunStopped
from evalsure.models.local.jobs import Engine, Job
from evalsure.models.local.translator import Translator
from evalsure.models.threads import Outcome, Threads


@dataclass(frozen=True)
class _Call:
    request: Request
    future: Future[Reply]

    def settle(self, outcome: Reply | EvalsureError) -> None:
        with suppress(InvalidStateError):  # the caller has given up
            if isinstance(outcome, Reply):
                self.future.set_result(outcome)
            else:
                self.future.set_exception(outcome)


class Worker:
    """Runs `load` on the first call. Between forward passes it takes whatever is waiting.

    Equal requests that sample nothing share one job while it runs, as a probe's controls do.
    """

    def __init__(self, name: str, load: Callable[[], tuple[Translator, Engine]]) -> None:
        self._name = name
        self._load = load
        self._changed = Condition()
        self._waiting: deque[_Call] = deque()
        self._running: dict[Job, list[_Call]] = {}
        self._shared: dict[Request, Job] = {}
        self._thread: Future[Outcome] | None = None
        self._stopped: EvalsureError | None = None

    async def __call__(self, request: Request) -> Reply:
        call = _Call(request, Future())
        with self._changed:
            if self._stopped is not None:
                raise self._stopped
            self._waiting.append(call)
            self._thread = self._thread or Threads().submit(self._run)
            self._changed.notify()
        return await asyncio.wrap_future(call.future)

    async def close(self) -> None:
        self._stop(RunStopped(f"{self._name}: the model was closed before it answered."))
        if self._thread is not None:
            # A process that exits while a thread is inside torch may abort.
            await asyncio.wrap_future(self._thread)

    def _stop(self, reason: EvalsureError) -> None:
        with self._changed:
            self._stopped = self._stopped or reason
            self._changed.notify()

    def _run(self) -> None:
        try:
            self._serve(*self._load())
        except EvalsureError as error:
            self._stop(error)
        except BaseException as error:
            crash = RunStopped(
                f"{self._name}: the model crashed ({type(error).__name__}: {error!s:.300}). "
                "Run the same command to resume."
            )
            crash.__cause__ = error
            self._stop(crash)
        assert self._stopped is not None
        for call in chain(*self._running.values(), self._waiting):
            call.settle(self._stopped)

    def _serve(self, translator: Translator, engine: Engine) -> None:
        while self._wait_for_work():
            self._admit(translator, engine)
            for job, calls in [*self._running.items()]:
                if all(call.future.cancelled() for call in calls):
                    engine.cancel(job)
                    self._forget(job)
            if not self._running or self._stopped:
                continue
            for job, result in engine.step():
                calls = self._running[job]
                outcome: Reply | CallFailed
                try:
                    if isinstance(result, CallFailed):
                        raise result
                    outcome = translator.reply(calls[0].request, job, result)
                except CallFailed as failure:
                    outcome = failure
                for call in calls:
                    call.settle(outcome)
                self._forget(job)

    def _forget(self, job: Job) -> None:
        request = self._running.pop(job)[0].request
        if not isinstance(request, Generate):
            del self._shared[request]

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._running or self._stopped)
            return self._stopped is None

    def _admit(self, translator: Translator, engine: Engine) -> None:
        # A call leaves one list only once it is on the other, so a crash reaches it.
        while self._waiting and not self._stopped:
            call = self._waiting[0]
            try:
                job = self._job_for(call.request, translator)
            except CallFailed as failure:
                call.settle(failure)
            else:
                calls = self._running.setdefault(job, [])
                calls.append(call)
                if len(calls) == 1:
                    engine.add(job)
            self._waiting.popleft()

    def _job_for(self, request: Request, translator: Translator) -> Job:
        if isinstance(request, Generate):
            return translator.job(request)
        if request not in self._shared:
            self._shared[request] = translator.job(request)
        return self._shared[request]
