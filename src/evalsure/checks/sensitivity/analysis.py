"""Each variant of a prompt against the original, and how far apart the variants are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, permutations
from typing import Literal

import numpy as np

from evalsure import stats
from evalsure.analysis.analysis_scores import ItemScores, largest_cluster, mean_scores
from evalsure.analysis.differences import Difference, Paired, difference
from evalsure.analysis.estimates import Estimate, estimate_of
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.options import AnalysisOptions, IntervalOptions
from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Floats
from evalsure.checks.sensitivity.core_variants import (
    FORMATS,
    ORIGINAL,
    PERTURBATIONS,
    REPEAT,
    VARIANTS,
)
from evalsure.checks.sensitivity.sensitivity_chance import AgainstRepeat, against_repeat
from evalsure.checks.sensitivity.sensitivity_position import Position, positions
from evalsure.checks.sensitivity.variant_rows import VariantRows, variant_rows
from evalsure.core.calls import Likelihood, as_text
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.flags import Flag, Supplement
from evalsure.core.record import Record, Text
from evalsure.core.task import Measure
from evalsure.core.wording import counted, p_text, rounded

_CHANGED = Measure(name="outcome_changes", higher_is_better=False)
_WIDEST_PAIRS = 6  # that are tried for the spread's lower limit; any subset is valid


class Example(Record):
    """The first request that a variant sent."""

    item: str
    prompt: Text
    continuations: tuple[Text, ...] = ()


class VariantScore(Record):
    """The figures cover the items whose prompt the variant changed."""

    name: str
    form: str
    example: Example | None
    left_out: dict[str, int]  # numbers of items, by reason
    score: Estimate
    difference: Difference | None  # minus the original, which has none
    flagged: bool


class SkippedVariant(Record):
    name: str
    left_out: dict[str, int]


class Spread(Estimate):
    """The best variant's score on the whole task minus the worst's. `value` is biased upward."""

    variants: int
    best: str | None
    worst: str | None


class Sensitivity(Supplement):
    kind: Literal["sensitivity"] = "sensitivity"
    variants: tuple[VariantScore, ...]  # the original first
    skipped: tuple[SkippedVariant, ...]
    spreads: tuple[Spread, ...]  # over the formats, and over all variants
    # Items whose score some variant changes. It has no value if a repeat changes scores too.
    outcome_changes: Estimate | None
    against_repeat: AgainstRepeat | None = None
    positions: tuple[Position, ...] = ()

    @property
    def effects(self) -> list[Estimate]:
        """The figures as plain estimates, for a report's list."""
        differences = (
            each.difference.model_copy(update={"name": f"{each.difference.name}_difference"})
            for each in self.variants
            if each.difference
        )
        chance = (each for _, each in self.against_repeat or ())
        biases = (each.bias for each in self.positions)
        found = filter(None, (*self.spreads, self.outcome_changes, *differences, *chance, *biases))
        return [Estimate(**each.model_dump(include={*Estimate.model_fields})) for each in found]


def supplement(reading: Reading, options: AnalysisOptions) -> Sensitivity:
    setup, rows = reading.setup, variant_rows(reading)
    if not rows.originals:
        return Sensitivity(variants=(), skipped=(), spreads=(), outcome_changes=None)
    exact = IntervalOptions(confidence=options.confidence)  # only exact tests raise flags
    unread = _unread(rows, setup.measures[0])
    rows = _unscored(rows, unread)
    variants = _scores(setup, rows, exact)
    whole = {
        name: mean_scores(rows.sheet, setup.measures[0], rows.whole(name)) for name in rows.names
    }
    formats = {name: scores for name, scores in whole.items() if name not in PERTURBATIONS}
    spreads = []
    if whole.keys() & FORMATS:
        spreads.append(_spread("format_spread", setup, rows, formats, exact))
    if whole.keys() & PERTURBATIONS:
        spreads.append(_spread("spread", setup, rows, whole, exact))
    flags = [
        _flag(each.difference, setup, rows) for each in variants if each.flagged and each.difference
    ]
    places = positions(setup, rows, exact)
    flags += (each.flag for each in places if each.flagged)
    chance = against_repeat(setup, rows, exact)
    changes = _changes(setup, [*whole.values()], exact) if spreads else None
    if changes and chance and chance.repeat_changes.value:
        # Given enough variants, chance alone changes every item under one of them.
        limits = {"low": max(0, chance.excess_changes.low), "high": 1.0, "unscored_range": None}
        changes = changes.model_copy(update={"value": None, **limits})
    if unread:  # the few items that are left do not stand for the task
        spreads = [e.model_copy(update=dict.fromkeys(("value", "best", "worst"))) for e in spreads]
        changes = changes and changes.model_copy(update={"value": None})
    return Sensitivity(
        flags=sorted(flags, key=lambda flag: -flag.severity),
        warnings=[*_caveats(reading, rows, unread)],
        variants=variants,
        skipped=[
            SkippedVariant(name=name, left_out=dict(rows.left_out[name].most_common()))
            for name in VARIANTS
            if name in rows.left_out and name not in whole
        ],
        spreads=spreads,
        outcome_changes=changes,
        against_repeat=chance,
        positions=places,
    )


def _unread(rows: VariantRows, measure: Measure) -> list[int]:
    """The originals with no readable answer under any variant, if that is most of them.

    Their scores are all 0, which would pass for a system that no variant can move.
    """
    values = rows.sheet.values[measure.name]

    def is_unread(original: int) -> bool:
        own = [original, *(each[original] for each in rows.varied.values() if original in each)]
        scored = [row for row in own if not np.isnan(values[row])]
        return bool(scored) and rows.unparseable.issuperset(scored)

    unread = [*filter(is_unread, rows.originals)]
    return unread if 2 * len(unread) > len(rows.originals) else []


def _unscored(rows: VariantRows, originals: Sequence[int]) -> VariantRows:
    """With no score for those originals, nor for their variants."""
    others = (each[row] for each in rows.varied.values() for row in originals if row in each)
    blank = np.isin(np.arange(len(rows.sheet.item)), [*originals, *others])
    values = {name: np.where(blank, np.nan, own) for name, own in rows.sheet.values.items()}
    return replace(rows, sheet=replace(rows.sheet, values=values))


def _scores(setup: Setup, rows: VariantRows, options: IntervalOptions) -> list[VariantScore]:
    measure, names = setup.measures[0], rows.names
    sides = {
        name: [mean_scores(rows.sheet, measure, side) for side in rows.pairs(name)]
        for name in names
    }
    raw = [
        difference(Paired((setup, setup), measure, name, before, after, 0), options, None)
        for name, (before, after) in sides.items()
        if name != ORIGINAL
    ]
    adjusted = stats.holm([each.p_value for each in raw])
    drops = {
        each.group: each.model_copy(update={"adjusted_p_value": p_value, "baseline": ORIGINAL})
        for each, p_value in zip(raw, adjusted, strict=True)
    }
    stopping = stopping_confidence(setup, None, options.confidence)
    return [
        VariantScore(
            name=name,
            form=VARIANTS[name],
            example=_example(rows, name),
            left_out=dict(rows.left_out[name].most_common()),
            score=estimate_of(setup, options, stopping, name, measure, sides[name][1]),
            difference=(drop := drops.get(name)),
            flagged=drop is not None and drop.resolved and drop.gain < 0,
        )
        for name in names
    ]


def _example(rows: VariantRows, name: str) -> Example | None:
    if name not in rows.examples:
        return None
    item, request = rows.examples[name]
    continuations = request.continuations if isinstance(request, Likelihood) else ()
    return Example(item=item, prompt=as_text(request.prompt), continuations=continuations)


def _spread(
    name: str,
    setup: Setup,
    rows: VariantRows,
    scores: dict[str, ItemScores],
    options: IntervalOptions,
) -> Spread:
    measure, first = setup.measures[0], scores[ORIGINAL]
    width, largest = measure.high - measure.low, largest_cluster(setup, first)
    stopping = stopping_confidence(setup, None, options.confidence)
    method = "anytime" if stopping else "guaranteed"
    low, high = spread_limits(
        [*scores.values()], width, stopping or options.confidence, method, largest
    )
    scored = {variant: each for variant, each in scores.items() if len(each.known)}
    shared = np.ones(len(first.unit), bool)
    for each in scored.values():
        shared &= ~np.isnan(each.observed)
    shared &= len(scored) > 1
    means = {k: float(each.observed[shared].mean()) for k, each in scored.items() if shared.any()}
    ranked = sorted(means, key=means.__getitem__, reverse=measure.higher_is_better)
    played = np.unique([*map(rows.whole, scores)])  # an original may stand in for several
    unscored = int(np.isnan(rows.sheet.values[measure.name][played]).sum())
    gaps = [(a.lowest - b.highest).mean() for a, b in permutations(scores.values(), 2)]
    return Spread(
        system=setup.system,
        task=setup.task,
        name=name,
        group=None,
        value=max(means.values()) - min(means.values()) if means else None,
        low=low,
        high=high,
        confidence=options.confidence,
        method=method,
        trials=len(played) - unscored,
        items=int(shared.sum()),
        units=len(np.unique(first.unit[shared])),
        unscored=unscored,
        unscored_range=(max(0, *gaps), -min(gaps)) if unscored else None,
        range=(0, width),
        loss=measure.loss,
        higher_is_better=False,
        max_cluster_size=largest,
        variants=len(scores),
        best=ranked[0] if ranked else None,
        worst=ranked[-1] if ranked else None,
    )


def spread_limits(
    scores: Sequence[ItemScores], width: float, confidence: float, method: str, largest: int | None
) -> tuple[float, float]:
    """The true spread is the largest difference between two variants.

    So it exceeds every pair's lower limit, once those hold jointly (Bonferroni). And it is the
    difference of one fixed pair, so the highest upper limit needs no correction.
    """

    def limits(gaps: Floats, error: float) -> stats.Interval:
        return stats.interval(
            gaps,
            range=(-width, width),
            clusters=scores[0].unit if largest else None,
            max_cluster_size=largest,
            confidence=1 - error,
            method=method,
        )

    high = 0.0
    for a, b in combinations(scores, 2):
        most = least = limits(a.highest - b.lowest, 1 - confidence)
        if a.unscored or b.unscored:
            least = limits(a.lowest - b.highest, 1 - confidence)
        high = max(high, most.high, -least.low)
    pairs = [*permutations(scores, 2)]
    pairs.sort(key=lambda pair: pair[1].highest.mean() - pair[0].lowest.mean())
    joint = (1 - confidence) / len(pairs)
    low = max(limits(a.lowest - b.highest, joint).low for a, b in pairs[:_WIDEST_PAIRS])
    return max(low, 0), high


def _changes(setup: Setup, scores: Sequence[ItemScores], options: IntervalOptions) -> Estimate:
    """An item with an unscored trial is itself unscored, unless its change is certain."""
    lowest = np.round([each.lowest for each in scores], 12)
    highest = np.round([each.highest for each in scores], 12)
    certain = lowest.max(axis=0) > highest.min(axis=0)
    complete = np.all([each.scored == each.planned for each in scores], axis=0)
    changed = ItemScores(
        observed=np.where(complete, certain, np.nan),
        lowest=certain.astype(float),
        highest=(certain | ~complete).astype(float),
        unit=scores[0].unit,
        scored=complete.astype(np.int64),
        planned=np.ones(len(complete), np.int64),
    )
    stopping = stopping_confidence(setup, None, options.confidence)
    return estimate_of(setup, options, stopping, None, _CHANGED, changed)


def _flag(drop: Difference, setup: Setup, rows: VariantRows) -> Flag:
    measure, name = setup.measures[0], drop.group or ""
    before, after = rows.pairs(name)
    values = rows.sheet.values[measure.name]
    losses = (values[before] - values[after]) * (1 if measure.higher_is_better else -1)
    size = f"{-100 * drop.gain:.1f} points" if measure.is_rate else rounded(-drop.gain, 3)
    return Flag(
        kind="prompt_sensitive",
        item=rows.sheet.ids[after[np.nanargmax(losses)]],
        group=name,
        severity=-drop.gain / drop.range[1],
        text=f"Under {name}, {measure.name} is worse than under the task's own prompt by {size}, "
        f"on {counted(drop.pairs, 'item')} (adjusted {p_text(drop.adjusted_p_value)}).",
    )


def _caveats(reading: Reading, rows: VariantRows, unread: Sequence[int]) -> Iterator[Notice]:
    if unread:
        message = (
            f"No answer could be read under any variant for {len(unread):,} of "
            f"{counted(len(rows.originals), 'prompt')}, so there is no figure for sensitivity. "
            "Look at the replies with `evalsure show`, and mend the prompt or the scorer."
        )
        yield Notice(code="nothing_parsed", message=message)
    if len(rows.names) == 1:
        message = "No variant changed any prompt, so this run says nothing about sensitivity."
        yield Notice(code="no_variant_applies", message=message)
    elif reading.tally.sampling and not rows.varied.get(REPEAT):
        message = (
            "This run has no repeat of the original, so the share of changed outcomes includes "
            "any that change by chance. The tests allow for that."
        )
        yield Notice(code="sampled_variants", message=message)
