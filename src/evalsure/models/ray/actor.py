"""A worker's side: one model in a Ray actor."""

import os
import pickle
import socket
from collections.abc import Awaitable

import ray
from pydantic import TypeAdapter

from evalsure.core.calls import Request
from evalsure.core.model import Capability, Model
from evalsure.core.version import __version__
from evalsure.models.ray.protocol import Response, failure

_REQUEST: TypeAdapter[Request] = TypeAdapter(Request)


class EngineActor:
    _model: Model

    async def greet(self) -> Response:
        return "value", (ray.get_runtime_context().get_node_id(), socket.gethostname(), __version__)

    async def open(self, recipe: bytes, threads: int) -> Response:
        # Torch reads these when it is imported. Ray would leave values that the node has set.
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(threads)
        os.environ["EVALSURE_MEMORY_SHARE"] = str(min(1, threads / (os.cpu_count() or 1)))
        return await _outcome(self._open(recipe))

    async def supports(self, capability: Capability) -> Response:
        return await _outcome(self._model.supports(capability))

    async def answer(self, request: str) -> Response:
        return await _outcome(self._answer(request))

    async def _open(self, recipe: bytes) -> object:
        self._model = pickle.loads(recipe)()
        return await self._model.open(), self._model.concurrency

    async def _answer(self, request: str) -> object:
        reply = await self._model(_REQUEST.validate_json(request))
        return reply.model_dump_json(exclude_defaults=True), self._model.observed()


async def _outcome(work: Awaitable[object]) -> Response:
    try:
        return "value", await work
    except Exception as error:
        return failure(error)
