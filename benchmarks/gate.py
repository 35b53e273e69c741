"""What `check` costs beside `report`, and a plain run beside that of another checkout.

    python benchmarks/gate.py [--against OTHER/src]

The run asks a function for 20,000 sums in 100 categories. There is a claim on each category, one
on the whole and one against a baseline. The cost of a trial is also taken on as many
questions of 25 words, where near-duplicates cost most to rule out. Each figure is a median
of five.
"""

import argparse
import json
import os
import shutil
import string
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from statistics import median

from processes import EVALSURE, processor, run, table

ITEMS, GROUPS, REPEATS = 20_000, 100, 5
APP = """
def add(messages):
    return str(sum(int(word) for word in messages[-1]["content"].split() if word.isdigit()))
"""


def write_project(folder):
    (folder / "app.py").write_text(APP, encoding="utf-8")
    rows = [f"Add {n} and 7,{n + 7},g{n % GROUPS}\n" for n in range(ITEMS)]
    for name, kept in (("sums", rows), ("one", rows[:1])):
        text = "input,target,category\n" + "".join(kept)
        (folder / f"{name}.csv").write_text(text, encoding="utf-8")
    rng, letters = Random(0), string.ascii_lowercase
    words = ["".join(rng.choices(letters, k=rng.randint(3, 9))) for _ in range(5000)]
    asks = (f"{' '.join(rng.choices(words, k=25))}?,{rng.choice(['yes', 'no'])}\n" for _ in rows)
    (folder / "words.csv").write_text("input,target\n" + "".join(asks), encoding="utf-8")
    claims = [{"name": f"g{n}", "group": f"g{n}", "at_least": "90%"} for n in range(GROUPS)]
    claims.append({"name": "whole", "at_least": "99%"})
    about = {"source": "run", "system": "py:app.py:add", "task": "sums", "score": "accuracy"}
    last = {"rates": {"acceptable": "1%"}, "margin": {"baseline": "old", "margin": "1%"}}
    for name, claim in last.items():
        document = about | {"claims": [*claims, {"name": name, **claim}]}
        (folder / f"{name}.yaml").write_text(json.dumps(document), encoding="utf-8")


def running(folder, table_name, source, out):
    shutil.rmtree(folder / out, ignore_errors=True)
    command = ("run", table_name, "--model", "py:app.py:add", "--out", out)
    env = {**os.environ, "PYTHONPATH": str(source)}
    return run(*EVALSURE, *command, cwd=folder, env=env).cpu_seconds


def trial_costs(folder, table_name, sources):
    """In CPU milliseconds. The checkouts run at the same time, so that both meet the same load."""

    def cost(source):
        out = "run" if source == sources[-1] else "other"
        one, whole = (running(folder, name, source, out) for name in ("one.csv", table_name))
        return 1000 * (whole - one) / (ITEMS - 1)

    with ThreadPoolExecutor() as threads:
        return [[*threads.map(cost, sources)] for _ in range(REPEATS)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="the src folder of another checkout")
    against = parser.parse_args().against
    sources = [
        *([against.resolve()] if against else []),
        Path(__file__).parents[1].resolve() / "src",
    ]
    with tempfile.TemporaryDirectory() as name:
        write_project(folder := Path(name))
        costs = {name: trial_costs(folder, f"{name}.csv", sources) for name in ("words", "sums")}
        shutil.copytree(folder / "run", folder / "old")
        commands = [("report", "run"), ("check", "rates.yaml"), ("check", "margin.yaml")]
        found = [[run(*EVALSURE, *each, cwd=folder) for each in commands] for _ in range(REPEATS)]
    seconds = [median(each.cpu_seconds for each in runs) for runs in zip(*found, strict=True)]
    names = ["report", "check, 102 rates", "check, 101 rates and a margin on a second run"]
    rows = [
        (name, f"{cpu:.1f}", f"{cpu / seconds[0]:.2f}×", f"{done.peak_mb:.0f} MB")
        for name, cpu, done in zip(names, seconds, found[0], strict=True)
    ]
    print(processor(), "", table(["Command", "CPU s", "Ratio", "Peak memory"], rows), "", sep="\n")
    for name, rounds in costs.items():
        own, ratios = median(each[-1] for each in rounds), [each[-1] / each[0] for each in rounds]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        ratio = f", {median(ratios):.2f}× the other checkout's ({spread})" if against else ""
        print(f"A plain run on {name} takes {own:.3f} CPU ms for each trial{ratio}.")


if __name__ == "__main__":
    main()
