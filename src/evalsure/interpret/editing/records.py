"""What an edit is asked to do, and how each attempt at it fared."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evalsure.core.evaluation import Notice
from evalsure.core.record import Record, Text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("It is blank: give some text")
    return text


Words = Annotated[Text, AfterValidator(_not_blank)]
LayersFrom = Literal["given", "trace", "default", "autoencoder"]


class Neighbour(Record):
    """A related fact, which the edit must leave alone."""

    prompt: Words
    answer: Words


class Rewrite(Record):
    prompt: Words
    subject: Words
    answer: Words
    old_answer: Words | None = None  # what to trace
    paraphrases: tuple[Words, ...] = Field(default=(), max_length=1000)
    neighbours: tuple[Neighbour, ...] = Field(default=(), max_length=1000)

    @model_validator(mode="after")
    def _can_be_checked(self) -> Self:
        if self.subject.strip() not in self.prompt:
            raise ValueError(f'The subject "{self.subject}" is not in the prompt. Copy it exactly')
        if not self.paraphrases:
            raise ValueError(
                "With no paraphrase, the edit cannot be shown to carry over. Add the prompt in "
                'other words: --paraphrase "TEXT", or "paraphrases" in a file'
            )
        if not self.neighbours:
            raise ValueError(
                "With no neighbour, the edit cannot be shown to leave other facts alone. Add a "
                'similar fact: --neighbour "PROMPT=ANSWER", or "neighbours" in a file'
            )
        seen = set()
        for prompt in (self.prompt, *self.paraphrases, *(n.prompt for n in self.neighbours)):
            if prompt.strip() in seen:
                raise ValueError(f'"{prompt}" is given twice, and is no new check. Remove one')
            seen.add(prompt.strip())
        return self


class Ablation(Record):
    sae: Text
    feature: int = Field(ge=0)


class EditCheck(Record):
    name: Literal["efficacy", "generalisation", "neighbours", "unrelated"]
    passed: bool
    value: float
    threshold: float  # a ceiling for "unrelated", and otherwise a floor
    checked: int  # prompts, or tokens
    text: str


class Attempt(Record):
    layer: int
    strength: float  # the share of the computed update that was applied
    checks: tuple[EditCheck, ...]

    @property
    def accepted(self) -> bool:
        return all(check.passed for check in self.checks)

    def passed(self, *names: str) -> bool:
        return all(check.passed for check in self.checks if check.name in names)


class EditLog(Record):
    model: Text
    request: Rewrite | Ablation
    layers_from: LayersFrom
    text: Text  # where the corpus came from
    tokens: int  # behind the keys' second moment
    seed: int
    attempts: tuple[Attempt, ...]
    warnings: tuple[Notice, ...] = ()

    @property
    def accepted(self) -> bool:
        return self.attempts[-1].accepted
