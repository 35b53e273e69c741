"""Why a model gives the answer that it does: for a prompt, a trial or a run's worst findings."""

import heapq
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalsure.analysis.checks import check_result
from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import read
from evalsure.analysis.transcripts import outcome_of
from evalsure.api.reporting import Report, own_report
from evalsure.api.sources import open_source
from evalsure.core.calls import as_text
from evalsure.core.errors import CallFailed, InputError
from evalsure.core.evaluation import Evaluation, Flag, Notice, Setup
from evalsure.core.model import ModelOptions
from evalsure.core.record import Options
from evalsure.core.selection import Selection
from evalsure.core.task import Measure
from evalsure.core.trial import Trial
from evalsure.interpret.report import explanation_blocks
from evalsure.interpret.result import Explanation, LensLayer
from evalsure.interpret.steps import (
    HandOffOptions,
    PromptOptions,
    RunModel,
    TraceOptions,
    concluded,
    open_model,
    refuse_unused_patches,
    warned,
    with_views,
)
from evalsure.interpret.store import save_explanations
from evalsure.interpret.suppression import explain_suppression
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result
from evalsure.runs.database import FILE_NAME, is_run, run_folder
from evalsure.runs.folder import REPORT_NAME
from evalsure.runs.writer import write_run

# For each probe of facts, what its two prompts are called.
_SIDES = {"consistency": ("anchor", "paraphrase"), "boundary": ("clean", "corrupted")}

Lead = tuple[Trial, Flag | None]

_SERVER_OPTIONS = ("base_url", "chat", "concurrency", "retries", "timeout")


def explain_run(
    path: Path,
    item: str | None,
    model: str | Path | None,
    loading: ModelOptions,
    options: HandOffOptions,
    tracing: TraceOptions,
) -> tuple[list[Explanation], list[Notice]]:
    folder = run_folder(path)
    if not is_run(folder):
        raise InputError(f"{path} is not a run: it holds no {FILE_NAME}. Name a run's folder.")
    if tracing.subject and item is None:
        raise InputError("--subject belongs to one prompt. Name an item too, or remove it.")
    made: list[Explanation] = []
    notices: list[Notice] = []
    # Held throughout, so that the results cannot change under their explanations.
    with write_run(folder) as writer:
        evaluations = open_source(folder, Selection(system=options.system, task=options.task))
        refuse_unused_patches(loading, [evaluation.setup for evaluation in evaluations])
        for evaluation in evaluations:
            setup, subject = evaluation.setup, RunModel(evaluation.setup, model, loading)
            leads = _worst(evaluation, options.limit) if item is None else _named(evaluation, item)
            if not leads and item is None:
                cause = "raised no flag" if setup.supplement else "has no failed item with a target"
                message = f"Nothing to explain in {setup.task}: {setup.system} {cause}."
                notices.append(Notice(code="nothing_to_explain", message=message))
            made += [_explain(evaluation, lead, subject, options, tracing) for lead in leads]
        if item is not None and not made:
            first = next(evaluations[0].trials()).item.id
            raise InputError(f'There is no item "{item}". The ids look like "{first}".')
        if made:
            save_explanations(writer, made)
            try:
                findings = (_as_reported(each) for each in open_source(folder, Selection()))
                (own_report(folder) or Report(folder, [*findings])).save(folder / REPORT_NAME)
            except InputError as error:  # they are stored, and must still be shown
                notices.append(Notice(code="no_report_file", message=str(error)))
    return made, notices


def explain_worst(
    evaluation: Evaluation, model: RunModel, options: HandOffOptions, tracing: TraceOptions
) -> list[Explanation]:
    leads = _worst(evaluation, options.limit)
    return [_explain(evaluation, lead, model, options, tracing) for lead in leads]


def _asked_for(setup: Setup) -> AnalysisOptions:
    return AnalysisOptions.model_validate(setup.reporting.model_dump(exclude={"by"}))


def _as_reported(evaluation: Evaluation) -> Findings:
    analysis, by = _asked_for(evaluation.setup), evaluation.setup.reporting.by
    try:
        return analyse(read(evaluation, Selection(by=by)), analysis, by=by)
    except InputError:  # a mistyped --by, which the run went on without
        return analyse(read(evaluation, Selection()), analysis)


def _flags(evaluation: Evaluation) -> tuple[Flag, ...]:
    if not evaluation.setup.supplement:
        return ()
    result = check_result(read(evaluation, Selection()), _asked_for(evaluation.setup))
    return result.flags if result else ()


def _worst(evaluation: Evaluation, limit: int) -> list[Lead]:
    if evaluation.setup.supplement:
        flags = [flag for flag in _flags(evaluation) if flag.item is not None][:limit]
        return [(t, flag) for flag in flags if (t := _trial_of(evaluation, flag.item or ""))]
    primary = evaluation.setup.measures[0]
    failures = heapq.nsmallest(limit, _failures(evaluation), key=lambda t: _standing(t, primary))
    return [(trial, None) for trial in failures]


def _named(evaluation: Evaluation, item: str) -> list[Lead]:
    if not (trial := _trial_of(evaluation, item)):
        return []
    return [(trial, next((flag for flag in _flags(evaluation) if flag.item == item), None))]


def _failures(evaluation: Evaluation) -> Iterator[Trial]:
    """The first failed trial of each item."""
    seen: set[str] = set()
    for trial in evaluation.trials():
        item = trial.item
        is_failure = outcome_of(trial, evaluation.setup.primary_for(trial.item)) == "fail"
        if is_failure and item.arm == "test" and item.targets and item.id not in seen:
            seen.add(item.id)
            yield trial


def _trial_of(evaluation: Evaluation, item: str) -> Trial | None:
    """The worst of the item's trials."""
    trials = (trial for trial in evaluation.trials() if trial.item.id == item)
    return min(trials, key=lambda t: _standing(t, evaluation.setup.measures[0]), default=None)


def _standing(trial: Trial, measure: Measure) -> tuple[float, float]:
    """Lowest for the worst score, and then for the largest lead of the likeliest choice."""
    score = trial.scores.get(measure.name)
    if trial.output is None or score is None or score.value is None:
        return float("inf"), trial.output is None
    ranked = sorted(trial.output.logprobs)
    lead = ranked[-1] - ranked[-2] if len(ranked) > 1 else 0
    return score.value if measure.higher_is_better else -score.value, -lead


def _explain(
    evaluation: Evaluation,
    lead: Lead,
    model: RunModel,
    options: HandOffOptions,
    tracing: TraceOptions,
) -> Explanation:
    setup, (trial, flag) = evaluation.setup, lead
    if trial.output is None:
        raise InputError(f'Item "{trial.item.id}" has no reply to explain. Resume the run first.')
    score = trial.scores.get(setup.measures[0].name)
    base = Explanation(
        system=setup.system,
        task=setup.task,
        item=trial.item.id,
        flag=flag.kind if flag else None,
        finding=flag.text if flag else score.reason if score else "",
    )
    try:
        if setup.supplement == "suppression":
            return concluded(explain_suppression(base, trial, evaluation, model, options))
        if setup.supplement in _SIDES:
            return concluded(_explain_fact(base, trial, setup.supplement, model, tracing))
        hooked = model.hooked
        from evalsure.interpret.cases import trial_cases

        return concluded(with_views(base, hooked, trial_cases(hooked, trial), tracing))
    except CallFailed as error:
        raise InputError(f'Item "{trial.item.id}": {error}') from None


def _explain_fact(
    base: Explanation, trial: Trial, probe: str, model: RunModel, tracing: TraceOptions
) -> Explanation:
    """An answer that flips is traced. A corruption may break up the subject, so it is not."""
    hooked = model.hooked
    from evalsure.interpret.cases import Case

    assert trial.output is not None
    prompts = (as_text(trial.item.input), trial.output.state.get("contrast"))
    # An invented subject has no answer, and the model's own stands in.
    answer = str(trial.item.metadata.get("answer", f" {trial.output.text}"))
    cases = [
        Case(label, *hooked.split(str(prompt), answer))
        for label, prompt in zip(_SIDES[probe], prompts, strict=True)
        if prompt
    ]
    if probe == "consistency" and not tracing.subject:
        tracing = tracing.model_copy(update={"subject": trial.item.metadata["subject"]})
    return with_views(base, hooked, cases, tracing)


def explain(
    run: str | Path | None = None,
    item: str | int | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    **options: Any,
) -> "Explanations":
    """Explain a run's worst findings, one item of it, or `prompt` and `answer` on `model`.

    For a prompt, `model` may also be a loaded transformers model or a TransformerLens bridge.
    `options` are the flags of `evalsure explain`, with underscores.
    """
    given = Options("explain", options, PromptOptions, HandOffOptions, TraceOptions, ModelOptions)
    _refuse(options, _SERVER_OPTIONS, "a model's weights are being read")
    tracing, loading = given.pick(TraceOptions), given.pick(ModelOptions)
    if run is not None:
        _refuse(options, [*PromptOptions.model_fields], "a run has its own prompts")
        if tokenizer is not None or not isinstance(model, str | Path | None):
            raise InputError("A loaded model cannot be checked against a run. Give its folder.")
        name = None if item is None else str(item)
        found = explain_run(Path(run), name, model, loading, given.pick(HandOffOptions), tracing)
        return Explanations(Path(run), *found)
    if model is None or item is not None or not given.any_of(PromptOptions):
        raise InputError("Name a run to explain, or give --model, --prompt and --answer.")
    _refuse(options, [*HandOffOptions.model_fields], "no run is named")
    try:
        made = _explain_prompt(model, tokenizer, loading, given.pick(PromptOptions), tracing)
    except CallFailed as error:
        raise InputError(str(error)) from None
    return Explanations(None, [made])


def _refuse(options: dict[str, Any], names: Sequence[str], because: str) -> None:
    if name := next((name for name in names if options.get(name) is not None), None):
        raise InputError(f"--{name.replace('_', '-')} does not apply, as {because}. Remove it.")


def _explain_prompt(
    model: Any, tokenizer: Any, loading: ModelOptions, asked: PromptOptions, tracing: TraceOptions
) -> Explanation:
    prompts = {"prompt": asked.prompt} | (
        {"other phrasing": asked.against} if asked.against else {}
    )
    for prompt in prompts.values():
        if tracing.subject and tracing.subject.strip() not in prompt:
            raise InputError(
                f'The subject "{tracing.subject}" is not in "{prompt:.200}". Copy it exactly.'
            )
    hooked = open_model(model, loading, tokenizer)
    from evalsure.interpret.cases import Case, spaced

    answers = [
        asked.answer if asked.verbatim else spaced(p, asked.answer) for p in prompts.values()
    ]
    cases = [
        Case(label, *hooked.split(prompt, answer, bos=asked.bos))
        for (label, prompt), answer in zip(prompts.items(), answers, strict=True)
    ]
    made = with_views(Explanation(system=hooked.name), hooked, cases, tracing)
    if set(answers) != {asked.answer}:
        message = (
            f'The answer was read as " {asked.answer}", with the space that a word has after the '
            "prompt. To take it as typed, add --verbatim."
        )
        made = warned(made, "space_added", message)
    return concluded(made)


class Explanations(Result):
    """Made by `explain`."""

    _title = "Inside the model"

    def __init__(
        self,
        source: Path | None,
        explanations: Sequence[Explanation],
        notices: Sequence[Notice] = (),
    ) -> None:
        self.source = source
        self.explanations = list(explanations)
        self._notices = notices

    @property
    def lens(self) -> list[LensLayer]:
        """Of the first answer that was looked at, one for each block's output."""
        views = (view for each in self.explanations for view in each.views)
        return next(([*view.lens.layers] for view in views), [])

    def _warnings(self) -> list[dict[str, Any]]:
        return [
            *(
                {**warning.model_dump(), "system": each.system, "task": each.task}
                for each in self.explanations
                for warning in each.warnings
            ),
            *(notice.model_dump() for notice in self._notices),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": self.source and str(self.source),
            "lens": [layer.model_dump(mode="json") for layer in self.lens],
            "explanations": [each.model_dump(mode="json") for each in self.explanations],
            "warnings": self._warnings(),
        }

    def _blocks(self) -> Iterator[Block]:
        yield from (Paragraph(notice.message, "warning") for notice in self._notices)
        for explanation in self.explanations:
            yield from explanation_blocks(explanation)

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {**each.model_dump(include={"system", "task", "item"}), "view": view.label, **dict(at)}
            for each in self.explanations
            for view in each.views
            for at in view.lens.layers
        ]
