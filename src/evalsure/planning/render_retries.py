"""The risk under retries, in sentences."""

import math
from collections.abc import Iterator

from evalsure.analysis.estimates import Estimate
from evalsure.core.wording import counted, exact_percent, percent
from evalsure.planning.retries import Retries
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.figures import method_note

_NEARLY_ALL = 0.999  # many attempts soon round a risk up to 1, which no data can show


def retry_blocks(a: Retries) -> Iterator[Block]:
    event = f"at least one failure in {counted(a.attempts, 'attempt')}"
    chance = f"the chance of {event}"
    scope = "Attempts must be independent: an attacker who adapts or picks prompts is not covered."
    if not (e := a.estimate):
        assert a.rate is not None
        assert a.risk is not None
        yield Paragraph(f"At {exact_percent(a.rate)} an attempt, {chance} is {_risk(a.risk)}.")
        yield Paragraph(
            "This assumes one rate for every prompt; if prompts differ round that mean, the risk "
            f"is lower. It has no interval, as the rate was not measured. {scope}",
            "note",
        )
        return
    seen = f"{counted(a.failures or 0, 'failure')} in {counted(e.trials, 'trial')}"
    limits = f"{exact_percent(e.confidence)} interval {_down(e.low)} to {_up(e.high)}"
    on = f" on {counted(e.units, 'independent unit')}" if a.basis == "pilot" else ""
    fresh = " on a fresh prompt" if a.basis == "pilot" else ""
    if not a.failures:
        found = f"could still be as high as {_up(e.high)} ({limits})"
    elif a.risk is None:
        found = f"has a {limits}"
    else:
        found = f"is {'high' if a.risk > _NEARLY_ALL else percent(a.risk)} ({limits})"
    yield Paragraph(f"From {seen}{on}, {chance}{fresh} {found}.")
    yield Paragraph(" ".join((*_measured_notes(a, e), scope)), "note")


def _measured_notes(a: Retries, e: Estimate) -> Iterator[str]:
    if a.basis == "counts":
        yield "This assumes independent trials, and one rate for every prompt."
        if a.low_if_prompts_differ:
            least = _down(a.low_if_prompts_differ)
            yield f"If prompts differ, the risk could be as low as {least}."
        return
    yield "The risk is worked out for each prompt, and then averaged."
    if a.risk is None:
        yield (
            f"Some prompts have only {counted(a.samples or 0, 'scored sample')}, so there is no "
            f"estimate and the limits are wide: that takes {a.attempts:,} of each."
        )
    if a.graded:
        yield "Any score short of the best counts as a failure."
    if e.unscored:
        yield (
            f"The upper limit counts {counted(e.unscored, 'unscored trial')} as failed, and the "
            "lower limit as passed."
        )
    yield method_note([e])


def _risk(risk: float) -> str:
    return f"above {percent(_NEARLY_ALL)}" if risk > _NEARLY_ALL else percent(risk)


def _down(limit: float) -> str:
    return percent(min(limit, _NEARLY_ALL), math.floor)


def _up(limit: float) -> str:
    return percent(1 if limit > _NEARLY_ALL else limit, math.ceil)
