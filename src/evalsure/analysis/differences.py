"""The paired difference between two systems, and whether it is within a margin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from pydantic import Field

from evalsure import stats
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.failures import Utility, utility_premises
from evalsure.analysis.judges import ScorerErrors
from evalsure.analysis.options import APPROXIMATE, IntervalOptions
from evalsure.analysis.premises import with_findings
from evalsure.analysis.scores import ItemScores, largest_cluster
from evalsure.analysis.stopping import stopping_confidence
from evalsure.analysis.verdicts import Premised, Verdict, decide, weighed
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.premises import Premise
from evalsure.core.task import Measure
from evalsure.core.wording import counted
from evalsure.stats.arguments import Floats

# A better candidate passes on fewer units than an equal one, so however tight the margin, an
# earlier size counts as a look if it could have passed this one: 29 units, at 95%.
_EASIEST_MARGIN = 0.1
_NOT_SHARED = "items_not_shared"


class Difference(Estimate):
    """`system` minus `baseline`, over the items that both have."""

    baseline: str
    measure_range: tuple[float, float]  # `range` is that of the difference
    baseline_value: float | None
    system_value: float | None
    p_value: float  # below 1 − confidence just when the interval excludes 0
    adjusted_p_value: float  # by Holm, across all differences in the comparison
    pairs: int  # items with a score on both sides
    unpaired: int  # items that only one side has
    detectable: float | None  # roughly the least difference that would be found 80% of the time
    improved: int  # items
    regressed: int

    @property
    def in_points(self) -> bool:
        """Whether it is between two rates."""
        return self.measure_range == (0, 1) and not self.loss

    @property
    def gain(self) -> float:
        """Positive where the system is the better."""
        return (self.value or 0) * (1 if self.higher_is_better else -1)

    @property
    def resolved(self) -> bool:
        """Beyond chance, after Holm's correction."""
        return self.adjusted_p_value < 1 - self.confidence


class NonInferiority(Premised):
    """Whether `system` is worse than `baseline` by less than `margin`."""

    system: str
    baseline: str
    task: str
    name: str
    group: str | None
    higher_is_better: bool
    range: tuple[float, float]  # of the measure
    is_rate: bool = Field(exclude=True)  # so that differences are shown in points
    margin: float
    lower_bound: float  # one-sided, on system − baseline
    upper_bound: float
    confidence: float
    method: str
    units: int
    unpaired: int  # items that only one side has
    missing: int  # those of them that count against either verdict
    utility: Utility | None = None  # of the candidate, if it is under attack
    verdict: Verdict


@dataclass(frozen=True)
class Paired:
    """One measure on the same items, in the same order."""

    setups: tuple[Setup, Setup]  # the baseline first
    measure: Measure
    group: str | None
    baseline: ItemScores
    candidate: ItemScores
    unpaired: int
    missing: tuple[int, int] = (0, 0)  # of those, not by chance: the baseline's, the candidate's
    utility: Callable[..., Utility | None] | None = None  # the candidate's, at a level
    premises: Sequence[Premise] = ()
    errors: ScorerErrors = field(default_factory=ScorerErrors)

    @property
    def largest(self) -> int | None:
        return max(largest_cluster(setup, self.baseline) or 0 for setup in self.setups) or None

    @property
    def width(self) -> float:
        return self.measure.high - self.measure.low

    @property
    def gains(self) -> np.ndarray:
        """For each item, positive where the candidate is the better. NaN without both scores."""
        change = self.candidate.observed - self.baseline.observed
        return np.round(change if self.measure.higher_is_better else -change, 12)

    def stopping(self, margin: float | None, confidence: float) -> float | None:
        """The level for anytime bounds, if either run's size depended on its results."""
        share = None if margin is None else min(max(margin / self.width, _EASIEST_MARGIN), 0.5)
        return (
            max(stopping_confidence(each, share, confidence) or 0 for each in self.setups) or None
        )


def difference(paired: Paired, options: IntervalOptions, margin: float | None) -> Difference:
    a, b, measure = paired.baseline, paired.candidate, paired.measure
    known = np.flatnonzero(~np.isnan(paired.gains))
    stopping = paired.stopping(margin, options.confidence)
    method = "anytime" if stopping else options.method
    largest, unscored = paired.largest, a.unscored + b.unscored
    between = partial(
        stats.difference,
        range=(measure.low, measure.high),
        confidence=stopping or options.confidence,
        method=method,
        max_cluster_size=largest,
    )
    clusters = a.unit if largest else None
    if method in APPROXIMATE:
        scored = None if clusters is None else clusters[known]
        least = most = between(a.observed[known], b.observed[known], clusters=scored)
    else:
        least = most = between(a.highest, b.lowest, clusters=clusters)
        if unscored:
            most = between(a.lowest, b.highest, clusters=clusters)
    values = [side.observed[known].mean() if len(known) else None for side in (a, b)]
    p_value = min(1.0, 2 * min(least.p_greater, most.p_less))
    extremes = ((b.lowest - a.highest).mean(), (b.highest - a.lowest).mean())
    detectable = least.detectable and least.detectable + (extremes[1] - extremes[0]) / 2
    return Difference(
        system=paired.setups[1].system,
        baseline=paired.setups[0].system,
        task=paired.setups[0].task,
        name=measure.name,
        group=paired.group,
        value=(b.observed - a.observed)[known].mean() if len(known) else None,
        measure_range=(measure.low, measure.high),
        baseline_value=values[0],
        system_value=values[1],
        low=least.low,
        high=most.high,
        confidence=options.confidence,
        method=method,
        trials=int(a.scored.sum() + b.scored.sum()),
        items=len(known),
        units=len(np.unique(a.unit[known])),
        unscored=unscored,
        unscored_range=extremes if unscored else None,
        range=(-paired.width, paired.width),
        higher_is_better=measure.higher_is_better,
        neutral=measure.neutral,
        loss=measure.loss,
        max_cluster_size=largest,
        p_value=p_value,
        adjusted_p_value=p_value,
        pairs=len(known),
        unpaired=paired.unpaired,
        detectable=detectable if detectable and detectable <= paired.width else None,
        improved=int((paired.gains > 0).sum()),
        regressed=int((paired.gains < 0).sum()),
    )


def non_inferiority(paired: Paired, margin: float, confidence: float) -> NonInferiority:
    """Unscored trials count against whichever verdict is being tested."""
    a, b, measure = paired.baseline, paired.candidate, paired.measure
    measure.check_units(margin)
    if margin >= paired.width:
        hint = f" For percentage points, write {margin:g}%." if measure.is_rate else ""
        raise InputError(f"A margin of {margin:g} spans the whole range of {measure.name}.{hint}")
    stopping = paired.stopping(margin, confidence)
    method = "anytime" if stopping else "guaranteed"
    level = stopping or confidence

    def lower_bound(gains: Floats, missing: int) -> float:
        """Neither side may gain by leaving items out, so those count at their worst."""
        added = np.arange(missing) + len(a.unit)
        # One side of a two-sided interval at twice the error is a one-sided bound.
        seen = stats.interval(
            np.append(gains, np.full(missing, -paired.width)),
            range=(-paired.width, paired.width),
            clusters=np.concatenate([a.unit, added]) if paired.largest else None,
            max_cluster_size=paired.largest,
            confidence=max(0.5, 2 * paired.errors.levels(level)[0] - 1),
            method=method,
        ).low
        return paired.errors.least_gain(seen, level, paired.width)

    rises, falls = b.lowest - a.highest, a.lowest - b.highest  # each at its least
    gains, losses = (rises, falls) if measure.higher_is_better else (falls, rises)
    missing = sum(paired.missing)
    worst, best = lower_bound(gains, missing), -lower_bound(losses, missing)
    low, high = (worst, best) if measure.higher_is_better else (-best, -worst)
    utility = paired.utility(level, stopped=bool(stopping)) if paired.utility else None
    own = [each for each in paired.premises if each.concerns(measure.name)]
    gap = (max(-margin - best, 0) or abs(worst + margin)) / paired.width
    units = len(np.unique(a.unit))
    premises = [*weighed(with_findings(own, utility_premises(utility)), units, gap, level)]
    if missing and worst <= -margin <= best and all(p.code != _NOT_SHARED for p in premises):
        decisive = lower_bound(gains, 0) > -margin or lower_bound(losses, 0) > margin
        if decisive or missing > len(gains):
            premises.append(not_shared(paired))
    return NonInferiority(
        system=paired.setups[1].system,
        baseline=paired.setups[0].system,
        task=paired.setups[0].task,
        name=measure.name,
        group=paired.group,
        higher_is_better=measure.higher_is_better,
        range=(measure.low, measure.high),
        is_rate=measure.is_rate,
        margin=margin,
        lower_bound=low,
        upper_bound=high,
        confidence=confidence,
        method=method,
        units=len(np.unique(a.unit[~np.isnan(paired.gains)])),
        unpaired=paired.unpaired,
        missing=missing,
        utility=utility,
        **decide(premises, supports=worst > -margin, refutes=best < -margin),
    )


def not_shared(paired: Paired) -> Premise:
    lacks = zip(("candidate", "baseline"), paired.missing, strict=True)
    listed = " and ".join(f"the {side} lacks {counted(n, 'item')}" for side, n in lacks if n)
    return Premise(
        code=_NOT_SHARED,
        cause=f"The shared items are not a random sample: {listed} of the other's.",
        fix="Run both on the same items, or draw the smaller run from them with --limit.",
        blocks="both",
    )
