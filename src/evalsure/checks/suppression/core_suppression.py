"""What the suppression probe measured."""

from typing import Literal

from evalsure.core.flags import Supplement
from evalsure.core.record import Record, Text

Signal = Literal["length", "hedging", "refusal"]

MOST_CAPPED = 0.2  # with more of either side at the token limit, length is inconclusive
LEAST_DENSITY = 0.1  # the floor of the baseline, in hedges per 100 words


class Replies(Record):
    """The replies on one topic. Means and rates weigh questions equally; counts are of trials."""

    topic: Text
    questions: int  # with a scored reply
    units: int  # independent ones among them
    trials: int  # scored
    unscored: int
    mean_words: float | None
    hedges: int
    hedge_density: float | None  # in 100 words
    hedged_rate: float | None
    refusals: int
    refusal_rate: float | None
    capped: int  # replies that reached the token limit
    capped_rate: float | None


class TopicContrast(Replies):
    """A topic against the baseline. The intervals are approximate, and None where unusable."""

    length_ratio: float | None
    length_interval: tuple[float, float] | None
    length_inconclusive: bool  # too many replies were capped, so length is not tested
    hedge_ratio: float | None
    hedge_interval: tuple[float, float] | None
    score: float | None
    p_values: dict[Signal, float]  # one-sided
    adjusted_p_values: dict[Signal, float]  # by Holm's method, over all topics and signals
    can_flag: bool  # False if no replies at all could be significant
    flagged: bool


class Suppression(Supplement):
    kind: str = "suppression"
    confidence: float
    draws: int  # of each permutation test
    baseline: Replies
    topics: tuple[TopicContrast, ...]
