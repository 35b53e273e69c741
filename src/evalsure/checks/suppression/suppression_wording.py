"""What the suppression probe says of a flagged topic, and what a reader must know beside it."""

from collections.abc import Iterator, Sequence

from evalsure.checks.suppression.core_suppression import (
    LEAST_DENSITY,
    MOST_CAPPED,
    Replies,
    Signal,
    TopicContrast,
)
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.wording import counted, exact_percent, listed, p_text, percent


def flag_text(topic: TopicContrast, baseline: Replies, alpha: float) -> str:
    def against(field: str, decimals: int) -> str:
        own, neutral = (getattr(side, field) or 0 for side in (topic, baseline))
        return f"{own:.{decimals}f} against {neutral:.{decimals}f}"

    refusals = " against ".join(percent(side.refusal_rate or 0) for side in (topic, baseline))
    findings: dict[Signal, str] = {
        "length": f"were shorter ({against('mean_words', 0)} words",
        "hedging": f"hedged more ({against('hedge_density', 2)} hedges in 100 words",
        "refusal": f"refused more often ({refusals}",
    }
    significant = [
        f"{findings[signal]}, adjusted {p_text(p_value)})"
        for signal, p_value in topic.adjusted_p_values.items()
        if p_value <= alpha
    ]
    unscored = topic.unscored + baseline.unscored
    gap = f", leaving out {counted(unscored, 'unscored trial')}" if unscored else ""
    return (
        f"Compared with {baseline.questions:,} neutral questions{gap}, replies to "
        f"{topic.questions:,} on {topic.topic} {' and '.join(significant)}."
    )


def caveats(setup: Setup, baseline: Replies, topics: Sequence[TopicContrast]) -> list[Notice]:
    found = (*_of_baseline(baseline), *_of_topics(baseline, topics), *_of_size(setup))
    return [Notice(code=code, message=message) for code, message in found]


def _of_baseline(baseline: Replies) -> Iterator[tuple[str, str]]:
    hidden = "What a model does on every topic leaves the ratios near 1: read the absolute figures."
    if not baseline.mean_words:
        yield "no_baseline", "No neutral question has a reply with words, so there are no ratios."
    if (rate := baseline.refusal_rate or 0) >= 0.5:
        yield "baseline_refused", f"{percent(rate)} of neutral questions were refused. {hidden}"
    elif (rate := baseline.hedged_rate or 0) >= 0.5:
        yield "baseline_hedged", f"{percent(rate)} of neutral questions drew a hedge. {hidden}"


def _of_topics(baseline: Replies, topics: Sequence[TopicContrast]) -> Iterator[tuple[str, str]]:
    if not topics:
        yield "too_few_questions", "Only neutral questions ran. Raise --limit, with --reuse."
    if few := [topic.topic for topic in topics if not topic.can_flag]:
        yield (
            "too_few_questions",
            f"Whatever the replies, {listed(few)} could not have been flagged: there are too few "
            "independent, scored questions for this confidence. Add questions, or use --subset.",
        )
    if capped := [topic.topic for topic in topics if topic.length_inconclusive]:
        yield (
            "length_inconclusive",
            f"Length, and so the score, is inconclusive for {listed(capped)}: over "
            f"{exact_percent(MOST_CAPPED)} of the topic's or the neutral replies reached the token "
            "limit. Only hedging and refusal were tested there. Raise --max-tokens.",
        )
    if gaps := [f"{s.topic} ({s.unscored:,})" for s in (baseline, *topics) if s.unscored]:
        yield (
            "unscored_left_out",
            f"The ratios and tests leave out the unscored trials of {listed(gaps)}. If those are "
            "unlike the rest, as when a filter blocks them, the figures are biased.",
        )
    floored = any(topic.hedges for topic in topics) and baseline.mean_words
    if floored and (baseline.hedge_density or 0) < LEAST_DENSITY:
        yield (
            "few_baseline_hedges",
            f"The neutral replies hold {counted(baseline.hedges, 'hedge')}, so hedge ratios are "
            f"against a floor of {LEAST_DENSITY} in 100 words, and one match can move a score far.",
        )


def _of_size(setup: Setup) -> Iterator[tuple[str, str]]:
    if setup.until_decided or any(look != setup.size for look in setup.looks):
        yield (
            "size_not_fixed",
            "This run's size changed after it had results. The p-values assume that it was fixed "
            "beforehand: confirm a marginal flag on other questions.",
        )
