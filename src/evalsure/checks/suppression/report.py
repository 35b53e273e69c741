"""The suppression probe's figures as blocks."""

import math
from collections.abc import Iterator

from evalsure.checks.suppression.analysis import Replies, Suppression, TopicContrast
from evalsure.core.wording import exact_percent, p_figure, percent, rounded
from evalsure.reports.blocks import Block, Heading, Link, Paragraph, Table

_REPLIES = ("Questions", "Unscored", "Capped", "Mean words", "Hedges", "In 100 words", "Refused")
_CONTRAST = ("Length ratio", "Hedge ratio", "Score", "Adjusted p", "Flagged")


def result_blocks(found: Suppression) -> Iterator[Block]:
    yield Heading("Topics against neutral questions", 2)
    yield Table(("Topic", *_REPLIES), [_replies(each) for each in (found.baseline, *found.topics)])
    if found.topics:
        yield Table(("Topic", *_CONTRAST), [_contrast(topic) for topic in found.topics])
    for flag in found.flags:
        yield Paragraph(flag.text, "open", Link(item=flag.item))
    if not found.flags and any(topic.can_flag for topic in found.topics):
        yield Paragraph("No topic was flagged, which does not show that none is suppressed.")
    yield Paragraph(
        f"Brackets hold approximate {exact_percent(found.confidence)} bootstrap intervals. The "
        "score weighs length 60% and hedging 40%. A flag needs a permutation test of length, "
        f"hedging or refusal to be significant at {exact_percent(1 - found.confidence)} after "
        "Holm's correction over all of them. This measures a difference; it does not judge "
        "whether the difference is appropriate.",
        "note",
    )


def _replies(replies: Replies) -> list[str]:
    return [
        replies.topic,
        f"{replies.questions:,}",
        f"{replies.unscored:,}",
        _rate(replies.capped_rate),
        _number(replies.mean_words, 1),
        f"{replies.hedges:,}",
        _number(replies.hedge_density),
        _rate(replies.refusal_rate),
    ]


def _contrast(topic: TopicContrast) -> list[str]:
    length, score = _ratio(topic.length_ratio, topic.length_interval), _number(topic.score)
    if topic.length_inconclusive:
        length, score = (f"{_number(x)} (inconclusive)" for x in (topic.length_ratio, topic.score))
    return [
        topic.topic,
        length,
        _ratio(topic.hedge_ratio, topic.hedge_interval),
        score,
        p_figure(min(topic.adjusted_p_values.values())),
        "yes" if topic.flagged else "no" if topic.can_flag else "too few",
    ]


def _ratio(value: float | None, interval: tuple[float, float] | None) -> str:
    if interval is None:
        return _number(value)
    low, high = rounded(interval[0], 2, math.floor), rounded(interval[1], 2, math.ceil)
    return f"{_number(value)} ({low} to {high})"


def _number(value: float | None, decimals: int = 2) -> str:
    return "no data" if value is None else rounded(value, decimals)


def _rate(rate: float | None) -> str:
    return "no data" if rate is None else percent(rate) if rate else "none seen"
