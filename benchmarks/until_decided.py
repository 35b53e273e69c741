"""The calls that stopping early saves on real results, and what the rule costs a run.

    python benchmarks/until_decided.py gsm8k DATA [--seeds 5] [--suite]
    python benchmarks/until_decided.py mmlu DATA
    python benchmarks/until_decided.py cost

DATA holds gsm8k-model-solutions/, or mmlu/ and mmlu-model-answers/. Each system replays its
recorded answers through the command line, and the calls are counted where they arrive.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import permutations
from pathlib import Path
from statistics import fmean

APP = """
import json, os

RIGHT = json.load(open("right.json"))[os.environ["SYSTEM"]]

def reply(messages):
    with open("calls", "a") as calls:
        calls.write("x")
    return RIGHT.get(messages[-1]["content"]) or "-1"
"""


def gsm8k(data):
    """Each question with its answer, and with whether each system got it right."""
    with (data / "gsm8k-model-solutions/example_model_solutions.jsonl").open() as lines:
        for row in map(json.loads, lines):
            systems = {name: each["is_correct"] for name, each in row.items() if name[0].isdigit()}
            yield row["question"].strip(), row["ground_truth"].rpartition("A: ")[2], systems


def mmlu(data):
    for file in sorted((data / "mmlu-model-answers").glob("*.csv")):
        with file.open() as answers, (data / f"mmlu/test/{file.stem}_test.csv").open() as key:
            for row, (*asked, right) in zip(csv.DictReader(answers), csv.reader(key), strict=True):
                given = {
                    name: each for name, each in row.items() if name not in ("question", "choices")
                }
                yield (
                    "\n".join(asked).strip(),
                    right,
                    {k: v.strip() == right for k, v in given.items()},
                )


def evalsure(folder, system, *flags):
    (folder / "calls").write_text("")
    command = [sys.executable, "-m", "evalsure", *map(str, flags), "--json"]
    done = subprocess.run(
        ["env", f"SYSTEM={system}", *command], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode in (0, 1, 3), done.stderr
    return json.loads(done.stdout)["verdict"], (folder / "calls").stat().st_size


def savings(rows, folder, seeds, more):
    systems = [*rows[0][2]]
    right = {name: {q: answer for q, answer, by in rows if by[name]} for name in systems}
    (folder / "right.json").write_text(json.dumps(right))
    (folder / "app.py").write_text(APP)
    with (folder / "items.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *(row[:2] for row in rows)])
    run = ("run", "items.csv", "--model", "py:app.py:reply", "--scorer", "exact")
    for at, name in enumerate(systems):
        evalsure(folder, name, *run, "--out", at, "--model-version", name)
    fixed, early = [], []
    for (a, _), (b, name) in permutations(enumerate(systems), 2):
        fixed.append(evalsure(folder, "", "compare", a, b, "--margin", "3%", *more)[0])
        for seed in range(seeds):
            claim = ("--baseline", a, "--margin", "3%", "--until-decided", *more)
            own = ("--out", f"{a}-{b}-{seed}", "--seed", seed, "--model-version", name)
            early.append((fixed[-1], *evalsure(folder, name, *run, *claim, *own)))
    opposed = sum({before, now} == {"supported", "refuted"} for before, now, _ in early)
    print(f"{len(fixed)} ordered pairs of {len(rows):,} items, each in {seeds} orders")
    print(f"Fixed test: {fmean(each != 'undecided' for each in fixed):.1%} decided")
    print(
        f"Until decided: {fmean(now != 'undecided' for _, now, _ in early):.1%} decided, in "
        f"{fmean(calls for *_, calls in early):.0f} calls on average; {opposed} opposite verdicts"
    )


def cost(folder, items=10_000):
    """Each claim is at its limit, so the runs go on. The parts are timed within the one run."""
    import evalsure as api
    from evalsure.analysis.stopper import EarlyStopper
    from evalsure.api.claiming import Claims
    from evalsure.runs.scheduler import Scheduler

    spent = Counter()

    def timed(part, function):
        def call(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            spent[part] += time.perf_counter() - start
            return result

        return call

    async def trials(self, run=Scheduler.run):
        start = time.process_time()
        assert await run(self) is None
        spent["trials"] += time.process_time() - start

    async def old(messages):
        return "1"

    async def new(messages):
        return str(int(int(messages[-1]["content"].split()[-1]) % 10 > 0))

    Scheduler.run = trials
    EarlyStopper.add, Claims.aim = timed("rule", EarlyStopper.add), timed("order", Claims.aim)
    task = api.Task(name="t", items=[api.Item(input=f"Item {n}", target="1") for n in range(items)])
    api.run(task, old, out=folder / "old", progress=False)
    claims = {"rate": {"acceptable": 0.1}, "margin": {"baseline": folder / "old", "margin": 0.1}}
    for name, claim in claims.items():
        spent.clear()
        for turn in range(3):
            api.run(
                task, new, out=folder / f"{name}{turn}", progress=False, until_decided=True, **claim
            )
        rule, order, whole = (spent[part] / 3 / items * 1e6 for part in ("rule", "order", "trials"))
        print(
            f"A {name}: the rule adds {rule:.0f} µs to a trial's {whole - rule:.0f}, or "
            f"{rule / (whole - rule):.1%}. Planning takes {order:.0f} µs for each item."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["gsm8k", "mmlu", "cost"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--suite", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.what == "cost":
            return cost(Path(folder))
        rows = [*{"gsm8k": gsm8k, "mmlu": mmlu}[given.what](given.data)]
        return savings(rows, Path(folder), given.seeds, ["--suite"] * given.suite)


if __name__ == "__main__":
    main()
