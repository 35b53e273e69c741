"""Checks of a task that writes its own prompts, as lm-eval's do.

Its play sends what a template makes of the item's row, whatever the item's input says. So the
question is found within that text, and another wording is put in its place in each request.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from os.path import commonprefix

from evalsure.core.calls import Generate, Likelihood, Message, Reply, Request, as_text
from evalsure.core.errors import CallFailed
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Caller, Models
from evalsure.core.task import Task
from evalsure.runs.job import HarnessTask

_OPENING_CUE = re.compile(r"\A(?:Question|Q|Problem): ?\s*")
_CLOSING_CUE = re.compile(r"\n\s*(?:(?:Answer|Solution|A):.*|[A-Z][\w ]{0,30}:)\s*\Z")
_OPTION = re.compile(r"\n\(?[A-Z][.):] *(.*)")
_LABEL = re.compile(r"\(?[A-Z][.)]?")


def is_harness(task: Task) -> bool:
    return isinstance(task, HarnessTask)


def plain_items(task: Task) -> Iterator[Item]:
    """The test items as a table would hold them, with no template around their questions."""
    items = (item for item in task.iter_items() if item.arm == "test")
    return map(_plain, items) if is_harness(task) else items


def _plain(item: Item) -> Item:
    question, choices = _asked(item)
    if choices and not {*item.targets} <= {*LETTERS[: len(choices)]}:
        choices = ()
    if question:
        return item.model_copy(update={"input": question, "choices": choices})
    # The choices are whole sentences, and nothing is asked.
    text = choices[LETTERS.index(item.targets[0])] if choices and item.targets else item.input
    return item.model_copy(update={"input": text, "choices": (), "target": None})


def _asked(item: Item) -> tuple[str, tuple[str, ...]]:
    """The question without its cues, and its options' texts where the choices are only labels."""
    question = _CLOSING_CUE.sub("", _OPENING_CUE.sub("", str(item.metadata["question"]).strip()))
    if item.choices and all(map(_LABEL.fullmatch, item.choices)):
        listed = [*_OPTION.finditer(question)][-len(item.choices) :]
        if len(listed) == len(item.choices):
            return question[: listed[0].start()].strip(), tuple(each[1] for each in listed)
    return question.strip(), item.choices


def has_several_prompts(item: Item) -> bool:
    """As in WinoGrande, where each choice is a prompt, and they share their continuation."""
    text, ending = as_text(item.input), "".join(item.targets[:1])
    return bool(ending) and not item.choices and text.endswith(ending) and text.count(ending) > 1


def wording_of(item: Item) -> str:
    """The part of the question that every request holds, and that may be put another way."""
    question = _asked(item)[0]
    if not has_several_prompts(item):
        return question
    shared = commonprefix([question, *as_text(item.input).split("\n")])  # noqa: RUF071 (no paths)
    return shared.rpartition(" ")[0]


def reworded(models: Models, item: Item, text: str) -> Models:
    """With `text` in place of the item's wording, in what is sent to the system under test."""
    return {**models, "target": _Reworded(models["target"], wording_of(item), text)}


@dataclass(frozen=True)
class _Reworded(Caller):
    caller: Caller
    old: str
    new: str

    async def __call__(self, request: Request) -> Reply:
        # A choice that is scored with no prompt only normalises the others.
        if isinstance(request, Generate | Likelihood) and as_text(request.prompt).strip():
            given = request.prompt
            prompt = self._in(given) if isinstance(given, str) else self._in_turns(given)
            request = request.model_copy(update={"prompt": prompt})
        return await self.caller(request)

    def _in(self, text: str) -> str:
        """The last one, since a solved example may ask the same."""
        before, found, after = text.rpartition(self.old)
        if not found:
            raise CallFailed("not_reworded", "The prompt lacks the question.", transient=False)
        return before + self.new + after

    def _in_turns(self, turns: tuple[Message, ...]) -> tuple[Message, ...]:
        at = max(at for at, turn in enumerate(turns) if turn.role == "user")
        asking = turns[at].model_copy(update={"content": self._in(turns[at].content)})
        return (*turns[:at], asking, *turns[at + 1 :])
