"""Bounds on the true failure rate, from a scorer that misses failures and raises false alarms.

With a share s of failures caught and a share f of the rest flagged, it flags p·s + (1 − p)·f.
Each bound gives half of its error to the flagged rate, and half to s or f.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from evalsure import stats
from evalsure.core.evaluation import Setup
from evalsure.core.judges import Judge
from evalsure.core.premises import JUDGE_WAIVER, Premise
from evalsure.core.record import Record
from evalsure.core.task import Measure

_Flagged = tuple[int, int]


class Detector(Record):
    caught: int
    known_failures: int
    lower_bound: float  # on its sensitivity


class FalseAlarms(Record):
    flagged: int
    known_passes: int
    upper_bound: float


@dataclass(frozen=True)
class ScorerErrors:
    """What labels showed of a scorer. A side that is None is taken to be free of error."""

    caught: _Flagged | None = None  # of known failures
    false_alarms: _Flagged | None = None  # of known passes

    def __bool__(self) -> bool:
        return bool(self.caught or self.false_alarms)

    def as_for(self, judge: Judge, measure: Measure) -> "ScorerErrors":
        """From the judge's "fail" as the failure to the measure's own, or back."""
        if not judge.pass_is_failure(measure.name, higher_is_better=measure.higher_is_better):
            return self
        swapped = (self.false_alarms, self.caught)
        return ScorerErrors(*(each and (each[1] - each[0], each[1]) for each in swapped))

    def levels(self, level: float) -> tuple[float, float]:
        """For the upper and the lower bound on the flagged rate."""
        half = 1 - (1 - level) / 2
        return half if self.caught else level, half if self.false_alarms else level

    def detector(self, level: float) -> Detector | None:
        if not self.caught:
            return None
        least = stats.binomial_lower_bound(*self.caught, confidence=self.levels(level)[0])
        return Detector(caught=self.caught[0], known_failures=self.caught[1], lower_bound=least)

    def alarms(self, level: float) -> FalseAlarms | None:
        if not self.false_alarms:
            return None
        flagged, known = self.false_alarms
        most = stats.binomial_upper_bound(flagged, known, confidence=self.levels(level)[1])
        return FalseAlarms(flagged=flagged, known_passes=known, upper_bound=most)

    def extremes(self, level: float) -> tuple[float, float]:
        """The least share of failures that it catches, and the most passes that it flags."""
        detector, alarms = self.detector(level), self.alarms(level)
        return detector.lower_bound if detector else 1, alarms.upper_bound if alarms else 0

    def at_most(self, flagged: float, level: float) -> float:
        least, _ = self.extremes(level)
        return flagged / least if flagged < least else 1.0

    def at_least(self, flagged: float, level: float) -> float:
        _, most = self.extremes(level)
        return (flagged - most) / (1 - most) if flagged > most else 0.0

    def least_gain(self, seen: float, level: float, width: float) -> float:
        """From a lower bound on a scored difference, which errors shrink by a factor of s − f."""
        least, most = self.extremes(1 - (1 - level) / 2)  # both are needed
        if least <= most:
            return -width
        return seen if seen >= 0 else max(-width, seen / (least - most))

    def settling(self, premises: Iterable[Premise]) -> Iterator[Premise]:
        """The premises, less the doubts about the scorer that these counts remove."""
        for each in premises:
            if not (self and each.waiver == JUDGE_WAIVER and each.blocks != "nothing"):
                yield each
            elif not self.caught and each.stops("support"):
                yield each.model_copy(update={"blocks": "support"})
        if self.caught and not self.false_alarms:
            yield Premise(
                code="false_alarms_unknown",
                cause="The detector's misses are known but its false alarms are not, and they "
                "may be what it flagged.",
                fix="Give them with --false-alarms K/N, as `evalsure agree` counts them.",
                blocks="refutation",
            )


def validated_errors(setup: Setup, measure: Measure, waivers: Iterable[str]) -> ScorerErrors:
    """Those of the judge behind the measure, unless the claim is about its verdicts."""
    judge = setup.judge
    if (
        not (judge and judge.validation and measure.name in judge.measures)
        or JUDGE_WAIVER in waivers
    ):
        return ScorerErrors()
    return ScorerErrors(*judge.validation.errors or ()).as_for(judge, measure)
