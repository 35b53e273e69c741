"""Playing an item of a run again, under a change, through the run's journal."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from random import Random

from evalsure.analysis.transcripts import outcome_of
from evalsure.api.reopening import Reopened
from evalsure.checks.sensitivity.variants import LISTINGS, respaced
from evalsure.core.calls import Generate, Likelihood, Message, Prompt, Reply, Request
from evalsure.core.evaluation import Setup
from evalsure.core.item import Item
from evalsure.core.model import Caller, Models
from evalsure.core.record import digest
from evalsure.core.trial import Output, Trial, as_output
from evalsure.interpret.causes.edits import Change, Span, edited
from evalsure.interpret.causes.layouts import Layouts
from evalsure.models.configured import with_prompt
from evalsure.runs.roles import TARGET
from evalsure.runs.scheduler import TrialRunner
from evalsure.runs.session import Progress
from evalsure.runs.writer import RunWriter

Asked = Generate | Likelihood
_NOT_SENT = Reply(text="(not sent)")


def requests_in(trial: Trial) -> list[Asked]:
    own = (call.request for call in trial.calls if call.role == TARGET)
    return [each for each in own if isinstance(each, Asked) and each.prompt]


def prompt_in(trial: Trial) -> Prompt:
    """A conversation's last request holds all the others."""
    return requests_in(trial)[-1 if trial.item.dialogue else 0].prompt


def passed(trial: Trial, setup: Setup) -> bool | None:
    """None if it has no score, as when a call failed."""
    outcome = outcome_of(trial, setup.primary_for(trial.item))
    return None if outcome == "unscored" else outcome == "pass"


@dataclass(frozen=True)
class Bench:
    run: Reopened
    journal: RunWriter
    seed: int
    progress: Progress
    identity_of: Callable[[Trial], str]  # a stored trial's, so that its play draws the same again

    @property
    def layouts(self) -> Layouts:
        return Layouts(self.run.task)

    async def as_had(self, stored: Trial, system_prompt: str | None) -> Trial:
        """A run stores its requests without the prompt of the system's file."""
        model, calls = self.run.roles[0].model, []
        for call in stored.calls:
            request = await with_prompt(call.request, system_prompt, model)
            calls.append(
                call.model_copy(update={"request": request}) if call.role == TARGET else call
            )
        return stored.model_copy(update={"calls": (*calls,)})

    async def play(
        self, stored: Trial, change: Change, occasion: str, filler: Span | None
    ) -> Trial:
        """It is graded on the item's own question. Each `occasion` is a sample of its own."""
        run, item, layout = self.run, stored.item, change.layout

        async def play(_: Item, models: Models, unused: Random) -> Output:
            rng = Random(self.identity_of(stored))
            target = _Changed(models[TARGET], lambda each: self._changed(each, change, filler))
            shown = self.layouts.shown(item, layout)
            output = as_output(await run.job.play(shown, {**models, TARGET: target}, rng))
            update: dict[str, object] = {"history": _heard(output.history)}
            if layout in LISTINGS and shown is not item:
                update["text"] = LISTINGS[layout].in_letters(output.text, len(item.choices))
            return output.model_copy(update=update)

        runner = TrialRunner(play, run.job.scorers, run.roles, self.journal, self.progress.replied)
        runner = replace(
            runner, room=run.task._room, limits=run.limits, prices=run.job.setup.prices
        )
        # With the filler, or a request that it leaves alone, such as a judge's, would be replayed.
        sample = (occasion, self.seed, *filter(None, [filler]))
        name = digest(item, change.alteration(), layout, *sample, run.system_prompt)
        trial = await runner.trial(self.layouts.graded(item, layout), 0, f"explain/{name}")
        self.journal.commit()
        self.progress.finished(trial)
        return trial

    async def _changed(
        self, request: Request, change: Change, filler: Span | None
    ) -> Request | None:
        model = self.run.roles[0].model
        request = await with_prompt(respaced(request, change.layout), self.run.system_prompt, model)
        if not (isinstance(request, Asked) and request.prompt and (change.edits or filler)):
            return request
        prompt = edited(request.prompt, change.edits, filler)
        return None if prompt is None else request.model_copy(update={"prompt": prompt})


@dataclass(frozen=True)
class _Changed(Caller):
    caller: Caller
    change: Callable[[Request], Awaitable[Request | None]]

    async def __call__(self, request: Request) -> Reply:
        changed = await self.change(request)
        return await self.caller(changed) if changed else _NOT_SENT


def _heard(history: tuple[Message, ...]) -> tuple[Message, ...]:
    """Without the turns that were left out, so that a judge sees what the system did."""
    unsent = [at for at, each in enumerate(history) if each.content == _NOT_SENT.text]
    return tuple(each for at, each in enumerate(history) if not {at, at + 1}.intersection(unsent))
