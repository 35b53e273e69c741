"""Whether an option is picked for its place in the list.

Each option is compared with itself, in a place and out of it. A system that picks by content
gains nothing that way, however unevenly the right answers are spread over the places.
"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from evalsure import stats
from evalsure.analysis.analysis_scores import largest_cluster
from evalsure.analysis.estimates import Estimate, estimate_of
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.options import IntervalOptions
from evalsure.checks.sensitivity.core_variants import ORDERS
from evalsure.checks.sensitivity.variant_rows import Pick, VariantRows
from evalsure.core.evaluation import Setup
from evalsure.core.flags import Flag
from evalsure.core.item import LETTERS
from evalsure.core.record import Record
from evalsure.core.task import Measure
from evalsure.core.wording import counted, p_text

_BIAS = Measure(name="position_bias", low=-1, higher_is_better=False, neutral=True)
_LAST = "last"


class Position(Record):
    place: str  # a letter, or "last"
    bias: Estimate  # how much more often an option is picked there than elsewhere
    adjusted_p_value: float  # one-sided, by Holm over the places
    flagged: bool

    @property
    def name(self) -> str:
        return {"A": "first (A)", _LAST: _LAST}.get(self.place, f"as {self.place}")

    @property
    def flag(self) -> Flag:
        lift = self.bias.value or 0
        text = (
            f"Position bias: the same option is picked {100 * lift:.1f} points more often when it "
            f"is listed {self.name} than elsewhere, on {counted(self.bias.items, 'item')} "
            f"(adjusted {p_text(self.adjusted_p_value)})."
        )
        return Flag(kind="position_bias", item=None, group=self.place, severity=lift, text=text)


def positions(setup: Setup, rows: VariantRows, options: IntervalOptions) -> list[Position]:
    """From the pairs of an original and its reordering in which both replies picked an option."""
    uneven = len({len(pick.order) for pick in rows.picks.values()}) > 1
    lifts: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for original, row in (pair for name in ORDERS for pair in rows.varied.get(name, {}).items()):
        if original in rows.picks and row in rows.picks:
            before, after = rows.picks[original], rows.picks[row]
            for at, lift in _lifts(before, after):
                lifts[LETTERS[at]][original].append(lift)
                if uneven and at == len(before.order) - 1:
                    lifts[_LAST][original].append(lift)
    stopping = stopping_confidence(setup, None, options.confidence)
    estimates, p_values = {}, []
    for place, own in sorted(lifts.items()):
        means = np.array([np.mean(each) for each in own.values()])
        scores = rows.scores(_BIAS, np.array([*own]), means)
        estimates[place] = estimate_of(setup, options, stopping, place, _BIAS, scores)
        largest = largest_cluster(setup, scores)
        p_value = stats.p_value(
            scores.observed,
            0,
            alternative="greater",
            clusters=scores.unit if largest else None,
            range=(-1, 1),
            method=estimates[place].method,
            max_cluster_size=largest,
        )
        p_values.append(p_value)
    return [
        Position(place=place, bias=bias, adjusted_p_value=p, flagged=p < 1 - options.confidence)
        for (place, bias), p in zip(estimates.items(), stats.holm(p_values), strict=True)
    ]


def _lifts(before: Pick, after: Pick) -> Iterator[tuple[int, float]]:
    """For each place that two options held in turn, their mean gain from being in it."""
    for at, (first, second) in enumerate(zip(before.order, after.order, strict=True)):
        if first != second:
            in_place = (before.option == first) + (after.option == second)
            elsewhere = (after.option == first) + (before.option == second)
            yield at, (in_place - elsewhere) / 2
