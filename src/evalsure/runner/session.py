"""One invocation of a run, from opening the model to the last trial.

Resuming, extending and rescoring are one mechanism: every trial is replayed, and the journal
answers the calls that it has seen.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from pydantic import JsonValue

from evalsure.core.errors import RunStopped
from evalsure.core.evaluation import Notice, Reporting, Setup
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.judges import JUDGE
from evalsure.core.model import Capability
from evalsure.core.task import Task
from evalsure.core.trial import Trial
from evalsure.datasets.benchmark_uses import logged
from evalsure.runner.caller import Role
from evalsure.runner.cast import TARGET, Cast
from evalsure.runner.folder import choose_folder, folder_name
from evalsure.runner.history import ranked_items, with_history
from evalsure.runner.job import Job, fit_to_model, prepare, recipe_of
from evalsure.runner.judging import with_judge_recorded
from evalsure.runner.playing import Playing, Referee
from evalsure.runner.settings import RunSettings
from evalsure.runner.trial import Player
from evalsure.store.database import is_run
from evalsure.store.reader import StoredEvaluation, read_run, recall
from evalsure.store.writer import RunWriter, write_run


class Progress(Protocol):
    def replied(self) -> None: ...

    def finished(self, trial: Trial) -> None: ...


@dataclass
class Session:
    """`folder` is set once the run holds this session's plans, even if it then stops."""

    tasks: Sequence[Task]
    cast: Cast
    settings: RunSettings
    progress: Callable[[str, int], Progress]  # from a task's name and number of trials
    referee_for: Callable[[Setup, Iterable[tuple[Item, int]]], Referee]
    command: str | None = None
    claims_hash: str | None = None
    reporting: Reporting = field(default_factory=Reporting)
    own_settings: Mapping[str, RunSettings] = field(default_factory=dict)  # by a task's name
    notes: Mapping[str, str] = field(default_factory=dict)  # to journal along with the plans
    folder: Path | None = None
    notices: list[Notice] = field(default_factory=list)

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            cast = self.cast
            await cast.open(stack)
            models = cast.fingerprints
            recipes = [recipe_of(t, models["model"], self._settings(t.name)) for t in self.tasks]
            name = folder_name([task.name for task in self.tasks], cast.system)
            folder, predecessor = choose_folder(
                name, recipes, self.settings, changes_unseen=cast.changes_unseen
            )

            # Finding a capability can cost a call, so the answers are journalled too.
            abilities_key = digest(
                "capabilities", cast.journal_key(cast.target), self.settings.chat
            )
            reusable = is_run(folder) and not self.settings.fresh
            stored = recall(folder, abilities_key) if reusable else None
            abilities: dict[Capability, bool] = json.loads(stored or "{}")
            past = {each.recipe: each for each in read_run(predecessor)} if predecessor else {}
            jobs = []
            for task, recipe in zip(self.tasks, recipes, strict=True):
                form = await fit_to_model(task, cast.target, abilities, cast.defences)
                job = prepare(form, cast.system, models, self._settings(task.name), recipe)
                stack.enter_context(closing(job.plan))
                job = await with_judge_recorded(job, cast, self.settings)
                jobs.append(self._continuing(job, past.get(recipe)))

            writer = stack.enter_context(write_run(folder))
            resumed = past if predecessor == folder else {}
            jobs = [_with_use(job, resumed.get(job.recipe)) for job in jobs]
            evaluations = self._begin(writer, jobs)
            for key, value in {abilities_key: json.dumps(abilities), **self.notes}.items():
                writer.remember(key, value)
            self.folder = folder
            for job, evaluation in zip(jobs, evaluations, strict=True):
                sampling = self._settings(job.setup.task).sampling
                roles = await cast.roles(sampling, text_tools=job.text_tools)
                await self._play(job, evaluation, roles, writer)

    def _settings(self, task: str) -> RunSettings:
        """A task's own differ from the session's only in their sampling and their claim."""
        return self.own_settings.get(task, self.settings)

    def _continuing(self, job: Job, old: StoredEvaluation | None) -> Job:
        setup = with_history(job.setup, old, self.claims_hash)
        setup = setup.model_copy(update={"command": self.command, "reporting": self.reporting})
        if not self.settings.until_decided:
            return replace(job, setup=setup)
        referee = self.referee_for(setup, ranked_items(job.plan, old, self.settings.seed))
        job.plan.reorder(referee.order)
        # The part that runs may lack the largest cluster.
        setup = setup.model_copy(update={"max_cluster_size": referee.max_cluster_size})
        return replace(job, setup=setup, referee=referee)

    def _begin(self, writer: RunWriter, jobs: Sequence[Job]) -> list[int]:
        """Store every plan, first keeping a copy of any results that it would replace."""
        stored = {(each.setup.system, each.setup.task): each for each in read_run(writer.folder)}
        pairs = [(stored.get((job.setup.system, job.setup.task)), job) for job in jobs]
        changed = any(old and old.played and _replaces(job, old) for old, job in pairs)
        if stored and (self.settings.fresh or changed):
            cause = (
                "Starting anew" if self.settings.fresh else "The model, settings or items changed"
            )
            message = f"{cause}; the earlier results are kept in {writer.keep_copy()}."
            self.notices.append(Notice(code="earlier_results_kept", message=message))
        if self.settings.fresh:
            writer.clear()
        return [
            writer.begin(job.setup, job.recipe, job.plan, reset=not _scored_alike(old, job))
            for old, job in pairs
        ]

    async def _play(
        self, job: Job, evaluation: int, roles: Sequence[Role], writer: RunWriter
    ) -> None:
        settings, task = self.settings, job.setup.task
        progress = self.progress(task, job.plan.size * settings.samples)
        player = Player(job.play, job.scorers, roles, writer, progress.replied)
        playing = Playing(
            player=player,
            evaluation=evaluation,
            task=job.seeded_as,
            samples=settings.samples,
            seed=settings.seed,
            concurrency=self.cast.concurrency,
            referee=job.referee,
            finished_one=progress.finished,
        )

        def observed() -> dict[str, JsonValue]:
            keys = {TARGET: "replies_reused", JUDGE: "verdicts_reused"}
            doubtful = (each for each in roles if each.reused and each.model.changes_unseen)
            reused = {keys[each.name]: each.reused for each in doubtful if each.name in keys}
            return {**roles[0].model.observed(), **reused}

        try:
            decided = await playing.run()
        except BaseException:
            with suppress(RunStopped):  # the disk may be what stopped the run
                writer.end(evaluation, observed(), finished=False)
            raise
        if decided:
            writer.shorten(evaluation, job.setup.model_copy(update={"size": decided}))
        writer.end(evaluation, observed(), finished=True)


def _with_use(job: Job, resumed: StoredEvaluation | None) -> Job:
    """Log the use of a benchmark's test split, before any of its items is asked."""
    if not (setup := job.setup).dataset:
        return job
    dataset = logged(setup.dataset, resumed.setup.dataset if resumed else None, setup)
    return replace(job, setup=setup.model_copy(update={"dataset": dataset}))


def _replaces(job: Job, old: StoredEvaluation) -> bool:
    """Whether results would drop out of the run."""
    if old.recipe != job.recipe:
        return True
    return bool(set(old.identities()).difference(row.identity for row in job.plan.rows()))


def _scored_alike(old: StoredEvaluation | None, job: Job) -> bool:
    return (
        old is not None
        and old.recipe == job.recipe
        and old.setup.measures == job.setup.measures
        and all(
            old.setup.fingerprint["task"].get(key) == job.setup.fingerprint["task"].get(key)
            for key in ("scorers", "protocol", JUDGE, "against")
        )
    )
