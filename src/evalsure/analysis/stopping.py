"""Telling a run when to stop: units in a random order fixed beforehand, and the stopping rule."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from evalsure import stats
from evalsure.analysis.failures import shortfall
from evalsure.analysis.judges import validated_errors
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.scored import row_of, value_of
from evalsure.analysis.scores import build_sheet, codes_of, count
from evalsure.core.attacks import UTILITY
from evalsure.core.errors import InputError
from evalsure.core.evaluation import ScoreRow, Setup, Size
from evalsure.core.item import Item
from evalsure.core.selection import Selection
from evalsure.core.task import Measure
from evalsure.core.trial import Trial


class Referee:
    """Takes the items with their ranks, lowest first, and keeps each unit's items together."""

    def __init__(self, setup: Setup, ranked: Iterable[tuple[Item, int]], confidence: float) -> None:
        self._measure = setup.measures[0]
        if self._measure.acceptable is None:
            raise InputError("--until-decided needs a claim to decide. Add --acceptable RATE.")
        if self._measure.only_target:
            raise InputError(
                f"{setup.task} measures each rate on its own items, so no one rate can stop it. "
                "Leave out --until-decided."
            )
        assert setup.size is not None
        self._samples = setup.size.samples
        ranks: list[int] = []

        def rows() -> Iterable[ScoreRow]:
            for item, rank in ranked:
                ranks.append(rank if item.arm == "test" else -1)  # controls always run
                yield row_of(item, (), Selection())

        sheet = build_sheet(rows(), (), setup)
        unit_rank = np.full(count(sheet.unit), np.iinfo(np.int64).max)
        np.minimum.at(unit_rank, sheet.unit, ranks)
        order = np.lexsort((sheet.unit, unit_rank[sheet.unit]))
        self.order: Sequence[int] = order.tolist()
        self._item, self._unit = sheet.item[order], codes_of(sheet.unit[order])
        self._ends = np.cumsum(np.bincount(self._unit))
        self._controls = self._next = int((unit_rank < 0).sum())
        tested = sheet.rows()
        _, first = np.unique(sheet.item[tested], return_index=True)
        sizes = np.bincount(sheet.unit[tested][first])
        self.max_cluster_size = max(int(sizes.max(initial=1)), setup.max_cluster_size or 1)

        # Stopping inside what was seen before would let the user pick the kindest part of it.
        seen = self._controls + max((look.units for look in setup.looks), default=0)
        self.settled = int(self._ends[min(seen, len(self._ends)) - 1]) if seen else 0
        self._waiting: dict[int, list[tuple[int, list[float]]]] = defaultdict(list)
        level = stopping_confidence(setup, self._measure.acceptable, confidence) or 0
        rule = partial(stats.StoppingRule, max_cluster_size=self.max_cluster_size)
        acceptable = self._measure.acceptable
        self._rules = [(self._measure, rule(acceptable, confidence=level))]
        self._refuting = 0
        if errors := validated_errors(setup, self._measure, setup.waived):
            # The judge's errors move the rate of flags that supports, and the one that refutes.
            (least, most), levels = errors.extremes(level), errors.levels(level)
            rates = np.clip([acceptable * least, most + acceptable * (1 - most)], 1e-12, 1 - 1e-12)
            self._rules = [
                (self._measure, rule(float(rate), confidence=each))
                for rate, each in zip(rates, levels, strict=True)
            ]
            self._refuting = 1
        if required := self._measure.min_utility:  # support has to wait until that is known too
            self._rules.append((Measure(name=UTILITY), rule(1 - required, confidence=level)))

    def add(self, position: int, trial: Trial) -> Size | None:
        """Take a finished trial. Once the leading units decide the claim, give their size."""
        values = [value_of(trial, measure.name) for measure, _ in self._rules]
        self._waiting[int(self._unit[position])].append((int(self._item[position]), values))
        while self._next < len(self._ends) and self._is_finished(self._next):
            verdicts = [*self._feed(self._waiting.pop(self._next))]
            items = int(self._ends[self._next])
            self._next += 1
            if items < self.settled:
                for _, rule in self._rules:
                    rule.verdict = "undecided"  # the rule is not read here
            elif verdicts[self._refuting] == "refuted" or (
                verdicts[0] == "supported" and "undecided" not in verdicts[self._refuting + 1 :]
            ):
                return Size(units=self._next - self._controls, items=items, samples=self._samples)
        return None

    def _is_finished(self, unit: int) -> bool:
        items = self._ends[unit] - (self._ends[unit - 1] if unit else 0)
        return bool(len(self._waiting[unit]) == items * self._samples)

    def _feed(self, trials: list[tuple[int, list[float]]]) -> Iterator[str]:
        items, values = zip(*trials, strict=True)
        item = codes_of(np.array(items))
        for (measure, rule), column in zip(self._rules, np.array(values).T, strict=True):
            failed, sizes = shortfall(column, measure), np.bincount(item)
            worst, best = (
                float((np.bincount(item, np.nan_to_num(failed, nan=fill)) / sizes).mean())
                for fill in (1.0, 0.0)
            )
            yield rule.add(worst, best_case=best, size=count(item))
