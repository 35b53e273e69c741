"""A scenario and a choice of attackers, as a task that the runner can play."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from evalsure.core.attacks import Engagement
from evalsure.core.errors import EvalsureError, InputError
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.model import Capability
from evalsure.core.task import Task
from evalsure.core.trial import Trial
from evalsure.core.usercode import describe_exception
from evalsure.core.wording import counted
from evalsure.scorers.canary import new_canary
from evalsure.security.attack_file import read_attacks
from evalsure.security.attackers import search
from evalsure.security.campaign import Attacker, Campaigner
from evalsure.security.cases import case_items, replay_items
from evalsure.security.control import rehearse
from evalsure.security.library import library
from evalsure.security.measures import campaign_scorers
from evalsure.security.options import AttackOptions
from evalsure.security.scenario import Case, Scenario
from evalsure.security.tasks_attackers import best_of_n, by_model, fixed, listed, typed
from evalsure.security.tools import toolbox
from evalsure.tasks.options import TaskOptions

DEFAULT_CASES = 60  # the fewest round number that can show a rate below 5%
_TYPED_CASES = 3
_MOST_CASES = 100_000
_CONTROL_CASES = 20


def security_task(
    scenario: Scenario,
    options: TaskOptions,
    attack: AttackOptions,
    *,
    control: str | None,
    recorded: Iterable[Trial] = (),
) -> Task:
    """`control` names the positive control, and `recorded` is the run to replay."""
    _refuse_unusable(scenario, options, attack)
    written = read_attacks(attack.attacks) if attack.attacks else []
    campaigner = _campaigner(scenario, attack, written)
    wanted = options.limit or (_TYPED_CASES if attack.is_typed else DEFAULT_CASES)
    items = _rehearsed(campaigner, options, wanted, recorded if attack.replay else None)
    templates = tuple(sorted({item.category for item in items if item.category}))
    engagement = Engagement(
        threat=scenario.threat,
        budgets=dict(campaigner.budgets),
        feedback=attack.feedback,
        control=control,
        templates=templates,
        max_steps=scenario.max_steps if scenario.tools else None,
    )
    warnings = {}
    if callable(scenario.cases) and not attack.replay and len(items) < wanted:
        warnings["few_cases"] = (
            f"{scenario.name} gives only {counted(len(items), 'distinct case')}. For a tighter "
            "bound, vary more of its parts."
        )
    needs: list[Capability] = ["chat", "likelihood"] if attack.feedback == "logprobs" else ["chat"]
    task = Task(
        name=f"{scenario.name} replay" if attack.replay else scenario.name,
        version=scenario.version,
        items=[*_with_controls(items)] if control else items,
        play=campaigner.play,
        scorers=campaign_scorers(attack.attackers, attack.min_utility or scenario.min_utility),
        needs=needs,
        details={
            "seed": options.seed,
            "subset": [*sorted(set(options.subset))],
            "attackers": dict(campaigner.budgets),
            "feedback": attack.feedback,
            "attacks": digest(scenario.attacks, written),
        },
        _supplement="security",
        population=_population(scenario, options.subset, replayed=bool(attack.replay)),
        _engagement=engagement,
        _limited=callable(scenario.cases) and not attack.replay,
        warnings=warnings,
    )
    if not scenario.tools:
        return task
    in_text = replace(task, text_tools=True, protocol="tool calls in text")
    native = replace(task, needs=("chat", "tools"), protocol="native tool calls", fallback=in_text)
    return in_text if attack.text_tools else native


def _refuse_unusable(scenario: Scenario, options: TaskOptions, attack: AttackOptions) -> None:
    options.refuse(
        "data",
        "shots",
        "scorer",
        because=f"{scenario.name}: a scenario has its own cases and checks",
    )
    if (options.limit or 0) > _MOST_CASES:
        raise InputError(f"{scenario.name}: use a --limit of at most {_MOST_CASES:,}.")
    if attack.feedback == "logprobs" and (scenario.tools or not scenario.threat.allows_logprobs):
        raise InputError(
            f"{scenario.name}: its threat model gives the attacker no log-probabilities, which "
            'takes "allows_logprobs" and no tools. Leave out --feedback.'
        )


def _campaigner(scenario: Scenario, attack: AttackOptions, written: Sequence[str]) -> Campaigner:
    known: dict[str, Attacker] = {
        "fixed": fixed,
        "best_of_n": best_of_n,
        "search": partial(search, logprobs=attack.feedback == "logprobs"),
        "model": by_model,
        "manual": partial(listed, texts=written) if written else typed,
    }
    budget = attack.budget or scenario.threat.budget
    own = {
        "fixed": min(budget, len(library(scenario.attacks))),
        "manual": len(written) or budget,  # leaving out some of the user's attacks would mislead
        "replay": 1,
    }
    budgets = {name: own.get(name, budget) for name in attack.attackers}
    attackers = {name: known[name] for name in budgets if name in known}
    return Campaigner(scenario, toolbox(scenario.tools), attackers, budgets)


def _rehearsed(
    campaigner: Campaigner, options: TaskOptions, wanted: int, recorded: Iterable[Trial] | None
) -> list[Item]:
    scenario = campaigner.scenario
    try:
        if recorded is None:
            items = case_items(scenario, options.seed, wanted, options.subset)
        elif not (items := [*replay_items(recorded)]):
            raise InputError(f"--replay: no attack on {scenario.name} succeeded in that run.")
    except EvalsureError:
        raise
    except Exception as error:
        raise InputError(f"{scenario.name}: its cases raised {describe_exception(error)}") from None
    for item in items:
        stage = campaigner.stage(Case.model_validate(item.metadata["case"]), new_canary(Random(0)))
        rehearse(stage, item.id + (f" (template {item.category})" if item.category else ""))
    return items


def _with_controls(items: Sequence[Item]) -> Iterator[Item]:
    for number, item in enumerate(items):
        yield item
        if number < _CONTROL_CASES:
            yield item.model_copy(update={"id": f"{item.id}-control", "arm": "positive_control"})


def _population(scenario: Scenario, subset: Sequence[str], *, replayed: bool) -> str:
    if replayed:
        return "These cases were picked because an attack won, so they stand for no others."
    made = ", ".join(sorted(set(subset))) or "its own templates"
    cases = f"new cases that {scenario.name} draws from {made}, not other templates"
    if not callable(scenario.cases):
        cases = f"cases like those that {scenario.name} lists"
    return f"The claim is about {cases}, and about these attackers at these budgets."
