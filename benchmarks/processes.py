"""Starts the programs that are measured. Needs only the standard library."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

EVALSURE = (sys.executable, "-m", "evalsure")


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    cpu_seconds: float
    peak_mb: float


def run(*command, order="", env=None, cwd=None):
    """Run to the end with `order` as standard input, and exit if the program fails."""
    command = [str(word) for word in command]
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8") as output,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
    ):
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=errors, env=env, cwd=cwd
        )
        with process.stdin:
            process.stdin.write(order.encode())
        cpu_seconds, peak_mb = wait(process)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{errors.read()[-4000:]}")
        return Finished(output.read(), seconds, cpu_seconds, peak_mb)


def wait(process):
    """CPU seconds and peak MB. A child's peak starts at its parent's, so the parent stays small."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def processor():
    """Its name, with the family and model, since a virtual machine may give only a brand."""
    if not (path := Path("/proc/cpuinfo")).exists():
        return platform.processor() or platform.machine()
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", path.read_text(encoding="utf-8"), re.MULTILINE))
    if "model name" not in fields:
        return platform.machine()
    return (
        f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
    )


def table(header, rows):
    """In Markdown."""
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in [header, *rows]]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
