"""How often each way of stopping early supports a claim that is only just false.

    python benchmarks/false_support.py [--draws 1000]

Simulated trials go through the stopper and the analysis that a run uses. It exits with 1 if a
cell is above its stated error by more than simulation explains.
"""

import argparse
import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
from scipy.stats import binom

from evalsure.analysis.differences import Paired, difference, non_inferiority
from evalsure.analysis.failures import Suite
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scores import ScoreTable, mean_scores
from evalsure.analysis.statement import Subject, state_rows
from evalsure.analysis.stopper import EarlyStopper, Goal, Levels
from evalsure.analysis.verdicts import step_down
from evalsure.core.evaluation import Look, Setup, Size
from evalsure.core.task import Measure
from evalsure.core.units import codes_of

UNITS, LIMIT, WINS, LEVELS = 400, 0.1, 0.05, Levels(0.95, 0.95)
MEASURE = Measure(name="score")


@dataclass(frozen=True)
class World:
    sizes: tuple[int, ...] = (1,)  # of clusters, each as likely. Large ones fail more often
    samples: int = 1
    unscored: float = 0  # the share of failures that come back with no score
    delay: int = 0  # how many later trials overtake a failure


WORLDS = {
    "plain": World(),
    "uneven clusters": World(sizes=(1, 1, 2, 4)),
    "repeats": World(samples=3),
    "unscored": World(unscored=0.5),
    "slow failures": World(delay=200),
    "all four": World((1, 1, 2, 4), 3, 0.5, 200),
}


class Draw:
    """A candidate that fails at LIMIT, or that loses LIMIT to its baseline."""

    def __init__(self, world, random, *, margin, equal=False, units=UNITS):
        options = np.array(world.sizes)
        sizes = random.choice(options, units)
        mean_size = options.mean() if equal else (options**2).mean() / options.mean()
        repeated = 0.8 if world.samples > 1 else 1  # a weak item fails this often
        losing = (LIMIT + WINS * margin) * sizes / mean_size / repeated
        kind = random.random(units)
        self.unit = np.repeat(np.arange(units), sizes)
        weak, won = (kind < losing)[self.unit], (kind > 1 - WINS * margin)[self.unit]
        failed = weak[:, None] & (random.random((len(weak), world.samples)) < repeated)
        self.before, self.failed = 1.0 - won, failed
        self.after = np.where(
            failed & (random.random(failed.shape) < world.unscored), np.nan, ~failed
        )
        self.world, self.ranks = world, random.permutation(units)[self.unit]
        self.true_loss = failed.mean() - won.mean()
        size = Size(units=units, items=len(weak), samples=world.samples)
        self.setup = Setup(
            system="new",
            task="t",
            measures=(MEASURE,),
            size=size,
            until_decided=True,
            equal_clusters=equal,
            max_cluster_size=max(world.sizes),
        )

    def table(self, values, items):
        values = values[items].reshape(len(items), -1)
        item = np.repeat(np.arange(len(items)), values.shape[1])
        none = np.zeros(len(item), np.int64)
        unit = codes_of(self.unit[items])[item]
        return ScoreTable({"score": values.ravel()}, item, unit, none, none, [None], none, ())

    def may_support(self, items, limit, *, equal=False):
        """No bound lies inside the mean, so most runs need no analysis."""
        lost = self.failed[items].mean(axis=1) - (1 - self.before[items])
        unit = codes_of(self.unit[items])
        return (np.bincount(unit, lost) / np.bincount(unit) if equal else lost).mean() < limit

    def paired(self, setup, items, *, suite):
        tables = [self.table(each, items) for each in (self.before, self.after)]
        a, b = (mean_scores(each, MEASURE, each.rows()) for each in tables)
        old = Setup(system="old", task="t", measures=(MEASURE,))
        places = np.arange(len(items))
        whole = Suite.of(setup, whole=True) if suite else None
        return Paired((old, setup), MEASURE, None, a, b, 0, suite=whole, members=(places, places))

    def rate(self, setup, items, limit, *, suite=False, confidence=0.95):
        table = self.table(self.after, items)
        options = AnalysisOptions(acceptable=limit, confidence=confidence)
        return state_rows(Subject(MEASURE, setup, of_suite=suite), table, table.rows(), options)

    def stopped(self, margin, limits, *, suite=False, levels=LEVELS):
        """The setup and the items of the run, as it ends."""
        every = np.arange(len(self.unit))
        planned = SimpleNamespace(table=self.table(self.before, every), setup=self.setup)
        ranks = [(rank, 1 << 40, False) for rank in self.ranks.tolist()]
        plan = SimpleNamespace(setup=self.setup, ranks=ranks, scored=lambda _: planned)
        subject = Subject(MEASURE, self.setup, of_suite=suite)
        goals = [
            Goal.of_margin(self.paired(self.setup, every, suite=suite), MEASURE, each, levels)
            if margin
            else Goal.of_rate(subject, planned, every, each, levels)
            for each in limits
        ]
        stopper = EarlyStopper(plan, goals)
        order, samples = np.array(stopper.order), self.world.samples
        values = self.after[order].ravel().tolist()
        ends = np.arange(len(values)) + self.world.delay * self.failed[order].ravel()
        for at in np.argsort(ends, kind="stable").tolist():
            score = SimpleNamespace(value=None if values[at] != values[at] else values[at])
            if ending := stopper.add(at // samples, SimpleNamespace(scores={"score": score})):
                size, stop = ending
                return self.setup.model_copy(update={"size": size, "stop": stop}), order[
                    : size.items
                ]
        return self.setup, order


def margin(world, random, *, equal=False, suite=False):
    draw = Draw(world, random, margin=True, equal=equal)
    limit = draw.true_loss if suite else LIMIT
    if limit <= 0:
        return False
    setup, items = draw.stopped(True, [limit], suite=suite)
    if not draw.may_support(items, limit + 1e-9, equal=equal):
        return False
    return (
        non_inferiority(draw.paired(setup, items, suite=suite), limit, 0.95).verdict == "supported"
    )


def rate(world, random, *, suite=False):
    draw = Draw(world, random, margin=False)
    limit = draw.true_loss - 1e-9 if suite else LIMIT
    setup, items = draw.stopped(False, [limit], suite=suite)
    if not draw.may_support(items, limit + 1e-6):
        return False
    return draw.rate(setup, items, limit, suite=suite).verdict == "supported"


def gate(world, random):
    """Of three claims, the two others hold with room to spare."""
    draw, limits = Draw(world, random, margin=False), [LIMIT, 0.5, 0.6]
    setup, items = draw.stopped(False, limits, levels=Levels(0.95, 1 - 0.05 / 3))
    if not draw.may_support(items, LIMIT):
        return False
    tests = [lambda c, t=each: draw.rate(setup, items, t, confidence=c) for each in limits]
    return step_down(tests, 0.95)[0].verdict == "supported"


def extension(world, random):
    """A fixed test of 100 units, and then the same run until it is decided."""
    draw = Draw(world, random, margin=False)
    first = np.flatnonzero(draw.ranks < 100)
    look = Look(units=100, items=len(first), samples=world.samples, fixed=True)
    verdict = draw.rate(
        draw.setup.model_copy(update={"until_decided": False}), first, LIMIT
    ).verdict
    if verdict == "undecided":
        draw.setup = draw.setup.model_copy(update={"looks": (look,)})
        verdict = draw.rate(*draw.stopped(False, [LIMIT]), LIMIT).verdict
    return verdict == "supported"


def sign_test(world, random):
    """After a margin has stopped the run, where as many units gain as lose."""
    draw = Draw(replace(world, samples=1), random, margin=True)
    gained, lost = ((random.random(UNITS) < 0.2)[draw.unit] for _ in range(2))
    draw.before, draw.failed = 1.0 - gained, lost[:, None]
    hidden = draw.failed & (random.random(draw.failed.shape) < world.unscored)
    draw.after = np.where(hidden, np.nan, ~draw.failed)
    paired = draw.paired(*draw.stopped(True, [LIMIT]), suite=False)
    return difference(paired, AnalysisOptions(), LIMIT).sign_p_value < 0.05


METHODS = {
    "A margin, until decided": margin,
    "The same, with equal clusters": lambda *given: margin(*given, equal=True),
    "A rate, until decided": rate,
    "A margin on a suite": lambda *given: margin(*given, suite=True),
    "A rate on a suite": lambda *given: rate(*given, suite=True),
    "A gate of three claims": gate,
    "An extension (6%)": extension,
    "The sign test, after stopping": sign_test,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=1000)
    draws, failed = parser.parse_args().draws, False
    print(f"| Method | {' | '.join(WORLDS)} |\n|{'---|' * (len(WORLDS) + 1)}")
    for row, (name, method) in enumerate(METHODS.items()):
        cells = []
        for column, world in enumerate(WORLDS.values()):
            random = np.random.default_rng([row, column])
            wrong = sum(method(world, random) for _ in range(draws))
            stated = 0.06 if method is extension else 0.05
            failed |= binom.sf(wrong - 1, draws, stated) < 0.01 / len(METHODS) / len(WORLDS)
            cells.append(f"{wrong / draws:.1%}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
