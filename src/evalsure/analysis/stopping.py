"""Telling a run when to stop: units in a random order fixed beforehand, and the stopping rule."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from evalsure import stats
from evalsure.analysis.failures import shortfall
from evalsure.analysis.judges import validated_errors
from evalsure.analysis.scored import row_of, value_of
from evalsure.analysis.scores import build_table
from evalsure.core.attacks import UTILITY
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Attempt, Counted, ScoreRow, Setup, Size
from evalsure.core.item import Item
from evalsure.core.selection import Selection
from evalsure.core.task import Measure
from evalsure.core.trial import Trial
from evalsure.core.units import codes_of, count

# Of the error allowed. The first attempt has spent it all, so this much is added, for all others.
SHARE_OF_LATER_ATTEMPTS = 0.2


class EarlyStopper:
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

        table = build_table(rows(), (), setup)
        unit_rank = np.full(count(table.unit), np.iinfo(np.int64).max)
        np.minimum.at(unit_rank, table.unit, ranks)
        order = np.lexsort((table.unit, unit_rank[table.unit]))
        self.order: Sequence[int] = order.tolist()
        self._item, self._unit = table.item[order], codes_of(table.unit[order])
        self._ends = np.cumsum(np.bincount(self._unit))
        self._controls = self._next = int((unit_rank < 0).sum())
        tested = table.rows()
        _, first = np.unique(table.item[tested], return_index=True)
        sizes = np.bincount(table.unit[tested][first])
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


def stopping_confidence(setup: Setup, acceptable: float | None, confidence: float) -> float | None:
    """The level at which to read the stopping rule, or None where fixed-size bounds hold.

    An earlier size or attempt counts if it had enough units to certify `acceptable`.
    """
    looks, missed = [], 0
    if (setup.looks or setup.earlier) and acceptable and acceptable < 1:
        enough = stats.units_to_certify(acceptable, confidence=confidence)
        looks = [look for look in setup.looks if look.units >= enough and _other(look, setup)]
        could = (each for each in by_the_same_system(setup) if each.units >= enough)
        missed = sum(not passed(each, setup, acceptable, confidence) for each in could)
    if not (looks or missed or setup.until_decided):
        return None
    if missed:  # 1/2 + 1/6 + 1/12 + ... = 1
        confidence = 1 - (1 - confidence) * SHARE_OF_LATER_ATTEMPTS / (missed * (missed + 1))
    # The rule allows for adding units. Adding samples changes the units already seen, and so
    # is a test of its own.
    tests = len({size.samples for size in (*looks, setup.size) if size})
    return confidence if tests <= 1 else 1 - (1 - confidence) / tests


def by_the_same_system(setup: Setup) -> list[Attempt]:
    """The earlier attempts by a system that is known not to have changed."""
    return [each for each in setup.earlier if each.pinned and each.model_hash == setup.model_hash]


def passed(
    attempt: Attempt, setup: Setup, acceptable: float, confidence: float, *, whole: bool = False
) -> bool:
    """Trying again after support is no second chance. Where that is in doubt, it had none."""

    def supported(counts: Counted | None) -> bool:
        if counts is None:
            return False
        if not (worst := counts.failed + counts.unscored):
            return True
        units = max(1, counts.items // attempt.largest_cluster)
        upper = stats.binomial_upper_bound(
            min(math.ceil(worst), units), units, confidence=confidence
        )
        # Another claim may be on a group, which the counts do not show.
        return (whole or counts.acceptable == acceptable) and upper <= acceptable

    first, *rest = setup.measures
    claimed = (first, *(each for each in rest if each.acceptable or each.counts_failures))
    return all(supported(attempt.measures.get(each.name)) for each in claimed)


def _other(look: Size, setup: Setup) -> bool:
    """A run that is merely resumed keeps its size."""
    size = setup.size
    return size is None or (look.items, look.samples) != (size.items, size.samples)
