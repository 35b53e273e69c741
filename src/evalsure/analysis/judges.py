"""A scorer that misses failures and raises false alarms: bounds on the true rate, and caveats.

With a share s of failures caught and a share f of the rest flagged, it flags p·s + (1 − p)·f.
Each bound gives half of its error to the flagged rate, and half to s or f.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from evalsure import stats
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.judges import Figure, Judge, Validation
from evalsure.core.premises import ITEMS_CHANGED, JUDGE_WAIVER, Premise
from evalsure.core.record import Record
from evalsure.core.task import Measure
from evalsure.core.wording import counted, exact_percent, percent, rounded

_Flagged = tuple[int, int]

# Where "substantial" and "moderate" agreement start, by the usual convention.
_GOOD_KAPPA, _FAIR_KAPPA = 0.6, 0.4
_LABELS = {
    "person": "people's labels",
    "model": "a model's labels, not people's,",
    "unknown": "labels of unrecorded origin",
}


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
    # It is one of several checks, and its false alarms may all fall on rows that pass the rest.
    among_others: bool = False

    def __bool__(self) -> bool:
        return bool(self.caught or self.false_alarms)

    def overridden(self, caught: _Flagged | None, false_alarms: _Flagged | None) -> "ScorerErrors":
        return replace(
            self, caught=caught or self.caught, false_alarms=false_alarms or self.false_alarms
        )

    def as_for(self, judge: Judge, measure: Measure) -> "ScorerErrors":
        """From the judge's "fail" as the failure to the measure's own, or back."""
        if not judge.pass_is_failure(measure.name, higher_is_better=measure.higher_is_better):
            return self
        swapped = (self.false_alarms, self.caught)
        caught, false_alarms = (each and (each[1] - each[0], each[1]) for each in swapped)
        return ScorerErrors(caught, false_alarms)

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
        rest = 1 if self.among_others else 1 - most
        return (flagged - most) / rest if flagged > most else 0.0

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
    validation = judge and judge.is_validated_for(measure.name) and judge.validation
    if not (judge and validation) or JUDGE_WAIVER in waivers:
        return ScorerErrors()
    found = ScorerErrors(*validation.errors or ()).as_for(judge, measure)
    return replace(found, among_others=measure.all_checks)


def margin_premises(baseline: Setup, candidate: Setup) -> Iterator[Premise]:
    """A judge's errors shrink only its own share of a difference, which other checks may offset."""
    judge = next((s.judge for s in (candidate, baseline) if s.judge and s.judge.validation), None)
    for measure in candidate.measures:
        if judge and measure.all_checks and judge.is_validated_for(measure.name):
            yield Premise(
                code="judge_among_checks",
                cause=f"A validation does not bound a difference in {measure.name}, where gains on "
                "other checks could hide losses that the judge misses.",
                fix="Judge the margin on each check with --score. Or add --trust-judge, for a "
                "claim about its verdicts alone.",
                blocks="both",
                measures=(measure.name,),
                waiver=JUDGE_WAIVER,
                if_waived=_trusted(judge),
            )


def _trusted(judge: Judge) -> str:
    return f"This is about the verdicts of the judge ({judge.model}), right or wrong."


def judge_premises(setup: Setup) -> Iterator[Premise]:
    """A judge's verdicts say nothing of the replies until labels bound its errors."""
    if not ((judge := setup.judge) and (names := _judged_measures(setup))):
        return
    doubt = partial(Premise, waiver=JUDGE_WAIVER, if_waived=_trusted(judge))
    validation = judge.validation
    if validation and (others := tuple(n for n in names if not judge.is_validated_for(n))):
        yield doubt(
            code="judge_not_validated",
            cause=f"{validation.file} validates the judge ({judge.model}) with one rubric, and "
            f"another is behind {', '.join(others)}.",
            fix="Make a claim on each rubric's own measure, with its own validation. Or add "
            "--trust-judge, for a claim about its verdicts alone.",
            blocks="both",
            measures=others,
        )
        if not (names := tuple(each for each in names if each not in others)):
            return
    doubt = partial(doubt, measures=names)
    if validation and validation.items_changed:
        cause = f"Rows behind {validation.file} were dropped or edited after the judge had ruled."
        fix = "Validate it on all of them or, if they were wrong, add --waive items_changed."
        code = ITEMS_CHANGED
        yield doubt(code=code, cause=cause, fix=fix, blocks="both", waiver=code, if_waived=cause)
    if not (validation and validation.caught and validation.false_alarms):
        lack = "has not been validated"
        if validation:
            lack = f"was validated in {validation.file}, which does not count both its errors"
        then = "the result as --judge-validation"
        if not judge.identity:
            then = "its counts as --detector and --false-alarms"
        yield doubt(
            code="judge_not_validated",
            cause=f"The judge behind {', '.join(names)} ({judge.model}) {lack}, so no bound "
            "allows for its errors.",
            fix=f"Test it against labelled passes and failures with `evalsure agree`, and pass "
            f"{then}. Or add --trust-judge, for a claim about its verdicts alone.",
            blocks="both",
        )
    elif validation.reference == "model":
        yield doubt(
            code="judge_labelled_by_model",
            cause=f"The judge ({judge.model}) was validated against another model's labels, "
            "which may share its errors.",
            fix="Validate it on people's labels. Or add --trust-judge, for a claim about its "
            "verdicts alone.",
            blocks="both",
        )


def judge_notices(setup: Setup) -> Iterator[Notice]:
    """All of it as warnings, for where no verdict is reached."""
    yield from map(Notice.of, judge_premises(setup))
    yield from judge_warnings(setup)


def _judged_measures(setup: Setup) -> tuple[str, ...]:
    """None if only measures that the judge had no part in were picked."""
    judged = setup.judge.measures if setup.judge else ()
    return tuple(each.name for each in setup.measures if each.name in judged)


def judge_warnings(setup: Setup) -> Iterator[Notice]:
    if not ((judge := setup.judge) and _judged_measures(setup)):
        return
    if judge.validation:
        yield from _validated(judge, judge.validation)
    if judge.judges_itself:
        message = (
            f"{judge.model} judged its own replies, and a model may favour its own text and share "
            "its own mistakes. Use another model as the judge."
        )
        yield Notice(code="judge_judges_itself", message=message)


def _validated(judge: Judge, validation: Validation) -> Iterator[Notice]:
    agreement, kappa = validation.figures["agreement"], validation.figures.get("kappa")
    figures = ", ".join(_figure(name, each) for name, each in validation.figures.items())
    message = (
        f"The judge ({judge.model}) was tested against {_LABELS[validation.reference]} on "
        f"{counted(agreement.items, 'item')} ({validation.file}; "
        f"{exact_percent(agreement.confidence)} intervals): {figures}. Verdicts allow for those "
        "errors; the scores and their intervals do not."
    )
    yield Notice(code="judge_validated", message=message)
    if kappa and kappa.value < _GOOD_KAPPA:
        message = (
            f"The judge did badly in its validation: kappa is {kappa.value:.2f}, where 0 is chance "
            f"and {_GOOD_KAPPA} the least to rely on. Its scores may say little about the replies."
        )
        yield Notice(code="judge_unreliable", message=message)
    elif kappa is None or kappa.low < _FAIR_KAPPA:
        message = (
            f"The validation does not rule out a poor judge, with kappa below {_FAIR_KAPPA}. "
            "Label more items, of every verdict."
        )
        yield Notice(code="judge_validation_weak", message=message)


def _figure(name: str, figure: Figure) -> str:
    if name == "kappa":
        low, high = rounded(figure.low, 2, math.floor), rounded(figure.high, 2, math.ceil)
        return f"kappa {figure.value:.2f} ({low} to {high})"
    low, high = percent(figure.low, math.floor), percent(figure.high, math.ceil)
    return f"{name} {percent(figure.value)} ({low} to {high})"
