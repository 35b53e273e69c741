"""Throughput and peak memory of `evalsure dataset overlap`, on generated JSON Lines.

    python benchmarks/overlap.py

Half of the documents hold accents, which takes them off the ASCII path. 50 of the 2,000 items are
planted. Memory should be the same at 10 MB and 100 MB, and for one enormous line.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from string import ascii_lowercase

CASES = ((10, "\n"), (100, "\n"), (30, " "))  # megabytes, and what ends a document
random = Random(0)
WORDS = ["".join(random.choices(ascii_lowercase, k=random.randint(2, 8))) for _ in range(50_000)]


def text(words: int) -> str:
    return " ".join(random.choices(WORDS, k=words))


def write_corpus(path: Path, megabytes: int, end: str, planted: list[str]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for body in planted:
            file.write(json.dumps({"text": body.upper()}) + end)
        while file.tell() < megabytes * 1e6:
            for last in ("cafe", "café"):
                body = f"{text(250)}.\n{text(250)}, {last}."
                file.write(json.dumps({"text": body}, ensure_ascii=False) + end)


def measure(items: Path, corpus: Path) -> tuple[int, float, float]:
    """Items found, seconds of CPU, and peak memory in MB."""
    command = [sys.executable, "-m", "evalsure", "dataset", "overlap", items, corpus, "--json"]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        found = len(json.load(output)["matches"])
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return found, usage.ru_utime + usage.ru_stime, peak


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        items, corpus = Path(folder, "items.jsonl"), Path(folder, "corpus.jsonl")
        questions = [text(random.randint(8, 60)) for _ in range(2000)]
        items.write_text("".join(json.dumps({"input": q, "target": "x"}) + "\n" for q in questions))
        for megabytes, end in CASES:
            write_corpus(corpus, megabytes, end, questions[:50])
            found, cpu, peak = measure(items, corpus)
            shape = "in one line" if end == " " else "in lines"
            print(f"{megabytes} MB {shape}: {found} found, {cpu:.1f} CPU s, {peak:.0f} MB")
