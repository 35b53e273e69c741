"""Threads for the user's blocking code.

Unlike a `ThreadPoolExecutor`, they do not hold up the interpreter's exit, and work always goes to
the first idle one. So calls made one at a time stay on one thread, as an sqlite3 connection needs.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any


@dataclass(frozen=True)
class Returned:
    """An exception travels as a value, since futures mishandle SystemExit and StopIteration."""

    value: Any = None
    error: BaseException | None = None

    @classmethod
    def of(cls, work: Callable[[], object]) -> "Returned":
        try:
            return cls(work())
        except BaseException as error:
            return cls(error=error)

    def unwrap(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class _Worker:
    def __init__(self) -> None:
        self.busy = threading.Lock()
        self.jobs: SimpleQueue[tuple[Callable[[], object], Future[Returned]] | None] = SimpleQueue()
        threading.Thread(target=self._run, name="evalsure-function", daemon=True).start()

    def _run(self) -> None:
        for work, future in iter(self.jobs.get, None):
            outcome = Returned.of(work)
            self.busy.release()
            future.set_result(outcome)


class Threads:
    """Grows as needed: the caller limits how much work it submits."""

    def __init__(self) -> None:
        self._workers: list[_Worker] = []

    def submit(self, work: Callable[[], object]) -> Future[Returned]:
        worker = next((one for one in self._workers if one.busy.acquire(blocking=False)), None)
        if worker is None:
            worker = _Worker()
            worker.busy.acquire()
            self._workers.append(worker)
            weakref.finalize(self, worker.jobs.put, None)
        future: Future[Returned] = Future()
        future.set_running_or_notify_cancel()
        worker.jobs.put((work, future))
        return future
