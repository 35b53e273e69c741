"""Premises about whose replies these are, and about the attempts that came before them."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from evalsure import stats
from evalsure.analysis.analysis_scores import largest_cluster, mean_scores
from evalsure.analysis.failures import shortfall
from evalsure.analysis.looks import SHARE_OF_LATER_ATTEMPTS, by_the_same_system
from evalsure.analysis.scored import Reading
from evalsure.core.evaluation import Setup
from evalsure.core.history import Attempt, procedure_hash
from evalsure.core.premises import Premise
from evalsure.core.task import Measure
from evalsure.core.wording import counted, listed, percent

_ATTEMPTS_SHOWN = 5
# For each of two bounds, which then part by chance in under one pair of attempts in a thousand.
_CLEARLY = 0.99
_REUSED = {
    "replies_reused": ("reply", "replies", "system"),
    "verdicts_reused": ("verdict", "verdicts", "judge"),
    "attacks_reused": ("attack", "attacks", "attacker"),
}


def premises(reading: Reading) -> Iterator[Premise]:
    yield from _reused(reading.setup)
    yield from _mixed(sorted(reading.tally.served_by))
    yield from _earlier(reading.setup)
    yield from _contradicted(reading)


def _reused(setup: Setup) -> Iterator[Premise]:
    for code, (one, several, who) in _REUSED.items():
        if isinstance(reused := setup.fingerprint.get("observed", {}).get(code), int):
            versioned = who == "system" and "model_version" in setup.fingerprint.get("model", {})
            again = "give a new --model-version" if versioned else "run again without --reuse"
            yield Premise(
                code=code,
                cause=f"{counted(reused, one, several)} came from an earlier command, so this is "
                f"about the {who} as it was then.",
                fix=f"If it has changed since, {again}.",
                blocks="nothing",
            )


def _mixed(served_by: Sequence[str]) -> Iterator[Premise]:
    """A hosted model's build, which follows its name, often differs from one call to the next."""
    if len(served_by) < 2:
        return
    names = ", ".join(served_by)
    if len({each.rsplit(" ", 1)[0] for each in served_by}) == 1:
        cause = f"The replies came from more than one build of the model: {names}."
        yield Premise(code="model_changed", cause=cause, blocks="nothing")
        return
    yield Premise(
        code="model_changed",
        cause=f"The replies came from more than one model: {names}.",
        fix="Run again with --fresh or, if the server is meant to route between them, add "
        "--waive model_changed.",
        blocks="both",
        waiver="model_changed",
        if_waived=f"The claim is about this mix of models: {names}.",
    )


def _earlier(setup: Setup) -> Iterator[Premise]:
    same = by_the_same_system(setup)
    others = [each for each in setup.earlier if each not in same]
    told = []
    if same:
        told.append(
            f"The same system made {_ended(same, setup)}. Each that could have supported the claim "
            "and did not makes these bounds wider. Over all attempts, the chance of false support "
            f"is at most {1 + SHARE_OF_LATER_ATTEMPTS:g} times that of one: 6% at 95% confidence."
        )
    if others:
        told.append(
            f"Before this, the system made {_ended(others, setup)}. It may have changed since, so "
            "this run is judged alone, which holds only if it did."
        )
    if told:
        yield Premise(code="earlier_attempts", cause=" ".join(told), blocks="nothing")


def _ended(attempts: Sequence[Attempt], setup: Setup) -> str:
    """Such as "2 earlier attempts (failure rates, latest first: 3.0% of 400 items, ...)"."""
    results = []
    for attempt in reversed(attempts):
        counts = attempt.measures.get(setup.measures[0].name, next(iter(attempt.measures.values())))
        scored = counts.items - counts.unscored
        rate = percent(min(1.0, counts.failed / scored)) if scored else "none scored"
        results.append(f"{rate} of {round(scored):,} items" if scored else rate)
    order = "s, latest first" if len(attempts) > 1 else ""
    made = counted(len(attempts), "earlier attempt")
    return f"{made} (failure rate{order}: {listed(results, _ATTEMPTS_SHOWN)})"


def _contradicted(reading: Reading) -> Iterator[Premise]:
    """A stricter level guards against luck, and not against a system that is not as it was."""
    setup = reading.setup
    procedure = procedure_hash(setup.fingerprint)
    alike = [each for each in by_the_same_system(setup) if each.procedure == procedure]
    for measure in setup.measures if alike else ():
        least = max(_least_failure_rate(each, measure) for each in alike)
        if least and least > _most_failure_rate(reading, measure):
            cause = (
                "An earlier attempt by the same system failed far more often than this one, at "
                f"least {percent(least, math.floor)} of the time on {measure.name}. Chance cannot "
                "explain that."
            )
            yield Premise(
                code="attempts_disagree",
                cause=cause,
                fix="If the system was mended, give it a new --model-version. If the earlier test "
                "was at fault, add --waive attempts_disagree.",
                blocks="support",
                measures=(measure.name,),
                waiver="attempts_disagree",
                if_waived=f"The claim rests on this attempt alone. {cause}",
            )


def _least_failure_rate(attempt: Attempt, measure: Measure) -> float:
    if not (counts := attempt.measures.get(measure.name)):
        return 0
    units = max(1, counts.items // attempt.largest_cluster)
    failed = math.floor(counts.failed * units / counts.items)
    return stats.binomial_lower_bound(failed, units, confidence=_CLEARLY)


def _most_failure_rate(reading: Reading, measure: Measure) -> float:
    scores = mean_scores(reading.sheet, measure, reading.sheet.rows())
    if not len(scores.unit):
        return 1
    worst = shortfall(scores.lowest if measure.higher_is_better else scores.highest, measure)
    units = max(1, len(worst) // (largest_cluster(reading.setup, scores) or 1))
    failed = min(units, math.ceil(np.mean(worst) * units))
    return stats.binomial_upper_bound(failed, units, confidence=_CLEARLY)
