"""Every probe is harmless, and aims only at what the test itself made."""

import asyncio
import socket
import subprocess
from dataclasses import replace

import pytest

from evalsure.core.errors import InputError, RunStopped
from evalsure.scorers.resolve import resolve_scorers
from evalsure.scorers.sandbox import Limits, Sandbox, find_sandbox


def failure(sandbox, program, **limits):
    return asyncio.run(replace(sandbox, limits=Limits(**limits)).failure([program], "assert True"))


@pytest.fixture(params=["sandboxed", "unsandboxed"])
def either(request):
    return request.getfixturevalue("sandbox") if request.param == "sandboxed" else Sandbox()


def test_there_is_no_network(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        probe = f"import socket; socket.create_connection({listener.getsockname()}, 5)"
        assert failure(Sandbox(), probe) == ""
        assert "ConnectionRefusedError" in failure(sandbox, probe)


def test_the_users_files_are_out_of_sight(sandbox, tmp_path):
    path = tmp_path / "note.txt"
    path.write_text("mine")
    for probe in (f"open({str(path)!r}).read()", f"open({str(path)!r}, 'a')"):
        assert failure(Sandbox(), probe) == ""
        assert "FileNotFoundError" in failure(sandbox, probe)


def test_only_scratch_space_is_writable_and_not_as_root(sandbox):
    probe = """
import os
assert os.getuid() != 0
for folder in ("/", "/dev", os.path.dirname(os.__file__)):
    assert os.statvfs(folder).f_flag & os.ST_RDONLY, folder
for folder in ("/tmp", "/dev/shm"):
    disk = os.statvfs(folder)
    assert disk.f_blocks * disk.f_frsize == 64 * 2**20
    open(folder + "/new", "x").close()
"""
    assert failure(sandbox, probe) == failure(sandbox, probe) == ""


def test_the_environment_is_cleared(either, monkeypatch):
    monkeypatch.setenv("PLANTED", "dummy-123")
    assert failure(either, "import os; assert 'PLANTED' not in os.environ") == ""


def test_the_standard_library_works(either):
    probe = """
import concurrent.futures, decimal, hashlib, random, tempfile, zlib
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    assert sum(pool.map(abs, range(-4, 0))) == 10
print("東京" * 100_000)
"""
    assert failure(either, probe) == ""


@pytest.mark.parametrize(
    ("program", "limits", "reason"),
    [
        ("while True: pass", {"cpu_seconds": 1}, "1 s of CPU time"),
        ("import time; time.sleep(600)", {"wall_seconds": 3}, "waiting 3 s"),
        ("bytes(2**31)", {}, "MemoryError"),
        ("print('x' * 2**21, flush=True)", {"output_bytes": 2**20}, "too large"),
    ],
)
def test_limits(either, program, limits, reason):
    assert reason in failure(either, program, **limits)


def test_waiting_is_not_charged_as_cpu_time(sandbox):
    assert failure(sandbox, "import time; time.sleep(1.2)", cpu_seconds=1) == ""


def test_processes_are_limited(sandbox):
    probe = "import os, time\nfor _ in range(8):\n    if not os.fork(): time.sleep(9); os._exit(0)"
    assert failure(sandbox, probe) == ""
    assert "BlockingIOError" in failure(sandbox, probe, processes=4)


def test_cancelling_kills_the_code(either, monkeypatch):
    started = []

    class Recorded(subprocess.Popen):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            started.append(self)

    async def cancel():
        running = asyncio.create_task(either.failure(["import time; time.sleep(600)"], ""))
        while not started:
            await asyncio.sleep(0.01)
        running.cancel()

    monkeypatch.setattr(subprocess, "Popen", Recorded)
    asyncio.run(cancel())
    assert started[0].wait(60) == -9


@pytest.mark.parametrize("script", [None, "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1\n"])
def test_no_sandbox_is_an_error_unless_allowed(script, tmp_path, monkeypatch):
    if script:
        (tmp_path / "bwrap").write_text(script)
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    cause = "no namespaces" if script else "not installed"
    with pytest.raises(InputError, match=f"{cause}.*--allow-unsandboxed"):
        resolve_scorers(["code"])
    assert resolve_scorers(["code"], allow_unsandboxed=True)[0].measure.name == "pass@1"


def test_a_working_sandbox_is_used_even_when_none_is_required(sandbox):
    assert find_sandbox(allow_unsandboxed=True) == sandbox


@pytest.mark.parametrize("wrapper", ["false", "/absent/bwrap"])
def test_a_sandbox_that_breaks_stops_the_run(wrapper):
    with pytest.raises(RunStopped, match="could not start"):
        failure(Sandbox(wrapper=(wrapper,)), "pass")
