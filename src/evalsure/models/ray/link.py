"""The driver's end of the relay: starting that process, and asking things of it."""

import asyncio
import os
import pickle
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import count
from typing import Any

from evalsure.core.errors import RunStopped
from evalsure.models.ray.wire import HEADER, Outcome, failure, frame, unwrap

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on any system this keeps Ray from finding the machine's address by
    # opening a socket towards a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",  # would start a cluster with Ray's defaults
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # would upload the working folder
}
_LONGEST_TEMP_PATH = 20  # Ray's sockets lie deep below it, and their paths have a limit
_CLOSING_SECONDS = 15


class Link:
    def __init__(self, *, own_cluster: bool) -> None:
        root = tempfile.gettempdir()
        self._folder = tempfile.mkdtemp(
            prefix="evalsure", dir=root if len(root) <= _LONGEST_TEMP_PATH else "/tmp"
        )
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `close`)
        self._socket, theirs = socket.socketpair()
        relay = [sys.executable, "-P", "-m", "evalsure.models.ray.relay"]
        with theirs:
            self._process = subprocess.Popen(
                [*relay, str(theirs.fileno()), self._folder],
                env=_environment(own_cluster),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the driver, which then hangs up
            )
        self._tickets = count(1)
        self._waiting: dict[int, asyncio.Future[Outcome]] = {}
        self._ended: Outcome | None = None
        self._writer: asyncio.StreamWriter | None = None

    async def open(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._socket)
        self._listener = asyncio.create_task(self._listen(reader))

    async def ask(self, method: str, *arguments: object) -> Any:
        if self._ended:
            return unwrap(self._ended)
        ticket = next(self._tickets)
        self._waiting[ticket] = answer = asyncio.get_running_loop().create_future()
        self.tell(method, *arguments, ticket=ticket)
        try:
            return unwrap(await answer)
        except asyncio.CancelledError:
            self.tell("cancel", ticket=ticket)
            raise
        finally:
            del self._waiting[ticket]

    def tell(self, method: str, *arguments: object, ticket: int = 0) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(ticket, method, arguments))

    def close(self) -> None:
        """Blocks until the relay has ended, so that no cancellation can cut that short."""
        self._end("The cluster was closed before it answered.")
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._writer:
            self._writer.transport.abort()
            self._listener.cancel()
        else:
            self._socket.close()
        try:
            self._process.wait(_CLOSING_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._log.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                (size,) = HEADER.unpack(await reader.readexactly(HEADER.size))
                ticket, outcome = pickle.loads(await reader.readexactly(size))
                if (answer := self._waiting.get(ticket)) and not answer.done():
                    answer.set_result(outcome)
        self._end(f"The connection to the Ray cluster was lost{self._last_words()}.")

    def _end(self, message: str) -> None:
        self._ended = self._ended or failure(RunStopped(message))
        for answer in self._waiting.values():
            if not answer.done():
                answer.set_result(self._ended)

    def _last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        errors = [line for line in lines if "Error" in line or "Failed" in line]
        return f" ({errors[-1].strip():.300})" if errors else ""


def _environment(own_cluster: bool) -> dict[str, str]:
    environment = os.environ | ENVIRONMENT
    if own_cluster:
        environment.pop("RAY_REDIS_ADDRESS", None)
        # Loopback is open to the machine's other users.
        environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return environment
