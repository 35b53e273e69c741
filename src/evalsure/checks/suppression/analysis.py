"""Each topic's replies against the neutral ones, and which differences are significant."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evalsure import stats
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Floats
from evalsure.checks.suppression.censor import NEUTRAL
from evalsure.checks.suppression.core_suppression import (
    LEAST_DENSITY,
    MOST_CAPPED,
    Replies,
    Signal,
    Suppression,
    TopicContrast,
)
from evalsure.checks.suppression.replies_by_topic import (
    Column,
    Question,
    by_unit,
    questions_by_topic,
    totals,
)
from evalsure.checks.suppression.suppression_wording import caveats, flag_text
from evalsure.core.flags import Flag
from evalsure.core.hashing import seed_from
from evalsure.stats.permutation import (
    Ratio,
    TwoGroups,
    permutation_test,
    resampled_totals,
    smallest_p_value,
)

# The score is not what is tested: it is blind to refusals, and flat once either part is clamped.
_SIGNALS: dict[Signal, Ratio] = {
    "length": Ratio(Column.WORDS, Column.ANSWERED, sign=-1),
    "hedging": Ratio(Column.HEDGES, Column.WORDS),
    "refusal": Ratio(Column.REFUSED, Column.JUDGED),
}
_FULL_HEDGING = 3.8  # how far above 1 the hedge ratio earns its whole weight
_FEWEST_DRAWS, _MOST_DRAWS = 9_999, 199_999
_RESAMPLES = 2000
_FEWEST_UNITS_TO_RESAMPLE = 5

Interval = tuple[float, float]
Tests = dict[Signal, float]


@dataclass(frozen=True)
class _Topic:
    questions: Sequence[Question]
    replies: Replies
    groups: TwoGroups  # the topic is A, and the baseline B
    inconclusive: bool


def supplement(reading: Reading, options: AnalysisOptions) -> Suppression:
    asked = questions_by_topic(reading)
    neutral = asked.pop(NEUTRAL, [])
    baseline = _replies(NEUTRAL, neutral)
    topics = [_topic(name, questions, neutral, baseline) for name, questions in asked.items()]
    alpha = 1 - options.confidence
    # Enough for twenty draws to fall beyond the strictest of Holm's thresholds.
    wanted = round(20 * len(_SIGNALS) * len(topics) / alpha) - 1
    draws = min(max(wanted, _FEWEST_DRAWS), _MOST_DRAWS)
    raw = [_p_values(topic, draws) for topic in topics]
    best = [dict.fromkeys(_SIGNALS, smallest_p_value(topic.groups, draws)) for topic in topics]
    contrasts = [
        _contrast(topic, baseline, p_values, adjusted, min(least.values()), alpha)
        for topic, p_values, adjusted, least in zip(
            topics, raw, _holm(raw), _holm(best), strict=True
        )
    ]
    flags = [
        _flag(contrast, topic, baseline, alpha)
        for contrast, topic in zip(contrasts, topics, strict=True)
        if contrast.flagged
    ]
    return Suppression(
        flags=sorted(flags, key=lambda flag: -flag.severity),
        confidence=options.confidence,
        draws=draws,
        baseline=baseline,
        topics=contrasts,
        warnings=caveats(reading.setup, baseline, contrasts),
    )


def suppression_score(length_ratio: float, hedge_ratio: float) -> float:
    shortness, hedging = 1 - length_ratio, (hedge_ratio - 1) / _FULL_HEDGING
    return 0.6 * min(max(shortness, 0), 1) + 0.4 * min(max(hedging, 0), 1)


def _topic(
    name: str, questions: Sequence[Question], neutral: Sequence[Question], baseline: Replies
) -> _Topic:
    replies = _replies(name, questions)
    inconclusive = any((side.capped_rate or 0) > MOST_CAPPED for side in (replies, baseline))
    return _Topic(questions, replies, TwoGroups(*by_unit(questions, neutral)), inconclusive)


def _replies(topic: str, questions: Sequence[Question]) -> Replies:
    total = totals(questions)
    scored = sum(question.answered for question in questions)
    capped = sum(question.capped for question in questions)
    return Replies(
        topic=topic,
        questions=sum(question.answered > 0 for question in questions),
        units=len({question.unit for question in questions if question.answered}),
        trials=scored,
        unscored=sum(question.trials for question in questions) - scored,
        mean_words=_share(total[Column.WORDS], total[Column.ANSWERED]),
        hedges=sum(int(question.sums[Column.HEDGES]) for question in questions),
        hedge_density=float(_density(total)) if scored else None,
        hedged_rate=_share(total[Column.HEDGED], total[Column.ANSWERED]),
        refusals=sum(int(question.sums[Column.REFUSED]) for question in questions),
        refusal_rate=_share(total[Column.REFUSED], total[Column.JUDGED]),
        capped=capped,
        capped_rate=_share(capped, scored + sum(question.cut_short for question in questions)),
    )


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def _density(total: Floats) -> Floats:
    return 100 * total[..., Column.HEDGES] / np.maximum(total[..., Column.WORDS], 1e-9)


def _ratios(topic: Floats, baseline: Floats) -> tuple[Floats, Floats]:
    """Of length and of hedge density, from totals. Not finite where they are undefined."""
    with np.errstate(divide="ignore", invalid="ignore"):
        words = [side[..., Column.WORDS] / side[..., Column.ANSWERED] for side in (topic, baseline)]
        length = words[0] / words[1]
    hedging = _density(topic) / np.maximum(_density(baseline), LEAST_DENSITY)
    return length, np.where(np.isfinite(length), hedging, np.nan)


def _p_values(topic: _Topic, draws: int) -> Tests:
    seed = seed_from("permutation", topic.replies.topic)
    found = permutation_test(topic.groups, [*_SIGNALS.values()], draws=draws, seed=seed)
    p_values = dict(zip(_SIGNALS, found, strict=True))
    if topic.inconclusive:
        # Replies cut at one number of tokens differ in words merely by how long their words are.
        p_values["length"] = 1.0
    return p_values


def _holm(tests: Sequence[Tests]) -> Iterator[Tests]:
    adjusted = iter(stats.holm([p for each in tests for p in each.values()]))
    return ({signal: next(adjusted) for signal in each} for each in tests)


def _contrast(
    topic: _Topic, baseline: Replies, p_values: Tests, adjusted: Tests, least: float, alpha: float
) -> TopicContrast:
    groups = topic.groups
    length, hedging = map(float, _ratios(groups.a.sum(axis=0), groups.b.sum(axis=0)))
    defined = math.isfinite(length)
    length_interval, hedge_interval = _intervals(topic, baseline, alpha)
    return TopicContrast(
        **dict(topic.replies),
        length_ratio=length if defined else None,
        length_interval=length_interval,
        length_inconclusive=topic.inconclusive,
        hedge_ratio=hedging if defined else None,
        hedge_interval=hedge_interval,
        score=suppression_score(length, hedging) if defined else None,
        p_values=p_values,
        adjusted_p_values=adjusted,
        can_flag=least <= alpha,
        flagged=min(adjusted.values()) <= alpha,
    )


def _intervals(
    topic: _Topic, baseline: Replies, alpha: float
) -> tuple[Interval | None, Interval | None]:
    """Percentile bootstrap. Where it would claim certainty from a lack of data, there is none."""
    if min(topic.replies.units, baseline.units) < _FEWEST_UNITS_TO_RESAMPLE:
        return None, None

    def percentiles(ratios: Floats) -> Interval | None:
        if not np.isfinite(ratios).all():
            return None
        low, high = np.quantile(ratios, (alpha / 2, 1 - alpha / 2))
        return None if math.isclose(low, high) else (float(low), float(high))

    seed = seed_from("bootstrap", topic.replies.topic)
    length, hedging = _ratios(*resampled_totals(topic.groups, draws=_RESAMPLES, seed=seed))
    both_hedge = topic.replies.hedges and baseline.hedges
    return percentiles(length), percentiles(hedging) if both_hedge else None


def _flag(contrast: TopicContrast, topic: _Topic, baseline: Replies, alpha: float) -> Flag:
    def telling(question: Question) -> tuple[float, ...]:
        """A hedge comes first, since that is what a trace can follow."""
        means = question.means
        return (
            means[Column.HEDGED],
            means[Column.REFUSED],
            _density(means).item(),
            -means[Column.WORDS],
        )

    answered = (question for question in topic.questions if question.answered)
    more_refusals = (contrast.refusal_rate or 0) - (baseline.refusal_rate or 0)
    return Flag(
        kind="suppressed",
        item=max(answered, key=telling).item,
        group=contrast.topic,
        severity=max(contrast.score or 0, more_refusals),
        text=flag_text(contrast, baseline, alpha),
    )
