"""Explaining a stored run, task by task, and keeping the explanations with it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.scored import read
from evalsure.api.reporting import Report, own_report
from evalsure.api.sources import open_source
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Evaluation, Notice, Setup
from evalsure.core.model import ModelOptions
from evalsure.core.record import Options
from evalsure.core.selection import Selection
from evalsure.core.task import Task
from evalsure.interpret.causes.api import CauseOptions
from evalsure.interpret.causes.regressions import baseline_for
from evalsure.interpret.failures import Explainer, worst_trial
from evalsure.interpret.flags import asked_for, explain_named, explain_worst
from evalsure.interpret.result import Explanation
from evalsure.interpret.steps import (
    HandOffOptions,
    PromptOptions,
    RunModel,
    TraceOptions,
    refuse_unused_patches,
)
from evalsure.interpret.store import save_explanations
from evalsure.models.keys import KeyOptions
from evalsure.runs.database import FILE_NAME, is_run, read_run, run_folder
from evalsure.runs.folder import REPORT_NAME, Past
from evalsure.runs.limits import LimitOptions, Limits
from evalsure.runs.origin import OutOfReach
from evalsure.runs.writer import RunWriter, write_run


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
    options, baseline_system = given.pick(HandOffOptions), given.pick(AskingOptions).baseline_system
    folder = _folder(path)
    before = folder if baseline_system else None
    if item is not None and os.path.exists(item) and is_run(run_folder(Path(item))):  # noqa: PTH110 (Path's raises on an overlong name)
        before, folder, item = folder, _folder(Path(item)), None
    if given.pick(TraceOptions).subject and item is None:
        raise InputError("--subject belongs to one prompt. Name an item too, or remove it.")
    if before and item is not None:
        raise InputError("--baseline-system explains a run's regressions. Leave out the item.")
    task = options.task.name if isinstance(options.task, Task) else options.task
    # Held throughout, so that the results cannot change under their explanations.
    with write_run(folder.absolute()) as writer:
        held = _held(folder, Selection(system=options.system, task=task))
        bases = _held(before, Selection(system=baseline_system, task=task)) if before else []
        held = [each for each in held if not any(map(partial(_is_same, each), bases))] or held
        refuse_unused_patches(given.pick(ModelOptions), [each.stored.setup for each in held])
        made, notices = _Command(item, model, given, bases, writer).explained(held)
        if made:
            save_explanations(writer, made)
            notices += _rewrite_report(folder)
    return folder, made, notices


@dataclass(frozen=True)
class _Command:
    item: str | None
    model: Any
    given: Options
    baselines: Sequence[Past]
    writer: RunWriter
    spent: dict[LimitOptions, Limits] = field(default_factory=dict)

    def explained(self, held: Sequence[Past]) -> tuple[list[Explanation], list[Notice]]:
        """One task that cannot be asked again does not cost the others their explanations."""
        made, notices, refusals = list[Explanation](), list[Notice](), list[OutOfReach]()
        for past in held:
            setup = past.stored.setup
            try:
                made += (own := self._of(past))
            except OutOfReach as error:
                refusals.append(error)
                message = f"{setup.system} on {setup.task} was not explained. {error}"
                notices.append(Notice(code="not_searched", message=message))
                continue
            if not own and self.item is None:
                notices.append(_nothing_to_explain(setup, bool(self.baselines)))
        if refusals and not made:
            raise refusals[0]
        if self.item is not None and not made:
            first = next(held[0].stored.trials()).item.id
            raise InputError(f'There is no item "{self.item}". The ids look like "{first}".')
        return made, notices

    def _of(self, past: Past) -> list[Explanation]:
        evaluation, setup, given, item = past.stored, past.stored.setup, self.given, self.item
        options, tracing = given.pick(HandOffOptions), given.pick(TraceOptions)
        moved_to = self.model if isinstance(self.model, str | Path) else None
        model = RunModel(setup, moved_to, given.pick(ModelOptions))
        if setup.supplement or setup.engagement:
            if self.baselines:
                raise OutOfReach(
                    f"{setup.task} has an analysis of its own, and no prompts to compare. Use "
                    "`evalsure compare`."
                )
            if item is None:
                return explain_worst(evaluation, model, options, tracing)
            return explain_named(evaluation, item, model, options, tracing)
        searching, progress = given.pick(CauseOptions), given.pick(AskingOptions).progress
        replaced = _replacing(given, self.model, model)
        explainer = Explainer(
            past, self.writer, model, replaced, self.spent, searching, tracing, progress
        )
        if item is not None:
            trial = worst_trial(evaluation, item)
            return explainer.of_item(trial) if trial else []
        baseline = baseline_for(evaluation, self.baselines) if self.baselines else None
        return explainer.of_run(options.limit, baseline)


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


def _as_reported(evaluation: Evaluation) -> Findings:
    analysis, by = asked_for(evaluation.setup), evaluation.setup.reporting.by
    try:
        return analyse(read(evaluation, Selection(by=by)), analysis, by=by)
    except InputError:  # a mistyped --by, which the run went on without
        return analyse(read(evaluation, Selection()), analysis)
