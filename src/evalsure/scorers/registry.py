"""From the ways to name a scorer to the scorers themselves."""

from collections.abc import Sequence
from dataclasses import replace

from evalsure.core.errors import InputError, suggestion
from evalsure.core.judges import JUDGE
from evalsure.core.task import Scorer, ScorerLike
from evalsure.core.usercode import named_function
from evalsure.scorers.answers import ANSWER
from evalsure.scorers.choices import CHOICE, CHOICE_NORM
from evalsure.scorers.custom import scorer
from evalsure.scorers.matching import EXACT, INCLUDES, REGEX
from evalsure.scorers.maths import MATH
from evalsure.scorers.numbers import NUMBER
from evalsure.scorers.programs import code_scorer
from evalsure.scorers.refusal import REFUSAL
from evalsure.scorers.sandbox import find_sandbox
from evalsure.scorers.squad import F1

_READY = {
    ready.name: ready
    for ready in (ANSWER, EXACT, INCLUDES, NUMBER, MATH, CHOICE, CHOICE_NORM, REGEX, F1, REFUSAL)
}
SCORER_NAMES = (*_READY, "code")


def resolve_scorers(
    scorers: Sequence[ScorerLike], *, allow_unsandboxed: bool = False
) -> tuple[Scorer, ...]:
    """The scorers in their order, each once and with a measure of its own."""
    by_measure: dict[str, Scorer] = {}
    for position, given in enumerate(scorers):
        if given in scorers[:position]:
            continue
        found = _resolve(given, allow_unsandboxed)
        if found.measure.name in by_measure:
            found = replace(found, measure=found.measure.model_copy(update={"name": found.name}))
        if found.measure.name in by_measure:
            raise InputError(
                f'Two scorers are both named "{found.name}". '
                "Rename one, with evalsure.scorer(function, name=...)."
            )
        by_measure[found.measure.name] = found
    return tuple(by_measure.values())


def _resolve(given: ScorerLike, allow_unsandboxed: bool) -> Scorer:
    if isinstance(given, Scorer):
        return given
    if not isinstance(given, str):
        return scorer(given)
    if given.startswith("py:"):
        return _from_file(given)
    if given == "code":
        return code_scorer(find_sandbox(allow_unsandboxed=allow_unsandboxed))
    if given == JUDGE:
        raise InputError("The judge scorer cannot be used with this task. Choose another.")
    if given not in _READY:
        known = (*SCORER_NAMES, JUDGE, "py:FILE:FUNCTION")
        raise InputError(f'Unknown scorer "{given}". {suggestion(given.lower(), known)}')
    return _READY[given]


def _from_file(spelling: str) -> Scorer:
    found, name = named_function(spelling, "Scorer")[0], spelling.rpartition(":")[2]
    return found if isinstance(found, Scorer) else scorer(found, name=name)
