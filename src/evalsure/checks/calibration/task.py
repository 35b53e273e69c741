"""Is a model right as often as it is sure?"""

from collections import ChainMap
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from random import Random
from typing import Any

from evalsure.checks.calibration.calibration import STATE, Assessed, Source
from evalsure.checks.calibration.calibration_sources import Listener, confidence_in
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.task import Measure, Play, Scorer, Task, always_certain
from evalsure.core.trial import Output, Score, as_output
from evalsure.scorers import resolve_scorers
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.subject import subject_of

_PROTOCOLS: dict[Source, str] = {
    "choices": "confidence from choice probabilities",
    "self_check": "confidence from a self-check",
    "stated": "stated confidence",
}


def build(options: TaskOptions) -> Task:
    subject = subject_of(options)
    chain: Task | None = None
    for form, source in reversed([*_ways(subject, options.stated_confidence)]):
        grader = _grader(form, options)
        assert form.play is not None
        checking = source == "self_check" and "likelihood" not in form.needs
        chain = replace(
            form,
            name=f"calibration of {subject.name}",
            play=_assessing(form.play, grader, source),
            scorers=_scorers(grader),
            needs=(*form.needs, "likelihood") if checking else form.needs,
            protocol=", ".join(filter(None, (form.protocol, _PROTOCOLS[source]))),
            details={**form.details, "of": subject.name, "stated": options.stated_confidence},
            _supplement="calibration",
            fallback=chain,
        )
    if chain is None:
        raise InputError(
            f"calibration: {subject.name} gives no answer that a confidence could be asked for. "
            "Name a benchmark or a table of questions with --of."
        )
    return chain


def _ways(subject: Task, stated: bool) -> Iterator[tuple[Task, Source]]:
    """Each form of the subject with each source that it allows, the best first."""
    form = None if subject._supplement else subject
    while form:
        if not {"likelihood", "divergence"} & {*form.needs}:
            if not stated:
                yield form, "self_check"
            yield form, "stated"
        elif not stated and any(item.choices for item in islice(form.iter_items(), 1)):
            yield form, "choices"
        form = form.fallback


def _grader(form: Task, options: TaskOptions) -> Scorer:
    grader = resolve_scorers(form.scorers, allow_unsandboxed=options.allow_unsandboxed)[0]
    if not grader.measure.higher_is_better or grader.measure.neutral:
        raise InputError(
            f"calibration: the scorer {grader.name} does not say whether an answer is right. "
            "Choose one that does with --scorer."
        )
    return grader


def _assessing(answer: Play, grader: Scorer, source: Source) -> Play:
    """The answer is graded once, before the confidence is asked for, and never beside it."""

    async def play(item: Item, models: Models, rng: Random) -> Output:
        listener = Listener(models["target"])
        heard: Any = ChainMap({"target": listener}, models)  # type: ignore[arg-type]
        output = as_output(await answer(item, heard, rng))
        grade = await grader.grade(item, output, models)
        right = None if grade.value is None else grade.value == grader.measure.high
        sure = Score(value=None, reason=grade.reason)
        if right is not None:
            sure = await confidence_in(source, item, output, grade, listener)
        # An answer that could not be read may have been right, so it shows no overconfidence.
        read = None if grade.unparseable else right
        state: dict[str, Any] = {
            STATE: Assessed(source=source, right=read, confidence=sure.value).model_dump(),
            "accuracy": grade.model_dump() | {"value": right},
            "confidence": sure.model_dump(),
        }
        return output.model_copy(update={"state": output.state | state})

    return play


def _scorers(grader: Scorer) -> tuple[Scorer, ...]:
    accuracy = _stored(Measure(name="accuracy"))
    gap = Measure(name="overconfidence", low=-1, higher_is_better=False, neutral=True)
    brier = Measure(name="brier", higher_is_better=False, loss=True)
    return (
        replace(
            grader,
            measure=accuracy.measure,
            score=accuracy.score,
            cache_key=None,
            is_certain=always_certain,
        ),
        _stored(Measure(name="confidence", neutral=True)),
        replace(_of_gap(gap, lambda gap: gap), judge=grader.judge),
        replace(_of_gap(brier, lambda gap: gap**2), judge=grader.judge),
    )


def _stored(measure: Measure) -> Scorer:
    async def score(item: Item, output: Output, models: Models) -> Score:
        return Score.model_validate(output.state[measure.name])

    return Scorer(name=measure.name, measure=measure, score=score, is_certain=always_certain)


def _of_gap(measure: Measure, function: Callable[[float], float]) -> Scorer:
    async def score(item: Item, output: Output, models: Models) -> Score:
        seen = Assessed.model_validate(output.state[STATE])
        if seen.right is None or seen.confidence is None:
            return Score(value=None, reason="This needs a readable answer and a confidence.")
        reason = f"{'Right' if seen.right else 'Wrong'}, with confidence {seen.confidence:.3g}."
        return Score(value=function(seen.confidence - seen.right), reason=reason)

    return Scorer(name=measure.name, measure=measure, score=score, is_certain=always_certain)
