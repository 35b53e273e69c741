"""The chance that a prompt fails at least once in several attempts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from evalsure import stats
from evalsure.analysis.estimates import Estimate, from_interval
from evalsure.analysis.failures import failures_from_counts, shortfall
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.scores import codes_of
from evalsure.planning.pilots import Pilot
from evalsure.planning.questions import Answer, Questions


class Retries(Answer):
    question: Literal["retries"] = "retries"
    attempts: int
    basis: Literal["given", "counts", "pilot"]
    rate: float | None = None  # of one attempt, taken to be the same for every prompt
    risk: float | None  # None where prompts have fewer samples than `attempts`
    failures: int | None = None
    samples: int | None = None  # the fewest of any prompt
    graded: bool = False  # trials that failed in part count as failed
    low_if_prompts_differ: float | None = None  # of counts, without the one rate
    estimate: Estimate | None = None  # None where nothing was measured


def risks_at_one_rate(asked: Questions) -> Iterator[Retries]:
    attempts = asked.attempts
    if attempts and asked.rate:
        risk = stats.risk_under_retries(asked.rate, attempts)
        yield Retries(attempts=attempts, basis="given", rate=asked.rate, risk=risk)
    if attempts and asked.trials and asked.failures is not None:
        yield _from_counts(asked.failures, asked.trials, attempts, asked.confidence)


def risk_by_prompt(pilot: Pilot, attempts: int, asked: Questions) -> Retries:
    """Unscored trials count as passes for the lower limit and as failures for the upper."""
    setup, sheet, scores = pilot.reading.setup, pilot.reading.sheet, pilot.scores
    measure, rows, subject = setup.measures[0], sheet.rows(), pilot.subject
    rows = sheet.applying(measure, rows)
    short = shortfall(sheet.values[measure.name][rows], measure)
    failed = np.bincount(codes_of(sheet.item[rows])[short > 0], minlength=len(scores.planned))
    at_worst = failed + scores.planned - scores.scored
    stopping = stopping_confidence(setup, asked.acceptable or measure.acceptable, asked.confidence)
    interval = partial(
        stats.retry_interval,
        scores.planned,
        attempts=attempts,
        clusters=scores.unit if subject.max_cluster_size else None,
        max_cluster_size=subject.max_cluster_size,
        confidence=stopping or asked.confidence,
        method="anytime" if stopping else "guaranteed",
    )
    best = interval(failed)
    worst = interval(at_worst) if scores.unscored else best
    known, risk, extremes = scores.known, None, None
    # Leaving out the prompts that lost a sample would favour those that lose none.
    if scores.scored[known].min() >= attempts:
        risk = float(stats.pass_at_k(scores.scored[known], failed[known], attempts).mean())
    if scores.unscored and best.value is not None and worst.value is not None:
        extremes = (best.value, worst.value)
    estimate = from_interval(
        replace(best, value=risk, high=worst.high, confidence=asked.confidence),
        system=setup.system,
        task=setup.task,
        name=f"risk@{attempts}",
        trials=int(scores.scored.sum()),
        items=len(known),
        units=scores.units,
        unscored=scores.unscored,
        unscored_range=extremes,
        higher_is_better=False,
        max_cluster_size=subject.max_cluster_size,
    )
    return Retries(
        **subject.model_dump(exclude={"question"}),
        attempts=attempts,
        basis="pilot",
        risk=risk,
        failures=int(failed.sum()),
        samples=int(scores.scored[known].min()),
        graded=bool(((short > 0) & (short < 1)).any()),
        estimate=estimate,
    )


def _from_counts(failures: int, trials: int, attempts: int, confidence: float) -> Retries:
    rate = failures_from_counts(failures, trials, None).rate or 0
    once = stats.binomial_interval(failures, trials, confidence=confidence)
    risk, low, high = (stats.risk_under_retries(p, attempts) for p in (rate, once.low, once.high))
    estimate = from_interval(
        replace(once, value=risk, low=low, high=high),
        system="",
        task="",
        name=f"risk@{attempts}",
        trials=trials,
        items=trials,
        unscored=0,
        higher_is_better=False,
    )
    return Retries(
        attempts=attempts,
        basis="counts",
        rate=rate,
        risk=risk,
        failures=failures,
        low_if_prompts_differ=once.low,
        estimate=estimate,
    )
