"""Explaining what a probe flagged, each finding with the tool that suits it."""

from typing import Any

from evalsure.analysis.checks import check_result
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import read
from evalsure.core.calls import as_text
from evalsure.core.errors import CallFailed, InputError
from evalsure.core.evaluation import Evaluation, Flag, Setup
from evalsure.core.selection import Selection
from evalsure.core.trial import Trial
from evalsure.interpret.failures import begun, from_inside, worst_failures, worst_trial
from evalsure.interpret.result import Explanation
from evalsure.interpret.steps import (
    HandOffOptions,
    RunModel,
    TraceOptions,
    concluded,
    with_views,
)
from evalsure.interpret.suppression import explain_suppression

# For each probe of facts, what its two prompts are called.
_SIDES = {"consistency": ("anchor", "paraphrase"), "boundary": ("clean", "corrupted")}

Lead = tuple[Trial, Flag | None]


def explain_worst(
    evaluation: Evaluation, model: RunModel, options: HandOffOptions, tracing: TraceOptions
) -> list[Explanation]:
    leads = _worst(evaluation, options.limit)
    return [_explain(evaluation, lead, model, options, tracing) for lead in leads]


def explain_named(
    evaluation: Evaluation,
    item: str,
    model: RunModel,
    options: HandOffOptions,
    tracing: TraceOptions,
) -> list[Explanation]:
    if not (trial := worst_trial(evaluation, item)):
        return []
    flag = next((flag for flag in _flags(evaluation) if flag.item == item), None)
    return [_explain(evaluation, (trial, flag), model, options, tracing)]


def asked_for(setup: Setup) -> AnalysisOptions:
    return AnalysisOptions.model_validate(setup.reporting.model_dump(exclude={"by"}))


def _flags(evaluation: Evaluation) -> tuple[Flag, ...]:
    if not evaluation.setup.supplement:
        return ()
    result = check_result(read(evaluation, Selection()), asked_for(evaluation.setup))
    return result.flags if result else ()


def _worst(evaluation: Evaluation, limit: int) -> list[Lead]:
    if evaluation.setup.supplement:
        flags = [flag for flag in _flags(evaluation) if flag.item is not None][:limit]
        return [(t, flag) for flag in flags if (t := worst_trial(evaluation, flag.item or ""))]
    failures = worst_failures(evaluation, limit, None)
    return [(trial, None) for trial in failures if trial.item.targets]


def _explain(
    evaluation: Evaluation,
    lead: Lead,
    model: RunModel,
    options: HandOffOptions,
    tracing: TraceOptions,
) -> Explanation:
    setup, (trial, flag) = evaluation.setup, lead
    base = begun(setup, trial)
    if flag:
        base = base.model_copy(update={"flag": flag.kind, "finding": flag.text})
    try:
        if setup.supplement == "suppression":
            return concluded(explain_suppression(base, trial, evaluation, model, options))
        if setup.supplement in _SIDES:
            return concluded(_explain_fact(base, trial, setup.supplement, model, tracing))
        return concluded(from_inside(base, model, trial, None, tracing))
    except CallFailed as error:
        raise InputError(f'Item "{trial.item.id}": {error}') from None


def _explain_fact(
    base: Explanation, trial: Trial, probe: str, model: RunModel, tracing: TraceOptions
) -> Explanation:
    """An answer that flips is traced. A corruption may break up the subject, so it is not."""
    hooked = model.hooked
    from evalsure.interpret.cases import Case
    from evalsure.interpret.inside import look_at_prompts

    assert trial.output is not None
    prompts = (as_text(trial.item.input), trial.output.state.get("contrast"))
    # An invented subject has no answer, and the model's own stands in.
    answer = str(trial.item.metadata.get("answer", f" {trial.output.text}"))
    cases = [
        Case(label, *hooked.split(str(prompt), answer))
        for label, prompt in zip(_SIDES[probe], prompts, strict=True)
        if prompt
    ]
    if probe != "consistency":
        return with_views(base, hooked, cases, tracing)
    if not tracing.subject:
        tracing = tracing.model_copy(update={"subject": trial.item.metadata["subject"]})
    phrasings: Any = trial.output.state["phrasings"]
    wrong = (f" {each['best']}" for each in phrasings if each["prompt"] in prompts)
    rival = next((each for each in wrong if each.strip() != answer.strip()), None)
    return look_at_prompts(base, hooked, cases, tracing, rival)
