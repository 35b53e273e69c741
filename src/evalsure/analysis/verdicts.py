"""Verdicts: combining them, and controlling error across them."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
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

    Supporting and refuting are two families. In each, the chance of any wrong verdict is at
    most 1 − confidence, however the tests depend on each other.
    """
    tests = [cache(test) for test in tests]
    supporting, refuting = (_holm(tests, confidence, kind) for kind in ("supported", "refuted"))
    # The level of support is the one to show, unless a refutation is in question.
    return [
        test(other if refuted or test(one).verdict == "refuted" else one)
        for test, (_, one), (refuted, other) in zip(tests, supporting, refuting, strict=True)
    ]


def _holm(
    tests: Sequence[Callable[[float], J]], confidence: float, kind: Verdict
) -> list[tuple[bool, float]]:
    """For each test, whether it earns that verdict, and the last level that it was tried at."""
    found: dict[int, tuple[bool, float]] = {}
    left = list(range(len(tests)))
    while left:
        level = confidence if len(left) == 1 else 1 - (1 - confidence) / len(left)
        found |= {index: (tests[index](level).verdict == kind, level) for index in left}
        if not any(found[index][0] for index in left):
            break
        left = [index for index in left if not found[index][0]]
    return [found[index] for index in range(len(tests))]
