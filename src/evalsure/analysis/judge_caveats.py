"""What a reader must know of the judge behind a score."""

import math
from collections.abc import Iterator
from functools import partial

from evalsure.core.evaluation import Notice, Setup
from evalsure.core.judges import Figure, Judge, Validation
from evalsure.core.premises import JUDGE_WAIVER, Premise
from evalsure.core.wording import counted, exact_percent, percent, rounded

# Where "substantial" and "moderate" agreement start, by the usual convention.
_GOOD_KAPPA, _FAIR_KAPPA = 0.6, 0.4
_LABELS = {
    "person": "people's labels",
    "model": "a model's labels, not people's,",
    "unknown": "labels of unrecorded origin",
}


def judge_premises(setup: Setup) -> Iterator[Premise]:
    """A judge's verdicts say nothing of the replies until labels bound its errors."""
    if not ((judge := setup.judge) and (names := _judged_measures(setup))):
        return
    trusted = f"This is about the verdicts of the judge ({judge.model}), right or wrong."
    doubt = partial(Premise, measures=names, waiver=JUDGE_WAIVER, if_waived=trusted)
    validation = judge.validation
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
