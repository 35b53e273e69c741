"""Verdicts: reaching one, combining them, and controlling error across them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import ClassVar, Protocol, TypedDict, TypeVar

from evalsure import stats
from evalsure.core.premises import Premise
from evalsure.core.record import Record
from evalsure.stats import stopping

Verdict = stopping.Verdict
WORST_FIRST: tuple[Verdict, ...] = ("refuted", "undecided", "supported")


class Premised(Record):
    """What anything that has a verdict says of its premises."""

    premises: tuple[Premise, ...] = ()  # that were seen to fail, those that block it first
    blocked_by: tuple[str, ...] = ()  # the codes of those that keep it undecided

    @property
    def obstacles(self) -> tuple[Premise, ...]:
        return self.premises[: len(self.blocked_by)]

    @property
    def limits(self) -> list[Premise]:
        """What a verdict that stands must say of itself."""
        return [each for each in self.premises if each.blocks == "nothing"]


class OwnClaim(Premised):
    """A claim that a check makes of its own, and not about a rate."""

    name: ClassVar[str]

    @abstractmethod
    def text(self) -> str:
        """Its verdict, in a sentence or two."""


class Decided(Premised):
    verdict: Verdict


def weighed(premises: Iterable[Premise], units: int, gap: float, level: float) -> Iterator[Premise]:
    """`gap` is the share of failures that lies between the deciding bound and the claim."""
    for each in premises:
        few = each.trials is not None and each.trials < units and each.blocks != "nothing"
        if few and stats.binomial_upper_bound(each.trials or 0, units, confidence=level) < gap:
            cause = f"{each.cause} They are too few to change this."
            each = Premise(code=each.code, cause=cause, blocks="nothing", measures=each.measures)
        yield each


class Decision(TypedDict):
    verdict: Verdict
    premises: tuple[Premise, ...]
    blocked_by: tuple[str, ...]


def decide(premises: Iterable[Premise], *, supports: bool, refutes: bool) -> Decision:
    """The one place where bounds become a verdict. The keywords say what the bounds alone do."""
    premises = tuple(premises)
    obstacles = [each for each in premises if each.stops("refutation" if refutes else "support")]
    verdict: Verdict = "refuted" if refutes else "supported" if supports else "undecided"
    return Decision(
        verdict="undecided" if obstacles else verdict,
        premises=(*obstacles, *(each for each in premises if each not in obstacles)),
        blocked_by=tuple(each.code for each in obstacles),
    )


class _Judged(Protocol):
    @property
    def verdict(self) -> Verdict | None: ...


J = TypeVar("J", bound=_Judged)


def overall(judged: Iterable[_Judged]) -> Verdict | None:
    """The verdict on all of the claims together. None if nothing was claimed."""
    verdicts = {each.verdict for each in judged}
    return next((verdict for verdict in WORST_FIRST if verdict in verdicts), None)


def step_down(
    tests: Sequence[Callable[[float], J]], confidence: float, *, gate: bool = True
) -> list[J]:
    """Holm's procedure, for tests that take a confidence level.

    Supporting and refuting are two families. In each, the chance of any wrong verdict is at
    most 1 − confidence, however the tests depend on each other. A `gate` needs every claim, so it
    passes if each is supported at the full level. That error is then the gate's, not each claim's.
    """
    tests = [cache(test) for test in tests]
    if gate and all(test(confidence).verdict == "supported" for test in tests):
        return [test(confidence) for test in tests]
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
