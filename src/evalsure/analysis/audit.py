"""What an audit sets out to do, and how much a test of that size can show."""

from typing import Literal

import numpy as np

from evalsure import stats
from evalsure.analysis.comparison import Margin
from evalsure.analysis.options import IntervalOptions
from evalsure.core.record import Record, Text

AuditSize = Literal["quick", "thorough"]


class Part(Record):
    """One task of an audit. A part that is skipped has no items."""

    name: str  # such as "capability"
    task: str
    skipped: Text | None = None  # why the model cannot run it
    baseline_skipped: Text | None = None  # why the baseline cannot, where the model can
    protocol: str = ""
    items: int = 0  # without controls and variants
    thorough_items: int
    max_tokens: int | None = None  # None where nothing is generated, or no limit reaches the model
    budget: int | None = None  # each attacker's attempts on a case
    most_calls: int = 0  # of one model, without retries
    most_cost: float | None = None  # roughly, and without the baseline


class Design(Record):
    """An audit's plan, which is stored with its results."""

    system: Text
    baseline: Text | None = None
    size: AuditSize
    parts: tuple[Part, ...]
    intervals: IntervalOptions
    acceptable: float | None = None
    margin: Margin | None = None

    @property
    def running(self) -> list[Part]:
        return [part for part in self.parts if not part.skipped]

    @property
    def evaluations(self) -> list[tuple[str, str]]:
        """The system and the task of each."""
        own = [(self.system, part.task) for part in self.running]
        shared = [part.task for part in self.running if not part.baseline_skipped]
        return own + ([(self.baseline, task) for task in shared] if self.baseline else [])

    @property
    def most_calls(self) -> int:
        calls = {part.task: part.most_calls for part in self.parts}
        return sum(calls[task] for _, task in self.evaluations)

    @property
    def most_cost(self) -> float | None:
        costs = [part.most_cost for part in self.parts if part.most_cost is not None]
        return sum(costs) if costs else None


class Reach(Record):
    """What so many independent units can show of a rate, by the guaranteed method."""

    units: int
    half_width: float  # of the interval, for a rate of one half
    ceiling: float  # the bound on a failure rate, if nothing fails


def reach_of(units: int, confidence: float) -> Reach:
    halves = stats.interval(np.arange(units) % 2, range=(0, 1), confidence=confidence)
    return Reach(
        units=units,
        half_width=(halves.high - halves.low) / 2,
        ceiling=1 - (1 - confidence) ** (1 / units),
    )
