"""How much a benchmark has left to say about a set of systems."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evalsure.analysis.analysis_comparison import CompareOptions, Rank, compare_systems
from evalsure.analysis.differences import Difference
from evalsure.analysis.estimates import Estimate, estimate_of
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.pairing import PairBy
from evalsure.analysis.scored import Reading
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.wording import counted
from evalsure.curation.item_shares import share_of
from evalsure.curation.saturation.saturation_items import ItemStanding, standings
from evalsure.curation.saturation.saturation_panel import Panel, Panelist, panel_of, primary_only

_FEW_SYSTEMS = 5


class SaturationOptions(IntervalOptions):
    pair_by: PairBy = "content"


@dataclass(frozen=True)
class SaturationFindings:
    headroom: Estimate
    shares: list[Estimate]  # of items: saturated, all wrong, separating
    systems: list[Estimate]  # the best first
    ranking: list[Rank]
    pairs: list[Difference]
    items: list[ItemStanding]
    saturated: list[str]
    warnings: list[Notice]

    @property
    def suspects(self) -> list[ItemStanding]:
        return sorted((each for each in self.items if each.suspect), key=lambda e: -e.suspicion)

    @property
    def unresolved(self) -> list[Difference]:
        return [each for each in self.pairs if not each.resolved]


def assess(readings: Sequence[Reading], options: SaturationOptions) -> SaturationFindings:
    readings = [*map(primary_only, readings)]
    panel = panel_of(readings, options.pair_by)
    items = standings(panel)
    own = [_estimate(panel, each, options, options.confidence) for each in panel.systems]
    if all(each.value is None for each in own):
        raise InputError("No system has a scored answer. Finish the runs, or check the key.")
    own.sort(key=_at_its_worst)
    compared = compare_systems([readings], CompareOptions(**options.model_dump()))
    saturated = (
        ids for ids, each in zip(panel.ids, items, strict=True) if each.status == "saturated"
    )
    return SaturationFindings(
        headroom=_headroom(panel, own, options),
        shares=[*_shares(panel, items, options)],
        systems=own,
        ranking=compared.ranking,
        pairs=[*(each.differences[0] for each in compared.contrasts), *compared.among_candidates],
        items=items,
        saturated=[name for ids in saturated for name in ids],
        warnings=[*_warnings(panel)],
    )


def _extremes(estimate: Estimate) -> tuple[float, float]:
    """Its value with every unscored answer at the bottom, and at the top."""
    return estimate.unscored_range or (estimate.value or 0, estimate.value or 0)


def _at_its_worst(estimate: Estimate) -> tuple[bool, float]:
    """A system must not lead by leaving out what it would get wrong."""
    low, high = _extremes(estimate)
    return estimate.value is None, -low if estimate.higher_is_better else high


def _estimate(panel: Panel, system: Panelist, options: IntervalOptions, level: float) -> Estimate:
    at_level = IntervalOptions(confidence=level, method=options.method)
    stopping = stopping_confidence(system.setup, None, level)
    return estimate_of(system.setup, at_level, stopping, None, panel.measure, system.scores)


def _headroom(panel: Panel, own: Sequence[Estimate], options: IntervalOptions) -> Estimate:
    """From the truly best system's score to a perfect one.

    The highest of k scores flatters, so the limit on that side must hold for all k at once
    (Bonferroni). The other side needs no correction: it fails only if the best system's own does.
    """
    level = 1 - (1 - options.confidence) / len(own)
    joint = [_estimate(panel, each, options, level) for each in panel.systems]
    measure, best = panel.measure, own[0]

    def gaps(*values: float) -> list[float]:
        return sorted(
            measure.high - each if measure.higher_is_better else each - measure.low
            for each in values
        )

    assert best.value is not None
    # Any system's unscored answers could make it the best.
    least, most = map(min, zip(*(gaps(*_extremes(each)) for each in own), strict=True))
    changes = {
        "name": "headroom",
        "value": gaps(best.value)[0],
        "low": min(gaps(each.low, each.high)[0] for each in own),
        "high": min(gaps(each.low, each.high)[1] for each in joint),
        "unscored_range": (least, most) if least < most else None,
        "range": (0.0, measure.high - measure.low),
        "higher_is_better": True,
        "neutral": True,
    }
    return best.model_copy(update=changes)


def _shares(
    panel: Panel, items: Sequence[ItemStanding], options: IntervalOptions
) -> Iterator[Estimate]:
    setup = panel.systems[0].setup.model_copy(update={"system": "all systems"})
    levels = (stopping_confidence(each.setup, None, options.confidence) for each in panel.systems)
    stopping = max(level or 0 for level in levels) or None
    # An incomplete item could still go either way, unless its scored answers rule a status out.
    for status, needed in (("saturated", 1), ("all_wrong", 0), ("separating", None)):
        marks = [
            np.nan
            if each.status == "incomplete" and (needed is None or each.score in (None, needed))
            else float(each.status == status)
            for each in items
        ]
        yield share_of(status, np.array(marks), panel.unit, setup, options, stopping)


def _warnings(panel: Panel) -> Iterator[Notice]:
    yield from panel.warnings
    yield from {w.message: w for each in panel.systems for w in each.setup.warnings}.values()
    gaps = [f"{e.setup.system} ({e.scores.unscored:,})" for e in panel.systems if e.scores.unscored]
    if gaps:
        message = (
            f"Unscored answers could be right or wrong: {', '.join(gaps)}. Systems are listed by "
            "the score that they are sure of."
        )
        yield Notice(code="unscored_answers", message=message)
    if len(panel.systems) < _FEW_SYSTEMS:
        message = (
            f"With only {counted(len(panel.systems), 'system')}, many items are right or wrong "
            "for all by chance. Add more before retiring items or doubting a key."
        )
        yield Notice(code="few_systems", message=message)
    if not any(any(each.wrong_answers) for each in panel.systems) and any(
        (each.scores.observed != panel.systems[0].scores.observed).any() for each in panel.systems
    ):
        message = "The sources do not say what was answered, so no other answer can be suggested."
        yield Notice(code="answers_unknown", message=message)
