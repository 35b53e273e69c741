"""Comparing two groups on ratios of totals, by relabelling and by resampling independent units."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evalsure.stats.arguments import Floats

_CELLS = 1_000_000  # of the matrix of draws that is held at once
_TIE = 1e-7


@dataclass(frozen=True)
class Ratio:
    """One column's total over another's. `sign` is −1 to test whether group A's is the lower."""

    numerator: int
    denominator: int
    sign: int = 1


@dataclass(frozen=True)
class TwoGroups:
    """What each unit adds to each group's totals: [unit, column], never negative.

    A row of zeros means that the unit has no part in that group. One with a part in both, such as
    a matched pair, is `shared`.
    """

    a: Floats
    b: Floats

    def kinds(self) -> tuple[NDArray[np.bool_], ...]:
        """The units of A alone, those of B alone, and the shared ones."""
        in_a, in_b = (np.asarray(side.any(axis=1), dtype=np.bool_) for side in (self.a, self.b))
        return in_a & ~in_b, in_b & ~in_a, in_a & in_b


def smallest_p_value(groups: TwoGroups, draws: int) -> float:
    """No data could give less, with so few ways to relabel the units or so few draws."""
    only_a, only_b, shared = (int(kind.sum()) for kind in groups.kinds())
    ways: int = math.comb(only_a + only_b, only_a) * 2**shared
    return 1 / min(ways, draws + 1)


def permutation_test(
    groups: TwoGroups, ratios: Sequence[Ratio], *, draws: int, seed: int
) -> list[float]:
    """For each ratio, a one-sided p-value against the units' being exchangeable.

    Whole units change group, and the two parts of a shared unit change places. With b of the
    relabellings as extreme as the data, p = (b + 1) / (draws + 1), which is valid for any `draws`.
    """
    only_a, only_b, shared = groups.kinds()
    a, b = _moments(groups.a, ratios), _moments(groups.b, ratios)
    whole = only_a | only_b
    total, moved, swapped = (a + b).sum(axis=0), (a + b)[whole], (b - a)[shared]
    signs = np.array([ratio.sign for ratio in ratios])
    observed = signs * _studentised(a.sum(axis=0, keepdims=True), total)
    rng = np.random.default_rng(seed)
    extreme = np.zeros(len(ratios))
    for size in _batches(draws, len(a)):
        chosen = rng.permuted(np.tile(only_a[whole].astype(np.float64), (size, 1)), axis=1)
        swaps = rng.integers(2, size=(size, len(swapped)))
        sums = chosen @ moved + a[shared].sum(axis=0) + swaps @ swapped
        gaps = signs * _studentised(sums, total)
        extreme += (gaps >= observed - _TIE * (1 + abs(observed))).sum(axis=0)
    return [max(float(n + 1) / (draws + 1), smallest_p_value(groups, draws)) for n in extreme]


def resampled_totals(groups: TwoGroups, *, draws: int, seed: int) -> tuple[Floats, Floats]:
    """Each group's totals, [draw, column], with the units of each kind drawn with replacement."""
    rng = np.random.default_rng(seed)
    both = np.hstack((groups.a, groups.b))
    totals = np.zeros((draws, both.shape[1]))
    for units in (both[kind] for kind in groups.kinds() if kind.any()):
        picks = (
            rng.integers(len(units), size=(n, len(units))) for n in _batches(draws, len(units))
        )
        totals += np.vstack([units[picked].sum(axis=1) for picked in picks])
    a, b = np.hsplit(totals, 2)
    return a, b


def _batches(draws: int, units: int) -> Iterator[int]:
    size = max(1, _CELLS // max(1, units))
    return (min(size, draws - start) for start in range(0, draws, size))


def _moments(values: Floats, ratios: Sequence[Ratio]) -> Floats:
    """What a ratio and its variance need of each unit, so that a draw is one matrix product."""
    top = values[:, [ratio.numerator for ratio in ratios]]
    bottom = values[:, [ratio.denominator for ratio in ratios]]
    return np.hstack((top, bottom, top * top, top * bottom, bottom * bottom))


def _studentised(sums: Floats, total: Floats) -> Floats:
    """A's ratios less B's, in standard errors; 0 where either has nothing to divide by.

    A plain difference would far more often mistake unequal spreads or cluster sizes for a shift.
    """
    a, a_variance = _ratio(sums)
    b, b_variance = _ratio(total - sums)
    # Keeps groups with no spread finite, and their rounding errors tied.
    floor = 1e-6 * _ratio(total[None])[0] ** 2 + 1e-300
    return np.nan_to_num((a - b) / np.sqrt(a_variance + b_variance + floor))


def _ratio(sums: Floats) -> tuple[Floats, Floats]:
    top, bottom, top_squares, products, bottom_squares = np.hsplit(sums, 5)
    bottom = np.where(bottom > 1e-9, bottom, np.nan)
    ratio = top / bottom
    residuals = top_squares - 2 * ratio * products + ratio**2 * bottom_squares
    return ratio, np.maximum(residuals, 0) / bottom**2
