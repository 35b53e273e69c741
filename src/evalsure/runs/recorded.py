"""Replies that exist already, as a system and a task that the runner plays like any other."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from random import Random

from pydantic import JsonValue

from evalsure.core.calls import Reply, Request
from evalsure.core.errors import CallFailed
from evalsure.core.item import Item, marks_in
from evalsure.core.judges import JUDGE
from evalsure.core.model import Capability, Fingerprint, Models
from evalsure.core.record import seed_from
from evalsure.core.trial import Failure, Output, Trial
from evalsure.files.spool import Spool, Ticket
from evalsure.runs.caller import JournalledCaller
from evalsure.runs.roles import TARGET

_NOT_RUN = Failure(code="no_reply", message="The source has no reply.", transient=False)
_REDACTED = Failure(
    code="redacted",
    message="The reply was stored without a secret that it held. Grade it with `run --reuse`.",
    transient=False,
)


def as_traffic(items: Callable[[], Iterable[Item]]) -> Iterator[Item]:
    """A log's rows each count, however often a question comes.

    "Thanks" in two conversations is two questions, unless both asked the same throughout.
    """
    asked = defaultdict[object, list[str]](list)
    for item in items():
        if key := item.cluster or marks_in(item.metadata):
            asked[key].append(item.prompt_hash)
    whole = {key: seed_from(each) for key, each in asked.items() if each[1:]}
    copies, of_id = Counter[object](), dict[object, int]()
    for item in items():
        conversation = whole.get(item.cluster or marks_in(item.metadata), 0)
        if (name := (question := (item.prompt_hash, conversation), item.id)) not in of_id:
            of_id[name], copies[question] = copies[question], copies[question] + 1
        logged = conversation, of_id[name]
        yield item.model_copy(update={"logged": logged}) if any(logged) else item


class Recording:
    """A play that gives back each trial's calls and output.

    They go round the journal, so an edited reply can never be answered from there.
    """

    def __init__(self, trials: Iterable[Trial], samples: int = 1) -> None:
        """With one sample, rows that share an id become variants, which count as one item."""
        self._spool, self._items = Spool(), list[Ticket]()
        self._trials: dict[tuple[str, str | None], dict[int, Ticket]] = {}
        running, copies = hashlib.sha256(), dict[tuple[str, str | None], int]()
        for trial in trials:
            item, repeat = trial.item, trial.repeat if samples > 1 else 0
            if repeat in self._trials.get(key := (item.id, item.variant), ()):
                copies[key] = copies.get(key, 1) + 1
                variant = f"{item.variant or ''} (row {copies[key]})".strip()
                item = item.model_copy(update={"variant": variant})
            if not (held := self._trials.setdefault((item.id, item.variant), {})):
                self._items.append(self._spool.write(item.model_dump_json().encode()))
            calls = tuple(each for each in trial.calls if each.role != JUDGE)
            kept = trial.model_copy(update={"item": Item(input=""), "calls": calls, "scores": {}})
            held[repeat] = self._spool.write(record := kept.model_dump_json().encode())
            running.update(item.prompt_hash.encode() + record)
        self.hash = running.hexdigest()[:32]

    def items(self) -> Iterator[Item]:
        return (Item.model_validate_json(self._spool.read(*each)) for each in self._items)

    def of(self, items: Iterable[Item]) -> "Recording":
        """The same replies for the same items, which may since have been given checks."""
        other = copy(self)
        other._items = [self._spool.write(each.model_dump_json().encode()) for each in items]
        return other

    def trials(self) -> Iterator[Trial]:
        for item, held in zip(self.items(), self._trials.values(), strict=True):
            yield from (
                self._read(each).model_copy(update={"item": item}) for each in held.values()
            )

    def _read(self, ticket: Ticket) -> Trial:
        return Trial.model_validate_json(self._spool.read(*ticket))

    async def __call__(self, item: Item, models: Models, rng: Random) -> Output:
        caller = models[TARGET]
        assert isinstance(caller, JournalledCaller)
        _, repeat, _ = caller.trial.rsplit("/", 2)  # its identity ends in its repeat and seed
        ticket = self._trials[item.id, item.variant].get(int(repeat))
        trial = self._read(ticket) if ticket else Trial(item=item)
        caller.transcript.extend(trial.calls)
        if trial.output is None or trial.failure or trial.output.redacted:
            failure = trial.failure or (_REDACTED if trial.output else _NOT_RUN)
            raise CallFailed(failure.code, failure.message, transient=False)
        return trial.output


@dataclass
class RecordedSystem:
    """Stands for the system that gave the replies, which is never called."""

    name: str
    fingerprint: Fingerprint
    observations: dict[str, JsonValue]
    concurrency: int = 1  # of the scorers
    changes_unseen: bool = False

    async def open(self) -> Fingerprint:
        return self.fingerprint

    async def supports(self, capability: Capability) -> bool:
        return True

    async def __call__(self, request: Request) -> Reply:
        message = f"score never calls {self.name}. Use evalsure run for a scorer that must."
        raise CallFailed("unsupported", message, transient=False)

    def observed(self) -> dict[str, JsonValue]:
        return self.observations

    async def close(self) -> None:
        """It holds nothing."""
