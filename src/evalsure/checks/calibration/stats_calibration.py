"""The expected calibration error, with limits that allow for its upward bias."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BINS = 10
_DRAWS = 2000
_WEIGHTS_AT_ONCE = 2_000_000


class ErrorInterval(NamedTuple):
    value: float
    low: float
    high: float
    noise: float


def bin_of(confidences: NDArray[np.float64]) -> NDArray[np.int64]:
    """Bins of equal width, fixed before any data."""
    return np.minimum(np.floor(np.round(confidences * BINS, 9)), BINS - 1).astype(np.int64)


def calibration_error(
    confidences: NDArray[np.float64],
    right: NDArray[np.float64],
    units: NDArray[np.int64],
    *,
    confidence: float = 0.95,
    seed: int = 0,
) -> ErrorInterval:
    """Σ|d|, where d is each bin's total of confidence minus outcome, over all trials.

    Noise in d can only raise that sum on average, so percentiles of a bootstrap never reach zero.
    But it cannot raise it by more than Σ|noise|, which the lower limit subtracts. The draws are a
    Bayesian bootstrap over units, with one unseen unit that is as adverse as can be.
    """
    units = np.unique(units, return_inverse=True)[1]
    sizes = np.bincount(units).astype(np.float64)
    gaps = np.zeros((len(sizes), BINS))
    np.add.at(gaps, (units, bin_of(confidences)), confidences - right)
    seen = gaps.sum(axis=0) / sizes.sum()
    value = float(np.abs(seen).sum())

    rng, step = np.random.default_rng(seed), max(1, _WEIGHTS_AT_ONCE // len(sizes))
    table = np.column_stack((sizes, gaps))
    totals = np.concatenate(
        [
            rng.standard_exponential((min(step, _DRAWS - done), len(sizes))) @ table
            for done in range(0, _DRAWS, step)
        ]
    )
    drawn = totals[:, 1:] / totals[:, :1]
    unseen = rng.standard_exponential(_DRAWS) * sizes.max()
    unseen /= unseen + totals[:, 0]
    noise = np.abs(drawn - seen).sum(axis=1)
    tail = (1 - confidence) / 2
    low = np.quantile((1 - unseen) * (value - noise) - unseen, tail)
    high = np.quantile((1 - unseen) * np.abs(drawn).sum(axis=1) + unseen, 1 - tail)
    return ErrorInterval(value, max(0.0, float(low)), max(value, float(high)), float(noise.mean()))
