"""Which trials of a sensitivity run belong to which variant, and to which original."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from evalsure.analysis.analysis_scores import ItemScores, mean_scores
from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Codes, Floats, Sheet
from evalsure.checks.sensitivity.core_variants import (
    ORDERS,
    ORIGINAL,
    PERTURBATIONS,
    REPEAT,
    SKIPPED,
    UNCHANGED,
    VARIANTS,
    compared_as,
    shown_order,
    unmarked,
)
from evalsure.core.calls import Request
from evalsure.core.item import LETTERS
from evalsure.core.task import Measure
from evalsure.core.trial import Trial


class Pick(NamedTuple):
    """Options are numbered as the task's own item lists them."""

    order: list[int]  # as shown
    option: int


@dataclass
class VariantRows:
    """Rows of `sheet`. A trial that sent just what its original sent belongs to no variant."""

    sheet: Sheet
    originals: list[int] = field(default_factory=list)
    # By variant: for the row of each original, that of its variant.
    varied: dict[str, dict[int, int]] = field(default_factory=lambda: defaultdict(dict))
    left_out: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    examples: dict[str, tuple[str, Request]] = field(default_factory=dict)  # an item's id, too
    picks: dict[int, Pick] = field(default_factory=dict)  # of the originals and their reorderings
    unparseable: set[int] = field(default_factory=set)

    @property
    def names(self) -> list[str]:
        """The original, and the variants that changed some prompt."""
        return [name for name in VARIANTS if name == ORIGINAL or self.varied.get(name)]

    def pairs(self, name: str) -> tuple[Codes, Codes]:
        """The originals that the variant changed, and the variant's own trials."""
        rows = dict(zip(self.originals, self.originals, strict=True))
        rows = rows if name == ORIGINAL else self.varied[name]
        return np.array([*rows], np.int64), np.array([*rows.values()], np.int64)

    def whole(self, name: str) -> Codes:
        """The whole task under a variant: an item that it did not change stands as it was."""
        own = self.varied.get(name, {})
        return np.array([own.get(row, row) for row in self.originals], np.int64)

    def scores(self, measure: Measure, originals: Codes, values: Floats) -> ItemScores:
        """By item, from one value for each of `originals`."""
        column = np.full(len(self.sheet.item), np.nan)
        column[originals] = values
        return mean_scores(replace(self.sheet, values={measure.name: column}), measure, originals)


def variant_rows(reading: Reading) -> VariantRows:
    found = VariantRows(reading.sheet.as_published() if reading.setup.published else reading.sheet)
    originals: dict[tuple[str, str | None, int], tuple[int, int]] = {}
    for row, trial in enumerate(reading.evaluation.trials()):
        item, name = unmarked(trial.item)
        if item.arm != "test":
            continue
        if score := trial.scores.get(reading.setup.measures[0].name):
            if score.unparseable:
                found.unparseable.add(row)
            elif name in (ORIGINAL, *ORDERS) and score.answer in [*LETTERS[: len(item.choices)]]:
                order = shown_order(item, name)
                found.picks[row] = Pick(order, order[LETTERS.index(score.answer or "")])
        key, requests = (item.id, item.variant, trial.repeat), _sent(trial)
        sent = hash(tuple(map(compared_as, requests)))
        if name == ORIGINAL:
            originals[key] = row, sent
            found.originals.append(row)
            skipped = trial.item.metadata.get(SKIPPED)
            if isinstance(skipped, dict) and not trial.repeat:
                for variant, reason in skipped.items():
                    found.left_out[variant][str(reason)] += 1
        elif key not in originals:
            continue
        elif name != REPEAT and sent == originals[key][1] and _shows_no_change(trial, name):
            found.left_out[name][UNCHANGED] += not trial.repeat
            continue
        else:
            found.varied[name][originals[key][0]] = row
        if requests:
            found.examples.setdefault(name, (item.id, requests[0]))
    return found


def _sent(trial: Trial) -> list[Request]:
    return [call.request for call in trial.calls if call.role == "target"]


def _shows_no_change(trial: Trial, name: str) -> bool:
    """A play that makes its own calls leaves no requests, but was still handed another item."""
    changes_item = name in PERTURBATIONS or name in ORDERS
    return bool(_sent(trial)) or (trial.status == "done" and not changes_item)
