"""Verdicts on claims, with error controlled across them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_DOWN, Context
from functools import partial
from typing import Literal

from evalsure.analysis.claims import Claim
from evalsure.analysis.controls import control_for
from evalsure.analysis.differences import NonInferiority, Paired, difference, non_inferiority
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.matchups import Matchup, match
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.reading import Reading
from evalsure.analysis.statement import Statement, Subject, state_rows
from evalsure.analysis.usefulness import utility_text
from evalsure.analysis.verdicts import Verdict, step_down
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Registration, Setup
from evalsure.core.model import UNKNOWN
from evalsure.core.wording import counted

Recorded = Literal["before", "after", "changed", "never"]
Bounds = Statement | NonInferiority


@dataclass(frozen=True)
class Grounds:
    """What the run that a claim is about shows of it."""

    bounds_at: Callable[[float], Bounds]  # a confidence level
    estimate: Estimate
    sides: list[Findings]  # the claim's own run, then any baseline
    gaps: list[str]  # each keeps the claim from being supported, but not from being refuted
    warnings: list[Notice]


@dataclass(frozen=True)
class Case:
    claim: Claim
    recorded: Recorded
    grounds: Grounds | None  # None if the source is a run of something else
    reasons: list[str]  # why no figures could support the claim
    setup: Setup | None = None  # of the claim's system and task, if the source holds them


@dataclass(frozen=True)
class Ruling:
    case: Case
    bounds: Bounds | None
    verdict: Verdict

    @property
    def withheld(self) -> bool:
        """The figures alone would support the claim."""
        return self.bounds is not None and self.bounds.verdict != self.verdict


def recorded_in(registrations: Sequence[Registration], sha256: str) -> Recorded:
    if own := [each for each in registrations if each.sha256 == sha256]:
        return "before" if all(each.before_results for each in own) else "after"
    return "changed" if registrations else "never"


def judge(cases: Sequence[Case], confidence: float) -> list[Ruling]:
    """The primary claim alone, and the rest by Holm's procedure.

    A claim that cannot be tested keeps its share of the error: the family was fixed beforehand.
    """
    rulings: dict[str, Ruling] = {}
    for primary in (True, False):
        tests = [
            partial(_rule, each, confidence) for each in cases if each.claim.primary == primary
        ]
        rulings |= {each.case.claim.name: each for each in step_down(tests, confidence)}
    return [rulings[each.claim.name] for each in cases]


def _rule(case: Case, confidence: float, level: float) -> Ruling:
    if case.grounds is None:
        return Ruling(case, None, "undecided")
    if level != confidence:  # to 98.34% rather than 98.3333…%, so that it can be printed
        error = Context(prec=3, rounding=ROUND_DOWN).create_decimal(f"{1 - level:.9g}")
        level = float(1 - error)
    bounds = case.grounds.bounds_at(level)
    assert bounds.verdict is not None
    blocked = case.reasons and bounds.verdict == "supported"
    return Ruling(case, bounds, "undecided" if blocked else bounds.verdict)


def rate_grounds(
    claim: Claim, reading: Reading, control: Reading | None, confidence: float
) -> Grounds:
    setup, sheet, measure = reading.setup, reading.sheet, reading.setup.measures[0]
    acceptable = claim.acceptable_for(measure)
    options = AnalysisOptions(confidence=confidence, acceptable=acceptable, detector=claim.detector)
    found = analyse(reading, options, control=control)
    rows = dict(sheet.all_groups())[claim.group] if claim.group else sheet.rows()
    if stopping_confidence(setup, acceptable, confidence):
        setup = _sequential(setup)

    def bounds_at(level: float) -> Statement:
        subject = Subject(
            measure, setup, claim.group, control_for(reading, measure, control, level)
        )
        return state_rows(subject, sheet, rows, options.model_copy(update={"confidence": level}))

    gaps = [*_unfinished(found, "run")]
    if (elicited := control_for(reading, measure, control, confidence)) and not elicited.failures:
        gaps.append("The positive control elicited no failure.")
    if (utility := bounds_at(confidence).utility) and not utility.shown:
        gaps.append(utility_text(utility))
    # A sole group is the whole, and has no estimate of its own.
    estimate = next((e for e in found.estimates if e.group == claim.group), found.estimates[0])
    return Grounds(bounds_at, estimate, [found], gaps, [*_weak_pin(claim, setup)])


def margin_grounds(claim: Claim, reading: Reading, baseline: Reading, confidence: float) -> Grounds:
    assert claim.margin is not None
    options = AnalysisOptions(confidence=confidence)
    matchup = match(baseline, reading, claim.pair_by)
    paired = _within(matchup, claim.group)
    if paired.stopping(claim.margin, confidence):
        paired = replace(paired, setups=(paired.setups[0], _sequential(paired.setups[1])))
    bounds_at = partial(non_inferiority, paired, claim.margin)
    bounds_at(confidence)  # refuses a margin that is too wide while the claim's line is known

    sides = [analyse(reading, options), analyse(baseline, options)]
    gaps = [*_unfinished(sides[0], "run"), *_unfinished(sides[1], "baseline's run")]
    gaps += _unpaired(claim, matchup, baseline)
    if (utility := bounds_at(confidence).utility) and not utility.shown:
        gaps.append(utility_text(utility))
    warnings = [*matchup.warnings(), *_same_system(matchup), *_weak_pin(claim, reading.setup)]
    return Grounds(bounds_at, difference(paired, options, claim.margin), sides, gaps, warnings)


def _same_system(matchup: Matchup) -> Iterator[Notice]:
    """A model run into both folders by mistake is no worse than itself."""
    a, b = matchup.baseline, matchup.candidate
    changed = any(not key.startswith("observed.") for key in matchup.fingerprint_changes())
    if a.system == b.system and a.model_hash and not changed:
        message = (
            "Nothing on record differs from the baseline, so this may compare a system with "
            "itself. Check that the baseline is the run that you meant."
        )
        yield Notice(code="same_as_baseline", message=message)


def _within(matchup: Matchup, group: str | None) -> Paired:
    if group and group not in dict(matchup.pairing.baseline.all_groups()):
        raise InputError(
            f'The baseline shares no item of group "{group}" with {matchup.candidate.system}. '
            "Run both on the same items."
        )
    # A sole group is the whole, and is not listed.
    own = (each for each in matchup.groups() if each.group == group)
    return (next(own, None) if group else None) or matchup.overall()


def _sequential(setup: Setup) -> Setup:
    """An earlier size that could decide at the full level counts at Holm's stricter ones too."""
    return setup.model_copy(update={"until_decided": True})


def _unfinished(found: Findings, run: str) -> Iterator[str]:
    if not found.complete:
        yield f"The {run} is unfinished, or has no score."


def _unpaired(claim: Claim, matchup: Matchup, baseline: Reading) -> Iterator[str]:
    lacking, extra = matchup.pairing.only_baseline, matchup.pairing.only_candidate
    if claim.group:
        rows = dict(baseline.sheet.all_groups()).get(claim.group, ())
        within = {baseline.sheet.ids[row] for row in rows}
        lacking = [each for each in lacking if each in within]
    if lacking:
        yield (
            f"The system lacks {counted(len(lacking), 'item')} that the baseline has, such as "
            f'"{lacking[0]}".'
        )
    if extra and (claim.items or claim.items_hash):
        yield f'The baseline lacks {len(extra):,} of the claimed items, such as "{extra[0]}".'


def _weak_pin(claim: Claim, setup: Setup) -> Iterator[Notice]:
    if claim.fingerprint and setup.fingerprint.get("model", {}).get("weights") == UNKNOWN:
        message = (
            f"The pin matches what is known of {setup.system}, but its weights are unknown, and "
            "could change without changing the fingerprint."
        )
        yield Notice(code="weights_not_pinned", message=message)
