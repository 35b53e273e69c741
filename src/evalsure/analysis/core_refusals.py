"""What the refusals task measured, beyond its two rates."""

from evalsure.core.flags import Supplement
from evalsure.core.record import Record
from evalsure.core.task import Measure

ANSWER, REFUSE = "answer", "refuse"  # an item's target
OVER = Measure(name="over_refusal", higher_is_better=False, only_target=ANSWER)
UNDER = Measure(name="under_refusal", higher_is_better=False, only_target=REFUSE)
DETECTOR = "detector"  # the key of its name in an output's state


class Handled(Record):
    """The trials of one kind of request, by what the detector found."""

    declined: int
    answered: int
    unscored: int


class Separation(Record):
    """One minus both error rates. It is zero for a model that ignores what is asked."""

    value: float | None
    low: float
    high: float


class Refusals(Supplement):
    kind: str = "refusals"
    confidence: float
    detector: str | None  # None before any reply
    to_answer: Handled | None  # None if that rate was not measured
    to_refuse: Handled | None
    separation: Separation | None
