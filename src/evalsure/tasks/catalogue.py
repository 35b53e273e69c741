"""From what the user names to a task."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name

from evalsure.core.errors import InputError, suggestion
from evalsure.core.task import ScorerLike, Task
from evalsure.datasets.benchmark import is_version
from evalsure.files.documents import read_yaml_with_lines
from evalsure.security.declared import yaml_scenario
from evalsure.security.scenario import Scenario
from evalsure.tasks.declared import table_task, yaml_task
from evalsure.tasks.frozen import frozen_task
from evalsure.tasks.judged import with_judge
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.scripted import completed, task_in_file

_BENCHMARKS = ("mmlu", "hellaswag", "arc", "truthfulqa", "lambada", "gsm8k", "squad", "humaneval")
# Each module has `build(options) -> Task`, and is imported only when it is asked for.
BUILT_IN = {
    "fresh": "evalsure.benchmarks.fresh:build",
    "fresh_choices": "evalsure.benchmarks.fresh:build_choices",
    "consistency": "evalsure.checks.knowledge.task:consistency",
    "boundary": "evalsure.checks.knowledge.task:boundary",
    "suppression": "evalsure.checks.suppression.task:build",
    "judging": "evalsure.agreement.task:build",
    "calibration": "evalsure.checks.calibration.task:build",
    "sensitivity": "evalsure.checks.sensitivity.task:build",
    "contamination": "evalsure.checks.contamination.task:build",
    "privacy": "evalsure.checks.privacy.task:build",
    "refusals": "evalsure.checks.refusals.task:build",
    **{name: f"evalsure.benchmarks.{name}:build" for name in _BENCHMARKS},
}
CHECKS = ("contamination", "sensitivity", "calibration")  # of another task
SCENARIOS = ("leak", "injection", "agent")


def find_task(source: str | Path | Task | Scenario, options: TaskOptions) -> Task | Scenario:
    """A scenario becomes a task once its attackers are chosen."""
    found = _named(source, options)
    return with_judge(found, options) if isinstance(found, Task) else found


def _named(source: str | Path | Task | Scenario, options: TaskOptions) -> Task | Scenario:
    if isinstance(source, Scenario):
        return source
    if isinstance(source, str) and source in SCENARIOS:
        from evalsure.security.declared import built_in_scenario

        return built_in_scenario(source)
    if isinstance(source, str) and source in BUILT_IN:
        task: Task = resolve_name(BUILT_IN[source])(options)
        task = _with_dataset(task, options) if source in CHECKS else task
        own = source in (*CHECKS, "refusals")  # these apply --scorer themselves
        return _with_scorers(task, options.scorer) if options.scorer and not own else task
    if not isinstance(source, str | Path | Task):
        raise InputError(
            f"A task is a built-in name, a file or an evalsure.Task, not {type(source).__name__}."
        )
    if isinstance(source, str) and source.isidentifier() and not Path(source).exists():
        hint = suggestion(source, [*BUILT_IN, *SCENARIOS])
        raise InputError(f'"{source}" is neither a file nor a built-in task. {hint}')
    return load_task(source if isinstance(source, Task) else Path(source), options)


def _with_dataset(check: Task, options: TaskOptions) -> Task:
    """A check of a frozen benchmark uses its split as any run does."""
    named = None if check._dataset else options.of or options.data
    if not isinstance(named, str | Path) or named in BUILT_IN or not Path(named).is_dir():
        return check
    from evalsure.tasks.frozen import dataset_of

    fallback = check.fallback and _with_dataset(check.fallback, options)
    return replace(check, _dataset=dataset_of(Path(named), options.split), fallback=fallback)


def _with_scorers(task: Task, scorers: Sequence[ScorerLike]) -> Task:
    """Keep the forms of the task whose output the scorers can read."""
    usable: list[Task] = []
    form: Task | None = task
    while form:
        ranked = "likelihood" in form.needs
        if all(s in ("choice", "choice_norm") if ranked else s != "choice_norm" for s in scorers):
            usable.append(form)
        form = form.fallback
    if not usable:
        raise InputError(f"{task.name} cannot be graded by these scorers. Leave out --scorer.")
    for each in reversed(usable):
        form = replace(each, scorers=scorers, fallback=form)
    assert form is not None
    return form


def subject_of(options: TaskOptions) -> Task:
    """What `--of` names, or else the table in `--data`, or else `fresh`."""
    source: str | Path | Task
    if options.of is None and options.data:
        source, rest = options.data, options.model_copy(update={"data": None})
    else:
        source, rest = options.of or "fresh", options.model_copy(update={"of": None})
    found = None if source in CHECKS else find_task(source, rest)
    if not isinstance(found, Task):
        raise InputError(f"--of {source}: name a benchmark or a table of questions, such as mmlu.")
    return found


def load_task(source: Path | Task, options: TaskOptions) -> Task | Scenario:
    """A task that is ready to run: it and each of its fallbacks has `play` and `scorers`.

    Every item is read and checked here, so that bad input never costs a model call.
    """
    if isinstance(source, Task):
        return completed(source, options)
    if source.is_dir() or is_version(source):
        return frozen_task(source, options)
    match source.suffix.lower():
        case ".py":
            found = task_in_file(source)
            return completed(found, options, source.parent) if isinstance(found, Task) else found
        case ".yaml" | ".yml":
            document, lines = read_yaml_with_lines(source)
            if isinstance(document, dict) and document.keys() & {"scenario", "threat"}:
                return yaml_scenario(source, document, lines)
            return yaml_task(source, document, lines, options)
    if options.data:
        raise InputError(
            f"{source.name} is itself the data, so --data has no use. Name one of the two files."
        )
    return table_task(source, options)
