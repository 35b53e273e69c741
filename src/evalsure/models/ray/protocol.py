"""What a pool needs of a cluster, and what passes between the driver, relay and workers."""

import pickle
import struct
from typing import Any, Protocol

from pydantic import JsonValue

from evalsure.core.calls import Reply, Request
from evalsure.core.errors import CallFailed, EvalsureError, InputError, RunStopped
from evalsure.core.model import Capability, Fingerprint

HEADER = struct.Struct("!Q")  # the length of a frame

# ("value", the value), or an error's kind and fields. Ray would wrap a raised error in its own.
Response = tuple[str, Any]


class WorkerLost(EvalsureError):
    """A worker's process or node is gone. Any of its methods may raise this."""


class Worker(Protocol):
    """A model in another process."""

    node: str  # tells nodes apart
    host: str  # names the node for a reader
    concurrency: int  # known after `open`
    observed: dict[str, JsonValue]  # as of its latest answer

    async def open(self) -> Fingerprint: ...

    async def supports(self, capability: Capability) -> bool: ...

    async def __call__(self, request: Request) -> Reply: ...

    def stop(self) -> None:
        """Make sure that it is gone, and its resources free."""


class Cluster(Protocol):
    async def connect(self) -> int:
        """How many workers to keep."""

    async def start(self) -> Worker | None:
        """A new worker, or None if the cluster found no room for one in reasonable time."""

    async def close(self) -> None:
        """Safe at any point. Ends the workers."""


_BY_MESSAGE = {kind.__name__: kind for kind in (InputError, RunStopped, WorkerLost)}


def frame(*message: object) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


def failure(error: Exception) -> Response:
    if isinstance(error, CallFailed):
        return "CallFailed", (error.code, str(error), error.transient)
    for name, kind in _BY_MESSAGE.items():
        if isinstance(error, kind):
            return name, str(error)
    return "RunStopped", f"The cluster failed ({type(error).__name__}: {error!s:.300})."


def unwrap(outcome: Response) -> Any:
    kind, content = outcome
    if kind == "value":
        return content
    if kind == "CallFailed":
        code, message, transient = content
        raise CallFailed(code, message, transient=transient)
    raise _BY_MESSAGE[kind](content)
