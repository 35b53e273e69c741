"""A model as one trial sees it: seeded, journalled and recorded."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise

from pydantic import JsonValue

from evalsure.core.calls import ROOM, CutBy, Generate, Reply, Request, Turn, as_messages
from evalsure.core.errors import CallFailed, asks_too_much
from evalsure.core.model import Application, Ask, Caller
from evalsure.core.record import digest, seed_from
from evalsure.core.trial import Call
from evalsure.models.defences import defended
from evalsure.models.text_tools import call_with_text_tools
from evalsure.runs.conversations import Conversations, StartAgain, without
from evalsure.runs.limits import Limits
from evalsure.runs.roles import TARGET, Role
from evalsure.runs.writer import RunWriter

# A model that repeats itself exactly is asked within the task's limit, which lets a local one batch
# more, and again with more if that cut the reply. Any other gets all the room at once: to ask it
# again would draw a new reply in place of each long one, and so hide what long replies do.
Answered = tuple[int, Reply]  # with the limit that it had

_TEXT_FACTOR = 4  # a base model does not reason, and may never stop
_TAIL, _REPEATS = 100, 3


@dataclass
class JournalledCaller(Caller):
    role: Role
    trial: str  # the trial's identity
    journal: RunWriter
    transcript: list[Call]  # shared by the trial's roles
    replied: Callable[[], None]
    room: int | None = None  # set if the role's `max_tokens` is evalsure's own choice
    limits: Limits | None = None
    row: dict[str, JsonValue] = field(default_factory=dict)  # what an application gets of the item
    restarts: int = 0  # that the trial has had
    _asked: Counter[str] = field(default_factory=Counter)
    _conversations: Conversations = field(default_factory=Conversations)
    _in_flight: int = 0

    async def __call__(self, request: Request) -> Reply:
        """Defences come first, so that what is recorded is what the model saw and said."""
        ask: Ask = self._recorded
        if self.role.text_tools:
            ask = partial(call_with_text_tools, model=ask)
        made = len(self.transcript)
        reply = await self._defended(ask, request)
        # A defence may have rewritten a reply that was cut.
        rewritten = self.role.defences and reply.stop_reason != "refusal"
        if rewritten and any_unfinished(self.transcript[made:]):
            return reply.model_copy(update={"cut_by": "evalsure"})
        return reply

    async def _defended(self, ask: Ask, request: Request) -> Reply:
        """A session goes on without the messages that a defence kept from it."""
        app, defences = self.role.application, self.role.defences
        if not (defences and app and app.keeps_state):
            return await defended(ask, defences)(request)
        messages = as_messages(request.prompt)
        unheard, heard = self._conversations.unheard_in(messages), False

        async def pass_on(passed: Request) -> Reply:
            nonlocal heard
            heard = True
            if unheard and not isinstance(passed.prompt, str):
                passed = passed.model_copy(update={"prompt": without(passed.prompt, unheard)})
            return await ask(passed)

        reply = await defended(pass_on, defences)(request)
        self._conversations.note(messages, heard=heard)
        return reply

    async def _recorded(self, request: Request) -> Reply:
        most = self._room_for(request) if isinstance(request, Generate) else None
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
        place, app = len(self.transcript), self.role.application
        self.transcript.append(Call(role=self.role.name, request=request))
        key = self.role.prefix + digest(self.role.fingerprint_hash, *occasion)
        if isinstance(request, Generate) and most:
            limit, reply = await self._with_room(request, key, most, place)
            request = _with_limit(request, limit)
        elif isinstance(request, Generate) and app and (app.keeps_state or app.row_fields):
            reply = await self._in_session(request, key, app)
        else:
            reply = await self._reply(request, key)
        if reply.stop_reason == "length":
            cut_by: CutBy = "evalsure" if most else "test"
            reply = reply.model_copy(update={"cut_by": cut_by})
        self.transcript[place] = Call(role=self.role.name, request=request, reply=reply)
        self.replied()
        return reply

    def _room_for(self, request: Generate) -> int | None:
        """None where the limit is part of the test, or is the system's own."""
        if self.role.application or self.role.own_limit:
            return None
        if "max_tokens" in self.role.sampling:
            return self.room
        return None if request.sampling.sets_limit else most_for(request)

    async def _with_room(self, request: Generate, key: str, most: int, place: int) -> Answered:
        least = request.sampling.max_tokens

        def key_at(limit: int) -> str:
            return key if limit == least else f"{key}.{limit}"

        async def ask(limit: int) -> Reply:
            sent = _with_limit(request, limit)
            self.transcript[place] = Call(role=self.role.name, request=sent)
            return await self._reply(sent, key_at(limit))

        attempts = Attempts(
            least=least,
            most=max(least, most),
            ask=ask,
            is_stored=lambda limit: self.journal.recall(key_at(limit)) is not None,
            store=lambda limit, reply: self.journal.remember(key_at(limit), _record(reply)),
        )
        if not self.role.model.changes_unseen:
            return await attempts.growing()
        length = sum(len(each.content) for each in as_messages(request.prompt))
        return await attempts.at_once(self.role.room_taken, length.bit_length())

    async def _in_session(self, request: Generate, key: str, app: Application) -> Reply:
        """An application that keeps state hears a conversation from its start, or not at all."""
        messages = as_messages(request.prompt)
        talk = self._conversations.continued_by(messages)
        halfway = app.keeps_state and bool(talk.keys)
        if (reply := None if halfway and talk.live else self._stored(key)) is None:
            if halfway and not talk.live:
                self.journal.drop(talk.keys)
                raise StartAgain(failed=False)
            turn = Turn(session=talk.session, continues=bool(talk.keys), row=self.row)
            try:
                reply = await self._asked_anew(request.model_copy(update={"turn": turn}), key)
            except CallFailed as error:
                # Kept, each such conversation would make the trial start again when it is replayed.
                self.journal.drop(talk.keys if halfway else ())
                if not (halfway and error.transient and self.restarts < app.restarts):
                    raise
                raise StartAgain(failed=True) from None
            talk.live = True
        talk.keys.append(key)
        self._conversations.answered(messages, talk)
        return reply

    async def _reply(self, request: Request, key: str) -> Reply:
        return self._stored(key) or await self._asked_anew(request, key)

    def _stored(self, key: str) -> Reply | None:
        if not (stored := self.journal.recall(key)):
            return None
        self.role.reused += self.journal.is_inherited(key)
        return Reply.model_validate_json(stored)

    async def _asked_anew(self, request: Request, key: str) -> Reply:
        self.journal.commit()  # so that a kill can cost only the calls in flight
        self._in_flight += 1
        model = self.role.model
        trial = f"{self.role.prefix}{self.role.fingerprint_hash}/{self.trial}"
        try:
            if self.limits:
                app, turn = self.role.application, getattr(request, "turn", None)
                opens = bool(app and app.keeps_state and turn and not turn.continues)
                ask, tested = partial(model, request), self.role.name == TARGET
                reply = await self.limits.call(model, ask, tested=tested, opens=opens)
            else:
                reply = await model(request)
        except CallFailed as error:
            if error.own:
                self.journal.note_failure(trial)
            raise
        finally:
            self._in_flight -= 1
        if trial in self.journal.failures:
            reply = reply.model_copy(update={"after_failure": True})
        self.journal.remember(key, _record(reply))
        if self._in_flight:  # the trial waits on other calls, so nothing else would commit this
            await asyncio.sleep(0)
            self.journal.commit()
        return reply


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
        trial = f"{whole.trial}/{strand}"
        self[name] = replace(whole, trial=trial, _asked=Counter(), _conversations=Conversations())
        return self[name]


def any_unfinished(calls: Sequence[Call]) -> bool:
    return any(call.reply and call.reply.unfinished for call in calls)


def _record(reply: Reply) -> str:
    return reply.model_dump_json(exclude_defaults=True)


def _with_limit(request: Generate, limit: int) -> Generate:
    if limit == request.sampling.max_tokens:
        return request
    return request.model_copy(update={"sampling": request.sampling.expecting(limit)})


def _with_sampling(request: Generate, changes: Mapping[str, object]) -> Generate:
    return request.model_copy(update={"sampling": request.sampling.model_copy(update=changes)})


def most_for(request: Generate) -> int:
    return _TEXT_FACTOR * request.sampling.max_tokens if isinstance(request.prompt, str) else ROOM


@dataclass(frozen=True)
class Attempts:
    """One request, under any limit from `least` to `most`."""

    least: int
    most: int
    ask: Callable[[int], Awaitable[Reply]]  # through the journal
    is_stored: Callable[[int], bool]
    store: Callable[[int, Reply], object]

    async def growing(self) -> Answered:
        reply = await self.ask(self.least)
        for limit, larger in pairwise(self._limits(4)):
            if reply.stop_reason != "length" or _loops(reply.text):
                return limit, reply
            try:
                longer = await self.ask(larger)
            except CallFailed as error:
                if error.code != "prompt_too_long":
                    raise
                self.store(larger, longer := reply)  # so that no resume fills the window again
            if longer == reply:
                return limit, reply
            reply = longer
        return self.most, reply

    async def at_once(self, taken: dict[int, int], size: int) -> Answered:
        """`taken` keeps the most that the server took, for each `size` of prompt."""
        limits = self._limits(2)
        if stored := next(filter(self.is_stored, reversed(limits)), None):
            return stored, await self.ask(stored)
        limits = [each for each in limits if each <= max(self.least, taken.get(size, each))]
        refused = False
        while True:
            limit = limits.pop()
            try:
                reply = await self.ask(limit)
            except CallFailed as error:
                if not (limits and asks_too_much(error)):
                    raise
                refused = True
                continue
            if refused:
                taken[size] = limit
            return limit, reply

    def _limits(self, factor: int) -> list[int]:
        limits = [self.least]
        while limits[-1] < self.most:
            limits.append(min(limits[-1] * factor, self.most))
        return limits


def _loops(text: str) -> bool:
    """More room would cost minutes, and end the same way."""
    return len(text) > _TAIL and text.count(text[-_TAIL:]) >= _REPEATS
