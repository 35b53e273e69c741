"""From a name, or a user's function, to a scorer."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, SupportsFloat, overload

from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Item
from evalsure.core.judges import JUDGE
from evalsure.core.model import Models
from evalsure.core.record import validated
from evalsure.core.registry import SCORERS
from evalsure.core.task import Measure, Scorer, ScorerLike
from evalsure.core.trial import Output, Score
from evalsure.core.usercode import named_function

Function = Callable[..., Any]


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
        known = (f"py:{given}",) if ".py:" in given else (*SCORERS, "py:FILE:FUNCTION")
        raise InputError(f'Unknown scorer "{given}". {suggestion(given, known)}')
    found = SCORERS.load(given)
    if not (SCORERS[given].plugin or isinstance(found, Scorer)):  # a built-in that needs setting up
        found = found(allow_unsandboxed=allow_unsandboxed)
    if not (isinstance(found, Scorer) or callable(found)):
        raise InputError(f"{SCORERS.describe(given)} is {found!r:.60}. It must be a function.")
    made = found if isinstance(found, Scorer) else scorer(found, name=given)
    if not (plugin := SCORERS[given].plugin):
        return made
    measure = made.measure.model_copy(update={"name": given})
    return replace(made, name=given, measure=measure, _plugin=plugin)


@overload
def scorer(
    function: Function,
    *,
    name: str | None = None,
    higher_is_better: bool = True,
    range: tuple[float, float] = (0, 1),
    acceptable: float | None = None,
) -> Scorer: ...


@overload
def scorer(
    function: None = None,
    *,
    name: str | None = None,
    higher_is_better: bool = True,
    range: tuple[float, float] = (0, 1),
    acceptable: float | None = None,
) -> Callable[[Function], Scorer]: ...


def scorer(
    function: Function | None = None,
    *,
    name: str | None = None,
    higher_is_better: bool = True,
    range: tuple[float, float] = (0, 1),
    acceptable: float | None = None,
) -> Scorer | Callable[[Function], Scorer]:
    """Make a scorer of `function(item, output)` or `function(item, output, models)`.

    The function, sync or async, returns a bool, a number within `range`, a `Score`, or None
    to leave the trial unscored. Also works as a decorator, with or without arguments.
    """

    def wrap(function: Function) -> Scorer:
        if not callable(function):
            raise InputError(f"{function!r:.80} is not a scorer. Give a function.")
        label = name or _name_of(function)
        if not isinstance(range, tuple | list) or len(range) != 2:
            raise InputError(f'Scorer "{label}": give "range" as two numbers, such as (0, 100).')
        low, high = range
        declared = {"higher_is_better": higher_is_better, "low": low, "high": high}
        measure = validated(
            Measure, {"name": label, "acceptable": acceptable, **declared}, f'Scorer "{label}"'
        )
        count = _argument_count(function, label)

        async def score(item: Item, output: Output, models: Models) -> Score:
            result = function(*(item, output, models)[:count])
            return _as_score(await result if inspect.isawaitable(result) else result, label)

        return Scorer(name=label, measure=measure, score=score, _custom=function)

    return wrap if function is None else wrap(function)


def _name_of(function: Function) -> str:
    inner = getattr(function, "func", function)  # of a functools.partial
    name: str = getattr(inner, "__name__", type(inner).__name__)
    return "score" if name == "<lambda>" else name


def _argument_count(function: Function, name: str) -> int:
    signature = inspect.signature(function)
    # A third parameter with a default is the user's own option, unless it is named for the models.
    for count in (3, 2) if "models" in signature.parameters else (2, 3):
        try:
            signature.bind(*[None] * count)
        except TypeError:
            continue
        return count
    raise InputError(
        f'Scorer "{name}" takes {signature}. Make it take (item, output) or (item, output, models).'
    )


def _as_score(result: object, name: str) -> Score:
    if isinstance(result, Score):
        return result if result.reason else _explained(result, name)
    if result is not None and (isinstance(result, str) or not isinstance(result, SupportsFloat)):
        raise TypeError(
            f"{name} returned {result!r:.80}. Return a bool, a number, None or a Score."
        )
    value = None if result is None else float(result)
    return Score(value=value, reason=f"{name} returned {result}.")


def _explained(score: Score, name: str) -> Score:
    return score.model_copy(update={"reason": f"{name} returned {score.value}."})
