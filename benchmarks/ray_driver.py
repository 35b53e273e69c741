"""What one driver can feed: the CPU that a trial costs it when workers answer at once.

    python benchmarks/ray_driver.py [--trials N]

Each row is a whole run of one-call trials with a five-shot prompt, timed from its first call to its
last trial. The first row has the same model in the driver's own process.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import psutil
from processes import processor, table

import evalsure
from evalsure.core.calls import Reply
from evalsure.core.model import ModelOptions
from evalsure.models.ray import ClusterOptions
from evalsure.models.ray.driver import RayCluster
from evalsure.models.ray.pool import Pool

PREAMBLE = "".join(f"Example {n}\n" + ("some words " * 6 + "\n") * 6 for n in range(5))


class Instant:
    name, concurrency, changes_unseen = "instant", 256, False

    def __init__(self, options=None):
        pass

    async def open(self):
        return {"model": self.name}

    async def supports(self, capability):
        return capability == "text"

    async def __call__(self, request):
        return Reply(text="yes")

    def observed(self):
        return {}

    async def close(self):
        pass


def clocks():
    """Seconds: of the driver's CPU, of the relay's, and on the wall."""
    relay = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time(), relay, time.perf_counter()


def measure(model, trials):
    marks, done = [], 0

    async def play(item, models, rng):
        nonlocal done
        if not marks:
            marks.append(clocks())
        reply = await models["target"](evalsure.Generate(prompt=PREAMBLE + item.input))
        if (done := done + 1) == trials:
            marks.append(clocks())
        return reply

    items = [evalsure.Item(input=f"Question {n}", target="yes") for n in range(trials)]
    task = evalsure.Task(name="yes", items=items, play=play, scorers=["exact"], needs=("text",))
    with tempfile.TemporaryDirectory() as folder:
        found = evalsure.run(task, model, out=folder, progress=False).estimates[0]
    assert (found.value, found.trials) == (1, trials)
    driver, relay, wall = ((end - start) / trials for start, end in zip(*marks, strict=True))
    return f"{1e3 * driver:.2f}", f"{1e3 * relay:.2f}", f"{1 / wall:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    trials = parser.parse_args().trials

    import ray_driver  # workers cannot import __main__

    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)
    cluster = RayCluster(
        ray_driver.Instant, ModelOptions(), ClusterOptions(cluster="ray", workers=2)
    )
    rows = [
        ["In the driver", *measure(Instant(), trials)],
        ["On 2 workers", *measure(Pool("instant", cluster), trials)],
    ]
    print(f"{processor()}, {os.cpu_count()} CPUs, {trials:,} trials")
    print(
        table(["Model", "Driver, CPU ms a trial", "Relay, CPU ms a trial", "Trials a second"], rows)
    )


if __name__ == "__main__":
    main()
