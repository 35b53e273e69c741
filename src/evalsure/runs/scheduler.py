"""Running trials, a few at once. What goes wrong in one is recorded, and scores nothing."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any, Protocol

from evalsure.core.errors import CallFailed, EvalsureError
from evalsure.core.evaluation import Prices, Size, Stop, cost_of
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.record import digest
from evalsure.core.task import Play, Scorer
from evalsure.core.trial import UNFINISHED, Call, Failure, Output, Score, Trial, as_output
from evalsure.core.usercode import describe_exception
from evalsure.runs.caller import Callers, JournalledCaller, any_unfinished
from evalsure.runs.conversations import StartAgain
from evalsure.runs.limits import Limits
from evalsure.runs.main_thread import serve_until_done
from evalsure.runs.roles import TARGET, Role
from evalsure.runs.writer import RunWriter


@dataclass(frozen=True)
class TrialRunner:
    play: Play
    scorers: Sequence[Scorer]
    roles: Sequence[Role]
    journal: RunWriter
    replied: Callable[[], None]
    room: int | None = None  # the task's
    limits: Limits | None = None
    prices: Prices | None = None

    async def trial(self, item: Item, repeat: int, identity: str) -> Trial:
        restarts = 0
        while True:
            try:
                return await self._played(item, repeat, identity, restarts)
            except StartAgain as again:
                restarts += again.failed

    async def _played(self, item: Item, repeat: int, identity: str, restarts: int) -> Trial:
        calls: list[Call] = []
        shared = (identity, self.journal, calls, self.replied, self.room, self.limits)
        models = Callers(
            (role.name, JournalledCaller(role, *shared, item.sent, restarts)) for role in self.roles
        )
        try:
            output = as_output(await self.play(item, models, Random(identity)))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            failure = _failure(error, "play_error")
            return Trial(
                item=item, repeat=repeat, status="failed", calls=tuple(calls), failure=failure
            )
        if any_unfinished(calls):
            output = output.model_copy(update={"unfinished": True})
        if any(each.metered for each in self.scorers):
            output = _metered(output, calls, self.prices)
        scores = {
            scorer.measure.name: await self._score(scorer, item, output, models, calls)
            for scorer in self.scorers
            if scorer.measure.applies_to(item) and not scorer._combine
        }
        if combine := self.scorers[0]._combine:
            scores = {self.scorers[0].measure.name: combine(item, output, scores), **scores}
        return Trial(item=item, repeat=repeat, calls=tuple(calls), output=output, scores=scores)

    async def _score(
        self, scorer: Scorer, item: Item, output: Output, models: Models, calls: list[Call]
    ) -> Score:
        key = scorer.cache_key and digest(
            "score", scorer.cache_key, item.content_hash, item.metadata, output
        )
        if key and (stored := self.journal.recall(key)):
            return Score.model_validate_json(stored)
        made = len(calls)
        try:
            score = await scorer.grade(item, output, models)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            cause = _failure(error, "scorer_error").message
            return Score(value=None, reason=f"The scorer {scorer.name} failed: {cause}")
        if score.value is None:
            return score
        if any_unfinished(calls[made:]):  # of a model that the scorer asked
            return UNFINISHED
        low, high = scorer.measure.low, scorer.measure.high
        if not (scorer.measure.corpus or low <= score.value <= high):  # also true of NaN
            reason = f"The scorer {scorer.name} gave {score.value}, outside {low:g} to {high:g}."
            return Score(value=None, reason=reason)
        if key:
            self.journal.remember(key, score.model_dump_json())
        return score


def _metered(output: Output, calls: Sequence[Call], prices: Prices | None) -> Output:
    replies = [each.reply for each in calls if each.role == TARGET and each.reply]
    seconds = [each.latency for each in replies if each.latency is not None]
    costs = [cost for each in replies if (cost := cost_of(each, prices)) is not None]
    known = {
        "latency": max(seconds) if 0 < len(seconds) == len(replies) else output.latency,
        "cost": sum(costs) if 0 < len(costs) == len(replies) else output.cost,
    }
    return output.model_copy(update=known)


def _failure(error: BaseException, code: str) -> Failure:
    """Describe an error that ends one trial, or raise again one that ends the run."""
    if isinstance(error, BaseExceptionGroup):  # a play that makes calls in a TaskGroup
        return [_failure(each, code) for each in error.exceptions][0]  # noqa: RUF015
    if isinstance(error, CallFailed):
        return Failure(code=error.code, message=str(error), transient=error.transient)
    task = asyncio.current_task()
    if isinstance(error, EvalsureError) or (task and task.cancelling()):
        raise error
    return Failure(code=code, message=describe_exception(error), transient=False)


def run_blocking(coroutine: Coroutine[Any, Any, None]) -> None:
    """An interrupt cancels the coroutine, waits for it to clean up, and is raised again."""
    if not _loop_is_running():
        asyncio.run(coroutine)
        return
    # A notebook's own loop occupies this thread.
    with ThreadPoolExecutor(1) as thread:
        runner = asyncio.Runner()
        loop = thread.submit(runner.get_loop).result()
        task = loop.create_task(coroutine)
        try:
            done = serve_until_done(lambda: thread.submit(loop.run_until_complete, task))
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
        finally:
            thread.submit(runner.close).result()
    done.result()


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class Stopper(Protocol):
    """Decides when a run has shown enough."""

    order: Sequence[int]  # the plan's items, as they are to be played
    settled: int  # how many of them must be, whatever they show

    def add(self, position: int, trial: Trial) -> tuple[Size, Stop] | None: ...

    def status(self) -> str: ...


@dataclass(frozen=True)
class _Turn:
    position: int
    key: str
    item: Item
    repeat: int
    identity: str


class _Decided(Exception):
    def __init__(self, ending: tuple[Size, Stop]) -> None:
        self.ending = ending


@dataclass(frozen=True)
class Scheduler:
    runner: TrialRunner
    evaluation: int
    task: str
    samples: int
    seed: int
    concurrency: int
    stopper: Stopper | None
    finished_one: Callable[[Trial], None]

    async def run(self) -> tuple[Size, Stop] | None:
        """The size at which the stopping rule stopped it, if that happened."""
        turns = self._turns()
        settled = self.stopper.settled * self.samples if self.stopper else 0
        try:
            # The settled part goes first, so that a run that is already decided makes no call.
            for part in (islice(turns, settled), turns):
                async with asyncio.TaskGroup() as workers:
                    for _ in range(self.concurrency):
                        workers.create_task(self._work(part))
        except BaseExceptionGroup as errors:
            first = errors.exceptions[0]
            if isinstance(first, _Decided):
                return first.ending
            raise first from first.__cause__
        return None

    async def _work(self, turns: Iterator[_Turn]) -> None:
        for turn in turns:
            trial = await self.runner.trial(turn.item, turn.repeat, turn.identity)
            self.runner.journal.save_trial(self.evaluation, turn.key, trial)
            self.finished_one(trial)
            if self.stopper and (ending := self.stopper.add(turn.position, trial)):
                raise _Decided(ending)
            # Lets Ctrl-C through, and other finished trials join this commit.
            await asyncio.sleep(0)
            self.runner.journal.commit()

    def _turns(self) -> Iterator[_Turn]:
        for position, (name, key, item) in enumerate(self.runner.journal.items(self.evaluation)):
            for repeat in range(self.samples):
                identity = trial_identity(self.task, name, repeat, self.seed)
                yield _Turn(position, key, item, repeat, identity)


def trial_identity(task: str, item: str, repeat: int, seed: object) -> str:
    """It seeds the play, and sets its calls apart in the journal."""
    return f"{task}/{item}/{repeat}/{seed}"
