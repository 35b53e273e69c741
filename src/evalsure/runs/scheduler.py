"""Playing and scoring one trial. Whatever goes wrong in it is recorded, and scores nothing."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

from evalsure.core.errors import CallFailed, EvalsureError
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.task import Play, Scorer
from evalsure.core.trial import UNFINISHED, Call, Failure, Output, Score, Trial, as_output
from evalsure.core.usercode import describe_exception
from evalsure.runs.caller import Callers, JournalledCaller, Role, any_unfinished
from evalsure.runs.writer import RunWriter


@dataclass(frozen=True)
class Player:
    play: Play
    scorers: Sequence[Scorer]
    roles: Sequence[Role]
    journal: RunWriter
    replied: Callable[[], None]
    room: int | None = None  # the task's

    async def trial(self, item: Item, repeat: int, identity: str) -> Trial:
        calls: list[Call] = []
        models = Callers(
            (
                role.name,
                JournalledCaller(role, identity, self.journal, calls, self.replied, self.room),
            )
            for role in self.roles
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
        scores = {
            scorer.measure.name: await self._score(scorer, item, output, models, calls)
            for scorer in self.scorers
            if scorer.measure.applies_to(item)
        }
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
        if not low <= score.value <= high:  # also true of NaN
            reason = f"The scorer {scorer.name} gave {score.value}, outside {low:g} to {high:g}."
            return Score(value=None, reason=reason)
        if key:
            self.journal.remember(key, score.model_dump_json())
        return score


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
