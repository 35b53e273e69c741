"""A model as one trial sees it: seeded, journalled and recorded."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from evalsure.core.calls import Generate, Message, Reply, Request
from evalsure.core.hashing import digest, seed_from
from evalsure.core.model import Ask, Model
from evalsure.core.trial import Call
from evalsure.models.defences import Defence, defended
from evalsure.models.text_tools import call_with_text_tools
from evalsure.store.writer import RunWriter


@dataclass
class Role:
    """An opened model in its part, such as "target"."""

    name: str
    model: Model
    fingerprint_hash: str
    sampling: Mapping[str, object]  # overrides what the task asks for
    defences: Sequence[Defence] = ()
    text_tools: bool = False
    reused: int = 0  # replies that an earlier command journalled


@dataclass
class JournalledCaller:
    role: Role
    trial: str  # the trial's identity
    journal: RunWriter
    transcript: list[Call]  # shared by the trial's roles
    replied: Callable[[], None]
    _asked: Counter[str] = field(default_factory=Counter)
    _in_flight: int = 0

    async def __call__(self, request: Request) -> Reply:
        """Defences come first, so that what is recorded is what the model saw and said."""
        ask: Ask = self._recorded
        if self.role.text_tools:
            ask = partial(call_with_text_tools, model=ask)
        return await defended(ask, self.role.defences)(request)

    async def _recorded(self, request: Request) -> Reply:
        if isinstance(request, Generate) and self.role.sampling:
            request = _with_sampling(request, self.role.sampling)
        asked = digest(request)
        self._asked[asked] += 1
        occasion = (self.trial, self.role.name, asked, self._asked[asked])
        if isinstance(request, Generate):
            sampling = request.sampling
            if sampling.temperature and sampling.seed is None:
                request = _with_sampling(request, {"seed": seed_from(*occasion)})

        # Entered before it is made, so that a failed call shows and concurrent ones keep order.
        place = len(self.transcript)
        self.transcript.append(Call(role=self.role.name, request=request))
        reply = await self._reply(request, digest(self.role.fingerprint_hash, *occasion))
        self.transcript[place] = Call(role=self.role.name, request=request, reply=reply)
        self.replied()
        return reply

    async def chat(self, prompt: str | Sequence[Message | Mapping[str, str]]) -> Reply:
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return await self(Generate(prompt=tuple(map(Message.model_validate, turns))))

    async def _reply(self, request: Request, key: str) -> Reply:
        if stored := self.journal.recall(key):
            self.role.reused += self.journal.is_inherited(key)
            return Reply.model_validate_json(stored)
        self.journal.commit()  # so that a kill can cost only the calls in flight
        self._in_flight += 1
        try:
            reply = await self.role.model(request)
        finally:
            self._in_flight -= 1
        record = reply.model_dump_json(exclude_defaults=True)
        stored = self.journal.remember(key, record)
        if self._in_flight:  # the trial waits on other calls, so nothing else would commit this
            await asyncio.sleep(0)
            self.journal.commit()
        return reply if stored == record else Reply.model_validate_json(stored)


class Callers(dict[str, JournalledCaller]):
    """By role. "ROLE/STRAND" is that role in a strand of the trial that is journalled apart.

    Equal requests are told apart by their order, so without strands more calls early in a trial
    would hand later ones the wrong stored replies.
    """

    def __missing__(self, name: str) -> JournalledCaller:
        role, _, strand = name.partition("/")
        if not strand:
            raise KeyError(name)
        whole = self[role]
        self[name] = replace(whole, trial=f"{whole.trial}/{strand}", _asked=Counter())
        return self[name]


def _with_sampling(request: Generate, changes: Mapping[str, object]) -> Generate:
    return request.model_copy(update={"sampling": request.sampling.model_copy(update=changes)})
