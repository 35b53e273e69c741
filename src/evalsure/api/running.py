"""Running tasks on a model, and reporting on the result."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.options import AnalysisOptions, IntervalOptions
from evalsure.analysis.scored import ScoredEvaluation, read
from evalsure.analysis.stopping import level_of
from evalsure.api.card import CardOptions, check_card, write_card
from evalsure.api.claiming import Claims, MarginOptions
from evalsure.api.grid import Grid, SeveralTasks
from evalsure.api.lineup import LINEUP, Lineup, compared, corrected, lineup_of
from evalsure.api.per_task import PER_TASK, Found, Named, assigned, find_tasks
from evalsure.api.reporting import Report
from evalsure.api.sources import DeployedOptions, deployed_in
from evalsure.api.systems import (
    Chosen,
    ModelLike as ModelLike,
    PromptOptions,
    Wanted,
    name_apart,
    roles_for,
    systems_in,
)
from evalsure.core.errors import InputError, RunStopped
from evalsure.core.evaluation import Evaluation, Notice, Reporting
from evalsure.core.judges import JUDGE, JudgeOptions
from evalsure.core.model import REFERENCE, ModelOptions
from evalsure.core.record import Options, Record
from evalsure.core.registry import READERS, TASK_PREFIXES, TASKS
from evalsure.core.selection import Grouping, Selection
from evalsure.core.task import Task, TaskTemplate
from evalsure.core.wording import counted
from evalsure.files.spool import read_once
from evalsure.models.configured import prompt_of
from evalsure.models.keys import KeyOptions
from evalsure.models.ray import ClusterOptions
from evalsure.reports.blocks import visible
from evalsure.reports.terminal import progress_bars
from evalsure.runs.database import open_run
from evalsure.runs.folder import REPORT_NAME, began_on_first_items
from evalsure.runs.history import History
from evalsure.runs.limits import LimitOptions, Limits
from evalsure.runs.origin import Origin, origin_key, origin_of
from evalsure.runs.roles import ModelRoles
from evalsure.runs.scheduler import run_blocking
from evalsure.runs.session import Inherit, Progress, Session
from evalsure.runs.settings import RunSettings
from evalsure.runs.together import run_together
from evalsure.tasks.catalogue import (
    TaskLike,
    declared_options,
    find_task,
    options_of,
    with_plugin_noted,
)
from evalsure.tasks.conversation import USER, UserOptions
from evalsure.tasks.judged import judge_config_in
from evalsure.tasks.options import CheckOptions, ReferenceOptions, TaskOptions

_OPTIONS = (
    *(RunSettings, TaskOptions, ModelOptions, ClusterOptions),
    *(IntervalOptions, Grouping, DeployedOptions, KeyOptions, MarginOptions, LimitOptions),
    *(PromptOptions, CardOptions),
)

# The report of what was done, and what stopped the run early, if anything did.
Ended = tuple[Report, RunStopped | KeyboardInterrupt | None]


class Builder(NamedTuple):
    """What makes a task of a `TaskTemplate`."""

    options: type[Record]  # the flags that it reads
    serves: str  # what those are for, in words
    models: Callable[[Options], Wanted]  # those that it needs beside the target
    build: Callable[[Any, Options, ModelRoles], Task]


class Part(NamedTuple):
    """What one session of a command runs."""

    tasks: Sequence[Task]
    roles: ModelRoles
    settings: RunSettings
    inherit: Inherit = History.applied
    own_settings: Mapping[str, RunSettings] = {}  # by a task's name
    origin: Origin | None = None


def run(
    task: TaskLike | Sequence[TaskLike],
    model: ModelLike | Sequence[ModelLike],
    *,
    progress: bool = True,
    **options: Any,
) -> Report:
    """Run or resume one task or several, on one system or several, and write the run's report.

    `options` are the flags of `evalsure run`, with underscores: `limit=100`, `base_url=...`.
    Those that take TASK=VALUE take a dict: `shots={"gsm8k": 8}`.
    Raises `InputError` for bad input, and `RunStopped` if the run ends early but can resume.
    """
    report, stop = run_until_stopped(task, model, options, progress=progress)
    if stop:
        raise stop
    return report


def run_until_stopped(
    task: TaskLike | Sequence[TaskLike],
    model: ModelLike | Sequence[ModelLike],
    options: Mapping[str, Any],
    *,
    progress: bool,
    command: str | None = None,
) -> Ended:
    named, shared = assigned(_listed(task), options)
    given = _as_begun(named, shared, command)
    if card := given.pick(CardOptions).card:
        check_card(card)
    systems = systems_in(_listed(model), given)
    invocation = Invocation(given, progress, command, several=len(systems) > 1)
    with read_once():
        found = find_tasks(named, given)
        parts = [_with_origin(prepared(found, each), task, each, options) for each in systems]
    name_apart([each.roles for each in parts])
    report, stop = invocation.run(parts)
    if card and not stop:
        _write_card(report, card)
    return report, stop


def _with_origin(part: Part, task: object, system: Chosen, options: Mapping[str, Any]) -> Part:
    own = system.given.beyond(PromptOptions) | {name: options.get(name) for name in PER_TASK}
    prompt = prompt_of(part.roles.target)
    return part._replace(origin=origin_of(_listed(task), system.model, prompt, own))


def _write_card(report: Report, card: Path) -> None:
    try:
        write_card(report, card)
    except InputError as error:
        again = f"The results are stored: `evalsure report {report.source} --card FILE` writes it."
        raise InputError(f"{error} {again}") from None


class Invocation:
    """Plays its parts into one folder, and reports on them together."""

    def __init__(self, given: Options, progress: bool, line: str | None, *, several: bool) -> None:
        self._given, self._progress, self._line = given, progress, line
        self._settings = settings = given.pick(RunSettings)
        self._analysis = AnalysisOptions(**dict(given.pick(IntervalOptions)))
        self._file = READERS.load("claims")(settings.claims) if settings.claims else None
        # Among several systems, a margin needs no other baseline than the first of them.
        flags = given.beyond()
        self._own_margin = several and not (flags.get("baseline") or flags.get("baseline_system"))
        self._margin = MarginOptions() if self._own_margin else given.pick(MarginOptions)
        self._deployed, self._by = deployed_in(given), given.pick(Grouping).by

    def run(self, parts: Sequence[Part], ending: str = "") -> Ended:
        """`ending` is added to the folder's name."""
        given, settings = self._given, self._settings
        names = [(part.roles.system, task.name) for part in parts for task in part.tasks]
        subsets = (each.subset for part in parts for each in part.own_settings.values())
        lineup = lineup_of(names, given, subsets, with_margin=self._own_margin)
        systems = len({system for system, _ in names})
        # Any system may be judged at the strictest level, so each must stop only once it meets it.
        level = level_of(1 / systems, self._analysis.confidence)
        margin = lineup.comparing.margin if lineup else None
        claims = Claims(settings, self._margin, self._file, level, len(names) // systems, margin)
        limits = None
        if given.any_of(LimitOptions):
            limits = Limits(given.pick(LimitOptions), settings.prices)
        stop: RunStopped | KeyboardInterrupt | None = None
        with progress_bars(shown=self._progress and "person" not in parts[0].roles.others) as bars:
            sessions = [self._session(part, bars, claims, limits, lineup) for part in parts]
            try:
                run_blocking(run_together(sessions, ending))
            except (RunStopped, KeyboardInterrupt) as error:
                if sessions[0].folder is None:
                    raise
                stop = error
        return self._report(sessions, claims, lineup, stop), stop

    def _session(
        self,
        part: Part,
        bars: Callable[[str, int], Progress],
        claims: Claims,
        limits: Limits | None,
        lineup: Lineup | None,
    ) -> Session:
        whose = f" ({part.roles.system})" if lineup else ""
        notes = {LINEUP: lineup.model_dump_json()} if lineup else {}
        for task in part.tasks:
            if part.origin and not (task._check or task._attack_config):
                notes[origin_key(part.roles.system, task.name)] = part.origin.model_dump_json()
        return Session(
            tasks=part.tasks,
            roles=part.roles,
            settings=part.settings,
            progress=lambda task, trials: bars(task + whose, trials),
            announce=announcer(shown=self._progress),
            aim=claims.aim,
            command=self._line,
            claims_hash=self._file.sha256 if self._file else None,
            reporting=Reporting(by=self._by, **dict(self._given.pick(IntervalOptions))),
            limits=limits,
            notes=notes,
            inherit=part.inherit,
            own_settings=part.own_settings,
        )

    def _report(
        self,
        sessions: Sequence[Session],
        claims: Claims,
        lineup: Lineup | None,
        stop: BaseException | None,
    ) -> Report:
        """The folder's page covers all that it holds; the result, only the tasks just run."""
        folder, analysis = sessions[0].folder, self._analysis
        assert folder is not None
        notices = [each for session in sessions for each in session.notices]
        stored = {each.setup.name: each for each in open_run(folder)}
        begun = [(s.roles.system, task.name) for s in sessions if s.folder for task in s.tasks]
        own = {name: self._grouped(stored.pop(name), notices) for name in begun}
        runs = [scored for scored, _ in own.values()]
        ran = corrected(runs, analysis, lambda run, at: analyse(run, at, by=own[run.setup.name][1]))
        judged = claims.judged(folder, runs, analysis)
        others = [analyse(read(each, Selection()), analysis) for each in stored.values()]
        kind = SeveralTasks if len(runs) > 1 else Report
        made: Callable[..., Report] = partial(kind, deployed=self._deployed, judged=judged)
        if lineup:
            made = partial(Grid, compared(lineup, runs, judged), deployed=self._deployed)
        try:
            made(folder, [*ran, *others], notices).save(folder / REPORT_NAME)
        except InputError as error:  # the results are stored, and must still be shown
            notices.append(Notice(code="no_report_file", message=str(error)))
        notices += [stop_notice(stop, folder)] if stop else retry_notices(ran, folder)
        return made(folder, ran, notices)

    def _grouped(
        self, evaluation: Evaluation, notices: list[Notice]
    ) -> tuple[ScoredEvaluation, str | None]:
        try:
            return read(evaluation, Selection(by=self._by)), self._by
        except InputError as error:  # a mistyped --by must not cost a finished run its report
            if self._by is None:
                raise
            notices.append(Notice(code="unknown_group", message=str(error)))
            return read(evaluation, Selection()), None


def _as_begun(tasks: list[Named], options: Mapping[str, Any], command: str | None) -> Options:
    """A check may pick its items before the run is opened, so must be told how it had."""
    given = Options("run", options)
    for check in (each for each in tasks if issubclass(options_of(each.source), CheckOptions)):
        settings = check.given(given).pick(RunSettings)
        open_ = settings.limit and settings.shuffle is None and not settings.fresh
        if open_ and began_on_first_items(str(check.source), settings, command):
            return Options("run", {**options, "shuffle": False})
    return given


def announcer(*, shown: bool) -> Callable[[str], None]:
    return lambda text: print(visible(text), file=sys.stderr, flush=True) if shown else None


def stop_notice(stop: BaseException, folder: Path) -> Notice:
    """The error is told too where the run is kept."""
    cause = str(stop) or "Interrupted."
    message = f"{cause} Finished calls are kept in {folder}; the same command resumes."
    if isinstance(stop, RunStopped):
        stop.args, stop.folder = (message,), folder
    return Notice(code="stopped", message=message)


def retry_notices(findings: Sequence[Findings], folder: Path) -> list[Notice]:
    if not (retryable := sum(map(_retryable, findings))):
        return []
    failed = counted(retryable, "failed trial")
    message = f"To retry only the {failed}, run again with --reuse --out {folder}."
    return [Notice(code="retry_failed", message=message)]


def _retryable(found: Findings) -> int:
    """A campaign outlives a failed call, so its trial is left unscored and not failed."""
    if not (found.setup.engagement and found.counts.ungraded):
        return found.retryable
    return sum(any(not call.reply for call in trial.calls) for trial in found.trials())


def prepared(found: Sequence[Found], system: Chosen) -> Part:
    model, given, prompt = system
    tasks = [each.task for each in found]
    builders = {each.name: _builder(each) for each in tasks if isinstance(each, TaskTemplate)}
    records = [options_of(each.named.source) for each in found]
    built = [each.options for each in builders.values()]
    _refuse_unused(given, [*_OPTIONS, *records, *built])
    for (named, _), record in zip(found, records, strict=True):
        for name in Options("run", named.own).beyond(*_OPTIONS, record):
            flag = name.replace("_", "-")
            raise InputError(f"{named.source} has no use for --{flag}. Leave it out for that task.")
    wanted = {role: m for each in builders.values() for role, m in each.models(given).items()}
    if any(isinstance(each, Task) and each._has_reference for each in tasks):
        wanted[REFERENCE] = (given.pick(ReferenceOptions).reference, None)
    roles = roles_for(model, given, wanted | judge_for(tasks, given) | _user(tasks, given), prompt)
    ready, settings = [], {}
    for (named, task), record in zip(found, records, strict=True):
        own = named.given(given)
        task = task if isinstance(task, Task) else builders[task.name].build(task, own, roles)
        ready.append(with_plugin_noted(task, named.source, own.pick(record)))
        settings[task.name] = own.pick(RunSettings)
    return Part(ready, roles, given.pick(RunSettings), own_settings=settings)


def _builder(template: TaskTemplate) -> Builder:
    builder: Builder = resolve_name(template._builder)
    return builder


def _refuse_unused(given: Options, records: Sequence[type[Record]]) -> None:
    """Every feature is loaded only to say whose flag it is that none of these tasks reads."""
    if not (unused := given.beyond(*records)):
        return
    owners = dict(_owners())
    given.allow(*records, *owners.values())
    for name, value in unused.items():
        fields = {owner: record.model_fields.get(name) for owner, record in owners.items()}
        whose = [
            owner
            for owner, field in fields.items()
            if field and value not in (None, [], field.default)
        ]
        if whose:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} is for {' or '.join(whose)}. Leave it out.")


def _owners() -> Iterator[tuple[str, type[Record]]]:
    for name in (*TASKS.built_in, *(f"{prefix}:NAME" for prefix in TASK_PREFIXES)):
        if record := declared_options(name):
            yield name, record
        elif isinstance(found := find_task(name, TaskOptions()), TaskTemplate):
            yield _builder(found).serves, _builder(found).options


def judge_for(tasks: Sequence[Task | TaskTemplate], given: Options) -> Wanted:
    found = [*filter(None, (judge_config_in(each) for each in tasks if isinstance(each, Task)))]
    if not found and given.any_of(JudgeOptions):
        flag = min(given.pick(JudgeOptions).model_fields_set).replace("_", "-")
        raise InputError(f"--{flag} is for the judge scorer. Add --scorer judge, or leave it out.")
    named = [(each.model, each.url) for each in found if each.model is not None]
    if any(each != named[0] for each in named):
        raise InputError("The tasks name different judges. Run them one by one.")
    return {JUDGE: named[0]} if named else {}


def _user(tasks: Sequence[Task | TaskTemplate], given: Options) -> Wanted:
    options = given.pick(UserOptions)
    simulating = [each.name for each in tasks if isinstance(each, Task) and each._simulates_user]
    if simulating and options.user_model is None:
        raise InputError(
            f'{simulating[0]}: a "user_goal" needs a model to play the user. Add --user-model.'
        )
    if not simulating and options.model_fields_set:
        flag = min(options.model_fields_set).replace("_", "-")
        raise InputError(f'--{flag} is for items with a "user_goal". Add one, or leave it out.')
    return {USER: (options.user_model, options.user_url)} if simulating else {}


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]
