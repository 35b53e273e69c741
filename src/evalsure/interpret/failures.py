"""Explaining an ordinary task's failures: first their causes, and then the inside of the model."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evalsure.api.running import announcer
from evalsure.core.errors import CallFailed, InputError
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.record import digest
from evalsure.core.secrets import json_without_secrets
from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.interpret.causes.api import LOOKED_AT, CauseOptions, Finding, Inquiry
from evalsure.interpret.causes.asking import passed
from evalsure.interpret.causes.regressions import Baseline, regressed
from evalsure.interpret.result import Explanation
from evalsure.interpret.steps import RunModel, TraceOptions, concluded, warned, with_views
from evalsure.reports.terminal import progress_bars
from evalsure.runs.folder import Past
from evalsure.runs.limits import LimitOptions, Limits
from evalsure.runs.origin import OutOfReach
from evalsure.runs.scheduler import run_blocking
from evalsure.runs.writer import RunWriter


def worst_trial(evaluation: Evaluation, item: str) -> Trial | None:
    trials = (trial for trial in evaluation.trials() if trial.item.id == item)
    return min(trials, key=lambda trial: _standing(trial, evaluation.setup), default=None)


def worst_failures(evaluation: Evaluation, most: int, baseline: Baseline | None) -> list[Trial]:
    """Ties fall at random, since a file is often sorted by its categories."""
    setup, failures = evaluation.setup, _failures(evaluation)
    if baseline:
        failures = regressed(failures, evaluation, baseline)
    return heapq.nsmallest(most, failures, key=lambda t: (_standing(t, setup), digest(t.item.id)))


def _failures(evaluation: Evaluation) -> Iterator[Trial]:
    """The first failed trial of each item."""
    seen: set[str] = set()
    for trial in evaluation.trials():
        item = trial.item
        if passed(trial, evaluation.setup) is False and item.arm == "test" and item.id not in seen:
            seen.add(item.id)
            yield trial


def _standing(trial: Trial, setup: Setup) -> tuple[float, float]:
    """Lowest for the worst score, and then for the largest lead of the likeliest choice."""
    measure = setup.primary_for(trial.item)
    score = trial.scores.get(measure.name)
    if trial.output is None or score is None or score.value is None:
        return float("inf"), trial.output is None
    ranked = sorted(trial.output.logprobs)
    lead = ranked[-1] - ranked[-2] if len(ranked) > 1 else 0
    return score.value if measure.higher_is_better else -score.value, -lead


def begun(setup: Setup, trial: Trial) -> Explanation:
    if trial.output is None:
        raise InputError(f'Item "{trial.item.id}" has no reply to explain. Resume the run first.')
    score = trial.scores.get(setup.primary_for(trial.item).name)
    finding = score.reason if score else ""
    names = {"system": setup.system, "task": setup.task, "item": trial.item.id}
    is_pass = not setup.supplement and bool(passed(trial, setup))
    return Explanation.model_validate({**names, "finding": finding, "passed": is_pass})


def from_inside(
    base: Explanation, model: RunModel, trial: Trial, twin: Trial | None, tracing: TraceOptions
) -> Explanation:
    hooked = model.hooked
    from evalsure.interpret.cases import trial_cases
    from evalsure.interpret.inside import look_inside

    try:
        if base.passed:
            return with_views(base, hooked, trial_cases(hooked, trial), tracing)
        return look_inside(base, hooked, trial, twin, tracing)
    except CallFailed as error:
        raise InputError(f'Item "{trial.item.id}": {error}') from None


@dataclass(frozen=True)
class Explainer:
    past: Past
    writer: RunWriter
    model: RunModel
    given: Mapping[str, Any]  # what takes the place of the run's task, model or options
    spent: dict[LimitOptions, Limits]
    options: CauseOptions
    tracing: TraceOptions
    progress: bool

    def of_item(self, trial: Trial) -> list[Explanation]:
        setup = self.past.stored.setup
        base = begun(setup, trial)
        if (outcome := passed(trial, setup)) is False:
            return self._explained([trial], 1, None, tries_fixes=False)
        if self.model.has_weights and "system_prompt" not in self.model.fingerprint:
            return [self._only_inside(trial)]
        if outcome is None:
            raise InputError(f'Item "{trial.item.id}" has no score to explain. {base.finding}')
        return [concluded(base)]

    def of_run(self, limit: int, baseline: Baseline | None) -> list[Explanation]:
        failures = worst_failures(self.past.stored, max(limit, LOOKED_AT), baseline)
        return self._explained(failures, limit, baseline, tries_fixes=True) if failures else []

    def _explained(
        self, failures: Sequence[Trial], limit: int, baseline: Baseline | None, *, tries_fixes: bool
    ) -> list[Explanation]:
        seed = self.tracing.seed
        inquiry = Inquiry(self.past, failures, limit, self.options, seed, tries_fixes, baseline)
        targeted = [each for each in failures if each.item.targets][:limit] or failures[:1]
        if not self.options.budget and not baseline:
            return [*map(self._only_inside, targeted)]
        try:
            findings = self._findings(inquiry)
        except OutOfReach as error:
            if baseline or not self.model.has_weights:
                raise
            message = f"No cause was searched for. {error}"
            return [warned(self._only_inside(each), "not_searched", message) for each in targeted]
        model = self.model
        if inquiry.weights:
            model = RunModel(model.setup, *inquiry.weights, has_prompt=True)
        return [self._of(each, model) for each in findings]

    def _findings(self, inquiry: Inquiry) -> list[Finding]:
        made: list[Finding] = []

        async def search() -> None:
            with progress_bars(shown=self.progress) as bars:
                announce = announcer(shown=self.progress)
                made.extend(
                    await inquiry.findings(self.given, self.spent, self.writer, announce, bars)
                )

        run_blocking(search())
        return made

    def _only_inside(self, trial: Trial) -> Explanation:
        base = begun(self.past.stored.setup, trial)
        return concluded(from_inside(base, self.model, trial, None, self.tracing))

    def _of(self, finding: Finding, model: RunModel) -> Explanation:
        found = {"search": finding.search, "cause": finding.cause, "fix": finding.fix}
        made = begun(model.setup, finding.trial).model_copy(update=found)
        if reused := finding.search.reused:
            message = (
                f"An earlier `explain` gave {counted(reused, 'reply', 'replies')} here. If the "
                "system has changed since, give another --seed."
            )
            made = warned(made, "replies_reused", message)
        if model.has_weights and (finding.trial.item.targets or finding.twin):
            try:
                _refuse_secrets(finding.trial)
                made = from_inside(made, model, finding.trial, finding.twin, self.tracing)
            except InputError as error:  # the search has been paid for
                made = warned(made, "not_opened", f"The model was not looked inside. {error}")
        # A system prompt may hold a key, which must go before any text is shortened.
        return concluded(
            Explanation.model_validate_json(json_without_secrets(made.model_dump_json()))
        )


def _refuse_secrets(trial: Trial) -> None:
    if json_without_secrets(record := trial.model_dump_json()) != record:
        raise InputError("Its prompt holds a secret, which its tokens would give away.")
