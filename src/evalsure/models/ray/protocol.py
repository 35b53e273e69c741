"""What a pool needs of a cluster."""

from typing import Protocol

from pydantic import JsonValue

from evalsure.core.calls import Reply, Request
from evalsure.core.errors import EvalsureError
from evalsure.core.model import Capability, Fingerprint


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

    def dismiss(self) -> None:
        """Make sure that it is gone, and its resources free."""


class Fleet(Protocol):
    async def connect(self) -> int:
        """How many workers to keep."""

    async def hire(self) -> Worker | None:
        """A new worker, or None if the cluster found no room for one in reasonable time."""

    async def close(self) -> None:
        """Safe at any point. Ends the workers."""
