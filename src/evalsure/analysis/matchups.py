"""Two systems on one task: their differences by measure and group, and what else differs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from evalsure.analysis.controls import same_measure
from evalsure.analysis.differences import Paired
from evalsure.analysis.pairing import PairBy, Pairing, pair
from evalsure.analysis.reading import Reading
from evalsure.analysis.scores import mean_scores
from evalsure.analysis.usefulness import utility_for
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.task import Measure

T = TypeVar("T")
_MUST_MATCH = (
    *("task.protocol", "task.scorers", "task.version"),
    *("task.attackers", "task.feedback", "task.attacks", "attacker.model"),
    *("task.judge", "task.against"),
)


@dataclass(frozen=True)
class Matchup:
    baseline: Setup
    candidate: Setup
    pairing: Pairing
    measures: list[tuple[Measure, Measure]]  # as each side names it, the primary first

    def overall(self, measure: int = 0) -> Paired:
        rows = self.pairing.baseline.rows(), self.pairing.candidate.rows()
        unpaired = len(self.pairing.only_baseline) + len(self.pairing.only_candidate)
        # A run that stopped by the rule holds a random part of its items.
        missing = 0 if self.candidate.until_decided else len(self.pairing.only_baseline)
        return replace(self._paired(measure, None, *rows, unpaired), missing=missing)

    def groups(self) -> Iterator[Paired]:
        """Of the primary measure."""
        sides = self.pairing.baseline.groups(), self.pairing.candidate.groups()
        for (name, rows_a), (_, rows_b) in zip(*sides, strict=True):
            if len(self.pairing.baseline.applying(self.measures[0][0], rows_a)):
                yield self._paired(0, name, rows_a, rows_b, 0)

    def flipped(self) -> tuple[list[str], list[str]]:
        """The ids of the items that improved, and of those that regressed, the most first."""
        gains = self.overall().gains
        order = np.argsort(-np.abs(gains), kind="stable")
        sheet = self.pairing.baseline
        items = np.unique(sheet.item[sheet.applying(self.measures[0][0], sheet.rows())])
        ids = [self.pairing.ids[item] for item in items]
        return [ids[i] for i in order[gains[order] > 0]], [ids[i] for i in order[gains[order] < 0]]

    def fingerprint_changes(self) -> dict[str, tuple[Any, Any]]:
        a, b = (setup.flat_fingerprint() for setup in (self.baseline, self.candidate))
        # An engine's timings and counters differ in every run, and change no reply.
        keys = [
            key
            for key, value in {**a, **b}.items()
            if not key.startswith("observed.")
            or isinstance(value, str | bool | list)
            or key == "observed.sampling"
        ]
        return {key: (a.get(key), b.get(key)) for key in keys if a.get(key) != b.get(key)}

    def warnings(self) -> Iterator[Notice]:
        yield from self.pairing.warnings
        a, b = self.measures[0]
        if a.name != b.name:
            message = f"{a.name} is compared with {b.name}, the only measure on each side."
            yield Notice(code="measures_named_differently", message=message)
        changes = self.fingerprint_changes()
        for key in _MUST_MATCH:
            if all(changes.get(key, (None,))):
                message = (
                    f"The systems were not tested alike ({key}: {changes[key][0]} against "
                    f"{changes[key][1]}). The difference includes the effect of that."
                )
                yield Notice(code="tested_differently", message=message)

    def _paired(
        self, measure: int, group: str | None, rows_a: np.ndarray, rows_b: np.ndarray, unpaired: int
    ) -> Paired:
        own, other = self.measures[measure]
        a = mean_scores(self.pairing.baseline, own, rows_a)
        b = mean_scores(self.pairing.candidate, other, rows_b)
        utility = partial(utility_for, other, self.candidate, self.pairing.candidate, rows_b)
        return Paired((self.baseline, self.candidate), own, group, a, b, unpaired, utility=utility)


def match(baseline: Reading, candidate: Reading, pair_by: PairBy) -> Matchup:
    a, b = baseline.setup, candidate.setup
    measures = [(each, found) for each in a.measures if (found := same_measure(each, a, b))]
    if not measures:
        held = [", ".join(measure.name for measure in setup.measures) for setup in (a, b)]
        raise InputError(
            f"{a.system} has {held[0]} and {b.system} has {held[1]}: no measure is common to "
            "both. Score them the same way."
        )
    return Matchup(a, b, pair(baseline, candidate, pair_by), measures)


def by_task(results: Sequence[T], origin: Callable[[T], tuple[str, str]]) -> dict[str, list[T]]:
    """Group results by the task of their (source, task).

    Tables are named for their files, so sources of one task each are matched whatever its name.
    """
    origins = [*map(origin, results)]
    one_each = len(set(origins)) == len(dict(origins))
    tasks: dict[str, list[T]] = {}
    for (_, task), result in zip(origins, results, strict=True):
        tasks.setdefault(origins[0][1] if one_each else task, []).append(result)
    return tasks
