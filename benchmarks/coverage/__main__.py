"""How often do evalsure's 95% limits hold the truth?

    python benchmarks/coverage

Prints a Markdown table. Exits with 1 if a cell is below 95% by more than simulation error.
"""

import argparse
import sys

import numpy as np
from grids import GRIDS, Cell, Grid
from measure import ALPHA, Result, measure, redraw
from scipy.special import bdtr

LOWEST = 3  # cells of each grid to draw afresh, since the lowest of many reads low
FALSE_ALARM = 0.01  # the most that a valid method risks of failing the whole run

Check = tuple[str, float, int]  # a cell, its coverage, and the replicates behind that


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replicates", type=positive, default=2000, help="for each cell")
    parser.add_argument("--redraws", type=positive, default=20_000, help="for the lowest cells")
    parser.add_argument("--cells", type=positive, help="sample this many from each grid")
    parser.add_argument(
        "--method", choices=["guaranteed", "anytime", "wilson", "normal"], default="guaranteed"
    )
    parser.add_argument("--seed", type=positive, default=1)
    options = parser.parse_args()

    print("| Grid | Method | Worst | Median | Width |\n|---|---|---|---|---|")
    checks = [check for grid in GRIDS for check in run(grid, options)]
    failed = [
        (name, coverage, size)
        for name, coverage, size in checks
        if bdtr(round(coverage * size), size, 1 - ALPHA) < FALSE_ALARM / len(checks)
    ]
    print()
    for name, coverage, size in failed:
        print(f"Below 95%: {name}: {coverage:.1%} of {size:,}")
    print(f"{len(failed)} of {len(checks)} checks are below 95% beyond simulation error.")
    return 1 if failed else 0


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def run(grid: Grid, options: argparse.Namespace) -> list[Check]:
    method, size, redraws = options.method, options.replicates, options.redraws

    def generator(name: str, stage: int) -> np.random.Generator:
        return np.random.default_rng([options.seed, stage, *f"{grid.name} {name}".encode()])

    cells: list[Cell] = generator("", 0).permutation(grid.cells)[: options.cells].tolist()
    results = [measure(grid, cell, method, generator(cell.name, 1), size) for cell in cells]
    coverages = [result[method].coverage for result in results]
    again = {
        cells[i].name: redraw(grid, cells[i], method, generator(cells[i].name, 2), redraws)
        for i in np.argsort(coverages, kind="stable")[:LOWEST]
    }
    print_rows(grid, results, method, min(again.values()))
    checks = [(cell.name, coverage, size) for cell, coverage in zip(cells, coverages, strict=True)]
    checks += [(name, coverage, redraws) for name, coverage in again.items()]
    return [(f"{grid.name}, {name}", *rest) for name, *rest in checks]


def print_rows(grid: Grid, results: list[dict[str, Result]], method: str, redrawn: float) -> None:
    columns = {name: [result[name] for result in results] for name in results[0]}
    widths = [result.width for result in columns[method]]
    for name, column in columns.items():
        if name.endswith("trials") and column == columns[name.replace("trials", "units")]:
            continue  # every unit is one trial
        coverages = [100 * result.coverage for result in column]
        title, worst = "", f"{min(coverages):.1f}"
        ratios = [result.width / own for result, own in zip(column, widths, strict=True) if own]
        width = f"× {np.median(ratios):.2f}" if ratios else ""
        if name == method:
            title, width = f"{grid.name}, {len(results)} cells ", f"{np.median(widths):.3f}"
            worst += f" ({100 * redrawn:.1f})"
        print(f"| {title}| {name} | {worst} | {np.median(coverages):.1f} | {width} |", flush=True)


if __name__ == "__main__":
    sys.exit(main())
