"""Wilson and normal limits, for reproducing published figures. Neither is guaranteed."""

import math

from evalsure.stats.numerics import normal_below, normal_quantile
from evalsure.stats.units import Units


def standard_error(units: Units) -> float:
    """Cluster-robust, with the factor G/(G − 1). Infinite with fewer than two units."""
    number = units.number
    if number < 2:
        return math.inf
    squares = float(units.counts @ (units.weights * (units.means - units.mean)) ** 2)
    return math.sqrt(squares * number / (number - 1)) / float(units.counts @ units.weights)


def normal_upper(units: Units, alpha: float) -> float:
    if units.number < 2:
        return 1.0
    return min(units.mean - normal_quantile(alpha) * standard_error(units), 1.0)


def normal_tail(units: Units, t: float) -> float:
    if units.number < 2:
        return 1.0
    return _normal_chance(units.mean - t, standard_error(units))


def wilson_upper(units: Units, alpha: float) -> float:
    if not units.number or units.mean == 1:
        return 1.0
    rate, k = units.mean, normal_quantile(alpha) ** 2 / _kish_size(units)
    return min((rate + k / 2 + math.sqrt(k * rate * (1 - rate) + k * k / 4)) / (1 + k), 1.0)


def wilson_tail(units: Units, t: float) -> float:
    if not units.number:
        return 1.0
    return _normal_chance(units.mean - t, math.sqrt(t * (1 - t) / _kish_size(units)))


def _kish_size(units: Units) -> float:
    return float((units.counts @ units.weights) ** 2 / (units.counts @ units.weights**2))


def _normal_chance(excess: float, error: float) -> float:
    # Constant scores leave only rounding in both numbers, and their ratio would be noise.
    if error < 1e-15:
        return float(excess > -1e-15)
    return normal_below(excess / error)
