"""The Gaffke bound on the mean of units scored from 0 to 1.

Add one unit of score 1, which stands for the bad unit not yet seen, and take a quantile of the
average under flat Dirichlet weights (Gaffke 2005; Learned-Miller and Thomas, arXiv:1905.06208).
A cluster smaller than the largest is padded with the mean under test, so that items weigh equally.
"""

import math

import numpy as np

from evalsure.stats import numerics
from evalsure.stats.arguments import Floats, Ints
from evalsure.stats.numerics import beta_above, beta_above_inverse, normal_below
from evalsure.stats.units import Units

EXACT_UP_TO = 2000  # units


# Flat Dirichlet weights are exponentials divided by their sum, so with dᵢ = zᵢ − t this is the
# chance that a Dirichlet average of z exceeds t. `counts` says how often each offset occurs.
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_SHORT_DIAGONAL = 50  # below this mean length, numpy's overhead outweighs its speed


def tail(units: Units, t: float) -> float:
    """The p-value against "the mean is at least t"."""
    if (two_point := _two_point(units)) is not None:
        least, a, b = two_point
        if t <= least:
            return 1.0
        return beta_above(a, b, (t - least) / (1 - least))
    return _tail(_with_unseen(units), t)


def upper(units: Units, alpha: float) -> float:
    """The t at which `tail` falls to alpha."""
    if (two_point := _two_point(units)) is not None:
        least, a, b = two_point
        return min(least + (1 - least) * numerics.beta_upper(a, b, alpha), 1.0)
    padded = _with_unseen(units)
    if padded.mean > 1 - numerics.ROUNDING:
        return 1.0
    limit = numerics.crossing(lambda t: _tail(padded, t), alpha, *_first_guess(padded, alpha))
    return min(limit * (1 + numerics.ROUNDING), 1.0)


def _two_point(units: Units) -> tuple[float, int, int] | None:
    """If all units are full-sized and score either c or 1: c, and the shapes of a Beta."""
    below = units.means < 1
    if not below.any():
        return 1.0, units.number + 1, 0
    if np.count_nonzero(below) > 1 or units.weights.min() < 1:
        return None
    b = int(units.counts[below][0])
    return float(units.means[below][0]), units.number - b + 1, b


def _with_unseen(units: Units) -> Units:
    return Units(np.append(units.means, 1), np.append(units.weights, 1), np.append(units.counts, 1))


def _offsets(padded: Units, t: float) -> Floats:
    return padded.weights * (padded.means - t)


def _tail(padded: Units, t: float) -> float:
    if padded.number - 1 <= EXACT_UP_TO:
        return min(exact(_offsets(padded, t), padded.counts), 1.0)
    p = saddlepoint(_offsets(padded, t), padded.counts)
    # On skewed scores the exact tail was up to 5.2% larger at levels of 2.5% and more, and 6.7%
    # larger further out. The divisor slides between the two so that the tail stays monotone.
    return min(p / float(np.interp(p, (0.001, 0.02), (0.90, 0.94))), 1.0)


def _first_guess(padded: Units, alpha: float) -> tuple[float, float]:
    """The quantile of a Beta with the same mean and variance, and that standard deviation."""
    mean, least = padded.mean, float(padded.means.min())
    total = float(padded.counts @ padded.weights)
    variance = float(padded.counts @ _offsets(padded, mean) ** 2) / (total * (total + 1))
    share = (mean - least) / (1 - least)
    size = (mean - least) * (1 - mean) / variance - 1
    quantile = beta_above_inverse(share * size, (1 - share) * size, alpha)
    return least + (1 - least) * quantile, math.sqrt(variance)


def exact(offsets: Floats, counts: Ints) -> float:
    """Race the positive terms against the negative ones.

    Exponentials have no memory, so with i positive and j negative terms left,
    P(i, j) = (aᵢ·P(i, j−1) + bⱼ·P(i−1, j)) / (aᵢ + bⱼ), P(i, 0) = 1 and P(0, j) = 0.
    Nothing is subtracted, so far tails keep their relative precision.
    """
    every = np.repeat(offsets, counts)
    gains, losses = every[every > 0], -every[every < 0]
    if not losses.size or not gains.size:
        return 0.0 if losses.size else 1.0
    if gains.size * losses.size < _SHORT_DIAGONAL * (gains.size + losses.size):
        return _by_rows(gains.tolist(), losses.tolist())
    return _by_diagonals(gains, losses)


def _by_rows(gains: list[float], losses: list[float]) -> float:
    row = [0.0] * len(losses)
    for a in gains:
        p = 1.0
        row = [p := (a * p + b * above) / (a + b) for b, above in zip(losses, row, strict=True)]
    return row[-1]


def _by_diagonals(gains: Floats, losses: Floats) -> float:
    """Cells with the same i + j need only the diagonal before. p[i] holds P(i, j)."""
    n, m = gains.size, losses.size
    backwards = losses[::-1].copy()
    p = np.ones(n + 1)
    p[0] = 0
    for step in range(1, n + m):
        start, stop = max(0, step - m), min(n, step)
        a, b = gains[start:stop], backwards[m - step + start : m - step + stop]
        cells = p[start + 1 : stop + 1]
        np.divide(a * cells + b * p[start:stop], a + b, out=cells)
    return float(p[n])


def saddlepoint(offsets: Floats, counts: Ints) -> float:
    """The Lugannani-Rice approximation, with K(s) = −Σ ln(1 − s·dᵢ)."""
    from scipy.special import erfcx

    least, most = float(offsets.min()), float(offsets.max())
    if least >= 0 or most <= 0:
        return 0.0 if least < 0 else 1.0
    scale = max(most, -least)
    offsets, times = offsets / scale, counts.astype(np.float64)
    spread = math.sqrt(times @ (offsets * offsets))
    z = float(times @ offsets) / spread
    if abs(z) < 1e-4:
        # At the centre 1/u − 1/r is ∞ − ∞. Its limit is a sixth of the skewness.
        return 0.5 + (z - float(times @ offsets**3) / spread**3 / 3) / _ROOT_TWO_PI
    s = _saddle(offsets, times, scale / least, scale / most)
    if s is None:
        return 1.0
    tilts = s * offsets
    r = math.copysign(math.sqrt(2 * (times @ np.log1p(-tilts))), s)
    u = math.copysign(math.sqrt(times @ np.square(tilts / (1 - tilts))), s)
    density = math.exp(-r * r / 2) / _ROOT_TWO_PI
    if r < 0:
        return normal_below(-r) + density * (1 / u - 1 / r)
    mills_ratio = float(erfcx(r / math.sqrt(2))) * _ROOT_TWO_PI / 2
    return density * (mills_ratio + 1 / u - 1 / r)


def _saddle(offsets: Floats, times: Floats, low: float, high: float) -> float | None:
    """Solve K′(s) = 0 between its poles. None if the root is out of reach, as the tail nears 1."""
    s = 0.0
    for _ in range(150):
        terms = offsets / (1 - s * offsets)
        slope, curvature = float(times @ terms), float(times @ (terms * terms))
        low, high = (low, s) if slope > 0 else (s, high)
        s -= slope / curvature
        # Newton's method squares the error, so this last step leaves next to none.
        if slope * slope < 1e-14 * curvature:
            return s
        if not low < s < high:
            s = (low + high) / 2
    return None
