"""Time `evalsure report` on tables of 100,000 and 1,000,000 rows.

    python benchmarks/large_table.py

The targets at 1,000,000 rows: under 15 s and 1 GB, and at most 12 times as long as at 100,000.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from random import Random

SIZES = (100_000, 1_000_000)


def binary(rows: int, random: Random) -> Iterator[str]:
    yield "id,correct\n"
    for n in range(rows):
        yield f"item-{n},{int(random.random() < 0.7)}\n"


def continuous(rows: int, random: Random) -> Iterator[str]:
    yield "id,prompt,cluster,category,score\n"
    for n in range(rows):
        prompt = f"Summarise part {n % 5} of document {n // 5} in one sentence."
        yield f"item-{n},{prompt},doc-{n // 5},kind-{n // 5 % 8},{random.betavariate(4, 2):.6f}\n"


def systems(rows: int, random: Random) -> Iterator[str]:
    yield "model,id,correct\n"
    for n in range(rows):
        yield f"model-{n % 4},item-{n // 4},{int(random.random() < 0.7)}\n"


def measure(table: Path) -> tuple[float, float, float]:
    """Seconds by the clock, seconds of CPU, and peak memory in MB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "evalsure", "report", str(table)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"evalsure report failed on {table.name}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    print(f"{'table':12}{'rows':>10}{'seconds':>9}{'CPU':>7}{'ratio':>7}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        for kind in (binary, continuous, systems):
            first = None
            for rows in SIZES:
                table = Path(folder, f"{kind.__name__}.csv")
                with table.open("w", encoding="utf-8") as file:
                    file.writelines(kind(rows, Random(0)))
                seconds, cpu, peak = measure(table)
                first = first or seconds
                figures = f"{seconds:9.1f}{cpu:7.1f}{seconds / first:7.1f}{peak:9.0f}"
                print(f"{kind.__name__:12}{rows:10,}{figures}", flush=True)


if __name__ == "__main__":
    main()
