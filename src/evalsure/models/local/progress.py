"""How far a job has got: the sequences that it needs computed, and what it makes of the logits."""

import math
from dataclasses import dataclass
from time import perf_counter

import torch
from torch import Tensor

from evalsure.core.errors import CallFailed
from evalsure.models.local.jobs import (
    Compared,
    CompareJob,
    Generated,
    GenerateJob,
    Job,
    Scored,
    ScoreJob,
    Tokens,
    not_a_number,
)
from evalsure.models.local.predictions import Draw, Need, Prediction

Place = tuple[int, int]  # a branch's number, and a position in it


@dataclass(frozen=True)
class Branch:
    tokens: Tokens
    first_read: int  # the job needs the prediction at this position and at each after it


class Scoring:
    growth = 0

    def __init__(self, job: ScoreJob) -> None:
        self.job = job
        self.prompt = job.context
        self.started = math.inf

    def begin(self) -> list[Branch]:
        """The sequences to compute. It is asked again if the tree has been emptied."""
        continuations = self.job.continuations
        self._logprobs = [0.0] * len(continuations)
        self._greedy = [True] * len(continuations)
        self._unread = sum(map(len, continuations))
        return [Branch(self.prompt + end[:-1], len(self.prompt) - 1) for end in continuations]

    def need(self, row: int, places: list[Place]) -> Need:
        """What it needs of a row of logits, which stands for these places."""
        first = len(self.prompt) - 1
        return Need(row, [self.job.continuations[number][at - first] for number, at in places])

    def take(self, places: list[Place], prediction: Prediction) -> Scored | CallFailed | None:
        first = len(self.prompt) - 1
        for (number, at), logprob in zip(places, prediction.logprobs, strict=True):
            if math.isnan(logprob):
                return not_a_number()
            self._logprobs[number] += logprob
            self._greedy[number] &= self.job.continuations[number][at - first] == prediction.token
        self._unread -= len(places)
        if self._unread:
            return None
        seconds = perf_counter() - self.started
        return Scored(logprobs=tuple(self._logprobs), greedy=tuple(self._greedy), seconds=seconds)


class Generating:
    def __init__(self, job: GenerateJob) -> None:
        self.job = job
        self.prompt = job.prompt
        self.started = math.inf
        self.reply: Tokens = ()

    @property
    def growth(self) -> int:
        """How many more tokens it may feed. The last one is predicted, not fed."""
        return self.job.max_tokens - len(self.reply) - 1

    def begin(self) -> list[Branch]:
        tokens = self.prompt + self.reply
        return [Branch(tokens, len(tokens) - 1)]

    def need(self, row: int, places: list[Place]) -> Need:
        is_drawn = self.job.temperature or self.job.repetition_penalty != 1
        return Need(row, draw=Draw(self.job, self.reply) if is_drawn else None)

    def take(self, places: list[Place], prediction: Prediction) -> Generated | CallFailed | None:
        if not math.isfinite(prediction.highest):
            return not_a_number()
        self.reply += (prediction.token,)
        complete = self.job.is_complete(self.reply)
        if not complete and len(self.reply) < self.job.max_tokens:
            return None
        seconds = perf_counter() - self.started
        return Generated(tokens=self.reply, complete=complete, seconds=seconds)


class Comparing:
    growth = 0

    def __init__(self, job: CompareJob) -> None:
        self.job = job
        self.prompt = job.prompts[0]
        self.started = math.inf
        self._logits: dict[int, Tensor] = {}

    def begin(self) -> list[Branch]:
        self._logits.clear()
        return [Branch(tokens, len(tokens) - 1) for tokens in self.job.prompts]

    def need(self, row: int, places: list[Place]) -> Need:
        return Need(row, is_whole=True)

    def take(self, places: list[Place], prediction: Prediction) -> Compared | CallFailed | None:
        assert prediction.logits is not None
        for number, _ in places:
            # A view would keep the logits of the whole pass alive.
            self._logits[number] = prediction.logits.clone()
        if len(self._logits) < len(self.job.prompts):
            return None
        rows = [self._logits.pop(number) for number in range(len(self.job.prompts))]
        logprobs = torch.stack(rows).double().log_softmax(-1)
        if logprobs.isnan().any():
            return not_a_number()
        probabilities = logprobs.exp()
        # A token that the anchor rules out adds nothing, though 0 × ∞ is NaN.
        terms = (probabilities[0] * (logprobs[0] - logprobs)).where(probabilities[0] > 0, 0)
        highest, best = probabilities.max(-1)
        return Compared(
            divergences=tuple(terms.sum(-1).clamp(min=0).tolist()),
            entropies=tuple(torch.special.entr(probabilities).sum(-1).tolist()),
            best=tuple(best.tolist()),
            highest=tuple(highest.tolist()),
            seconds=perf_counter() - self.started,
        )


Progress = Scoring | Generating | Comparing


def progress_of(job: Job) -> Progress:
    if isinstance(job, ScoreJob):
        return Scoring(job)
    if isinstance(job, CompareJob):
        return Comparing(job)
    assert isinstance(job, GenerateJob)
    return Generating(job)
