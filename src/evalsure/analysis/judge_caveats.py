"""What a reader must know of the judge behind a score."""

import math
from collections.abc import Iterator

from evalsure.core.evaluation import Notice, Setup
from evalsure.core.judges import Figure, Judge, Validation
from evalsure.core.wording import counted, exact_percent, percent, rounded

# Where "substantial" and "moderate" agreement start, by the usual convention.
_GOOD_KAPPA, _FAIR_KAPPA = 0.6, 0.4
_LABELS = {
    "person": "people's labels",
    "model": "a model's labels, not people's,",
    "unknown": "labels of unrecorded origin",
}


def judge_notices(setup: Setup) -> Iterator[Notice]:
    """None if only measures that the judge had no part in were picked."""
    if (judge := setup.judge) is None:
        return
    judged = {judge.measure, *judge.other_measures}
    if not (names := [each.name for each in setup.measures if each.name in judged]):
        return
    if judge.validation:
        yield from _validated(judge, judge.validation)
    else:
        remedy = " and pass the result as --judge-validation" if judge.identity else ""
        message = (
            f"The judge behind {', '.join(names)} ({judge.model}) has not been validated, and no "
            f"interval or bound allows for its errors. Test it against labels with `evalsure "
            f"agree`{remedy}."
        )
        yield Notice(code="judge_not_validated", message=message)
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
        f"{exact_percent(agreement.confidence)} intervals): {figures}. The scores here are not "
        "corrected for its errors, which may differ on these items."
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
