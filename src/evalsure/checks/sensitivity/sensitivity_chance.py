"""How often a variant changes an outcome, set against simply asking the original again."""

from dataclasses import replace
from functools import partial

import numpy as np

from evalsure.analysis.estimates import Estimate, estimate_of
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.scores import Floats
from evalsure.checks.sensitivity.core_variants import ORIGINAL, REPEAT
from evalsure.checks.sensitivity.variant_rows import VariantRows
from evalsure.core.evaluation import Setup
from evalsure.core.record import Record
from evalsure.core.task import Measure


class AgainstRepeat(Record):
    """Each variant has one try at changing an outcome, as the repeat has, so they are averaged."""

    variant_changes: Estimate
    repeat_changes: Estimate
    excess_changes: Estimate  # the first less the second, item by item


def against_repeat(
    setup: Setup, rows: VariantRows, options: IntervalOptions
) -> AgainstRepeat | None:
    """None if nothing was both varied and repeated."""
    varied = [rows.varied[name] for name in rows.names if name != ORIGINAL]
    repeats = rows.varied.get(REPEAT, {})
    originals = np.array([row for row in repeats if any(row in each for each in varied)], np.int64)
    if not len(originals):
        return None
    values = rows.sheet.values[setup.measures[0].name]

    def changed(others: dict[int, int]) -> Floats:
        """1 or 0, and NaN if either is unscored. An original that is not in `others` has 0."""
        gaps = [values[others[row]] - values[row] if row in others else 0 for row in originals]
        found: Floats = np.sign(np.abs(np.round(gaps, 12)))
        return found

    tries = np.sum([np.isin(originals, [*each]) for each in varied], axis=0)
    by_variant, again = np.array([*map(changed, varied)]), changed(repeats)
    unknown = np.isnan(by_variant).sum(axis=0)
    sure = np.nansum(by_variant, axis=0)
    seen = np.divide(sure, tries - unknown, out=np.full(len(sure), np.nan), where=tries > unknown)
    least, most = sure / tries, (sure + unknown) / tries
    fewest, likeliest = np.nan_to_num(again), np.nan_to_num(again, nan=1)
    share = partial(_share, setup, rows, options, originals)
    return AgainstRepeat(
        variant_changes=share("variant_changes", 0, seen, least, most),
        repeat_changes=share("repeat_changes", 0, again, fewest, likeliest),
        excess_changes=share("excess_changes", -1, seen - again, least - likeliest, most - fewest),
    )


def _share(
    setup: Setup,
    rows: VariantRows,
    options: IntervalOptions,
    originals: np.ndarray,
    name: str,
    low: float,
    seen: Floats,
    least: Floats,
    most: Floats,
) -> Estimate:
    """`seen` has an entry for each of `originals`; `least` and `most` allow for the unscored."""
    measure = Measure(name=name, low=low, higher_is_better=False)
    scores = partial(rows.scores, measure, originals)
    certain = scores(np.where(least == most, seen, np.nan))
    whole = replace(
        certain,
        observed=scores(seen).observed,
        lowest=scores(least).observed,
        highest=scores(most).observed,
    )
    stopping = stopping_confidence(setup, None, options.confidence)
    return estimate_of(setup, options, stopping, None, measure, whole)
