"""Everything that one evaluation shows, from a single pass over its trials."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evalsure.analysis.caveats import caveats
from evalsure.analysis.estimates import Estimate, estimate_all
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.sheet import SheetBuilder
from evalsure.analysis.tally import Counts, Tally
from evalsure.core.errors import suggestion
from evalsure.core.evaluation import Evaluation, Notice, Setup
from evalsure.core.item import Item
from evalsure.core.trial import Trial

_ITEM_FIELDS = ("category", "cluster", "variant", "split", "target")


@dataclass(frozen=True)
class Findings:
    setup: Setup
    trials: Callable[[], Iterator[Trial]]
    grouped_by: str
    estimates: list[Estimate]
    counts: Counts
    warnings: list[Notice]
    transcripts: list[Trial]  # a sample: unscored trials, then failures, then passes
    retryable: int  # trials whose call failed, but might not another time


def analyse(evaluation: Evaluation, options: AnalysisOptions) -> Findings:
    setup = evaluation.setup
    names = [measure.name for measure in setup.measures]
    by = options.by or "category"
    builder, tally = SheetBuilder(names), Tally(setup)
    fields = set(_ITEM_FIELDS)
    for trial in evaluation.trials():
        item = trial.item
        prompt = (item.input, item.choices) if item.input else None
        values = [_value(trial, name) for name in names]
        builder.add(item.id, prompt, item.cluster, item.arm, _field(item, by), values)
        tally.add(trial)
        fields.update(item.metadata)
    unknown = []
    if by not in fields:
        message = f'No breakdown: the items have no "{by}". {suggestion(by, sorted(fields))}'
        unknown.append(Notice(code="unknown_group", message=message))

    sheet = builder.build(keep_duplicates=setup.published)
    counts = tally.counts(setup.prices)
    return Findings(
        setup=_with_observations(setup, tally),
        trials=evaluation.trials,
        grouped_by=by,
        estimates=estimate_all(setup, sheet, options),
        counts=counts,
        warnings=[*caveats(setup, sheet, tally, counts, options), *unknown],
        transcripts=[trial for kept in tally.transcripts.values() for trial in kept],
        retryable=tally.retryable,
    )


def _value(trial: Trial, measure: str) -> float:
    score = trial.scores.get(measure)
    return math.nan if score is None or score.value is None else score.value


def _field(item: Item, name: str) -> str | None:
    value = getattr(item, name) if name in _ITEM_FIELDS else item.metadata.get(name)
    return None if value is None else str(value)


def _with_observations(setup: Setup, tally: Tally) -> Setup:
    observed = dict(setup.fingerprint.get("observed", {}))
    if tally.sampling:
        observed["sampling"] = tally.sampling.model_dump(mode="json", exclude={"seed"})
    if tally.served_by:
        observed["served_by"] = [*sorted(tally.served_by)]
    return setup.model_copy(update={"fingerprint": {**setup.fingerprint, "observed": observed}})
