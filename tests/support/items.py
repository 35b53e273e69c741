"""Small inputs, written where a test wants them."""

import csv

ADDER = """
import re

def answer(messages):
    a, b = map(int, re.findall(r"(\\d+) \\+ (\\d+)", messages[-1]["content"])[-1])
    with open("calls.log", "a") as log:
        log.write(f"{a}\\n")
    %s
    return str(a + b)
"""


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_sums(folder, count, name="sums.csv"):
    """Item `qA` asks for A + 100."""
    rows = [
        {"id": f"q{a}", "input": f"What is {a} + 100?", "target": a + 100} for a in range(count)
    ]
    return write_csv(folder / name, rows)


def write_adder(folder, *quirks):
    """A model function that adds, logs each call, and first runs `quirks` with `a` and `b` set."""
    (folder / "app.py").write_text(ADDER % "\n    ".join(quirks))
    return "py:app.py:answer"


def calls_logged(folder):
    log = folder / "calls.log"
    return len(log.read_text().split()) if log.exists() else 0
