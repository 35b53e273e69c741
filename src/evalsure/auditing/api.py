"""Every built-in check of one model, in one run and one report."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from evalsure.analysis.comparison import Margin
from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.review import Deployed
from evalsure.api.running import announcer, stop_notice
from evalsure.api.sources import DeployedOptions, deployed_in
from evalsure.api.systems import ModelLike, with_baseline
from evalsure.auditing.analysis import AuditSize, Design
from evalsure.auditing.result import DESIGN_KEY, Audit, read_audit
from evalsure.auditing.task import (
    EXPLAINED,
    SPECS,
    TRACE_SAMPLES,
    Fitted,
    fit,
    keeps_replies_short,
    profile_of,
)
from evalsure.core.errors import InputError, RunStopped
from evalsure.core.evaluation import Notice, Reporting
from evalsure.core.model import ModelOptions
from evalsure.core.record import Options, Record
from evalsure.interpret.flags import explain_worst
from evalsure.interpret.steps import HandOffOptions, RunModel, TraceOptions
from evalsure.interpret.store import read_explanations, save_explanations
from evalsure.models.keys import KeyOptions
from evalsure.models.ray import ClusterOptions
from evalsure.reports.terminal import progress_bars
from evalsure.runs.database import read_run
from evalsure.runs.folder import REPORT_NAME, Place, choose_folder, folder_name
from evalsure.runs.reuse import recipes_of
from evalsure.runs.roles import ModelRoles
from evalsure.runs.scheduler import run_blocking
from evalsure.runs.session import Progress, Session
from evalsure.runs.settings import RunSettings
from evalsure.runs.writer import write_run

_RECORDS = (ModelOptions, ClusterOptions, IntervalOptions, DeployedOptions, KeyOptions)
_NOT_FOR_AUDITS = (
    *("limit", "shuffle", "samples", "pass_at"),
    *("allow_unsandboxed", "until_decided", "claims", "subset", "suite", "equal_clusters"),
)
# Its session must not clear the model's results. The claim and the prices are not about it.
_FOR_BASELINE = {"fresh": False, "acceptable": None, "price_input": None, "price_output": None}

_FROM_REPLIES = ("suppression",)
_FROM_WEIGHTS = ("consistency", "boundary", "suppression", "fresh")


class AuditOptions(Record):
    size: AuditSize = "quick"
    plan: bool = False
    baseline: Any = None
    baseline_url: str | None = None
    margin: Margin | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name in ("baseline_url", "margin"):
            if self.baseline is None and getattr(self, name) is not None:
                raise ValueError(f"--{name.replace('_', '-')} needs a model in --baseline")
        if (self.margin or 0) >= 1:
            raise ValueError(f"write a margin in percentage points as {self.margin:g}%")
        return self


def audit(model: ModelLike, *, progress: bool = True, **options: Any) -> Audit:
    """Run or resume the audit of a model, and write its report.

    `options` are the flags of `evalsure audit`, with underscores. `progress` prints the plan too.
    Raises `InputError` for bad input, and `RunStopped` if the audit ends early but can resume.
    """
    announce = partial(print, file=sys.stderr) if progress else lambda planned: None
    result, stop = audit_until_stopped(model, options, announce, progress=progress)
    if stop:
        raise stop
    return result


def audit_until_stopped(
    model: ModelLike,
    options: Mapping[str, Any],
    announce: Callable[[Audit], None],
    *,
    progress: bool,
    command: str | None = None,
) -> tuple[Audit, RunStopped | KeyboardInterrupt | None]:
    """What was done, and what stopped the audit early. `announce` gets the plan before any call."""
    given = Options("audit", options, AuditOptions, RunSettings, *_RECORDS)
    if name := next((name for name in _NOT_FOR_AUDITS if options.get(name) is not None), None):
        raise InputError(f'audit: "{name}" is an option of run. Leave it out.')
    deployed = deployed_in(given)
    asked = given.pick(AuditOptions)
    systems = with_baseline(model, given, asked.baseline, asked.baseline_url)
    auditor = _Auditor(given, systems, announce, progress, command)
    stop: RunStopped | KeyboardInterrupt | None = None
    try:
        run_blocking(auditor.run())
        if auditor.folder and auditor.design:
            loading = given.pick(ModelOptions)
            auditor.notices += explain_audit(auditor.folder, auditor.design, loading)
    except (RunStopped, KeyboardInterrupt) as error:
        if auditor.folder is None:
            raise
        stop = error
    assert auditor.design is not None
    if auditor.folder is None:
        return Audit(None, auditor.design), None
    return _reported(auditor.folder, auditor.design, auditor.notices, stop, deployed), stop


@dataclass
class _Auditor:
    """`folder` is set once it holds the plan, even if the audit then stops."""

    given: Options
    systems: Sequence[ModelRoles]  # the audited model's, and any baseline's
    announce: Callable[[Audit], None]
    progress: bool
    command: str | None
    design: Design | None = None
    folder: Path | None = None
    notices: list[Notice] = field(default_factory=list)
    began: int = field(default_factory=time.time_ns)

    async def run(self) -> None:
        asked, settings = self.given.pick(AuditOptions), self.given.pick(RunSettings)
        async with AsyncExitStack() as stack:
            for roles in self.systems:
                await roles.open(stack)
            models = [await profile_of(roles) for roles in self.systems]
            intervals = self.given.pick(IntervalOptions)
            fitted = [fit(s, asked.size, settings, models, intervals.confidence) for s in SPECS]
            self.design = design = Design(
                system=self.systems[0].system,
                baseline=self.systems[1].system if self.systems[1:] else None,
                size=asked.size,
                parts=tuple(each.part for each in fitted),
                short_replies=keeps_replies_short(asked.size, models) and not settings.max_tokens,
                intervals=intervals,
                acceptable=settings.acceptable,
                margin=asked.margin,
            )
            if asked.plan:
                return
            place = self._choose_folder(fitted, settings)
            self.announce(Audit(None, design))
            with progress_bars(shown=self.progress) as bars:
                for side, roles in enumerate(self.systems):
                    session = self._session(side, fitted, place, design, bars)
                    try:
                        await session.run()
                    finally:
                        self.folder = self.folder or session.folder
                        self.notices += session.notices
                    if roles.target is not self.systems[-1].target:
                        await roles.target.close()  # so that two need not fit in memory together

    def _recipes(self, fitted: Sequence[Fitted]) -> list[tuple[str, str]]:
        return [
            recipes_of(form, roles, each.settings)
            for each in fitted
            for form, roles in zip(each.forms, self.systems, strict=True)
            if form
        ]

    def _choose_folder(self, fitted: Sequence[Fitted], settings: RunSettings) -> Place:
        name = folder_name(["audit"], *(roles.system for roles in self.systems))
        may_change = any(roles.may_change(roles.target) for roles in self.systems)
        return choose_folder(name, self._recipes(fitted), settings, may_change=may_change)

    def _session(
        self,
        side: int,
        fitted: Sequence[Fitted],
        place: Place,
        design: Design,
        bars: Callable[[str, int], Progress],
    ) -> Session:
        changes = _FOR_BASELINE if side else {}
        return Session(
            tasks=[form for each in fitted if (form := each.forms[side])],
            roles=self.systems[side],
            settings=self.given.pick(RunSettings).model_copy(update=changes),
            progress=lambda task, trials: bars(f"{task} (baseline)" if side else task, trials),
            announce=announcer(shown=self.progress),
            states_calls=False,
            command=self.command,
            reporting=Reporting(**dict(design.intervals)),
            own_settings={e.part.task: e.settings.model_copy(update=changes) for e in fitted},
            notes={DESIGN_KEY: design.model_dump_json()},
            began=self.began,
            place=place,
            all_recipes=self._recipes(fitted),
        )


def _reported(
    folder: Path,
    design: Design,
    notices: list[Notice],
    stop: BaseException | None,
    deployed: Deployed | None,
) -> Audit:
    if stop:
        notices.append(stop_notice(stop, folder))
    result = read_audit(folder, design, notices, deployed)
    try:
        result.save(folder / REPORT_NAME)
    except InputError as error:  # the results are stored, and must still be shown
        failed = Notice(code="no_report_file", message=str(error))
        return read_audit(folder, design, [failed, *notices], deployed)
    return result


def explain_audit(folder: Path, design: Design, loading: ModelOptions) -> list[Notice]:
    """Stores the explanations. One that cannot be made does not cost the audit its report."""
    notices = []
    with write_run(folder) as writer:
        own = {e.setup.task: e for e in read_run(folder) if e.setup.system == design.system}
        done = {each.task for each in read_explanations(folder) if each.system == design.system}
        model = RunModel(own[design.running[0].task].setup, None, loading)
        options = HandOffOptions(limit=EXPLAINED[design.size])
        tracing = TraceOptions(samples=TRACE_SAMPLES[design.size])
        for task in _FROM_WEIGHTS if model.has_weights else _FROM_REPLIES:
            if task in own and task not in done:
                try:
                    made = explain_worst(own[task], model, options, tracing)
                except InputError as error:
                    message = f"The findings of {task} were not explained. {error}"
                    notices.append(Notice(code="not_explained", message=message))
                else:
                    save_explanations(writer, made)
    return notices
