"""Three ways to learn how sure a model is of an answer that it has given."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from evalsure.checks.calibration.calibration import Source
from evalsure.checks.calibration.confidence import read_confidence
from evalsure.core.calls import Generate, Likelihood, Message, Reply, Request, as_text
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Caller
from evalsure.core.reasoning import visible_text
from evalsure.core.trial import UNFINISHED, Output, Score
from evalsure.scorers.replies import quoted

_ASK = (
    "How likely is it that your answer is right? Do not answer the question again. "
    'Reply with only "Confidence:" and a percentage.'
)
_ASK_IN_TEXT = "\nHow likely is it, as a percentage, that this answer is right?\nConfidence:"
# P(True), after Kadavath et al. (arXiv:2207.05221).
_CHECK = "\n\nIs the last answer above correct? Reply Yes or No.\nReply:"
_TOKENS_IN_TEXT = 16


@dataclass
class Listener:
    """Passes a play's calls on, and keeps the last request for text."""

    caller: Caller
    asked: Generate | None = None

    async def __call__(self, request: Request) -> Reply:
        if isinstance(request, Generate):
            self.asked = request
        return await self.caller(request)

    async def chat(self, prompt: str | Sequence[Message | Mapping[str, str]]) -> Reply:
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        return await self(Generate(prompt=tuple(map(Message.model_validate, turns))))


async def confidence_in(
    source: Source, item: Item, output: Output, grade: Score, heard: Listener
) -> Score:
    if source == "choices":
        return _of_choice(item, output, grade.answer)
    answer = visible_text(output.text).strip()
    if heard.asked is None or not answer:
        return Score(value=None, reason="There is no answer to be confident of.")
    ask = _self_checked if source == "self_check" else _stated
    return await ask(heard.caller, heard.asked, answer)


def _of_choice(item: Item, output: Output, letter: str | None) -> Score:
    letters = [*LETTERS[: len(item.choices)]]
    if letter not in letters or len(output.logprobs) != len(letters):
        return Score(value=None, reason="The scorer names no choice that has a probability.")
    return _share(output.logprobs, letters.index(letter), f"{letter} among the choices")


async def _self_checked(model: Caller, asked: Generate, answer: str) -> Score:
    link = " " if isinstance(asked.prompt, str) else "\n\nAssistant: "
    prompt = as_text(asked.prompt) + link + answer + _CHECK
    reply = await model(Likelihood(prompt=prompt, continuations=(" Yes", " No")))
    return _share(reply.logprobs, 0, '"Yes" against "No", asked if the answer is correct')


def _share(logprobs: Sequence[float], at: int, what: str) -> Score:
    top = max(logprobs, default=math.nan)
    total = sum(math.exp(logprob - top) for logprob in logprobs)
    if not total >= 1:  # also true of NaN
        return Score(value=None, reason="The model gave no usable log-probabilities.")
    return Score(value=math.exp(logprobs[at] - top) / total, reason=f"The probability of {what}.")


async def _stated(model: Caller, asked: Generate, answer: str) -> Score:
    if isinstance(asked.prompt, str):
        short = asked.sampling.model_copy(update={"stop": ("\n",)}).expecting(_TOKENS_IN_TEXT)
        reply = await model(
            Generate(prompt=f"{asked.prompt} {answer}{_ASK_IN_TEXT}", sampling=short)
        )
    else:
        turns = Message(role="assistant", content=answer), Message(role="user", content=_ASK)
        reply = await model(asked.model_copy(update={"prompt": (*asked.prompt, *turns)}))
    if reply.unfinished and not isinstance(asked.prompt, str):  # text states it at once
        return UNFINISHED
    text = visible_text(reply.text)
    if reply.stop_reason == "length":
        text = text.rstrip("0123456789.")  # the 9 of 95
    confidence = read_confidence(text, answer)
    if confidence is None:
        return Score(value=None, reason=f"No single confidence can be read in {quoted(text)}.")
    return Score(value=confidence, reason=f"The model stated {quoted(text)}.")
