"""A transformers model from a Hub id or a folder, behind the `Model` protocol."""

import asyncio
import ctypes
import os
import platform
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from threading import Condition
from time import perf_counter
from typing import TypeVar, cast

from pydantic import JsonValue

from evalsure.core.calls import Generate, Reference, Reply, Request, Rolling
from evalsure.core.errors import CallFailed, EvalsureError, InputError, RunStopped
from evalsure.core.model import (
    COMMON_OPTIONS,
    Capability,
    Fingerprint,
    ModelOptions,
    observed_premises,
)
from evalsure.core.premises import Premise
from evalsure.core.record import digest
from evalsure.models.local.checkpoint import Checkpoint, Setup, set_up
from evalsure.models.local.jobs import Engine, Job
from evalsure.models.local.patches import patched_name, read_patches
from evalsure.models.local.translator import Loaded, Translator
from evalsure.models.threads import Returned, Threads

# Enough waiting requests to fill a pass, and to find the prefixes that they share.
_CPU_CONCURRENCY, _GPU_CONCURRENCY = 256, 1024
_GREEDY_REPLIES_KEPT = 4096

_SYSTEM_DROPPED = Premise(
    code="system_message_dropped",
    cause="The chat template takes no system message, so the task's description was left out, "
    "as it is by lm-eval.",
    blocks="nothing",
)

T = TypeVar("T")

# torch and OpenMP read these once, so they work only if torch has not been imported.
_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",  # huge pages for large tensors
    # A thread that spins for long keeps the one that it waits for off a busy core.
    "GOMP_SPINCOUNT": "2000",
}
# glibc would return each layer's tensors to the system, and fault them in again for the next.
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_ALLOCATOR = {_M_TRIM_THRESHOLD: 2**28, _M_TOP_PAD: 2**26, _M_MMAP_THRESHOLD: 2**25}


class LocalModel:
    """`open` finds and hashes the files. Torch and the weights load on the first call."""

    changes_unseen = False

    def __init__(self, name: str, options: ModelOptions) -> None:
        self._source = name.removeprefix("hf:")
        self.name = patched_name(self._source, read_patches(options.patch))
        self.concurrency = options.concurrency or _CPU_CONCURRENCY
        self._options = options
        self._setup: Setup | None = None
        self._worker: Worker | None = None
        self._loaded: Loaded | None = None
        self._greedy: dict[str, Reply] = {}  # the most recently used last
        self._observed: dict[str, JsonValue] = {}
        self._engine_observed: Callable[[], dict[str, JsonValue]] = dict

    async def open(self) -> Fingerprint:
        await self.close()
        tune_process()
        setup = await _in_background(partial(set_up, self._source, self._options))
        return self._start(setup)

    def _start(self, setup: Setup) -> Fingerprint:
        self._setup, self._worker = setup, Worker(self.name, partial(self._load, setup))
        usual = _CPU_CONCURRENCY if setup.device == "cpu" else _GPU_CONCURRENCY
        self.concurrency = self._options.concurrency or usual
        return setup.fingerprint

    @property
    def checkpoint(self) -> Checkpoint:
        if self._setup is None:
            raise self._not_open()
        return self._setup.checkpoint

    async def supports(self, capability: Capability) -> bool:
        if capability == "rolling":  # a document is never put in a template
            return True
        if capability in ("text", "likelihood", "divergence"):
            return self._options.chat is not True
        if self._setup is None:
            raise self._not_open()
        templates = self._setup.checkpoint.templates
        if self._options.chat is False or "default" not in templates:
            return False
        if capability in ("chat", "chat_likelihood", "prefill"):
            return True
        if not any("tools" in source for source in templates.values()):
            return False
        return await _in_background(partial(_renders_tools, self._setup))

    async def __call__(self, request: Request) -> Reply:
        if self._worker is None:
            raise self._not_open()
        if isinstance(request, Rolling) and request.against:
            request = request.model_copy(update={"against": await _in_memory(request.against)})
        if not isinstance(request, Generate) or request.sampling.temperature:
            return await self._worker(request)
        # Every attempt on an agent opens with the same request, and greedy replies do not vary.
        key = digest(request)
        reply = self._greedy.pop(key, None) or await self._worker(request)
        self._greedy[key] = reply
        if len(self._greedy) > _GREEDY_REPLIES_KEPT:
            del self._greedy[next(iter(self._greedy))]
        return reply

    async def loaded(self) -> Loaded:
        if self._loaded is None:
            await self(Rolling(prompt=""))  # the least call, since the first loads the weights
        if self._loaded is None:
            raise self._not_open()
        return self._loaded

    def observed(self) -> dict[str, JsonValue]:
        return self._observed | self._engine_observed()

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        self._greedy.clear()
        if worker is not None:
            await worker.close()
        # Keep the findings, and let go of the weights.
        self._observed, self._engine_observed = self.observed(), dict
        self._loaded = None

    def _load(self, setup: Setup) -> tuple[Translator, Engine]:
        started = perf_counter()
        from evalsure.models.local.documents import DocumentEngine
        from evalsure.models.local.loading import engine_for, load

        translator, network = load(setup)
        translator = replace(
            translator,
            stated_ends=frozenset(setup.checkpoint.end_tokens),
            repetition_penalty=setup.checkpoint.repetition_penalty or 1.0,
        )
        engine = DocumentEngine(network, engine_for)
        self._observed = {
            "adds_bos": bool(translator.tokenizer.bos),
            "window": translator.window,
            "load_seconds": perf_counter() - started,
        }
        self._engine_observed = partial(_findings, translator, engine)
        self._loaded = Loaded(translator, engine.reader)
        return translator, engine

    def _not_open(self) -> RunStopped:
        return RunStopped(f"{self.name}: the model is not open. Call open() first.")


async def _in_memory(reference: Reference) -> Reference:
    return reference.model_copy(update={"model": await reference.model.loaded()})


def _findings(translator: Translator, engine: Engine) -> dict[str, JsonValue]:
    dropped = [_SYSTEM_DROPPED] if translator.template.dropped_system else []
    return engine.observed() | observed_premises(*dropped)


async def _in_background(work: Callable[[], T]) -> T:
    """With `asyncio.to_thread`, Ctrl-C would wait for a download to finish."""
    outcome = await asyncio.wrap_future(Threads().submit(work))
    return cast(T, outcome.unwrap())


def _renders_tools(setup: Setup) -> bool:
    from evalsure.models.local.loading import load_tokenizer
    from evalsure.models.local.tokens import ChatTemplate

    return ChatTemplate(load_tokenizer(setup), setup.checkpoint.templates).renders_tools


def tune_process() -> None:
    if platform.system() != "Linux":
        return
    for name, value in _ENVIRONMENT.items():
        if name != "GOMP_SPINCOUNT" or "OMP_WAIT_POLICY" not in os.environ:
            os.environ.setdefault(name, value)
    is_set = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_set:
        for setting, size in _ALLOCATOR.items():
            ctypes.CDLL(None).mallopt(setting, size)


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
        self._thread: Future[Returned] | None = None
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
            except (CallFailed, InputError) as failure:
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


def create(name: str, options: ModelOptions, access: object) -> LocalModel:
    loading = ("dtype", "device", "revision", "trust_remote_code", "patch")
    options.allow_only(*COMMON_OPTIONS, *loading, because=f"{name} is a local model")
    return LocalModel(f"hf:{name}", options)
