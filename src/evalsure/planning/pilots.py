"""What a pilot run shows of the variance of scores, and so of where more trials should go."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from evalsure import stats
from evalsure.analysis.analysis_scores import ItemScores, largest_cluster, mean_scores
from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Codes, Floats, codes_of
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.record import Record
from evalsure.core.wording import counted
from evalsure.planning.questions import Answer, Questions

Purchase = Literal["clusters", "items", "samples"]

_BUDGETS = (2, 4, 10)  # as multiples of the pilot's trials
# Trial for trial, new units never do worse. But they have to be written or found, so the cheaper
# purchase is advised if it brings this share of their gain.
_MOST_OF_THE_GAIN = 2 / 3
_FEW_UNITS = 30
_FEW_EVENTS = 10


@dataclass(frozen=True)
class Pilot:
    source: str
    reading: Reading
    findings: Findings
    scores: ItemScores  # of the primary measure

    @property
    def subject(self) -> Answer:
        """What every answer from this pilot says of it."""
        setup, largest = self.reading.setup, largest_cluster(self.reading.setup, self.scores)
        return Answer(
            pilot=self.source,
            system=setup.system,
            task=setup.task,
            name=setup.measures[0].name,
            range=(setup.measures[0].low, setup.measures[0].high),
            max_cluster_size=largest,
            relative_size=self.scores.cluster_sizes.mean() / (largest or 1),
        )

    @property
    def observed(self) -> Floats:
        return self.scores.observed[self.scores.known]

    @property
    def mean(self) -> float:
        return self.share(float(self.observed.mean()))

    @property
    def sd(self) -> float | None:
        """In the measure's units. None where the pilot shows no spread to go by."""
        return unit_sd(self.observed, self.scores.unit[self.scores.known])

    def share(self, score: float) -> float:
        """On a scale from 0 to 1."""
        measure = self.reading.setup.measures[0]
        return round((score - measure.low) / (measure.high - measure.low), 12)  # means drift


class Option(Record):
    """One way to spend `budget` times the pilot's trials, those included."""

    buy: Purchase
    budget: int
    half_width: float


class Spending(Answer):
    question: Literal["spending"] = "spending"
    confidence: float
    units: int
    items: int
    trials: int
    no_failures: bool
    half_width: float | None = None  # of a run like the pilot
    # Shares of the estimate's variance. With one sample of each item, "items" includes the rest.
    variance: dict[Purchase, float] | None = None
    options: tuple[Option, ...] = ()
    advice: Purchase | None = None  # None where the pilot cannot tell


def pilot_of(source: str, reading: Reading, asked: Questions) -> Pilot:
    setup, sheet = reading.setup, reading.sheet
    scores = mean_scores(sheet, setup.measures[0], sheet.rows())
    if not scores.units:
        raise InputError(
            f"{source}: {setup.system} has no scored trial on {setup.task}, so there is nothing "
            "to plan from. Finish that run, or pick another with --system or --task."
        )
    options = AnalysisOptions(confidence=asked.confidence, acceptable=asked.acceptable)
    return Pilot(source, reading, analyse(reading, options), scores)


def unit_sd(scores: Floats, unit: Codes) -> float | None:
    """The cluster-robust standard error × √units. None with one unit, or with all alike."""
    excess = np.bincount(codes_of(unit), scores - scores.mean())
    units = len(excess)
    if units < 2 or np.abs(excess).max() < 1e-9:
        return None
    return math.sqrt(excess @ excess / (units - 1)) * units / len(scores)


def doubts(scores: Floats, units: int, name: str = "The pilot") -> Iterator[Notice]:
    """`scores` are the pilot's items' own, or their paired differences."""
    unusual = len(scores) - int(np.unique(scores, return_counts=True)[1].max())
    if units < _FEW_UNITS or 0 < unusual < _FEW_EVENTS:
        message = (
            f"{name} has {counted(units, 'unit')}, and {counted(unusual, 'item')} away from "
            "the most common result. That is little to go by, so sizes from it may be far out."
        )
        yield Notice(code="small_pilot", message=message)


def spending(pilot: Pilot, confidence: float) -> Spending:
    scores, measure, subject = pilot.scores, pilot.reading.setup.measures[0], pilot.subject
    bare = Spending(
        **subject.model_dump(exclude={"question"}),
        confidence=confidence,
        units=scores.units,
        items=len(scores.known),
        trials=int(scores.scored.sum()),
        no_failures=pilot.mean == float(measure.higher_is_better),
    )
    if (sd := pilot.sd) is None:
        return bare
    parts = _variance_parts(pilot, sd**2)
    sources = list(parts)  # from new units inward

    def half_width(buy: Purchase, budget: int) -> float:
        # Buying at one level averages out the variance there and within it.
        new_units = buy == sources[0]
        kept = sd**2 if new_units else sum(parts[each] for each in sources[: sources.index(buy)])
        return subject.width * stats.expected_half_width(
            scores.units * (budget if new_units else 1),
            rate=pilot.mean,
            sd=math.sqrt(kept + max(sd**2 - kept, 0) / budget) / subject.width,
            confidence=confidence,
            relative_size=subject.relative_size,
        )

    now = half_width(sources[0], 1)
    gains = {buy: now - half_width(buy, _BUDGETS[0]) for buy in sources}
    good = [buy for buy in sources if gains[buy] >= _MOST_OF_THE_GAIN * gains[sources[0]]]
    options = [
        Option(buy=buy, budget=budget, half_width=half_width(buy, budget))
        for budget in _BUDGETS
        for buy in sources
    ]
    found = {
        "half_width": now,
        "variance": {buy: part / sd**2 for buy, part in parts.items()},
        "options": tuple(options),
        "advice": good[-1] if len(sources) > 1 else None,
    }
    return bare.model_copy(update=found)


def _variance_parts(pilot: Pilot, total: float) -> dict[Purchase, float]:
    """A unit's variance by source, outermost first, by the method of moments."""
    scores, sheet = pilot.scores, pilot.reading.sheet
    known, rows = scores.known, sheet.rows()
    per_unit = scores.units / len(known)  # turns an item's variance into a unit's
    inner: dict[Purchase, float] = {}
    # A few duplicated prompts do not make a pilot with repeats.
    if np.median(scores.scored[known]) >= 2:
        values = sheet.values[pilot.reading.setup.measures[0].name][rows]
        scored = ~np.isnan(values)
        within = _variance_within(values[scored], sheet.item[rows][scored])
        inner["samples"] = min(within * float(np.mean(1 / scores.scored[known])) * per_unit, total)
    sampling = inner.get("samples", 0)
    if len(known) == scores.units:
        return {"items": total - sampling, **inner}
    within = _variance_within(pilot.observed, scores.unit[known]) * per_unit
    within = min(max(within, sampling), total)
    return {"clusters": total - within, "items": within - sampling, **inner}


def _variance_within(values: Floats, groups: Codes) -> float:
    """The mean of the variances of the groups that have two values or more."""
    group = codes_of(groups)
    sizes = np.bincount(group)
    squares = np.bincount(group, (values - (np.bincount(group, values) / sizes)[group]) ** 2)
    return float(np.mean(squares[sizes > 1] / (sizes[sizes > 1] - 1)))
