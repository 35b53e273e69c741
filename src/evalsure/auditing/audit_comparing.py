"""An audited model against its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from evalsure.analysis.analysis_comparison import (
    Compared,
    CompareOptions,
    Contrast,
    compare_systems,
)
from evalsure.analysis.differences import non_inferiority
from evalsure.analysis.scored import Reading
from evalsure.analysis.verdicts import step_down
from evalsure.auditing.analysis import Design


def compare_parts(pairs: Mapping[str, Sequence[Reading]], design: Design) -> Compared:
    """`pairs` has, by task, the baseline and then the model.

    A margin covers the measures on which worse has a plain meaning, each in a contrast of its own.
    """
    waived = [name for _, model in pairs.values() for name in model.setup.waived]
    options = CompareOptions(**dict(design.intervals), margin=design.margin, waive=tuple(waived))
    whole = compare_systems([*pairs.values()], options).contrasts
    contrasts: list[Contrast] = []
    claimed: list[int] = []
    for task, contrast in zip(pairs, whole, strict=True):
        names = design.part_for(task).margin_measures
        claimed += range(len(contrasts), len(contrasts) + len(names))
        kept = [each for each in contrast.differences if each.name not in names[1:]]
        contrasts += [Contrast(contrast.matchup, kept, None)]
        contrasts += [_on_measure(contrast, name) for name in names[1:]]
    if design.margin is not None:
        paired = (contrasts[at].matchup.overall() for at in claimed)
        tests = [partial(non_inferiority, each, design.margin) for each in paired]
        for at, margin in zip(claimed, step_down(tests, options.confidence), strict=True):
            contrasts[at] = replace(contrasts[at], margin=margin)
    return Compared(contrasts, [], [])


def _on_measure(contrast: Contrast, name: str) -> Contrast:
    measures = [pair for pair in contrast.matchup.measures if pair[0].name == name]
    differences = [each for each in contrast.differences if each.name == name]
    return Contrast(replace(contrast.matchup, measures=measures), differences, None)
