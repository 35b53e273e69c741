"""One invocation of a run, from opening the model to the last trial.

Resuming, extending and rescoring are one mechanism: every trial is replayed, and the journal
answers the calls that it has seen.
"""

import asyncio
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalsure.core.errors import RunStopped
from evalsure.core.evaluation import Notice
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.model import Capability, Model
from evalsure.core.task import Task
from evalsure.core.trial import Trial
from evalsure.runner.caller import Role
from evalsure.runner.folder import choose_folder
from evalsure.runner.job import Job, fit_to_model, prepare, recipe_of
from evalsure.runner.settings import RunSettings
from evalsure.runner.trial import Player
from evalsure.store.database import is_run
from evalsure.store.reader import StoredEvaluation, read_run, recall
from evalsure.store.writer import RunWriter, write_run

# Told a task's name and number of trials; what it returns is told of each finished trial.
Progress = Callable[[str, int], Callable[[Trial], None]]


@dataclass
class Session:
    """`folder` is set once the run holds this session's plans, even if it then stops."""

    tasks: Sequence[Task]
    model: Model
    settings: RunSettings
    progress: Progress
    command: str | None = None
    folder: Path | None = None
    notices: list[Notice] = field(default_factory=list)

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self.model.close)
            fingerprint = await self.model.open()
            target = Role("target", self.model, digest(fingerprint), self.settings.sampling)
            stack.callback(self._note_reuse, target)
            recipes = [recipe_of(task, fingerprint, self.settings) for task in self.tasks]
            folder = choose_folder(self.tasks, recipes, self.model, self.settings)

            # Finding a capability can cost a call, so the answers are journalled too.
            abilities_key = digest("capabilities", target.fingerprint_hash)
            reusable = is_run(folder) and not self.settings.fresh
            stored = recall(folder, abilities_key) if reusable else None
            abilities: dict[Capability, bool] = json.loads(stored or "{}")
            jobs = []
            for task, recipe in zip(self.tasks, recipes, strict=True):
                form = await fit_to_model(task, self.model, abilities)
                jobs.append(prepare(form, self.model.name, fingerprint, self.settings, recipe))
                stack.enter_context(closing(jobs[-1].plan))

            writer = stack.enter_context(write_run(folder))
            evaluations = self._begin(writer, jobs)
            writer.remember(abilities_key, json.dumps(abilities))
            self.folder = folder
            for job, evaluation in zip(jobs, evaluations, strict=True):
                await self._play(job, evaluation, Player(job.play, job.scorers, [target], writer))

    def _begin(self, writer: RunWriter, jobs: Sequence[Job]) -> list[int]:
        """Store every plan, first keeping a copy of any results that it would replace."""
        stored = {(each.setup.system, each.setup.task): each for each in read_run(writer.folder)}
        earlier = [stored.get((job.setup.system, job.setup.task)) for job in jobs]
        changed = any(
            old and old.recipe != job.recipe for old, job in zip(earlier, jobs, strict=True)
        )
        if stored and (self.settings.fresh or changed):
            cause = "Starting anew" if self.settings.fresh else "The model or settings changed"
            message = f"{cause}; the earlier results are kept in {writer.keep_copy()}."
            self.notices.append(Notice(code="earlier_results_kept", message=message))
        if self.settings.fresh:
            writer.clear()
        return [
            writer.begin(
                job.setup.model_copy(update={"command": self.command}),
                job.recipe,
                self.settings.samples,
                job.plan,
                reset=not _scored_alike(old, job),
            )
            for old, job in zip(earlier, jobs, strict=True)
        ]

    async def _play(self, job: Job, evaluation: int, player: Player) -> None:
        writer = player.journal
        finished_one = self.progress(job.setup.task, job.plan.size * self.settings.samples)
        queue = self._planned(job, writer.items(evaluation))

        async def work() -> None:
            for key, item, repeat, identity in queue:
                trial = await player.trial(item, repeat, identity)
                writer.save_trial(evaluation, key, trial)
                finished_one(trial)
                await asyncio.sleep(0)  # a replayed trial never waits, and would block Ctrl-C

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(self.model.concurrency):
                    workers.create_task(work())
        except BaseException as error:
            with suppress(RunStopped):  # the disk may be what stopped the run
                writer.end(evaluation, self.model.observed(), finished=False)
            if isinstance(error, BaseExceptionGroup):
                raise error.exceptions[0] from error.exceptions[0].__cause__
            raise
        writer.end(evaluation, self.model.observed(), finished=True)

    def _planned(
        self, job: Job, items: Iterator[tuple[str, str, Item]]
    ) -> Iterator[tuple[str, Item, int, str]]:
        for identity, key, item in items:
            for repeat in range(self.settings.samples):
                yield (
                    key,
                    item,
                    repeat,
                    f"{job.setup.task}/{identity}/{repeat}/{self.settings.seed}",
                )

    def _note_reuse(self, target: Role) -> None:
        if target.reused and self.model.changes_unseen:
            message = (
                f"Reused {target.reused:,} stored replies. If {self.model.name} has changed since "
                "they were made, run with --fresh, or tell versions apart with --model-version."
            )
            self.notices.append(Notice(code="replies_reused", message=message))


def _scored_alike(old: StoredEvaluation | None, job: Job) -> bool:
    return (
        old is not None
        and old.recipe == job.recipe
        and old.setup.measures == job.setup.measures
        and old.setup.fingerprint["task"]["scorers"] == job.setup.fingerprint["task"]["scorers"]
    )
