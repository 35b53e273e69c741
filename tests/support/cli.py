"""Drives the real command line in a process of its own."""

import json
import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "evalsure"]


def environment(**extra):
    kept = {key: value for key, value in os.environ.items() if not key.endswith("_API_KEY")}
    return {**kept, "COLUMNS": "160", **extra}


def evalsure(*args, cwd=None, env=None, code=0):
    """Run a command, and check its exit code and that it shows no traceback."""
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        cwd=cwd,
        env=environment(**(env or {})),
        capture_output=True,
        encoding="utf-8",
        timeout=600,
        stdin=subprocess.DEVNULL,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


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
