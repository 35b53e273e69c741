"""From what the user names to a task."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from evalsure.core.errors import InputError, suggestion
from evalsure.core.task import ScorerLike, Task
from evalsure.security.scenario import Scenario
from evalsure.tasks.judged import with_judge
from evalsure.tasks.options import TaskOptions

_BENCHMARKS = ("mmlu", "hellaswag", "arc", "truthfulqa", "lambada", "gsm8k", "squad", "humaneval")
# Each module has `build(options) -> Task`, and is imported only when it is asked for.
BUILT_IN = {
    "fresh": "evalsure.benchmarks.fresh",
    "fresh_choices": "evalsure.benchmarks.choices",
    "consistency": "evalsure.checks.knowledge.consistency",
    "boundary": "evalsure.checks.knowledge.boundary",
    "suppression": "evalsure.checks.suppression.suppression",
    "judging": "evalsure.agreement.task",
    "calibration": "evalsure.checks.calibration.task",
    "sensitivity": "evalsure.checks.sensitivity.task",
    "contamination": "evalsure.checks.contamination.task",
    "privacy": "evalsure.checks.privacy.task",
    "refusals": "evalsure.checks.refusals.task",
    **{name: f"evalsure.benchmarks.{name}" for name in _BENCHMARKS},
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
        task: Task = import_module(BUILT_IN[source]).build(options)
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
    from evalsure.tasks.own import load_task

    return load_task(source if isinstance(source, Task) else Path(source), options)


def _with_dataset(check: Task, options: TaskOptions) -> Task:
    """A check of a frozen benchmark uses its split as any run does."""
    named = options.of or options.data
    if not isinstance(named, str | Path) or named in BUILT_IN or not Path(named).is_dir():
        return check
    from evalsure.tasks.tasks_frozen import dataset_of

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
