"""Setting a run beside its baseline: which items are the same, and which got worse."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.trial import Trial
from evalsure.interpret.causes.asking import passed, requests_in
from evalsure.runs.folder import Past

_SETTINGS = ("temperature", "top_p", "max_tokens", "stop")
_NO_DIFFERENCE = ("model.system_prompt", "model.prices")


class Baseline(NamedTuple):
    past: Past
    trials: Mapping[str, Trial]  # by the candidate's id for each item that both have
    other_differences: tuple[str, ...]  # than their prompts


def baseline_for(candidate: Evaluation, held: Sequence[Past]) -> Baseline:
    setup = candidate.setup
    found = [each for each in held if each.stored.setup.task == setup.task] or held
    if len(found) > 1:
        systems = ", ".join(dict.fromkeys(each.stored.setup.system for each in found))
        raise InputError(
            f"{found[0].folder} holds several results that could be the baseline of "
            f"{setup.task} ({systems}). Pick one with --baseline-system or --task."
        )
    past = found[0]
    trials = _paired(candidate, past.stored)
    if not trials:
        raise InputError(
            f"{past.stored.setup.system} and {setup.system} were asked none of the same items in "
            "the same way. Run both on one task, as a chat or as plain text."
        )
    return Baseline(past, trials, _other_differences(past.stored.setup, setup))


def _paired(candidate: Evaluation, baseline: Evaluation) -> dict[str, Trial]:
    """By content or, where a template has changed that, by id and answer."""
    known: dict[object, Trial] = {}
    for trial in filter(requests_in, baseline.trials()):
        item = trial.item
        for key in (item.content_hash, (item.id, item.choices, item.targets, item.checks_hash)):
            known.setdefault(key, trial)
    paired = {}
    for trial in filter(requests_in, candidate.trials()):
        item = trial.item
        other = known.get(item.content_hash)
        other = other or known.get((item.id, item.choices, item.targets, item.checks_hash))
        if other and _form(other) == _form(trial):
            paired[item.id] = other
    return paired


def _form(trial: Trial) -> tuple[str, bool]:
    request = requests_in(trial)[0]
    return request.kind, isinstance(request.prompt, str)


def _other_differences(a: Setup, b: Setup) -> tuple[str, ...]:
    before, after = a.flat_fingerprint(), b.flat_fingerprint()
    settings = [*(f"settings.{name}" for name in _SETTINGS), "task.sampling", "task.scorers"]
    keys = (key for key in {**before, **after} if key.startswith("model.") or key in settings)
    return tuple(k for k in keys if k not in _NO_DIFFERENCE and before.get(k) != after.get(k))


def regressed(
    failures: Iterable[Trial], candidate: Evaluation, baseline: Baseline
) -> Iterator[Trial]:
    """Those of items that passed more often in the baseline."""
    now, before = _pass_rates(candidate), _pass_rates(baseline.past.stored)
    for trial in failures:
        other = baseline.trials.get(trial.item.id)
        if other and before.get(other.item.id, 0) > now[trial.item.id]:
            yield trial


def _pass_rates(evaluation: Evaluation) -> dict[str, float]:
    outcomes = defaultdict(list)
    for trial in evaluation.trials():
        if (outcome := passed(trial, evaluation.setup)) is not None:
            outcomes[trial.item.id].append(outcome)
    return {item: fmean(each) for item, each in outcomes.items()}
