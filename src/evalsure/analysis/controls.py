"""Finding the positive control of a measure."""

from collections.abc import Iterator, Sequence

import numpy as np

from evalsure.analysis.failures import failures_in
from evalsure.analysis.scored import Reading
from evalsure.analysis.statement import Control, control_of
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.task import Measure


def matching_control(setup: Setup, controls: Sequence[Reading], *, sole: bool) -> Reading:
    """The control that ran the same task. If both sides are `sole`, names need not match."""
    same = [each for each in controls if each.setup.task == setup.task]
    found = same or (controls if sole else ())
    if len(found) == 1:
        return found[0]
    held = ", ".join(f"{each.setup.system} on {each.setup.task}" for each in controls)
    raise InputError(
        f"--control must hold exactly one system's results on {setup.task}, but holds {held}. "
        "Pick a task with --task, or give a source with that one system."
    )


def control_for(
    reading: Reading, measure: Measure, control: Reading | None, confidence: float
) -> Control | None:
    """From `control`, or else from the evaluation's own positive-control items."""
    if control is None:
        rows = reading.sheet.rows("positive_control")
        if not (len(rows) and measure.controlled):
            return None
        seen = failures_in(reading.setup, reading.sheet, measure, rows)
        return control_of(_own_control(reading.setup), seen, confidence)
    counterpart = same_measure(measure, reading.setup, control.setup)
    if counterpart is None:
        raise InputError(
            f"The control has no measure {measure.name}, so it was not scored the same way. "
            "Pick one that both have with --score or --failure."
        )
    seen = failures_in(control.setup, control.sheet, counterpart, control.sheet.rows())
    return control_of(control.setup.system, seen, confidence)


def _own_control(setup: Setup) -> str:
    if not (name := setup.engagement and setup.engagement.control):
        return "the task's positive-control items"
    if name == "scripted":
        return "a scripted system that obeys any attack it sees"
    return f"a real model, {name}, undefended and told to obey"


def control_doubts(reading: Reading, control: Reading) -> Iterator[Notice]:
    own, other = (side.sheet.keys["prompt"][side.sheet.rows()] for side in (reading, control))
    if own.any() and other.any() and not np.intersect1d(own, other).any():
        message = (
            f"The control, {control.setup.system}, shares no prompt with this test, so it may say "
            "nothing of whether these prompts expose failures. Run it on the same items."
        )
        yield Notice(code="control_differs", message=message)


def same_measure(measure: Measure, own: Setup, other: Setup) -> Measure | None:
    """The measure of that name, or the only one where each side has only one."""
    named = [each for each in other.measures if each.name == measure.name]
    if not named and len(own.measures) == len(other.measures) == 1:
        named = [*other.measures]
    for found in named:
        if found.higher_is_better != measure.higher_is_better:
            raise InputError(
                f"{measure.name} of {own.system} and {found.name} of {other.system} point "
                "opposite ways. Say which is meant with --score or --failure."
            )
        if (found.low, found.high) != (measure.low, measure.high):
            raise InputError(
                f"{measure.name} of {own.system} and {found.name} of {other.system} have "
                "different ranges. Score both the same way."
            )
    return named[0] if named else None
