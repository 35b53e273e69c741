"""What an edit is asked to do, and how each attempt at it fared."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from evalsure.core.evaluation import Notice
from evalsure.core.record import Record, Text
from evalsure.core.wording import last_mention


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("It is blank: give some text")
    return text


Words = Annotated[Text, AfterValidator(_not_blank)]
LayersFrom = Literal["given", "trace", "default", "autoencoder"]
EditVerdict = Literal["accepted", "undecided", "rejected"]
CheckName = Literal[
    "efficacy", "generalisation", "neighbours", "unrelated", "other_subjects", "other_relations"
]

MAX_MOVE = 0.05  # of a drawn neighbour's probability; more is a leak
MAX_LEAK = 0.2  # the share of held-out neighbours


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
        seen = set()
        for prompt in (self.prompt, *self.paraphrases, *(n.prompt for n in self.neighbours)):
            if prompt.strip() in seen:
                raise ValueError(f'"{prompt}" is given twice, and is no new check. Remove one')
            seen.add(prompt.strip())
        return self

    @property
    def around_subject(self) -> tuple[str, str]:
        subject = self.subject.strip()
        start = last_mention(subject, self.prompt)
        return self.prompt[:start], self.prompt[start + len(subject) :]

    def asked_of(self, subject: str) -> str:
        """The prompt, with another subject at every mention of its own."""
        before, after = self.around_subject
        pieces = re.split(rf"(?<!\w){re.escape(self.subject.strip())}(?!\w)", before)
        return subject.join([*pieces, after])


class Ablation(Record):
    sae: Text
    feature: int = Field(ge=0)


class EditCheck(Record):
    name: CheckName
    passed: bool
    value: float
    threshold: float  # a ceiling for "unrelated", and otherwise a floor
    checked: int  # prompts, or tokens
    text: str


class Attempt(Record):
    layer: int
    strength: float  # the share of the computed update that was applied
    checks: tuple[EditCheck, ...]
    restrained: bool = False  # whether it was fitted to keep the subject's other relations

    @property
    def accepted(self) -> bool:
        return all(check.passed for check in self.checks)

    def passed(self, *names: str) -> bool:
        return all(check.passed for check in self.checks if check.name in names)


class Part(Record):
    subjects: tuple[str, ...] = ()  # each asked in the edit's own prompt
    relations: tuple[str, ...] = ()  # templates, each asked of the edit's own subject


class Drawn(Record):
    fitted: Part  # the update is made to spare these
    steering: Part  # these choose among the attempts
    held_out: Part  # read once, for the chosen attempt
    left_out: Part  # what look like aliases and paraphrases, which should change with the fact


class Moved(Record):
    prompt: str
    moved: float


class Leak(Record):
    leaked: int
    checked: int
    prompts: tuple[Moved, ...]  # those that leaked, worst first


class HeldOut(Record):
    subjects: Leak
    low: float  # the 95% interval of the share of subjects
    high: float
    relations: Leak
    left_out: tuple[Moved, ...] = ()  # those that changed, of what may or may not be the same fact

    @property
    def verdict(self) -> EditVerdict:
        """Refusing a patch needs no proof, and accepting one does."""
        if any(each.leaked > MAX_LEAK * each.checked for each in (self.subjects, self.relations)):
            return "rejected"
        return "accepted" if self.high < MAX_LEAK and self.relations.checked else "undecided"


class EditLog(Record):
    model: Text
    request: Rewrite | Ablation
    layers_from: LayersFrom
    text: Text  # where the corpus came from
    tokens: int  # behind the keys' second moment
    seed: int
    attempts: tuple[Attempt, ...]
    drawn: Drawn | None = None  # for a fact
    held_out: HeldOut | None = None  # for a fact, once an attempt has passed its checks
    warnings: tuple[Notice, ...] = ()

    @property
    def verdict(self) -> EditVerdict:
        if not self.attempts[-1].accepted:
            return "rejected"
        return self.held_out.verdict if self.held_out else "accepted"
