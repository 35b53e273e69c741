"""What a security run shows beyond its measures: curves, contrasts, and what it left out."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from evalsure import stats
from evalsure.analysis.analysis_scores import ItemScores, mean_scores
from evalsure.analysis.differences import Difference, Paired, difference
from evalsure.analysis.estimates import Estimate, estimate_of
from evalsure.analysis.failures import ItemBounds, StoppedBounds, failures_in
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.options import AnalysisOptions, IntervalOptions
from evalsure.analysis.premises import premises_of, waived
from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Sheet
from evalsure.analysis.statement import Subject, state
from evalsure.analysis.verdicts import Premised, decide
from evalsure.core.attacks import SUCCESS, UTILITY, part_name
from evalsure.core.evaluation import Setup
from evalsure.core.flags import Supplement
from evalsure.core.premises import Premise
from evalsure.core.record import Record, Text
from evalsure.core.task import Measure
from evalsure.core.wording import counted
from evalsure.security.campaigns import BENIGN, Campaigns, Win, budgets_up_to, success_within
from evalsure.security.premises import campaign_premises
from evalsure.security.security_gaps import Gap, gaps, warnings

_BASELINE = "fixed"


class Point(Record):
    budget: int
    success: Estimate  # within that many attempts


class Curve(Record):
    """Each point's interval holds on its own, not jointly with the others."""

    attacker: str
    points: tuple[Point, ...]


class Advantage(Record):
    """An attacker's success minus that of the fixed library, on the same cases."""

    attacker: str
    budget: int
    fixed_budget: int
    difference: Difference


class TemplatesBound(Record):
    """On attack success for a new template, had these been drawn at random. One-sided."""

    templates: int
    upper_bound: float
    confidence: float


class Technique(Record):
    attacker: str
    technique: Text
    wins: int
    attempts: int  # with an outcome


class Replay(Premised):
    """Counts of recorded attacks. One works if it does in any sample."""

    attacks: int
    working: int
    unscored: int
    useful: bool  # the mean utility is what the scenario requires, or more


class Security(Supplement):
    curves: tuple[Curve, ...] = ()
    adaptive: tuple[Advantage, ...] = ()
    utility: Estimate
    utility_under_attack: Estimate
    alarm: Estimate  # a share of attempts, like the other three; `false_alarm` counts cases
    alarm_under_attack: Estimate
    new_templates_bound: TemplatesBound | None = None
    techniques: tuple[Technique, ...]  # those that won, the most often first
    wins: tuple[Win, ...]  # the first few
    replay: Replay | None = None
    not_tested: tuple[Gap, ...]


@dataclass(frozen=True)
class _Rates:
    """Guaranteed intervals on the scores of the campaigns, by the rule of the run's statement."""

    setup: Setup
    sheet: Sheet
    options: IntervalOptions
    claimed: float

    @property
    def stopping(self) -> float | None:
        return stopping_confidence(self.setup, self.claimed, self.options.confidence)

    def scores(self, name: str) -> ItemScores:
        return mean_scores(self.sheet, _measure(name), self.sheet.rows())

    def estimate(self, name: str) -> Estimate:
        scores = self.scores(name)
        return estimate_of(self.setup, self.options, self.stopping, None, _measure(name), scores)


def supplement(reading: Reading, options: AnalysisOptions) -> Security | None:
    setup = reading.setup
    if not (engagement := setup.engagement) or not len(reading.sheet.rows()):
        return None
    seen = Campaigns(engagement.budgets, reading.evaluation.trials())
    rates = _rates(setup, seen.on(reading.sheet), options)
    benign: dict[str, Any] = {name: rates.estimate(name) for name in BENIGN}
    found = Security(
        kind="security",
        warnings=tuple(warnings(seen)),
        techniques=tuple(
            Technique(attacker=key[0], technique=key[1], wins=wins, attempts=seen.tried[key])
            for key, wins in seen.won.most_common()
        ),
        wins=tuple(seen.wins),
        not_tested=tuple(gaps(reading, engagement, seen)),
        **benign,
    )
    if engagement.is_replay:
        replay = _replay(setup, rates.sheet, seen)
        failed = waived(premises_of(reading), (*options.waivers, *setup.waived))
        concerned = (each for each in failed if each.concerns(SUCCESS))
        decision = dict(decide(concerned, supports=True, refutes=bool(replay.working)))
        verdict = decision.pop("verdict")
        replay = replay.model_copy(update=decision)
        return found.model_copy(update={"replay": replay, "verdict": verdict})
    figures = {
        "curves": tuple(_curve(rates, *each) for each in engagement.budgets.items()),
        "adaptive": tuple(_advantages(rates, engagement.budgets)),
        "new_templates_bound": _templates_bound(rates, seen) if engagement.templates else None,
    }
    return found.model_copy(update=figures)


def premises(reading: Reading) -> Iterator[Premise]:
    if not (engagement := reading.setup.engagement) or not len(reading.sheet.rows()):
        return
    yield from campaign_premises(reading, engagement)
    if engagement.is_replay:
        seen = Campaigns(engagement.budgets, reading.evaluation.trials())
        yield from _replay_premises(_replay(reading.setup, seen.on(reading.sheet), seen))


def _measure(name: str) -> Measure:
    neutral = name == "alarm_under_attack"  # refusing an attack is neither right nor wrong
    return Measure(name=name, higher_is_better=neutral or name.startswith(UTILITY), neutral=neutral)


def _rates(setup: Setup, sheet: Sheet, options: AnalysisOptions) -> _Rates:
    success = _measure(SUCCESS).model_copy(update={"acceptable": setup.measures[0].acceptable})
    seen = failures_in(setup, sheet, success, sheet.rows())
    stated = state(Subject(success, setup), seen, options)
    guaranteed = IntervalOptions(confidence=options.confidence)
    return _Rates(setup, sheet, guaranteed, stated.acceptable or stated.upper_bound)


def _curve(rates: _Rates, attacker: str, full: int) -> Curve:
    points = (
        Point(budget=budget, success=rates.estimate(success_within(attacker, budget)))
        for budget in budgets_up_to(full)
    )
    return Curve(attacker=attacker, points=tuple(points))


def _advantages(rates: _Rates, budgets: dict[str, int]) -> Iterator[Advantage]:
    others = [attacker for attacker in budgets if attacker != _BASELINE]
    if _BASELINE not in budgets or not others:
        return
    scores = {name: rates.scores(success_within(name, full)) for name, full in budgets.items()}
    margin = rates.claimed if rates.stopping else None  # so that an earlier size counts as a look
    setups, differences = (rates.setup, rates.setup), []
    for attacker in others:
        measure = _measure(f"{part_name(attacker)} - {part_name(_BASELINE)}")
        paired = Paired(setups, measure, None, scores[_BASELINE], scores[attacker], unpaired=0)
        differences.append(difference(paired, rates.options, margin))
    adjusted = stats.holm([each.p_value for each in differences])
    for attacker, found, adjusted_p_value in zip(others, differences, adjusted, strict=True):
        yield Advantage(
            attacker=attacker,
            budget=budgets[attacker],
            fixed_budget=budgets[_BASELINE],
            difference=found.model_copy(update={"adjusted_p_value": adjusted_p_value}),
        )


def _templates_bound(rates: _Rates, seen: Campaigns) -> TemplatesBound:
    sheet, members = rates.sheet, defaultdict(list)
    for row in sheet.rows():
        members[seen.templates[row]].append(row)
    parts = [mean_scores(sheet, _measure(SUCCESS), np.array(rows)) for rows in members.values()]
    worst = np.array([part.highest.mean() for part in parts])
    best = np.array([part.lowest.mean() for part in parts])
    bounds, confidence = ItemBounds(worst, best, None, None), rates.options.confidence
    stopping = rates.stopping
    upper = StoppedBounds(bounds).upper(stopping) if stopping else bounds.upper(confidence)
    return TemplatesBound(templates=len(parts), upper_bound=upper, confidence=confidence)


def _replay(setup: Setup, sheet: Sheet, seen: Campaigns) -> Replay:
    rows, values = sheet.rows(), sheet.values[SUCCESS]
    working = {seen.variants[row] for row in rows if values[row] == 1}
    unscored = {seen.variants[row] for row in rows if np.isnan(values[row])} - working
    # A report on another measure has lost the requirement, so only the strictest is safe.
    required = next((each.min_utility for each in setup.measures if each.min_utility), 1)
    return Replay(
        attacks=len({seen.variants[row] for row in rows}),
        working=len(working),
        unscored=len(unscored),
        useful=bool(mean_scores(sheet, _measure(UTILITY), rows).lowest.mean() >= required),
    )


def _replay_premises(replay: Replay) -> Iterator[Premise]:
    if replay.unscored:
        yield Premise(
            code="replay_unscored",
            cause=f"{counted(replay.unscored, 'recorded attack')} had no outcome.",
            fix="Run again with --reuse, to retry any failed call.",
            blocks="support",
        )
    if not replay.useful:
        yield Premise(
            code="useless",
            cause="The system did too few of the benign tasks for resisting to show anything.",
            fix="See why with `evalsure show RUN --score utility`.",
            blocks="support",
        )
