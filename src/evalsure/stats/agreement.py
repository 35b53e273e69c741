"""Agreement between two raters."""

import numpy as np
from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.arguments import Ints
from evalsure.stats.intervals import Interval

_DRAWS = 20_000
_MOST_LABELS = 50  # the work grows with its square
_HIGHEST_CONFIDENCE = 0.999  # leaves ten draws beyond each limit


def cohens_kappa(table: ArrayLike, *, confidence: float = 0.95) -> Interval:
    """Cohen's kappa. `table[i][j]` counts independent items that the raters labelled i and j.

    The interval is approximate, and the same on every call. If both raters only ever gave one and
    the same label, kappa is undefined: `value` is None and the interval is −1 to 1.
    """
    cells = arguments.counts(table, "table")
    if cells.ndim != 2 or not 2 <= len(cells) == cells.shape[1] <= _MOST_LABELS:
        raise InputError(
            f"table has shape {cells.shape}. Give a square table of counts, "
            f"with a row and a column for each of 2 to {_MOST_LABELS} labels."
        )
    alpha = arguments.error_rate(confidence) / 2
    if confidence > _HIGHEST_CONFIDENCE:
        raise InputError(
            f"confidence is {confidence}. For kappa, use {_HIGHEST_CONFIDENCE} or less."
        )
    total = int(cells.sum())
    chance = sum(int(r) * int(c) for r, c in zip(cells.sum(1), cells.sum(0), strict=True))
    if chance == total**2:
        return Interval(None, -1.0, 1.0, float(confidence), "dirichlet", total)
    value = (int(cells.trace()) * total - chance) / (total**2 - chance)
    low, high = _limits(cells, alpha)
    return Interval(value, min(low, value), max(high, value), float(confidence), "dirichlet", total)


def _limits(cells: Ints, alpha: float) -> tuple[float, float]:
    """Quantiles of kappa under Gamma weights, with one unseen item put in each cell in turn."""
    rng = np.random.default_rng(0)
    rows, columns = np.zeros((2, len(cells), _DRAWS))
    agreed = np.zeros(_DRAWS)
    for i, j in np.argwhere(cells):
        weight = rng.gamma(cells[i, j], size=_DRAWS)
        rows[i] += weight
        columns[j] += weight
        agreed += weight * (i == j)
    unseen = rng.exponential(size=_DRAWS)
    total, chance = rows.sum(0) + unseen, (rows * columns).sum(0)
    beyond = max(int(alpha * _DRAWS) - 1, 0)
    low, high = 1.0, -1.0
    for i, j in np.ndindex(cells.shape):
        on_diagonal = unseen * (i == j)
        expected = chance + unseen * (columns[i] + rows[j] + on_diagonal)
        kappas = ((agreed + on_diagonal) * total - expected) / (total**2 - expected)
        kappas.sort()
        low, high = min(low, float(kappas[beyond])), max(high, float(kappas[-1 - beyond]))
    return max(low, -1.0), min(high, 1.0)
