"""Grading replies that exist already, in a table or a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.premises import INCOMPLETE, exported_setup, premises_of
from evalsure.analysis.scored import read
from evalsure.api.claiming import MarginOptions
from evalsure.api.reporting import Report
from evalsure.api.running import Ended, Invocation, Part, judge_for
from evalsure.api.sources import DeployedOptions, open_source
from evalsure.api.systems import roles_for
from evalsure.core.calls import Generate, Reply, as_messages
from evalsure.core.errors import InputError, suggestion
from evalsure.core.evaluation import LOG, Evaluation, Setup
from evalsure.core.judges import JUDGE, JudgeOptions
from evalsure.core.model import model_fingerprint
from evalsure.core.premises import Premise, subset_waiver
from evalsure.core.record import Options, Record, digest
from evalsure.core.registry import SCORERS
from evalsure.core.selection import Grouping, Selection
from evalsure.core.task import Task
from evalsure.core.trial import Call, Output, Trial
from evalsure.files.documents import Lines, place_of, read_yaml_with_lines
from evalsure.files.rows import Table
from evalsure.files.spool import read_once
from evalsure.files.table import read_table
from evalsure.importers.logs import read_log
from evalsure.importers.replies import NAMES, ROLES, Log, read_logs
from evalsure.importers.selecting import select
from evalsure.runs.changes import TEST_CHANGED
from evalsure.runs.database import run_folder
from evalsure.runs.folder import SCORED, Past
from evalsure.runs.limits import LimitOptions
from evalsure.runs.recorded import RecordedSystem, Recording, as_traffic
from evalsure.runs.rescoring import AfterLog, AfterRun, past_of
from evalsure.runs.session import Inherit
from evalsure.runs.settings import RunSettings
from evalsure.tasks.columns import KNOWN_NAMES, assign_roles
from evalsure.tasks.declared import Spec, parse_spec, task_on, task_over
from evalsure.tasks.options import TaskOptions

_SAMPLING = ("temperature", "top_p", "max_tokens", "stop")
_FOR_RUN = (*_SAMPLING, "samples", "pass_at", "chat", "defence")
_OF_THE_SCORING = {
    *("name", "version", "protocol", "scorers", "reading_rules", JUDGE, "against"),
    *("items", "items_hash", "available"),
}
_OF_A_SPLIT = ("test_split_reused", "use_not_logged")
_JUDGED_AT_ONCE = 16


class ScoreOptions(Record):
    task: str | Path | None = None  # a YAML file, or else a task of the source
    system: str | None = None
    scorer: tuple[Any, ...] = ()
    concurrency: int | None = Field(default=None, ge=1, le=4096)
    judge_key_env: str | None = None


_OPTIONS = (
    *(ScoreOptions, RunSettings, JudgeOptions, MarginOptions, LimitOptions),
    *(IntervalOptions, Grouping, DeployedOptions),
)


def score(source: str | Path, *, progress: bool = True, **options: Any) -> Report:
    """Grade the replies in a table, a run or a log, and write a run of its own.

    `options` are the flags of `evalsure score`, with underscores. The system is never called.
    Raises `InputError` for bad input, and `RunStopped` if the run ends early but can resume.
    """
    report, stop = score_until_stopped(source, options, progress=progress)
    if stop:
        raise stop
    return report


def score_until_stopped(
    source: str | Path, options: Mapping[str, Any], *, progress: bool, command: str | None = None
) -> Ended:
    given = Options("score", options, *_OPTIONS)
    for name in (name for name in _FOR_RUN if options.get(name) is not None):
        raise InputError(f'score: "{name}" is an option of run. Leave it out.')
    path = run_folder(Path(source))
    if (out := given.pick(RunSettings).out) and out.resolve() == path.resolve():
        raise InputError(f"--out names the source, {path}, which is never changed. Give another.")
    with read_once():
        parts = _Scoring(path, given).parts()
    several = len({each.roles.system for each in parts}) > 1
    if several and given.pick(RunSettings).prices:
        raise InputError(
            "--price-input cannot be meant for all of these systems. Pick one with --system, or "
            'give the log a column "cost".'
        )
    return Invocation(given, progress, command, several=several).run(parts, SCORED)


@dataclass(frozen=True)
class _TaskFile:
    path: Path  # the source's own, if there is no file
    spec: Spec = field(default_factory=Spec)
    lines: Lines = field(default_factory=dict)
    columns: Mapping[str, str | None] = field(default_factory=dict)  # those about replies


def _task_file(path: Path, source: Path) -> _TaskFile:
    document, lines = read_yaml_with_lines(path)
    own = {}
    if isinstance(document, dict) and isinstance(columns := document.get("columns"), dict):
        own = {role: columns[role] for role in ROLES if role in columns}
        # A null for the context is about the prompt too.
        others = {k: v for k, v in columns.items() if k not in own or (k, v) == ("context", None)}
        document = {**document, "columns": others}
    for role in (role for role, name in own.items() if not isinstance(name, str | None)):
        raise InputError(f"{place_of(path, lines, 'columns', role)}: name one column.")
    spec = parse_spec(document, path, lines)
    data = spec.data and (path.parent / Path(spec.data).expanduser()).resolve()
    if spec.items is not None or data not in (None, source.resolve()):
        raise InputError(
            f"{place_of(path, lines, 'data' if data else 'items')}: score takes its items from "
            f"{source.name}, so these would go unused. Remove them, and put each row's target and "
            "checks beside its reply. To grade a run by edited items, use run with --reuse."
        )
    return _TaskFile(path, spec, lines, own)


class _Scoring:
    def __init__(self, source: Path, given: Options) -> None:
        self._source, self._given = source, given
        self._asked, self._settings = given.pick(ScoreOptions), given.pick(RunSettings)
        named = self._asked.task
        is_file = str(named).lower().endswith((".yaml", ".yml"))
        self._file = _task_file(Path(str(named)), source) if is_file else _TaskFile(source)
        self._systems: list[str] = []  # all that the source has, once it is read
        self._task = None if is_file or named is None else str(named)

    def parts(self) -> list[Part]:
        source, selection = self._source, Selection(system=self._asked.system, task=self._task)
        if not source.is_file():
            return self._of_evaluations(open_source(source, selection))
        if found := read_log(source):
            return self._of_evaluations(select(found, selection, str(source)))
        if self._task:
            raise InputError(
                f'--task: "{self._task}" is no YAML file. Name one that ends in .yaml.'
            )
        return [*map(self._of_log, self._logs())]

    def _logs(self) -> list[Log]:
        file, wanted = self._file, self._asked.system
        named = [name for name in file.spec.columns.values() if isinstance(name, str)]
        named += filter(None, [self._given.pick(JudgeOptions).against or file.spec.against])
        own = filter(None, file.columns.values())
        table = read_table(self._source, expect=[*KNOWN_NAMES, *NAMES, *named, *own])
        logs = read_logs(table, file.columns, [*map(table.column, named)])
        self._systems = names = [each.system for each in logs]
        if wanted is not None and wanted not in names:
            hint = suggestion(wanted, names)
            raise InputError(f'--system: {self._source.name} has no system "{wanted}". {hint}')
        return [each for each in logs if wanted in (None, each.system)]

    def _of_log(self, log: Log) -> Part:
        file, options = self._file, self._given.pick(TaskOptions)
        spec = _with_context_settled(file.spec, log.questions, options.against or file.spec.against)
        task = task_on(log.questions, file.path, spec, file.lines, options)
        task = _form_for(task, ranked=False)
        recording = Recording(_trials(task, log))
        version = f"replies {recording.hash}"  # so that another draw from them is another attempt
        fingerprint = model_fingerprint(LOG, log.system, model_version=version)
        system = RecordedSystem(log.system, fingerprint, {})
        return self._part(
            task, recording, system, self._settings, AfterLog(recording, self._systems, log.date)
        )

    def _of_evaluations(self, evaluations: Sequence[Evaluation]) -> list[Part]:
        self._systems = [each.setup.system for each in evaluations]
        recorded = [(each, self._recording(each)) for each in evaluations]

        def version(system: str) -> str:
            """One for all of its tasks, or each would seem to be of an older version."""
            return digest([own.hash for each, own in recorded if each.setup.system == system])

        return [self._of_evaluation(e, own, version(e.setup.system)) for e, own in recorded]

    def _recording(self, evaluation: Evaluation) -> Recording:
        """A log that was cut short may not even have the questions that it never asked."""
        self._refuse_unscorable(evaluation)
        size = evaluation.setup.size
        known = (
            each for each in evaluation.trials() if each.status != "pending" or each.item.input
        )
        return Recording(known, size.samples if size else 1)

    def _of_evaluation(self, evaluation: Evaluation, recording: Recording, version: str) -> Part:
        setup, file = evaluation.setup, self._file
        origin = past_of(evaluation, self._source) if setup.size else None
        samples = setup.size.samples if setup.size else 1
        options = _with_judging_of(setup, self._given.pick(TaskOptions), file.spec)
        named = options.scorer or file.spec.scorer or file.spec.scorers
        made = Task(name=setup.task, items=recording.items, scorers=named or _scorers_of(setup))
        ranked = any(each.output and each.output.logprobs for each in evaluation.trials())
        task = _form_for(task_over(made, file.path, file.spec, file.lines, options), ranked=ranked)
        task = _as_run(task, evaluation, origin, recording.hash)
        recording = recording.of(task.iter_items())
        model = setup.fingerprint.get("model") if origin else None
        logged = model_fingerprint(LOG, setup.system, model_version=f"replies {version}")
        system = RecordedSystem(
            setup.system, model or logged, setup.fingerprint.get("observed", {})
        )
        asked = setup.fingerprint.get("settings", {}) if origin else {}
        kept: dict[str, Any] = {name: asked[name] for name in _SAMPLING if name in asked}
        settings = RunSettings(
            **dict(self._settings) | kept | {"samples": samples, "pass_at": setup.pass_at}
        )
        after = recording, self._systems
        inherit = AfterRun(origin, *after) if origin else AfterLog(*after, setup.date)
        return self._part(task, recording, system, settings, inherit)

    def _refuse_unscorable(self, evaluation: Evaluation) -> None:
        setup, settings, source = evaluation.setup, self._settings, self._source
        if setup.supplement or setup.engagement:
            raise InputError(
                f"{source}: {setup.task} is scored as it is played, and not from its replies. "
                "Pick another task with --task NAME."
            )
        if not any(each.output for each in evaluation.trials()):
            raise InputError(f"{source} holds no reply on {setup.task}. Name a source that does.")
        if setup.until_decided and (settings.limit or settings.until_decided):
            raise InputError(
                f"{source} stopped by its own rule, so all of it is graded. Leave out --limit and "
                "--until-decided."
            )
        ran = {each.waiver for each in setup.premises}
        if settings.subset and subset_waiver(settings.subset) not in ran:
            raise InputError(
                f"--subset: {source} is not a run of exactly {', '.join(settings.subset)}. Name "
                "the subsets that it ran, or see each group's results with --by."
            )

    def _part(
        self,
        task: Task,
        recording: Recording,
        system: RecordedSystem,
        settings: RunSettings,
        inherit: Inherit,
    ) -> Part:
        task = replace(task, items=recording.items, play=recording, text_tools=False)
        judge = judge_for([task], self._given)
        system.concurrency = self._asked.concurrency or (_JUDGED_AT_ONCE if judge else 1)
        keys = Options("score", {"judge_key_env": self._asked.judge_key_env})
        return Part([task], roles_for(system, keys, judge), settings, inherit)


def _with_context_settled(spec: Spec, table: Table, against: str | None) -> Spec:
    """Nothing is sent, so a log's long columns of unknown use need no decision."""
    if spec.prompt or "context" in spec.columns:
        return spec
    named = {role: name for role, name in spec.columns.items() if role in KNOWN_NAMES}
    context = assign_roles(table, named, None, [table.column(against)] if against else []).context
    return spec.model_copy(update={"columns": {**spec.columns, "context": context or None}})


def _form_for(task: Task, *, ranked: bool) -> Task:
    """The one whose scorers read such replies: likelihoods, or else text."""
    form: Task | None = task
    while form and ("likelihood" in form.needs) != ranked:
        form = form.fallback
    if form is None:
        held = "log-likelihoods" if ranked else "text"
        raise InputError(f"{task.name}: the replies are {held}, which these scorers cannot read.")
    return replace(form, needs=(), fallback=None)


def _trials(task: Task, log: Log) -> Iterator[Trial]:
    """The items are the rows in their order, less any that --subset leaves out."""
    rows = zip(log.questions, log.replies(), strict=True)
    for item in as_traffic(task.iter_items):
        reply = next(reply for row, reply in rows if row.place == item.origin)
        request = Generate(prompt=as_messages(item.input))
        if isinstance(reply, Reply):
            call = Call(role="target", request=request, reply=reply)
            yield Trial(item=item, calls=(call,), output=Output.of(reply))
        else:
            yield Trial(item=item, status="failed", failure=reply)


def _scorers_of(setup: Setup) -> Sequence[str]:
    """A run's own, apart from those that its items' checks bring."""
    names = setup.fingerprint.get("task", {}).get("scorers") if setup.size else None
    pairs = zip(setup.measures, names if isinstance(names, list) else (), strict=False)
    own = {m.name: str(name) for m, name in pairs if not (m.all_checks or m.only_with == m.name)}
    for name in (name for m, name in own.items() if m in setup.own_measures or name not in SCORERS):
        raise InputError(
            f'{setup.task} was scored by "{name}", whose code a run does not hold. Name the '
            "scorers to use with --scorer, such as py:FILE:FUNCTION."
        )
    return [*own.values()]


def _with_judging_of(setup: Setup, options: TaskOptions, spec: Spec) -> TaskOptions:
    """Unless another is given, the judge scorer keeps the rubric that it had."""
    facts, procedure = setup.fingerprint.get("task", {}), setup.judge and setup.judge.procedure
    stated = options.scorer or spec.scorer or spec.scorers or options.rubric or spec.rubric
    if stated or not (procedure and JUDGE in _scorers_of(setup)):
        return options
    rubric = "faithfulness" if procedure.kind == "context" else procedure.rubric
    return options.model_copy(update={"rubric": rubric, "against": facts.get("against")})


def _as_run(task: Task, evaluation: Evaluation, origin: Past | None, replies: str) -> Task:
    """The task as its source had it, apart from its scorers and checks."""
    setup = evaluation.setup
    facts = setup.fingerprint.get("task", {}) if origin else {}
    details = {key: each for key, each in facts.items() if key not in _OF_THE_SCORING}
    return replace(
        task,
        version=str(facts.get("version", task.version)),
        protocol=setup.protocol or str(facts.get("protocol", task.protocol)),
        # Its recipe is then never its source's, whose folder would be taken for its own.
        details={**details, "replies": digest(replies, setup.system, facts.get("replies"))},
        published=setup.published,
        population=setup.population,
        max_cluster_size=setup.max_cluster_size,
        premises=[*_premises_of(evaluation, origin)],
        _parts=origin.memo.parts if origin and origin.memo else {},
    )


def _premises_of(evaluation: Evaluation, origin: Past | None) -> Iterator[Premise]:
    remembered = origin is not None and origin.folder.is_dir()
    premises = exported_setup(evaluation).premises
    unasked = [each.item for each in evaluation.trials() if each.status == "pending"]
    if unasked or any(each.code == INCOMPLETE for each in premises):
        yield Premise(
            code=INCOMPLETE,
            cause="The run that gave these replies is unfinished.",
            fix="Finish it, and score it again.",
            blocks="support" if all(each.input for each in unasked) else "both",
        )
    for each in (each for each in premises if each.code != INCOMPLETE):
        if each.code == TEST_CHANGED:
            if not remembered:  # or else it is found anew, for these scorers
                yield each.model_copy(update={"measures": ()})
        elif origin or not each.measures:  # another tool's scores are not used
            yield each
    if evaluation.setup.dataset:
        found = premises_of(read(evaluation, Selection()))
        yield from (each for each in found if each.code in _OF_A_SPLIT)
