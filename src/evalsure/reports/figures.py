"""Estimates as a table, each with its interval and the counts behind it."""

import math
from collections.abc import Callable, Sequence

from evalsure.analysis.estimates import Estimate
from evalsure.analysis.options import APPROXIMATE
from evalsure.core.wording import exact_percent, percent, rounded
from evalsure.reports.blocks import Link, Span, Table

Range = tuple[float, float]

LOWER = " (lower is better)"
_MANY_UNSCORED = 0.05  # of the trials


def estimate_table(label: str, named: Sequence[tuple[str, Estimate]]) -> Table:
    """The plot's axis is each measure's whole range."""
    estimates = [estimate for _, estimate in named]
    first = estimates[0]
    columns = [label, "Value", f"{exact_percent(first.confidence)} interval"]
    columns += ["Trials", "Units", "Unscored"]
    rows = [
        [
            name,
            value_of(e),
            between(e.low, e.high, e.range, loss=e.loss),
            *(f"{number:,}" for number in (e.trials, e.units, e.unscored)),
        ]
        for name, e in named
    ]
    if any(estimate.unscored for estimate in estimates):
        columns.append("With unscored")
        for row, e in zip(rows, estimates, strict=True):
            row.append(between(*e.unscored_range, e.range, loss=e.loss) if e.unscored_range else "")
    axis = ("min", "max")
    if all((e.range, e.loss) == (first.range, first.loss) for e in estimates):
        low, high = (_number(end, first.range, first.loss) for end in first.range)
        axis = (low, high)
    links = [Link(group=estimate.group) for estimate in estimates]
    return Table(columns, rows, spans=[*map(_span, estimates)], axis=axis, links=links)


def value_of(estimate: Estimate) -> str:
    """With many unscored trials, the mean of the rest says little, so its range stands for it."""
    e = estimate
    if not is_open(e):
        text = figure(e.value, e.range, loss=e.loss, good=is_good(e))
    else:
        text = between(*e.unscored_range, e.range, loss=e.loss) if e.unscored_range else "unsure"
    notes = [f"chance {percent(e.chance)}" if e.chance else "", e.note]
    return f"{text} ({'; '.join(filter(None, notes))})" if any(notes) else text


def is_open(e: Estimate) -> bool:
    return e.value is not None and e.unscored > _MANY_UNSCORED * (e.trials + e.unscored)


def label_of(estimate: Estimate, name: str | None = None) -> str:
    plain = estimate.higher_is_better or estimate.neutral
    return (name or estimate.name) + ("" if plain else LOWER)


def method_note(estimates: Sequence[Estimate]) -> str:
    first = estimates[0]
    if first.method in APPROXIMATE:
        return f"Method: {first.method} (approximate)."
    size = first.max_cluster_size
    condition = f" and no cluster exceeds {size} items" if size else ""
    method = (
        "anytime, which holds wherever a run stops" if first.method == "anytime" else "guaranteed"
    )
    return f"Method: {method}, if units are drawn independently{condition}."


def figure(value: float | None, span: Range, *, loss: bool = False, good: bool = False) -> str:
    """With `good`, higher is better, and "none seen" would read as a clean result."""
    if value is None:
        return "no data"
    if value == 0 and span == (0, 1) and not loss:
        return "none passed" if good else "none seen"
    return _number(value, span, loss)


def is_good(estimate: Estimate) -> bool:
    return estimate.higher_is_better and not estimate.neutral


def between(low: float, high: float, span: Range, *, loss: bool = False) -> str:
    return f"{_number(low, span, loss, math.floor)} to {_number(high, span, loss, math.ceil)}"


def _number(value: float, span: Range, loss: bool, rounding: Callable[[float], int] = round) -> str:
    if span == (0, 1) and not loss:
        return percent(value, rounding)
    return rounded(value, max(0, 3 - math.floor(math.log10(span[1] - span[0]))), rounding)


def _span(estimate: Estimate) -> Span:
    low, high = estimate.range

    def place(value: float) -> float:
        return min(1, max(0, (value - low) / (high - low)))

    value = None if estimate.value is None or is_open(estimate) else place(estimate.value)
    return Span(value, place(estimate.low), place(estimate.high))
