"""Coverage and width in one cell."""

from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
from grids import Cell, Draw, Grid
from numpy.random import Generator

from evalsure import stats

ALPHA = 0.05
Z = NormalDist().inv_cdf(1 - ALPHA / 2)
FULLY_COMPUTED = 15  # replicates whose limits are solved for, which costs many tails each
BATCH = 2000  # replicates in memory at once

Limits = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Result:
    coverage: float
    width: float  # the mean width, or the mean upper limit on a one-sided grid


def measure(grid: Grid, cell: Cell, method: str, rng: Generator, size: int) -> dict[str, Result]:
    """The method under test comes first, then the approximate ones on the same replicates."""
    draw = cell.draw(rng, (size, cell.units))
    means = draw.sums / draw.trials
    covered = covers(grid, cell, method, means)
    # The upper limit of a 90% interval is the one-sided 95% bound.
    confidence = 1 - 2 * ALPHA if grid.one_sided else 1 - ALPHA
    limits = solved(grid, method, means[:FULLY_COMPUTED], confidence)
    if (holds(grid, cell, limits) != covered[:FULLY_COMPUTED]).any():
        raise SystemExit(f"{cell.name}: the p-values and the limits of {method} disagree.")
    results = {method: Result(covered.mean(), width(grid, limits))}
    for name in "wilson", "normal":
        by_unit = approximate(grid, name, Draw.of(means))
        theirs = solved(grid, name, means[:FULLY_COMPUTED], 1 - ALPHA)
        if not np.allclose(np.array(by_unit)[:, :FULLY_COMPUTED], theirs, rtol=0, atol=1e-7):
            raise SystemExit(f"{cell.name}: evalsure's {name} limits differ from the formula.")
        for rows, found in ("units", by_unit), ("trials", approximate(grid, name, draw)):
            results[f"{name} on {rows}"] = Result(
                holds(grid, cell, found).mean(), width(grid, found)
            )
    return results


def redraw(grid: Grid, cell: Cell, method: str, rng: Generator, size: int) -> float:
    draws = (cell.draw(rng, (min(BATCH, size - at), cell.units)) for at in range(0, size, BATCH))
    return sum(covers(grid, cell, method, d.sums / d.trials).sum() for d in draws) / size


def covers(grid: Grid, cell: Cell, method: str, means: np.ndarray) -> np.ndarray:
    """Limits lie either side of the estimate, so only the tail that faces the truth can miss it."""

    @cache
    def accepts(scores: bytes, side: str) -> bool:
        p = stats.p_value(
            np.frombuffer(scores), cell.truth, alternative=side, range=grid.range, method=method
        )
        return p > (ALPHA if grid.one_sided else ALPHA / 2)

    def covered(scores: np.ndarray, below: bool) -> bool:
        if below:
            return accepts(scores.tobytes(), "less")
        return grid.one_sided or accepts(scores.tobytes(), "greater")

    return np.array([*map(covered, np.sort(means), means.mean(1) < cell.truth)])


def solved(grid: Grid, method: str, means: np.ndarray, confidence: float) -> Limits:
    options = {"method": method, "confidence": confidence}
    found = [
        stats.difference(np.maximum(-x, 0), np.maximum(x, 0), **options)
        if grid.paired
        else stats.interval(x, **options)
        for x in means
    ]
    return np.array([one.low for one in found]), np.array([one.high for one in found])


def approximate(grid: Grid, name: str, draw: Draw) -> Limits:
    """Two-sided textbook limits that take every trial as independent, for all replicates."""
    low, high = grid.range
    n = draw.trials.sum(1)
    mean = draw.sums.sum(1) / n
    if name == "normal":
        variance = np.maximum(draw.squares.sum(1) - n * mean**2, 0) / (n - 1)
        centre, reach = mean, Z * np.sqrt(variance / n)
    else:
        rate, k = (mean - low) / (high - low), Z**2 / n
        centre = low + (high - low) * (rate + k / 2) / (1 + k)
        reach = (high - low) * np.sqrt(k * rate * (1 - rate) + k * k / 4) / (1 + k)
    return np.maximum(centre - reach, low), np.minimum(centre + reach, high)


def holds(grid: Grid, cell: Cell, limits: Limits) -> np.ndarray:
    low, high = limits
    return (cell.truth <= high) & (grid.one_sided | (low <= cell.truth))


def width(grid: Grid, limits: Limits) -> float:
    low, high = (side[:FULLY_COMPUTED] for side in limits)
    return float(np.mean(high if grid.one_sided else high - low))
