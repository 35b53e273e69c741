"""Running generated code in isolation and within limits."""

import asyncio
import json
import os
import platform
import re
import secrets
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from evalsure.core.errors import InputError, RunStopped

_MIB = 2**20
_NOBODY = 65534
# Root is exempt from the process limit, so its sandboxes each take one of these unassigned ids.
_SPARE_UIDS = range(60578, 61184)
_ENVIRONMENT = {
    "LC_ALL": "C.UTF-8",
    "PYTHONHASHSEED": "0",  # so that a verdict does not depend on the order of a set
    "MALLOC_ARENA_MAX": "1",  # each arena would reserve 64 MiB of the memory limit
}

# The interpreter behind any virtual environment, whose packages stay out of sight.
PYTHON = Path(getattr(sys, "_base_executable", sys.executable)).resolve()

# Not all of /usr: containers often keep the user's project in /usr/src.
_SYSTEM_LIBRARIES = (
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
    "/usr/share/zoneinfo",
    "/etc/ld.so.cache",
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    cpu_seconds: int = 10
    wall_seconds: float = 120  # for code that waits; a busy machine must not reach it
    memory_bytes: int = 1024 * _MIB
    processes: int = 32
    output_bytes: int = 16 * _MIB  # also of any one file
    disk_bytes: int = 64 * _MIB


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """With no `wrapper`, code runs within the limits but is not isolated."""

    wrapper: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    start_as: int | None = None  # the user who starts the wrapper
    leaves_root: bool = False  # the harness changes to a spare user

    async def failure(self, programs: Sequence[str], tests: str) -> str:
        """Why the first program that compiles fails its tests; empty if it passes."""
        cancelled = threading.Event()
        try:
            return await asyncio.wrap_future(_pool().submit(self.run, programs, tests, cancelled))
        except OSError as error:
            raise RunStopped(
                f"The sandbox for generated code could not start: {error}. "
                "Fix that, then run the same command to resume."
            ) from None
        finally:
            cancelled.set()

    def run(self, programs: Sequence[str], tests: str, cancelled: threading.Event) -> str:
        """The blocking form of `failure`. Raises OSError if the code never got to run."""
        secret = secrets.token_hex(16)
        job = {
            "programs": programs,
            "tests": tests,
            "secret": secret,
            "uid": secrets.choice(_SPARE_UIDS) if self.leaves_root else None,
            "limits": self._rlimits(),
        }
        status, report = self._execute(json.dumps(job).encode(), cancelled)
        if "started" not in report.split("\n"):
            said = report.strip().rpartition("\n")[2]
            raise OSError(said[:300].rstrip(".") or "it ended without a message")
        if verdict := re.search(f"{secret}<(.*)>{secret}", report, re.DOTALL):
            return verdict[1]
        if status is None:
            return f"Timed out after waiting {self.limits.wall_seconds:g} s"
        if status in (-signal.SIGXCPU, 128 + signal.SIGXCPU):
            return f"Timed out after {self.limits.cpu_seconds} s of CPU time"
        return f"The code exited before the tests finished (status {status})"

    def _execute(self, job: bytes, cancelled: threading.Event) -> tuple[int | None, str]:
        """The harness's exit status (None if it had to be killed) and what it reported."""
        with (
            tempfile.TemporaryFile() as stdin,
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        ):
            stdin.write(job)
            stdin.seek(0)
            with subprocess.Popen(
                [*self.wrapper, PYTHON, "-SsPB", "-X", "utf8", "-c", _harness()],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=folder,
                env=_ENVIRONMENT,
                start_new_session=True,  # no terminal to reach, and one group to kill
                user=self.start_as,
                group=self.start_as,
                extra_groups=None if self.start_as is None else [],
            ) as process:
                status = _wait_then_kill(process, self.limits.wall_seconds, cancelled)
                assert process.stdout
                # Only what the pipe holds: a stray child may be keeping it open.
                os.set_blocking(process.stdout.fileno(), False)
                return status, (process.stdout.read(_MIB) or b"").decode(errors="replace")

    def _rlimits(self) -> dict[str, int]:
        limits = {
            "RLIMIT_CPU": self.limits.cpu_seconds,
            "RLIMIT_AS": self.limits.memory_bytes,
            "RLIMIT_FSIZE": self.limits.output_bytes,
            "RLIMIT_NOFILE": 64,
            "RLIMIT_CORE": 0,
        }
        # The process limit counts all of a user's; since Linux 5.14, only within a namespace.
        kernel = [int(part) for part in re.findall(r"\d+", platform.release())[:2]]
        if self.leaves_root or (self.wrapper and kernel >= [5, 14]):
            limits["RLIMIT_NPROC"] = self.limits.processes
        elif (load := Path("/proc/loadavg")).exists():
            running = int(load.read_text().split()[3].partition("/")[2])
            limits["RLIMIT_NPROC"] = running + self.limits.processes
        return limits


def find_sandbox(*, allow_unsandboxed: bool = False, limits: Limits | None = None) -> Sandbox:
    """The first way to run code that proves to work here."""
    if os.name != "posix":
        raise InputError("Generated code cannot be run within limits on Windows. Use WSL.")
    problems = []
    for sandbox in _candidates(limits or Limits(), allow_unsandboxed):
        try:
            problem = sandbox.run(["import math"], "assert math.sqrt(4) == 2", threading.Event())
        except OSError as error:
            problem = str(error)
        if not problem:
            return sandbox
        problems.append(problem)
    if allow_unsandboxed:
        raise InputError(f"Generated code cannot be run, even unsandboxed: {problems[-1]}.")
    cause = f"it could not start ({problems[0]})" if problems else "bwrap is not installed"
    raise InputError(
        f"The code scorer needs a sandbox, but {cause}. Install bubblewrap 0.8 or later and allow "
        "user namespaces, or pass --allow-unsandboxed to run it with no isolation."
    )


def _candidates(limits: Limits, allow_unsandboxed: bool) -> Iterator[Sandbox]:
    if bwrap := shutil.which("bwrap"):
        is_root = os.geteuid() == 0
        if is_root:
            wrapper = bubblewrap_command(bwrap, limits.disk_bytes, as_root=True)
            yield Sandbox(wrapper=wrapper, limits=limits, leaves_root=True)
        # In a container, root may lack the right to make namespaces except as any user can.
        wrapper = bubblewrap_command(bwrap, limits.disk_bytes, as_root=False)
        yield Sandbox(wrapper=wrapper, limits=limits, start_as=_NOBODY if is_root else None)
    if allow_unsandboxed:
        yield Sandbox(limits=limits)


def _wait_then_kill(
    process: subprocess.Popen[bytes], seconds: float, cancelled: threading.Event
) -> int | None:
    deadline = time.monotonic() + seconds
    try:
        while process.poll() is None and time.monotonic() < deadline:
            if cancelled.wait(0.005):
                break
        return process.returncode
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@cache
def _harness() -> str:
    return Path(__file__).with_name("harness.py").read_text(encoding="utf-8")


@cache
def _pool() -> ThreadPoolExecutor:
    """One sandbox for each core, however many runs and event loops there are."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(cores or 1, thread_name_prefix="sandbox")


def bubblewrap_command(bwrap: str, disk_bytes: int, *, as_root: bool) -> tuple[str, ...]:
    """Everything up to the program. `as_root` leaves it just the right to change its user."""
    command = [bwrap, "--die-with-parent", "--cap-drop", "ALL"]
    command += [f"--unshare-{space}" for space in ("ipc", "pid", "net", "uts", "cgroup-try")]
    if as_root:
        command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
    else:
        command += ["--unshare-user", "--disable-userns"]
    command += ["--dev", "/dev"]
    for scratch in ("/tmp", "/dev/shm"):
        command += ["--size", str(disk_bytes), "--perms", "1777", "--tmpfs", scratch]
    command += _python_mounts()
    return (*command, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp")


def _python_mounts() -> list[str]:
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    # Beside the standard library lie libpython and, with conda, what its extensions link to.
    libraries = Path(sys.base_prefix, "lib").resolve()
    mounts = []
    for path in dict.fromkeys((*map(Path, _SYSTEM_LIBRARIES), libraries, stdlib, PYTHON)):
        # Folders that bubblewrap makes by itself are closed to other users.
        mounts += ["--dir", str(path.parent), "--ro-bind-try", str(path), str(path)]
    if (packages := stdlib / "site-packages").is_dir() and not packages.is_symlink():
        mounts += ["--tmpfs", str(packages), "--remount-ro", str(packages)]
    return mounts
