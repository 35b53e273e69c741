"""The simulated populations. Each grid is a full cross, and stresses few units and rare events."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from numpy.random import Generator

from evalsure import stats

Shape = tuple[int, int]  # replicates, units


@dataclass(frozen=True)
class Draw:
    """For each replicate (rows) and unit: its trials, their sum, and the sum of their squares."""

    trials: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray) -> "Draw":
        """From one score for each unit, or with a last axis for the unit's trials."""
        scores = np.atleast_3d(scores).astype(float)
        sums = scores.sum(2)
        return cls(np.full(sums.shape, scores.shape[2]), sums, (scores**2).sum(2))


@dataclass(frozen=True)
class Cell:
    name: str
    units: int
    truth: float
    draw: Callable[[Generator, Shape], Draw]


@dataclass(frozen=True)
class Grid:
    name: str
    cells: list[Cell]
    one_sided: bool = False
    paired: bool = False

    @property
    def range(self) -> tuple[float, float]:
        return (-1, 1) if self.paired else (0, 1)


def beta_shapes(rate: float, icc: float) -> tuple[float, float]:
    return rate * (1 / icc - 1), (1 - rate) * (1 / icc - 1)


# Each prompt's own failure rate, where the mean over prompts is p.
DEPENDENCE = {
    "independent": lambda rng, shape, p: np.full(shape, p),
    "ICC 0.1": lambda rng, shape, p: rng.beta(*beta_shapes(p, 0.1), shape),
    "ICC 0.5": lambda rng, shape, p: rng.beta(*beta_shapes(p, 0.5), shape),
    "all or nothing": lambda rng, shape, p: 1.0 * (rng.random(shape) < p),
    "mixed": lambda rng, shape, p: np.where(rng.random(shape) < p / 2, 1, p / (2 - p)),
}
REPEATS = [*product((5, 20, "unequal"), DEPENDENCE)]


def prompts(units: int, rate: float, repeats: int | str, dependence: str) -> Cell:
    def draw(rng: Generator, shape: Shape) -> Draw:
        trials = rng.choice((1, 2, 5, 20) if repeats == "unequal" else (repeats,), shape)
        failures = rng.binomial(trials, DEPENDENCE[dependence](rng, shape, rate))
        return Draw(trials, failures, failures)

    return Cell(f"{units} × {repeats}, p = {rate:.3g}, {dependence}", units, rate, draw)


def failure_rates() -> list[Cell]:
    # The last rate is just above what a clean run certifies, where a valid bound has no slack.
    return [
        prompts(units, rate, *repeats)
        for units in (10, 30, 100, 300)
        for rate in (0.002, 0.01, 0.03, 0.1, 0.3, 1.02 * (1 - 0.05 ** (1 / units)))
        for repeats in [(1, "independent"), *REPEATS]
    ]


def clustered_rates() -> list[Cell]:
    cases = product((5, 10, 20, 50), (0.01, 0.05, 0.2, 0.5, 0.99), REPEATS)
    return [prompts(units, rate, *repeats) for units, rate, repeats in cases]


def beta(a: float, b: float, zeros: float = 0) -> tuple[float, Callable]:
    def draw(rng: Generator, shape: Shape) -> Draw:
        return Draw.of(rng.beta(a, b, shape) * (rng.random(shape) >= zeros))

    return (1 - zeros) * a / (a + b), draw


def levels(values: list[float], chances: list[float]) -> tuple[float, Callable]:
    mean = float(np.dot(values, chances))
    return mean, lambda rng, shape: Draw.of(rng.choice(values, shape, p=chances))


def pass_at_5(rate: float) -> tuple[float, Callable]:
    a, b = beta_shapes(rate, 0.3)

    def draw(rng: Generator, shape: Shape) -> Draw:
        return Draw.of(stats.pass_at_k(10, rng.binomial(10, rng.beta(a, b, shape)), 5))

    return 1 - math.prod((b + i) / (a + b + i) for i in range(5)), draw


def bounded_scores() -> list[Cell]:
    kinds = {
        "Beta(2, 2)": beta(2, 2),
        "Beta(0.2, 5)": beta(0.2, 5),
        "Beta(20, 1)": beta(20, 1),
        "Beta(45, 5) with 3% zeros": beta(45, 5, zeros=0.03),
        "rubric": levels([0, 0.25, 0.5, 0.75, 1], [0.02, 0.03, 0.1, 0.25, 0.6]),
        "pass@5 at 0.02": pass_at_5(0.02),
        "pass@5 at 0.6": pass_at_5(0.6),
    }
    return cross((5, 10, 20, 50, 200), kinds)


def binary_pairs() -> list[Cell]:
    only = [(0.005, 0), (0.02, 0), (0.02, 0.02), (0.05, 0.01)]
    only += [(0.1, 0.1), (0.2, 0.05), (0.3, 0.3), (0.5, 0.1)]
    kinds = {f"only A {a}, only B {b}": levels([-1, 0, 1], [a, 1 - a - b, b]) for a, b in only}
    return cross((10, 30, 100, 300, 1000), kinds)


def continuous_pairs(items: int) -> dict[str, tuple[float, Callable]]:
    """Both systems share a unit's difficulty. B is then scaled, by one factor for the unit."""

    def draw(factor: Callable, rng: Generator, shape: Shape) -> Draw:
        a, b = 0.8 * rng.beta(5, 2, (*shape, 1)) + 0.2 * rng.random((2, *shape, items))
        return Draw.of(b * factor(rng.random((*shape, 1))) - a)

    mean = 0.8 * 5 / 7 + 0.2 / 2
    return {
        "scaled": (-0.1 * mean, partial(draw, lambda u: 0.8 + 0.2 * u)),
        "zeroed on 3%": (-0.03 * mean, partial(draw, lambda u: u >= 0.03)),
    }


def clustered_binary_pairs(items: int) -> dict[str, tuple[float, Callable]]:
    """Each cluster has a pass rate q for A, from which B's follows."""
    shapes = beta_shapes(0.7, 0.3)

    def draw(rate_of_b: Callable, rng: Generator, shape: Shape) -> Draw:
        q, luck = rng.beta(*shapes, (*shape, 1)), rng.random((2, *shape, items))
        return Draw.of(1.0 * (luck[1] < rate_of_b(rng, q)) - (luck[0] < q))

    def zeroed(rng: Generator, shape: Shape) -> Draw:
        """B repeats A's outcomes, except in the clusters where it fails throughout."""
        a = rng.random((*shape, items)) < rng.beta(*shapes, (*shape, 1))
        return Draw.of(a * (rng.random((*shape, 1)) >= 0.05) - 1.0 * a)

    return {
        "binary, equal": (0, partial(draw, lambda rng, q: q)),
        "binary, 10% lower": (-0.07, partial(draw, lambda rng, q: 0.9 * q)),
        "binary, unrelated": (0, partial(draw, lambda rng, q: rng.beta(*shapes, q.shape))),
        "binary, zeroed on 5%": (-0.035, zeroed),
    }


def cross(sizes: tuple[int, ...], kinds: dict[str, tuple[float, Callable]]) -> list[Cell]:
    return [Cell(f"{n} units, {name}", n, *kind) for n in sizes for name, kind in kinds.items()]


GRIDS = (
    Grid("A: failure rates", failure_rates(), one_sided=True),
    Grid("B: clustered", clustered_rates()),
    Grid("B: bounded", bounded_scores()),
    Grid("C: binary", binary_pairs(), paired=True),
    Grid("C: continuous", cross((10, 30, 100, 300), continuous_pairs(1)), paired=True),
    Grid(
        "C: clustered",
        cross((5, 10, 20, 50, 200), continuous_pairs(10) | clustered_binary_pairs(10)),
        paired=True,
    ),
)
