"""Estimates as a table, each with its interval and the counts behind it."""

import math
from collections.abc import Callable, Sequence

from evalsure.analysis.estimates import Estimate
from evalsure.core.wording import exact_percent, percent, rounded
from evalsure.render.blocks import Span, Table


def estimate_table(label: str, named: Sequence[tuple[str, Estimate]]) -> Table:
    """The plot's axis is each measure's whole range."""
    estimates = [estimate for _, estimate in named]
    first = estimates[0]
    columns = [label, "Value", f"{exact_percent(first.confidence)} interval"]
    columns += ["Trials", "Units", "Unscored"]
    rows = [
        [name, _value(e), _between(e, e.low, e.high), *(f"{n:,}" for n in _counts(e))]
        for name, e in named
    ]
    if any(estimate.unscored for estimate in estimates):
        columns.append("With unscored")
        for row, e in zip(rows, estimates, strict=True):
            row.append(_between(e, *e.unscored_range) if e.unscored_range else "")
    axis = ("min", "max")
    if all(estimate.range == first.range for estimate in estimates):
        axis = (_figure(first, first.range[0]), _figure(first, first.range[1]))
    return Table(columns, rows, spans=[_span(estimate) for estimate in estimates], axis=axis)


def _counts(estimate: Estimate) -> tuple[int, int, int]:
    return estimate.trials, estimate.units, estimate.unscored


def _value(estimate: Estimate) -> str:
    if estimate.value is None:
        return "no data"
    if estimate.value == 0 and estimate.range == (0, 1):
        return "none seen"
    return _figure(estimate, estimate.value)


def _between(estimate: Estimate, low: float, high: float) -> str:
    return f"{_figure(estimate, low, math.floor)} to {_figure(estimate, high, math.ceil)}"


def _figure(estimate: Estimate, value: float, rounding: Callable[[float], int] = round) -> str:
    low, high = estimate.range
    if (low, high) == (0, 1):
        return percent(value, rounding)
    return rounded(value, max(0, 3 - math.floor(math.log10(high - low))), rounding)


def _span(estimate: Estimate) -> Span:
    low, high = estimate.range

    def place(value: float) -> float:
        return min(1, max(0, (value - low) / (high - low)))

    value = None if estimate.value is None else place(estimate.value)
    return Span(value, place(estimate.low), place(estimate.high))
