"""Whether two expressions are equal, asked of a process that can be lost and replaced."""

import atexit
import json
import os
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Literal, cast

from evalsure.core.errors import InputError

Comparison = Literal["equal", "different", "unparsed", "hard"]

SECONDS = 5.0  # of processor time, for one comparison

_SCRIPT = Path(__file__).with_name("maths_worker.py")


def compare(target: str, answer: str | None = None) -> Future[Comparison]:
    """Both in LaTeX. With no answer, "equal" says that the target can be parsed."""
    worker = _worker(os.getpid())
    return worker.thread.submit(worker.ask, target, answer)


class _Worker:
    def __init__(self) -> None:
        # One thread does all the talking, so callers on any thread or event loop take turns.
        self.thread = ThreadPoolExecutor(1, "evalsure-math")
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def ask(self, target: str, answer: str | None) -> Comparison:
        if not self._process or self._process.poll() is not None:
            self._start()
        assert self._process
        assert self._process.stdin
        self._process.stdin.write(json.dumps([target, answer]).encode() + b"\n")
        self._process.stdin.flush()
        if not (word := self._read()):
            self._stop()
        return cast(Comparison, word or "hard")

    def _start(self) -> None:
        self._stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", _SCRIPT, str(SECONDS)],  # -P: our numbers.py is not Python's
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Each of OpenBLAS's threads would take a share of the memory limit.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
            start_new_session=True,  # Ctrl-C is for the run; this ends when its input does
        )
        if self._read() != "ready":
            self._stop()
            raise InputError(
                "Mathematics cannot be compared, since math-verify did not load. "
                f"Install it: {sys.executable} -m pip install math-verify"
            )

    def _read(self) -> str:
        assert self._process
        assert self._process.stdout
        return self._process.stdout.readline().decode().strip()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()


@cache
def _worker(pid: int) -> _Worker:
    """One for each process, since a forked child must not share its parent's pipes."""
    return _Worker()
