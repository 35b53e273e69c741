"""Drives the real command line in a process of its own."""

import json
import os
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

COMMAND = [sys.executable, "-m", "evalsure"]
TIMEOUT = 600
_READ_AT_START = ("PYTHON", "LC_", "LANG", "OMP_", "SSL_")
_forking = threading.Lock()


def environment(**extra):
    kept = {key: value for key, value in os.environ.items() if not key.endswith("_API_KEY")}
    return {**kept, "COLUMNS": "160", **extra}


def evalsure(*args, cwd=None, env=None, code=0):
    """Run a command, and check its exit code and that it shows no traceback."""
    done = _run([*map(str, args)], Path(cwd or ".").resolve(), environment(**(env or {})))
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def _at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


_USUAL = environment()


@cache
def _forker():
    """It ends with its input, when this process does."""
    script = Path(__file__).with_name("forking.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script.read_text()], env=_USUAL, **pipes)


def _run(args, cwd, env):
    if hasattr(os, "fork") and _at_start(env) == _at_start(_USUAL) and not _forking.locked():
        with _forking, TemporaryDirectory() as folder:
            return _forked(args, cwd, env, Path(folder))
    options = {"capture_output": True, "encoding": "utf-8", "stdin": subprocess.DEVNULL}
    return subprocess.run([*COMMAND, *args], cwd=cwd, env=env, timeout=TIMEOUT, **options)


def _forked(args, cwd, env, folder):
    streams = {name: folder / name for name in ("stdout", "stderr")}
    for path in streams.values():
        path.touch()
    request = {"args": args, "cwd": cwd, "env": env, "timeout": TIMEOUT, **streams}
    print(json.dumps(request, default=str), file=_forker().stdin, flush=True)
    code = int(_forker().stdout.readline())
    said = (path.read_text(encoding="utf-8") for path in streams.values())
    return subprocess.CompletedProcess(args, code, *said)


def evalsure_json(*args, **options):
    return json.loads(evalsure(*args, "--json", **options).stdout)


def estimate(result, name=None, group=None):
    """The estimate with that name (by default the primary one) and group."""
    return next(
        found
        for found in result["estimates"]
        if name in (None, found["name"]) and found["group"] == group
    )


def warning_codes(result):
    return {warning["code"] for warning in result["warnings"]}
