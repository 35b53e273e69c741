"""What an engine is asked and what it answers, in token ids alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pydantic import JsonValue

from evalsure.core.errors import CallFailed

Tokens = tuple[int, ...]


# Jobs compare by identity: two equal requests are two jobs.
@dataclass(frozen=True, eq=False, kw_only=True)
class ScoreJob:
    context: Tokens  # not empty, nor is any continuation
    continuations: tuple[Tokens, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class GenerateJob:
    prompt: Tokens
    max_tokens: int
    is_complete: Callable[[Sequence[int]], bool]  # asked of the new tokens, after each one
    temperature: float = 0.0  # 0 is greedy
    top_p: float = 1.0
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Scored:
    logprobs: tuple[float, ...]
    greedy: tuple[bool, ...]
    seconds: float  # since work on it began


@dataclass(frozen=True, kw_only=True)
class Generated:
    tokens: Tokens  # with the one that ended it
    complete: bool  # False if it ran into `max_tokens`
    seconds: float


Job = ScoreJob | GenerateJob
Finished = list[tuple[Job, Scored | Generated | CallFailed]]


class Engine(Protocol):
    """Synchronous, and used by one thread. Jobs come and go between any two steps."""

    def add(self, job: Job) -> None: ...

    def cancel(self, job: Job) -> None:
        """Forget a job that has not finished."""

    def step(self) -> Finished:
        """Run about one forward pass, and give the jobs that it finished."""

    def observed(self) -> dict[str, JsonValue]:
        """Which engine this is, and what it has found out about the model."""


def not_a_number() -> CallFailed:
    return CallFailed(
        "not_a_number",
        "The model's output was not a number (NaN). Use --dtype float32, or check the weights.",
        transient=False,
    )
