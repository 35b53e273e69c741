"""Finding the causes of an evaluation's failures, or of its regressions from another."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from random import Random
from typing import Any, NamedTuple

from pydantic import Field

from evalsure.analysis.scored import read
from evalsure.api.reopening import OutOfReach, Weights, reopened
from evalsure.core.calls import Prompt, visible_text
from evalsure.core.evaluation import Setup
from evalsure.core.record import Record
from evalsure.core.selection import Selection
from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.interpret.causes.asking import Bench, passed, prompt_in, requests_in
from evalsure.interpret.causes.edits import Change
from evalsure.interpret.causes.fixes import tried
from evalsure.interpret.causes.layouts import is_order
from evalsure.interpret.causes.pieces import answers_of, holds
from evalsure.interpret.causes.records import Cause, Ending, Fix, Search
from evalsure.interpret.causes.regressions import Baseline
from evalsure.interpret.causes.search import Found, Searcher
from evalsure.interpret.causes.subject import Subject, answer_in
from evalsure.runs.folder import Past
from evalsure.runs.origin import read_origin
from evalsure.runs.roles import TARGET
from evalsure.runs.session import Progress
from evalsure.runs.writer import RunWriter

LOOKED_AT = 20  # failures of a run, of which those that no known cause explains are searched
_TO_FLIP = 3  # the most trials that it takes to see whether a known cause explains one
_COMMON = 0.1  # an answer that is right for this share of the items can be guessed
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
        async with reopened(self.past, given) as run:
            self.weights = run.weights
            announce(self._statement())
            bench = Bench(run, writer, self.seed, bars(self._setup.task, self._most_trials))
            made: list[Finding] = []
            for trial in self.failures:
                subject = await self.subject(bench, trial)
                if not await self._is_explained(subject) and len(made) < self.searches:
                    made.append(await self.searched(subject))
            return await self._with_fixes(bench, made) if self.tries_fixes else made

    @property
    def _most_trials(self) -> int:
        searches = min(self.searches, len(self.failures))
        each = self.options.budget + (len(self.failures) - 1) * _TO_FLIP
        units = min(self.options.held_out, len({*self._units}) - 1) if self.tries_fixes else 0
        return searches * each + (searches + 1) * units

    def _statement(self) -> str:
        """A conversation, or a judge, takes more calls than one for a trial."""
        calls = Counter[str]()
        for trial in self.past.stored.trials():
            calls |= Counter(call.role for call in trial.calls)
        names = {**{role: f"the {role}" for role in calls}, TARGET: self._setup.system}
        most = (f"{counted(n * self._most_trials, 'call')} to {names[r]}" for r, n in calls.items())
        return (
            f"Explaining {self._setup.task} takes at most {' and '.join(most)}, apart from retries."
        )

    async def subject(self, bench: Bench, trial: Trial) -> Subject:
        had = await bench.as_had(trial, bench.run.system_prompt)
        times = self._targets[trial.item.targets]
        common = times > 1 and times >= _COMMON * self._targets.total()
        guessable = common or bool(trial.item.choices) or not trial.item.targets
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

    @cached_property
    def _units(self) -> list[int]:
        """Of each trial."""
        return [*read(self.past.stored, Selection()).table.unit.tolist()]

    def _searcher(self, subject: Subject, budget: int) -> Searcher:
        return Searcher(subject.bench, self._setup, subject.trial, budget, subject.filler)

    async def _is_explained(self, subject: Subject) -> bool:
        for change, mended in self._known:
            if (own := subject.like(change)) and await self._searcher(subject, _TO_FLIP).flips(own):
                mended.append(subject.trial.item.id)
                return True
        return False

    async def searched(self, subject: Subject) -> Finding:
        searcher, leads = self._searcher(subject, self.options.budget), subject.leads()
        found = await searcher.search(leads) if leads or not self.baseline else "same_prompts"
        trial = subject.trial
        if not isinstance(found, Found):
            return Finding(trial, self._search(subject, searcher, found))
        self._known.append((found.change, []))
        search = self._search(subject, searcher, "found")
        return Finding(trial, search, _cause(subject, found), found.twin)

    def _search(self, subject: Subject, searcher: Searcher, ending: Ending) -> Search:
        trial, played = subject.trial, searcher.played
        leads = dict.fromkeys(map(subject.alteration, searcher.unconfirmed))
        smallest = sorted(leads, key=lambda each: len("".join((*each.removed, *each.added))))
        return Search(
            ending=ending,
            expected=next(iter(answers_of(trial.item)), None),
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
            unconfirmed=(*smallest[:_UNCONFIRMED_SHOWN],) if ending != "found" else (),
            hidden=bool(subject.bench.run.roles[0].application),
        )

    async def _with_fixes(self, bench: Bench, made: list[Finding]) -> list[Finding]:
        drawn = self._unseen({each.trial.item.id for each in made}) if self._known else ()
        unseen = [await self.subject(bench, each) for each in drawn]
        fixes = iter([await tried(change, unseen, self._setup, ids) for change, ids in self._known])
        return [each._replace(fix=next(fixes)) if each.cause else each for each in made]

    def _unseen(self, searched: set[str]) -> Iterator[Trial]:
        """One trial from each of a random sample of units, whether it passed or not."""
        rows: dict[int, list[int]] = {}
        seen = set()
        for row, (unit, trial) in enumerate(
            zip(self._units, self.past.stored.trials(), strict=True)
        ):
            paired = not self.baseline or trial.item.id in self.baseline.trials
            if trial.item.id in searched:
                seen.add(unit)
            elif trial.item.arm == "test" and requests_in(trial) and paired:
                rows.setdefault(unit, []).append(row)
        rng, units = Random(self.seed), [unit for unit in rows if unit not in seen]
        rng.shuffle(units)
        drawn = {rng.choice(rows[unit]) for unit in islice(units, self.options.held_out)}
        return (each for row, each in enumerate(self.past.stored.trials()) if row in drawn)


def _cause(subject: Subject, found: Found) -> Cause:
    change, tally, twin = found
    altered, answers = subject.alteration(change), answers_of(subject.trial.item)
    read = [next((s.answer for s in t.scores.values()), None) for t in (subject.trial, twin)]
    brought = holds(" ".join(altered.added), answers) and not holds(
        " ".join(altered.removed), answers
    )
    return Cause(
        **dict(altered),
        pairs=tally.pairs,
        passed=tally.passed,
        passed_unchanged=tally.passed_unchanged,
        p_value=tally.p_value,
        reply=visible_text(twin.output.text if twin.output else "") or answer_in(twin),
        same_position=is_order(change.layout) and read[0] == read[1],
        holds_answer=brought,
    )
