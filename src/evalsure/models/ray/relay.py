"""The process that talks to Ray on the driver's behalf, and ends when the driver hangs up.

Ray takes over signals, prints to stdout, cannot be interrupted while it connects, and ends its
process if the cluster's head dies. None of that may happen to the process that writes the run.
"""

import os
import pickle
import re
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

import psutil
import ray

from evalsure.core.errors import InputError
from evalsure.models.ray.actor import EngineActor
from evalsure.models.ray.protocol import HEADER, Response, WorkerLost, failure, frame

_LEAVING_SECONDS = 3
_NO_LIMIT = 10**6


class Relay:
    """Each message is a ticket, a method's name and its arguments. Answers quote the ticket."""

    def __init__(self, channel: socket.socket, folder: str) -> None:
        self._channel = channel
        self._folder = folder
        self._sending = Lock()
        self._actor_class: Any = ray.remote(EngineActor)
        self._actors: dict[int, Any] = {}
        self._calls: dict[int, Any] = {}
        self._visiting = False  # the cluster is not ours

    def serve(self) -> None:
        messages: SimpleQueue[bytes] = SimpleQueue()
        Thread(target=self._listen, args=(messages,)).start()
        while True:
            ticket, method, arguments = pickle.loads(messages.get())
            try:
                getattr(self, method)(ticket, *arguments)
            except Exception as error:
                self._answer(ticket, failure(error))

    def connect(self, ticket: int, address: str | None) -> None:
        self._visiting = address is not None
        if address is None:
            from evalsure.models.ray.node import start_node

            self._node = start_node(self._folder)
            address = self._node.gcs_address
        os.chdir(self._folder)  # Ray puts this folder first on the workers' import path
        ray.init(address, log_to_driver=False)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._answer(ticket, ("value", nodes))

    def start(self, ticket: int, worker: int, cpus: int, gpus: int) -> None:
        self._actors[worker] = self._actor_class.options(
            num_cpus=cpus, num_gpus=gpus, max_concurrency=_NO_LIMIT, scheduling_strategy="SPREAD"
        ).remote()
        self.call(ticket, worker, "greet")

    def call(self, ticket: int, worker: int, method: str, *arguments: object) -> None:
        if worker not in self._actors:
            raise WorkerLost("it was stopped")
        result = self._calls[ticket] = getattr(self._actors[worker], method).remote(*arguments)
        result.future().add_done_callback(partial(self._finished, ticket))

    def cancel(self, ticket: int) -> None:
        if result := self._calls.get(ticket):
            ray.cancel(result)

    def stop(self, ticket: int, worker: int) -> None:
        ray.kill(self._actors.pop(worker))

    def _finished(self, ticket: int, future: Future[Response]) -> None:
        del self._calls[ticket]
        try:
            outcome = future.result()
        except Exception as error:  # the actor returns its own errors, so this one is Ray's
            outcome = failure(_explained(error))
        self._answer(ticket, outcome)

    def _answer(self, ticket: int, outcome: Response) -> None:
        with self._sending, suppress(OSError):
            self._channel.sendall(frame(ticket, outcome))

    def _listen(self, messages: SimpleQueue[bytes]) -> None:
        """In a thread of its own, since the main one may be stuck in Ray."""
        try:
            with self._channel.makefile("rb") as stream:
                while header := stream.read(HEADER.size):
                    (size,) = HEADER.unpack(header)
                    if len(body := stream.read(size)) == size:
                        messages.put(body)
        finally:
            self._end()

    def _end(self) -> None:
        try:
            if self._visiting and self._actors:
                leaving = Thread(target=self._leave)
                leaving.start()
                leaving.join(_LEAVING_SECONDS)
            # Ray's own shutdown returns before its workers have gone.
            started = psutil.Process().children(recursive=True)
            for process in started:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            _wait_for_death(started)
            shutil.rmtree(self._folder, ignore_errors=True)
        finally:
            os.killpg(os.getpid(), signal.SIGKILL)  # this process, and any child it just started

    def _leave(self) -> None:
        for actor in list(self._actors.values()):
            ray.kill(actor)
        ray.shutdown()


def _wait_for_death(processes: list[psutil.Process]) -> None:
    """Unlike `psutil.wait_procs`, does not wait for an orphan to be reaped."""
    deadline = time.monotonic() + _LEAVING_SECONDS
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def _explained(error: Exception) -> Exception:
    text = str(error)
    if missing := re.search(r"No module named '([\w.]+)'", text):
        address = re.search(r"\bip[=:] ?([\w.:]+)", text)
        return InputError(
            f"The node {address[1] + ' ' if address else ''}lacks the module {missing[1]}. Install "
            "this version of evalsure on every node, with the extras local and ray."
        )
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return WorkerLost("its node ran out of memory")
    first_line = text.strip().partition("\n")[0].rstrip(".")
    return WorkerLost(f"{type(error).__name__}: {first_line:.200}")


if __name__ == "__main__":
    Relay(socket.socket(fileno=int(sys.argv[1])), sys.argv[2]).serve()
