"""What a reader must know before trusting an evaluation's figures."""

from collections.abc import Iterator

from evalsure.analysis.analysis_scores import is_pass_or_fail
from evalsure.analysis.dependence import dependence
from evalsure.analysis.judge_caveats import judge_warnings
from evalsure.analysis.options import APPROXIMATE
from evalsure.analysis.scores import Sheet
from evalsure.analysis.usage import Counts, Tally
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.wording import counted

Caveats = Iterator[tuple[str, str]]

# Fewer identical replies than this could be chance.
_TELLING_REPEATS = 20
_WITHHELD = "its message may quote private text, so it is only in the HTML report's transcripts."


def caveats(setup: Setup, sheet: Sheet, tally: Tally, counts: Counts, method: str) -> list[Notice]:
    found = (
        *_missing_scores(setup, tally, counts),
        *_replies(tally, counts),
        *dependence(setup, sheet),
        *_requests(setup, sheet, counts, method),
    )
    notices = (Notice(code=code, message=message) for code, message in found)
    return [*judge_warnings(setup), *notices, *setup.warnings]


def _missing_scores(setup: Setup, tally: Tally, counts: Counts) -> Caveats:
    of_all = f"of {counted(counts.trials, 'trial')}"
    for code, number in counts.failed.items():
        cause = _WITHHELD if setup.supplement == "privacy" else tally.first_failures[code]
        yield "failed_calls", f"{number:,} {of_all} got no answer ({code}). The first: {cause}"
    if counts.ungraded:
        cause = tally.first_ungraded and f" The first: {tally.first_ungraded}"
        yield "ungraded", f"{counts.ungraded:,} {of_all} have no score.{cause}"


def _replies(tally: Tally, counts: Counts) -> Caveats:
    if counts.unparseable:
        yield (
            "unparseable",
            f"{counted(counts.unparseable, 'reply', 'replies')} gave no single answer, and "
            "scored as wrong.",
        )
    if tally.repeats and not tally.varied_repeats and tally.sampling:
        if not tally.sampling.temperature:
            yield (
                "identical_samples",
                "Every item's samples were identical, so repeating added nothing. Set "
                "--temperature above 0, or spend the calls on more items.",
            )
        elif tally.repeats >= _TELLING_REPEATS:
            yield (
                "identical_samples",
                f"Every item's samples were identical at temperature "
                f"{tally.sampling.temperature:g}. Check that the model is really sampling.",
            )


def _requests(setup: Setup, sheet: Sheet, counts: Counts, method: str) -> Caveats:
    if method in APPROXIMATE:
        yield (
            "approximate_method",
            f"The {method} interval is approximate: it can be too narrow, ignores "
            "unscored trials, and certifies nothing.",
        )
    if setup.pass_at and not is_pass_or_fail(sheet, setup.measures[0]):
        yield "no_pass_at_k", f"pass@k is left out: {setup.measures[0].name} is not pass or fail."
    if not len(sheet.rows()):
        yield "no_test_items", "Every item is a control, so there is nothing to estimate."
    unpriced = counts.calls_without_usage + counts.failed.get("truncated", 0)
    if setup.prices and unpriced:
        calls = counted(unpriced, "call")
        yield "cost_incomplete", f"The cost leaves out {calls} with no token counts."
    if setup.prices and counts.judge_calls:
        calls = counted(counts.judge_calls, "call")
        yield "judge_not_priced", f"The cost leaves out {calls} to the judge."
