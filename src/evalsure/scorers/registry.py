"""From the ways to name a scorer to the scorers themselves."""

from collections.abc import Sequence
from dataclasses import replace

from evalsure.core.errors import InputError, suggestion
from evalsure.core.judges import JUDGE
from evalsure.core.registry import SCORERS
from evalsure.core.task import Scorer, ScorerLike
from evalsure.core.usercode import named_function
from evalsure.scorers.custom import scorer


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
        found, name = named_function(given, "Scorer")[0], given.rpartition(":")[2]
        return found if isinstance(found, Scorer) else scorer(found, name=name)
    if given == JUDGE:
        raise InputError("The judge scorer cannot be used with this task. Choose another.")
    if given not in SCORERS:
        known = (*SCORERS, "py:FILE:FUNCTION")
        raise InputError(f'Unknown scorer "{given}". {suggestion(given.lower(), known)}')
    found = SCORERS.load(given)
    if not (SCORERS[given].plugin or isinstance(found, Scorer)):  # a built-in that needs setting up
        found = found(allow_unsandboxed=allow_unsandboxed)
    if not (isinstance(found, Scorer) or callable(found)):
        raise InputError(f"{SCORERS.describe(given)} is {found!r:.60}. It must be a function.")
    return found if isinstance(found, Scorer) else scorer(found, name=given)
