"""Verdicts: combining them, and controlling error across them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, Protocol, TypeVar

Verdict = Literal["supported", "refuted", "undecided"]


class _Judged(Protocol):
    @property
    def verdict(self) -> Verdict | None: ...


J = TypeVar("J", bound=_Judged)


def overall(judged: Iterable[_Judged]) -> Verdict | None:
    """The verdict on all of the claims together. None if nothing was claimed."""
    verdicts = {each.verdict for each in judged}
    order: tuple[Verdict, ...] = ("refuted", "undecided", "supported")
    return next((verdict for verdict in order if verdict in verdicts), None)


def step_down(tests: Sequence[Callable[[float], J]], confidence: float) -> list[J]:
    """Holm's procedure, for tests that take a confidence level.

    The error allowed is shared among the tests still undecided. However they depend on each
    other, the chance of wrongly supporting them all is at most 1 − confidence. For a single
    wrong verdict, Holm's proof covers tests that all go one way, not a mix of the two verdicts.
    """
    results: dict[int, J] = {}
    undecided = list(range(len(tests)))
    while undecided:
        level = confidence if len(undecided) == 1 else 1 - (1 - confidence) / len(undecided)
        results |= {index: tests[index](level) for index in undecided}
        left = [index for index in undecided if results[index].verdict == "undecided"]
        if left == undecided:
            break
        undecided = left
    return [results[index] for index in range(len(tests))]
