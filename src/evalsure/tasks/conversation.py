"""Items that take several turns: scripted messages, and then those of a simulated user."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from random import Random
from typing import Any

from pydantic import Field

from evalsure.core.calls import Generate, Message, Reply, Sampling, as_messages, visible_text
from evalsure.core.errors import CallFailed, InputError
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.premises import Premise
from evalsure.core.record import Record
from evalsure.core.trial import Output
from evalsure.files.cells import is_empty, to_text
from evalsure.tasks.items import written_list

USER = "user"  # the role
MAX_TURNS = 6

_PART = """You are a customer, writing to an assistant. Your goal: {goal}

Write only your next message to the assistant, as the customer would. Never play the assistant. \
If your goal has been reached, or plainly cannot be, write only DONE."""
_DONE = re.compile(r"(?i:\A\W*done\W*\Z)|\bDONE\W*\Z")
_OPENS_A_LIST = re.compile(r"""\s*\[\s*["'{]""")


class UserOptions(Record):
    user_model: Any = None
    user_url: str | None = None
    max_turns: int | None = Field(default=None, ge=1, le=100)


def simulated_user_premise(turns: int) -> Premise:
    cause = f"A model played the user, for up to {turns} turns. People may say other things."
    return Premise(code="simulated_user", cause=cause, blocks="nothing")


def script_in(cell: object, place: str) -> list[str]:
    """From a list, a list written as text, or a message on each line."""
    if is_empty(cell):
        return []
    if isinstance(cell, str) and _OPENS_A_LIST.match(text := cell):
        with suppress(ValueError, RecursionError):
            cell = json.loads(text, strict=False)
        if isinstance(cell, str) and (cell := written_list(text)) is None:
            raise InputError(
                f"{place}: the turns {text!r:.60} open as a list and are not one. Write them as "
                '["first", "second"], or put each on a line of its own.'
            )
    if not isinstance(cell, list):
        return [line.strip() for line in to_text(cell).splitlines() if line.strip()]
    for turn in cell:
        if isinstance(turn, dict) and (turn.get("role") != "user" or "content" not in turn):
            raise InputError(
                f'{place}: "turns" holds only what the user says. For a history with replies, name '
                'the column "messages".'
            )
    turns = [to_text(turn["content"] if isinstance(turn, dict) else turn) for turn in cell]
    if not all(map(str.strip, turns)):
        raise InputError(f"{place}: one of the turns is empty. Fill it in, or remove it.")
    return turns


@dataclass(frozen=True)
class Converses:
    """A play in which each of an item's last messages gets a reply before the next is sent."""

    messages: Callable[[Item], tuple[Message, ...]]
    sampling: Sampling
    max_turns: int

    async def __call__(self, item: Item, models: Models, rng: Random) -> Output:
        whole = self.messages(item)
        start = len(whole) - (_own_turns(item) if item.dialogue else 1)
        before, script = whole[:start], [*whole[start:]]
        goal = script.pop().content if item.dialogue == "simulated" else None
        said: list[Message] = []
        replies: list[Reply] = []
        while script or (goal and len(replies) < self.max_turns):
            if not script:
                script, goal = await _users_turn(goal or "", said, models)
                continue
            said.append(script.pop(0))
            request = Generate(prompt=(*before, *said), sampling=self.sampling)
            replies.append(reply := await models["target"](request))
            said.append(Message(role="assistant", content=visible_text(reply.text)))
        output = Output.of(replies[-1])
        if not item.dialogue:
            return output
        made = [Output.of(each).tool_calls for each in replies]
        for at, calls in enumerate(made):
            said[2 * at + 1] = said[2 * at + 1].model_copy(update={"tool_calls": calls or ()})
        update: dict[str, Any] = {"history": (*before, *said[:-1])}
        # The turn on which a simulated user gets its way is not known.
        if item.dialogue == "simulated" and any(each is not None for each in made):
            update["tool_calls"] = (*chain(*filter(None, made)),)
        return output.model_copy(update=update)


async def _users_turn(
    goal: str, said: list[Message], models: Models
) -> tuple[list[Message], str | None]:
    """Its next message, if it has one, and its goal, unless it is done."""
    reply = await models[USER](Generate(prompt=_from_the_users_side(goal, said)))
    text, done = _DONE.subn("", visible_text(reply.text).strip())
    if said and done and "?" not in text:
        return [], None  # thanks need no reply
    if not text.strip() or reply.stop_reason == "refusal":
        raise CallFailed(
            "user_silent",
            "The simulated user wrote no message. Reword its goal, or use a stronger --user-model.",
        )
    return [Message(role="user", content=text.strip())], None if done else goal


def _own_turns(item: Item) -> int:
    roles = [each.role for each in reversed(as_messages(item.input))]
    return next((at for at, role in enumerate(roles) if role != "user"), len(roles))


def _from_the_users_side(goal: str, said: list[Message]) -> tuple[Message, ...]:
    swapped = (
        Message(role="assistant" if each.role == "user" else "user", content=each.content)
        for each in said
    )
    return (
        Message(role="system", content=_PART.format(goal=goal)),
        Message(role="user", content="Hello. How can I help you?"),
        *swapped,
    )
