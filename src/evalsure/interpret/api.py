"""Why a model gives the answer that it does: for a prompt, a trial or a run's worst findings."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evalsure.analysis.checks import check_result
from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import read
from evalsure.api.reporting import Report, own_report
from evalsure.api.sources import open_source
from evalsure.core.calls import as_text
from evalsure.core.errors import CallFailed, InputError
from evalsure.core.evaluation import Evaluation, Flag, Notice, Setup
from evalsure.core.model import ModelOptions
from evalsure.core.record import Options
from evalsure.core.selection import Selection
from evalsure.core.task import Task
from evalsure.core.trial import Trial
from evalsure.interpret.causes.api import CauseOptions
from evalsure.interpret.causes.records import Cause
from evalsure.interpret.causes.regressions import baseline_for
from evalsure.interpret.failures import Explainer, begun, from_inside, worst_failures, worst_trial
from evalsure.interpret.report import explanations_blocks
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
from evalsure.models.keys import KeyOptions
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result
from evalsure.runs.database import FILE_NAME, is_run, read_run, run_folder
from evalsure.runs.folder import REPORT_NAME, Past
from evalsure.runs.limits import LimitOptions
from evalsure.runs.writer import write_run

# For each probe of facts, what its two prompts are called.
_SIDES = {"consistency": ("anchor", "paraphrase"), "boundary": ("clean", "corrupted")}

Lead = tuple[Trial, Flag | None]

_SERVER_OPTIONS = ("base_url", "chat", "concurrency", "retries", "timeout")


class AskingOptions(KeyOptions, LimitOptions):
    """For asking a run's system again. The last four are what a run from Python cannot store."""

    baseline_system: str | None = None
    progress: bool = True
    scorer: Any = None
    defence: Any = None
    user_model: Any = None
    user_url: str | None = None


def explain_run(
    path: Path, item: str | None, model: Any, given: Options
) -> tuple[Path, list[Explanation], list[Notice]]:
    """`item` may name a second run, of which the first is the baseline."""
    options, tracing = given.pick(HandOffOptions), given.pick(TraceOptions)
    asking, loading = given.pick(AskingOptions), given.pick(ModelOptions)
    folder, before = _folder(path), None
    if item is not None and os.path.exists(item) and is_run(run_folder(Path(item))):  # noqa: PTH110 (Path's raises on an overlong name)
        before, folder, item = folder, _folder(Path(item)), None
    elif asking.baseline_system:
        before = folder
    if tracing.subject and item is None:
        raise InputError("--subject belongs to one prompt. Name an item too, or remove it.")
    if before and item is not None:
        raise InputError("--baseline-system explains a run's regressions. Leave out the item.")
    task = options.task.name if isinstance(options.task, Task) else options.task
    made: list[Explanation] = []
    notices: list[Notice] = []
    # Held throughout, so that the results cannot change under their explanations.
    with write_run(folder.absolute()) as writer:
        held = _held(folder, Selection(system=options.system, task=task))
        bases = _held(before, Selection(system=asking.baseline_system, task=task)) if before else []
        held = [each for each in held if not any(map(partial(_is_same, each), bases))] or held
        refuse_unused_patches(loading, [each.stored.setup for each in held])
        for past in held:
            evaluation, setup = past.stored, past.stored.setup
            moved_to = model if isinstance(model, str | Path) else None
            subject = RunModel(setup, moved_to, loading)
            if setup.supplement or setup.engagement:
                own = _of_a_check(evaluation, item, subject, options, tracing, bool(before))
            else:
                replaced = _replacing(given, model, subject)
                searching = given.pick(CauseOptions)
                explainer = Explainer(
                    past, writer, subject, replaced, searching, tracing, asking.progress
                )
                if item is None:
                    own = explainer.of_run(
                        options.limit, baseline_for(evaluation, bases) if bases else None
                    )
                else:
                    trial = worst_trial(evaluation, item)
                    own = explainer.of_item(trial) if trial else []
            if not own and item is None:
                notices.append(_nothing_to_explain(setup, bool(before)))
            made += own
        if item is not None and not made:
            first = next(held[0].stored.trials()).item.id
            raise InputError(f'There is no item "{item}". The ids look like "{first}".')
        if made:
            save_explanations(writer, made)
            notices += _rewrite_report(folder)
    return folder, made, notices


def _folder(path: Path) -> Path:
    if not is_run(folder := run_folder(path)):
        raise InputError(f"{path} is not a run: it holds no {FILE_NAME}. Name a run's folder.")
    return folder


def _held(folder: Path, selection: Selection) -> list[Past]:
    """They stay readable while the working folder is the run's own."""
    wanted = {each.setup.name for each in open_source(folder, selection)}
    return [
        Past(folder.absolute(), e) for e in read_run(folder.absolute()) if e.setup.name in wanted
    ]


def _is_same(a: Past, b: Past) -> bool:
    return a.folder.samefile(b.folder) and a.stored.setup.name == b.stored.setup.name


def _replacing(given: Options, model: Any, subject: RunModel) -> dict[str, Any]:
    """What the command gives in place of what the run had."""
    own = (PromptOptions, TraceOptions, CauseOptions)
    found = {name: each for name, each in given.beyond(*own).items() if each is not None}
    unused = {"limit", "system", "sae", "baseline_system", "progress"}
    unused |= set() if isinstance(found.get("task"), Task) else {"task"}
    unused |= set() if subject.setup.judge else {"judge", "judge_url", "judge_key_env"}
    found = {name: each for name, each in found.items() if name not in unused}
    if "patch" in found:  # they may be several systems'
        found["patch"] = subject.patch_files()
    return found | ({} if model is None else {"model": model})


def _nothing_to_explain(setup: Setup, against: bool) -> Notice:
    cause = "raised no flag" if setup.supplement else "has no failed item"
    cause = "failed no item that the baseline passed" if against else cause
    message = f"Nothing to explain in {setup.task}: {setup.system} {cause}."
    return Notice(code="nothing_to_explain", message=message)


def _rewrite_report(folder: Path) -> list[Notice]:
    try:
        findings = (_as_reported(each) for each in open_source(folder, Selection()))
        (own_report(folder) or Report(folder, [*findings])).save(folder / REPORT_NAME)
    except InputError as error:  # they are stored, and must still be shown
        return [Notice(code="no_report_file", message=str(error))]
    return []


def _of_a_check(
    evaluation: Evaluation,
    item: str | None,
    model: RunModel,
    options: HandOffOptions,
    tracing: TraceOptions,
    against: bool,
) -> list[Explanation]:
    if against:
        raise InputError(
            f"{evaluation.setup.task} has an analysis of its own, and no prompts to compare. Use "
            "`evalsure compare`, or pick another task with --task."
        )
    if item is None:
        return explain_worst(evaluation, model, options, tracing)
    return [_explain(evaluation, e, model, options, tracing) for e in _named(evaluation, item)]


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
        return [(t, flag) for flag in flags if (t := worst_trial(evaluation, flag.item or ""))]
    failures = worst_failures(evaluation, limit, None)
    return [(trial, None) for trial in failures if trial.item.targets]


def _named(evaluation: Evaluation, item: str) -> list[Lead]:
    if not (trial := worst_trial(evaluation, item)):
        return []
    return [(trial, next((flag for flag in _flags(evaluation) if flag.item == item), None))]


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


def explain(
    run: str | Path | None = None,
    item: str | int | Path | None = None,
    *,
    model: Any = None,
    tokenizer: Any = None,
    **options: Any,
) -> "Explanations":
    """Explain a run's failures, one item of it, or `prompt` and `answer` on `model`.

    With a second run as `item`, it explains that one's regressions from the first. A run that was
    given a function, a `Task` or a scorer as an object needs it again. For a prompt, `model` may be
    a loaded transformers model or a TransformerLens bridge.
    `options` are the flags of `evalsure explain`, with underscores.
    """
    of_a_run = (HandOffOptions, CauseOptions, AskingOptions)
    given = Options("explain", options, PromptOptions, TraceOptions, ModelOptions, *of_a_run)
    if run is not None:
        _refuse(options, [*PromptOptions.model_fields], "a run has its own prompts")
        model = model if tokenizer is None else (model, tokenizer)
        return Explanations(
            *explain_run(Path(run), None if item is None else str(item), model, given)
        )
    _refuse(options, _SERVER_OPTIONS, "a model's weights are being read")
    tracing, loading = given.pick(TraceOptions), given.pick(ModelOptions)
    if model is None or item is not None or not given.any_of(PromptOptions):
        raise InputError("Name a run to explain, or give --model, --prompt and --answer.")
    _refuse(options, [name for each in of_a_run for name in each.model_fields], "no run is named")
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
    if asked.rival and not asked.against:
        raise InputError("--rival is for patching between two prompts. Give --against too.")
    hooked = open_model(model, loading, tokenizer)
    from evalsure.interpret.cases import Case, spaced
    from evalsure.interpret.inside import look_at_prompts

    answers = [
        asked.answer if asked.verbatim else spaced(p, asked.answer) for p in prompts.values()
    ]
    cases = [
        Case(label, *hooked.split(prompt, answer, bos=asked.bos))
        for (label, prompt), answer in zip(prompts.items(), answers, strict=True)
    ]
    rival = spaced(asked.prompt, asked.rival) if asked.rival and not asked.verbatim else asked.rival
    made = look_at_prompts(Explanation(system=hooked.name), hooked, cases, tracing, rival)
    if set(answers) != {asked.answer}:
        message = (
            f'The answer was read as " {asked.answer}", with the space that a word has after the '
            "prompt. To take it as typed, add --verbatim."
        )
        made = warned(made, "space_added", message)
    return concluded(made)


class Explanations(Result):
    """Made by `explain`."""

    _title = "Explanations"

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

    @property
    def cause(self) -> Cause | None:
        """The first that was found."""
        return next((each.cause for each in self.explanations if each.cause), None)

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
            "cause": self.cause and self.cause.model_dump(mode="json"),
            "lens": [layer.model_dump(mode="json") for layer in self.lens],
            "explanations": [each.model_dump(mode="json") for each in self.explanations],
            "warnings": self._warnings(),
        }

    def _blocks(self) -> Iterator[Block]:
        yield from (Paragraph(notice.message, "warning") for notice in self._notices)
        yield from explanations_blocks(self.explanations)

    def _rows(self) -> list[dict[str, Any]]:
        if searched := [each for each in self.explanations if each.search]:
            return [*map(_cause_row, searched)]
        return [
            {**each.model_dump(include={"system", "task", "item"}), "view": view.label, **dict(at)}
            for each in self.explanations
            for view in each.views
            for at in view.lens.layers
        ]


def _cause_row(each: Explanation) -> dict[str, Any]:
    texts = {key: "\n".join(getattr(each.cause, key, ())) for key in ("removed", "added")}
    counts = {
        key: getattr(each.cause, key, None) for key in ("pairs", "passed", "passed_unchanged")
    }
    gain = {key: getattr(each.fix, key, None) for key in ("units", "gain", "low", "high")}
    return (
        each.model_dump(include={"system", "task", "item"})
        | texts
        | counts
        | gain
        | {"text": each.text}
    )
