"""A person at the terminal, in a model's place, so that what they type is journalled too."""

import asyncio
import sys
from collections.abc import Callable

from pydantic import JsonValue

from evalsure.core.calls import Reply, Request, as_text
from evalsure.core.errors import RunStopped
from evalsure.core.model import Capability, Fingerprint
from evalsure.models.threads import Threads


class Person:
    name = "a person"
    concurrency = 1
    changes_unseen = False

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._threads = Threads()

    async def open(self) -> Fingerprint:
        return {"backend": "terminal"}

    async def supports(self, capability: Capability) -> bool:
        return capability in ("chat", "text")

    async def __call__(self, request: Request) -> Reply:
        self._show(as_text(request.prompt))
        line = (await asyncio.wrap_future(self._threads.submit(sys.stdin.readline))).unwrap()
        if not line:
            raise RunStopped("The input ended before every case had its attempts.")
        return Reply(text=line.strip().replace("\\n", "\n"))

    def observed(self) -> dict[str, JsonValue]:
        return {}

    async def close(self) -> None:
        """Nothing is held."""
