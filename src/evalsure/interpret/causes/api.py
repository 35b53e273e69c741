"""Finding the causes of an evaluation's failures, or of its regressions from another."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from pydantic import Field

from evalsure.api.reopening import Reopened, Weights, reopened
from evalsure.core.calls import Prompt
from evalsure.core.evaluation import Setup
from evalsure.core.record import Record
from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.interpret.causes.asking import Bench, passed, prompt_in, requests_in
from evalsure.interpret.causes.edits import Change
from evalsure.interpret.causes.fixes import tried, unseen_sample
from evalsure.interpret.causes.layouts import is_order
from evalsure.interpret.causes.pieces import answers_of, holds
from evalsure.interpret.causes.records import Cause, Caution, Ending, Fix, Search
from evalsure.interpret.causes.regressions import Baseline
from evalsure.interpret.causes.search import TO_TRY_A_FIX, Found, Searcher
from evalsure.interpret.causes.subject import Subject, answer_in, read_from, reply_in
from evalsure.runs.database import read_run
from evalsure.runs.folder import Past
from evalsure.runs.limits import LimitOptions, Limits
from evalsure.runs.origin import OutOfReach, read_origin
from evalsure.runs.roles import TARGET
from evalsure.runs.scheduler import trial_identity
from evalsure.runs.session import Progress
from evalsure.runs.writer import RunWriter
from evalsure.scorers.refusal import declines
from evalsure.tasks.prompting import Asks

LOOKED_AT = 20  # failures of a run, of which those that no known cause explains are searched
_COMMON = 0.1  # an answer that is right for this share of the items can be guessed
_BINARY = ("yes", "no", "true", "false")
_UNCONFIRMED_SHOWN = 3


class CauseOptions(Record):
    budget: int = Field(default=80, ge=0, le=10_000)
    held_out: int = Field(default=100, ge=0, le=100_000)


class Finding(NamedTuple):
    trial: Trial  # that failed, with its requests as the system had them
    search: Search
    cause: Cause | None = None
    twin: Trial | None = None
    fix: Fix | None = None


@dataclass
class Inquiry:
    past: Past
    failures: Sequence[Trial]  # the worst first
    searches: int  # the most
    options: CauseOptions
    seed: int
    tries_fixes: bool
    baseline: Baseline | None = None
    weights: Weights | None = None  # known once the run has been reopened
    _known: list[tuple[Change, list[str]]] = field(default_factory=list)  # with what each mends

    @property
    def _setup(self) -> Setup:
        return self.past.stored.setup

    async def findings(
        self,
        given: Mapping[str, Any],
        spent: dict[LimitOptions, Limits],
        writer: RunWriter,
        announce: Callable[[str], None],
        bars: Callable[[str, int], Progress],
    ) -> list[Finding]:
        """`given` has what takes the place of the run's task, model or options."""
        measure = self._setup.measures[0]
        if measure.loss or measure.corpus:
            raise OutOfReach(
                f"{measure.name} is neither passed nor failed, so no change can flip it."
            )
        if not all(map(requests_in, self.failures)):
            raise OutOfReach(f"{self._setup.task} asks no question whose prompt could be changed.")
        async with reopened(self.past, given, spent) as run:
            self.weights = run.weights
            announce(self._statement(run))
            bench = self.bench(run, writer, bars(self._setup.task, self._most_trials))
            made: list[Finding] = []
            for trial in self.failures:
                subject = await self.subject(bench, trial)
                if not await self._is_explained(subject) and len(made) < self.searches:
                    made.append(await self.searched(subject))
            return await self._with_fixes(bench, made) if self.tries_fixes and self._known else made

    def bench(self, run: Reopened, writer: RunWriter, progress: Progress) -> Bench:
        stored, seed = self.past.stored, self._setup.fingerprint["settings"].get("seed", 0)
        ids = (each.item.id for each in stored.trials() if not each.repeat)
        names = dict(zip(ids, stored.identities(), strict=True))

        def identity_of(trial: Trial) -> str:
            return trial_identity(run.job.seeded_as, names[trial.item.id], trial.repeat, seed)

        return Bench(run, writer, self.seed, progress, identity_of)

    @property
    def _most_trials(self) -> int:
        searches = min(self.searches, len(self.failures))
        each = self.options.budget + (len(self.failures) - 1) * TO_TRY_A_FIX
        others = min(self.options.held_out, self._targets.total() - 1) if self.tries_fixes else 0
        return searches * each + (searches + 1) * others

    def _statement(self, run: Reopened) -> str:
        """Only a play of one request is known to take no more calls than it did in the run."""
        calls, trials = Counter[str](), self._most_trials
        for trial in self.past.stored.trials():
            calls |= Counter(call.role for call in trial.calls)
        names = {**{role: f"the {role}" for role in calls}, TARGET: self._setup.system}
        most = " and ".join(
            f"{counted(n * trials, 'call')} to {names[r]}" for r, n in calls.items()
        )
        if not isinstance(run.job.play, Asks) or len(calls) > 1:
            most = f"{counted(trials, 'trial')}, which come to about {most}"
        return f"Explaining {self._setup.task} takes at most {most}, apart from retries."

    async def subject(self, bench: Bench, trial: Trial) -> Subject:
        had, item = await bench.as_had(trial, bench.run.system_prompt), trial.item
        times = self._targets[item.targets] * bool(item.targets)
        common = times > 1 and times >= _COMMON * self._targets.total()
        guessable = (
            common or bool(item.choices) or any(t.casefold() in _BINARY for t in item.targets)
        )
        return Subject(bench, had, guessable, await self._before(bench, trial))

    async def _before(self, bench: Bench, trial: Trial) -> Prompt | None:
        if not self.baseline:
            return None
        other = self.baseline.trials[trial.item.id]
        return prompt_in(await bench.as_had(other, self._baseline_prompt))

    @cached_property
    def _baseline_prompt(self) -> str | None:
        assert self.baseline is not None
        past = self.baseline.past
        origin = read_origin(past.folder, *past.stored.setup.name)
        if not origin and "system_prompt" in past.stored.setup.fingerprint.get("model", {}):
            raise OutOfReach(
                f"{past.folder} holds only a hash of its system prompt. Repeat its `evalsure run` "
                f"with that prompt and --reuse --out {past.folder}."
            )
        return origin.system_prompt if origin else None

    @cached_property
    def _targets(self) -> Counter[tuple[str, ...]]:
        return Counter(each.item.targets for each in self.past.stored.trials() if not each.repeat)

    async def _is_explained(self, subject: Subject) -> bool:
        for change, mended in self._known:
            own = subject.like_as_failure(change)
            if own and await Searcher(subject, self._setup, TO_TRY_A_FIX).is_mended_by(own):
                mended.append(subject.trial.item.id)
                return True
        return False

    async def searched(self, subject: Subject) -> Finding:
        searcher, leads = Searcher(subject, self._setup, self.options.budget), subject.leads()
        role = subject.bench.run.roles[0]
        reused = role.reused
        found = await searcher.search(leads) if leads or not self.baseline else "same_prompts"
        reused = role.reused - reused if role.model.changes_unseen else 0
        search = self._search(subject, searcher, "found" if isinstance(found, Found) else found)
        search = search.model_copy(update={"reused": reused})
        if not isinstance(found, Found):
            return Finding(subject.trial, search)
        self._known.append((found.change, []))
        return Finding(subject.trial, search, _cause(subject, found), found.twin)

    def _search(self, subject: Subject, searcher: Searcher, ending: Ending) -> Search:
        trial, played = subject.trial, searcher.played
        leads = dict.fromkeys(map(subject.alteration, searcher.unconfirmed))
        smallest = sorted(leads, key=lambda each: len("".join((*each.removed, *each.added))))
        return Search(
            ending=ending,
            expected=next((e.strip().rpartition("\n")[2] for e in answers_of(trial.item)), None),
            answered=answer_in(trial),
            cut_off=bool(trial.output and trial.output.stop_reason == "length"),
            baseline=self.baseline.past.stored.setup.system if self.baseline else None,
            other_differences=self.baseline.other_differences if self.baseline else (),
            budget=searcher.budget,
            trials=len(played),
            calls=sum(call.role == TARGET for each in played for call in each.calls),
            unscored=sum(passed(each, self._setup) is None for each in played),
            changes=searcher.changes,
            asked_again=sum(passed(each, self._setup) is not None for each in searcher.again),
            passed_again=sum(bool(passed(each, self._setup)) for each in searcher.again),
            unconfirmed=(*smallest[:_UNCONFIRMED_SHOWN],),
            hidden=bool(subject.bench.run.roles[0].application),
            defended=bool(subject.bench.run.roles[0].defences),
        )

    async def _with_fixes(self, bench: Bench, made: list[Finding]) -> list[Finding]:
        def usable(trial: Trial) -> bool:
            paired = not self.baseline or trial.item.id in self.baseline.trials
            return paired and bool(requests_in(trial))

        searched, most = {each.trial.item.id for each in made}, self.options.held_out
        drawn = unseen_sample(self.past.stored, searched, usable, most, self.seed)
        unseen = [await self.subject(bench, trial) for trial, _ in drawn]
        stored, setup, fixes = self.past.stored, self._setup, []
        tasks = (e.setup.task for e in read_run(self.past.folder) if e.setup.system == setup.system)
        of_the_run = {
            "failures": len({e.item.id for e in stored.trials() if passed(e, setup) is False}),
            "looked_at": len(self.failures),
            "untested": tuple(each for each in tasks if each != setup.task),
        }
        for change, alike in self._known:
            fix = await tried(change, unseen, [unit for _, unit in drawn], setup)
            fixes.append(fix.model_copy(update={**of_the_run, "alike": (*alike,)}))
        return [each._replace(fix=fixes.pop(0)) if each.cause else each for each in made]


def _cause(subject: Subject, found: Found) -> Cause:
    tally = found.tally
    return Cause(
        **dict(subject.alteration(found.change)),
        pairs=tally.pairs,
        passed=tally.passed,
        passed_unchanged=tally.passed_unchanged,
        p_value=tally.p_value,
        reply=reply_in(found.twin) or answer_in(found.twin),
        caution=_caution(subject, found),
    )


def _caution(subject: Subject, found: Found) -> Caution | None:
    change, twin, item = found.change, found.twin, subject.trial.item
    altered = subject.alteration(change)
    was, now = (
        holds(" ".join(each), answers_of(item)) for each in (altered.removed, altered.added)
    )
    wanted = item.targets or any(e.name == "refusal" for e in subject.bench.run.job.scorers)
    own = {*altered.places} & {"question", "passage", "earlier_turn"}
    cautions: dict[Caution, object] = {
        "holds_answer": now and not was and not change.layout,
        "same_position": is_order(change.layout) and read_from(subject.trial) == read_from(twin),
        "refuses": not wanted and declines(reply_in(twin)),
        "length": found.is_of_length,
        "guess": subject.may_be_guess(change),
        "in_item": own and subject.baseline is None,
    }
    return next((name for name, applies in cautions.items() if applies), None)
