"""Turning the scenarios of a run into tasks."""

from collections.abc import Iterator
from pathlib import Path

from evalsure.api.sources import open_source
from evalsure.core.errors import InputError, suggestion
from evalsure.core.options import Options
from evalsure.core.task import Task
from evalsure.core.trial import Trial
from evalsure.runs.cast import Cast
from evalsure.runs.settings import RunSettings
from evalsure.security.options import SCRIPTED, AttackOptions
from evalsure.security.scenario import Scenario
from evalsure.security.task import security_task
from evalsure.security.tools import toolbox
from evalsure.tasks.options import TaskOptions


def attack_task(scenario: Scenario, given: Options, cast: Cast) -> Task:
    attack, options = given.pick(AttackOptions), given.pick(TaskOptions)
    tools = toolbox(scenario.tools)
    for name in (name for defence in cast.defences for name in defence.tools):
        if tools and name not in tools:
            raise InputError(
                f'--defence allow_list: {scenario.name} has no tool "{name}". '
                f"{suggestion(name, tools)}"
            )
    if attack.replay:
        settings = given.pick(RunSettings)
        if settings.acceptable or settings.until_decided or options.limit or options.subset:
            raise InputError(
                "--replay repeats every attack that won, and certifies no rate. Leave out "
                "--acceptable, --until-decided, --limit and --subset."
            )
        recorded = _recorded(attack.replay, scenario.name)
        return security_task(scenario, options, attack, control=None, recorded=recorded)
    real = cast.others.get("control")
    control = real.name if real else SCRIPTED if attack.control_model == SCRIPTED else None
    return security_task(scenario, options, attack, control=control)


def _recorded(source: Path, scenario: str) -> Iterator[Trial]:
    held = open_source(source)
    names = (scenario, f"{scenario} replay")
    if not (own := [each for each in held if each.setup.engagement and each.setup.task in names]):
        tasks = ", ".join(dict.fromkeys(each.setup.task for each in held))
        raise InputError(
            f"--replay: {source} holds {tasks}, and no attack on {scenario}. Name a run of that "
            "scenario, or its export."
        )
    return (trial for each in own for trial in each.trials())
