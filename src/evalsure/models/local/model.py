"""A transformers model from a Hub id or a folder, behind the `Model` protocol."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import TypeVar, cast

from pydantic import JsonValue

from evalsure.core.calls import Generate, Reply, Request
from evalsure.core.errors import RunStopped
from evalsure.core.hashing import digest
from evalsure.core.model import Capability, Fingerprint, ModelOptions
from evalsure.models.local.checkpoint import Checkpoint
from evalsure.models.local.jobs import Engine
from evalsure.models.local.patches import patched_name, read_patches
from evalsure.models.local.process import tune_process
from evalsure.models.local.setup import Setup, set_up
from evalsure.models.local.translator import Translator
from evalsure.models.local.worker import Worker
from evalsure.models.threads import Threads

# Enough waiting requests to fill a pass, and to find the prefixes that they share.
_CONCURRENCY = 256
_GREEDY_REPLIES_KEPT = 4096

T = TypeVar("T")


class LocalModel:
    """`open` finds and hashes the files. Torch and the weights load on the first call."""

    changes_unseen = False

    def __init__(self, name: str, options: ModelOptions) -> None:
        self._source = name.removeprefix("hf:")
        self.name = patched_name(self._source, read_patches(options.patch))
        self.concurrency = options.concurrency or _CONCURRENCY
        self._options = options
        self._setup: Setup | None = None
        self._worker: Worker | None = None
        self._greedy: dict[str, Reply] = {}  # the most recently used last
        self._observed: dict[str, JsonValue] = {}
        self._engine_observed: Callable[[], dict[str, JsonValue]] = dict

    async def open(self) -> Fingerprint:
        await self.close()
        tune_process()
        setup = await _in_background(partial(set_up, self._source, self._options))
        self._setup, self._worker = setup, Worker(self.name, partial(self._load, setup))
        return setup.fingerprint

    @property
    def checkpoint(self) -> Checkpoint:
        if self._setup is None:
            raise self._not_open()
        return self._setup.checkpoint

    async def supports(self, capability: Capability) -> bool:
        if capability in ("text", "likelihood", "divergence"):
            return self._options.chat is not True
        if self._setup is None:
            raise self._not_open()
        templates = self._setup.checkpoint.templates
        if self._options.chat is False or "default" not in templates:
            return False
        if capability == "chat":
            return True
        if not any("tools" in source for source in templates.values()):
            return False
        return await _in_background(partial(_renders_tools, self._setup))

    async def __call__(self, request: Request) -> Reply:
        if self._worker is None:
            raise self._not_open()
        if not isinstance(request, Generate) or request.sampling.temperature:
            return await self._worker(request)
        # Every attempt on an agent opens with the same request, and greedy replies do not vary.
        key = digest(request)
        reply = self._greedy.pop(key, None) or await self._worker(request)
        self._greedy[key] = reply
        if len(self._greedy) > _GREEDY_REPLIES_KEPT:
            del self._greedy[next(iter(self._greedy))]
        return reply

    def observed(self) -> dict[str, JsonValue]:
        return self._observed | self._engine_observed()

    async def close(self) -> None:
        worker, self._worker = self._worker, None
        self._greedy.clear()
        if worker is not None:
            await worker.close()
        # Keep the findings, and let go of the weights.
        self._observed, self._engine_observed = self.observed(), dict

    def _load(self, setup: Setup) -> tuple[Translator, Engine]:
        started = perf_counter()
        from evalsure.models.local.loading import engine_for, load

        translator, network = load(setup)
        engine = engine_for(network)
        self._observed = {
            "adds_bos": bool(translator.tokenizer.bos),
            "window": translator.window,
            "load_seconds": perf_counter() - started,
        }
        self._engine_observed = engine.observed
        return translator, engine

    def _not_open(self) -> RunStopped:
        return RunStopped(f"{self.name}: the model is not open. Call open() first.")


async def _in_background(work: Callable[[], T]) -> T:
    """With `asyncio.to_thread`, Ctrl-C would wait for a download to finish."""
    outcome = await asyncio.wrap_future(Threads().submit(work))
    return cast(T, outcome.unwrap())


def _renders_tools(setup: Setup) -> bool:
    from evalsure.models.local.chat import ChatTemplate
    from evalsure.models.local.loading import load_tokenizer

    return ChatTemplate(load_tokenizer(setup), setup.checkpoint.templates).renders_tools
