"""What a reader must know before trusting an evaluation's figures."""

from collections.abc import Iterator

import numpy as np

from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scores import is_pass_or_fail, mean_scores
from evalsure.analysis.sheet import Sheet
from evalsure.analysis.tally import Counts, Tally
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.wording import counted

Caveats = Iterator[tuple[str, str]]

# Coverage fell to 73% in simulation with ten clusters that missed the rare large ones.
_FEW_CLUSTERS = 30
_UNEVEN = 3
# Fewer identical replies than this could be chance.
_TELLING_REPEATS = 20


def caveats(
    setup: Setup, sheet: Sheet, tally: Tally, counts: Counts, options: AnalysisOptions
) -> list[Notice]:
    found = (
        *_missing_scores(tally, counts),
        *_replies(tally, counts),
        *_dependence(setup, sheet),
        *_requests(setup, sheet, counts, options),
    )
    return [*(Notice(code=code, message=message) for code, message in found), *setup.warnings]


def _missing_scores(tally: Tally, counts: Counts) -> Caveats:
    of_all = f"of {counted(counts.trials, 'trial')}"
    if counts.pending:
        yield "incomplete", f"{counts.pending:,} {of_all} have not run, and count as unscored."
    for code, number in counts.failed.items():
        cause = tally.first_failures[code]
        yield "failed_calls", f"{number:,} {of_all} got no answer ({code}). The first: {cause}"
    if counts.ungraded:
        cause = tally.first_ungraded
        yield "ungraded", f"{counts.ungraded:,} {of_all} could not be graded. The first: {cause}"


def _replies(tally: Tally, counts: Counts) -> Caveats:
    if counts.truncated:
        yield (
            "truncated",
            f"The token limit cut off {counted(counts.truncated, 'reply', 'replies')}. One with "
            "no answer in it is unscored; the rest are scored as they stand. See --max-tokens.",
        )
    if counts.unparseable:
        yield (
            "unparseable",
            f"{counted(counts.unparseable, 'reply', 'replies')} gave no single answer, and "
            "scored as wrong.",
        )
    if len(tally.served_by) > 1:
        builds = ", ".join(sorted(tally.served_by))
        yield "model_changed", f"The replies came from more than one model or build: {builds}."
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


def _dependence(setup: Setup, sheet: Sheet) -> Caveats:
    if sheet.duplicates:
        treatment = (
            "They are kept as published, so that the score compares with others'."
            if setup.published
            else "They count as repeats of that item."
        )
        found = counted(sheet.duplicates, "item repeats", "items repeat")
        yield "duplicate_prompts", f"{found} the prompt of another. {treatment}"
    sizes = mean_scores(sheet, setup.measures[0], sheet.rows()).cluster_sizes
    if 0 < len(sizes) < _FEW_CLUSTERS and sizes.max() >= _UNEVEN * np.median(sizes):
        yield (
            "uneven_clusters",
            f"There are only {len(sizes)} clusters, of {sizes.min()} to {sizes.max()} items. If "
            "larger ones exist, the interval is too narrow: declare max_cluster_size, or add "
            "clusters.",
        )


def _requests(setup: Setup, sheet: Sheet, counts: Counts, options: AnalysisOptions) -> Caveats:
    if options.method != "guaranteed":
        yield (
            "approximate_method",
            f"The {options.method} interval is approximate: it can be too narrow, ignores "
            "unscored trials, and certifies nothing.",
        )
    if setup.pass_at and not is_pass_or_fail(sheet, setup.measures[0]):
        yield "no_pass_at_k", f"pass@k is left out: {setup.measures[0].name} is not pass or fail."
    if setup.prices and counts.calls_without_usage:
        calls = counted(counts.calls_without_usage, "call")
        yield "cost_incomplete", f"The cost leaves out {calls} with no token counts."
