"""The bounded sample of an evaluation's trials that a report holds for reading."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Literal, NamedTuple

from evalsure.core.evaluation import Setup
from evalsure.core.item import Item
from evalsure.core.task import Measure
from evalsure.core.trial import Trial

Outcome = Literal["unscored", "fail", "pass"]

_QUOTAS: dict[Outcome, int] = {"unscored": 50, "fail": 200, "pass": 100}
MOST_GROUPS = 500
_MOST_OF_AN_ITEM = 8
_MOST_SEARCHED = 250_000


class Kept(NamedTuple):
    trial: Trial
    item: str  # the id and the group, as the figures name them
    group: str
    outcome: Outcome


def outcome_of(trial: Trial, measure: Measure) -> Outcome:
    """Anything short of the best possible score is worth reading as a failure."""
    score = trial.scores.get(measure.name)
    if score is None or score.value is None:
        return "unscored"
    best = measure.high if measure.higher_is_better else measure.low
    return "pass" if score.value == best else "fail"


class TranscriptSample:
    """The first trials of each outcome, and one of each group: a failure, if it has any."""

    def __init__(self, setup: Setup, place: Callable[[Item], tuple[str, str | None]]) -> None:
        self._primary_for = setup.primary_for
        self._place = place
        self._first: dict[Outcome, list[Kept]] = {outcome: [] for outcome in _QUOTAS}
        self._by_group: dict[str, Kept] = {}

    def add(self, trial: Trial) -> None:
        if trial.status == "pending":
            return
        kept = self._kept(trial)
        if len(self._first[kept.outcome]) < _QUOTAS[kept.outcome]:
            self._first[kept.outcome].append(kept)
        if trial.item.arm != "test":
            return
        held = self._by_group.get(kept.group)
        if (held.outcome != "fail" == kept.outcome) if held else len(self._by_group) < MOST_GROUPS:
            self._by_group[kept.group] = kept

    def covering(
        self, trials: Iterable[Trial], items: Iterable[str], groups: Iterable[str] = ()
    ) -> list[Kept]:
        """With these items, and one trial of each of these groups, from a second reading.

        `trials` is read only if the sample lacks one of them, and no further than need be.
        """
        own = [*(each for kept in self._first.values() for each in kept), *self._by_group.values()]
        wanted = set(items)
        unseen = set(islice(groups, MOST_GROUPS)) - self._by_group.keys()
        found: list[Kept] = []
        counts: Counter[str] = Counter()
        for trial in islice(trials, _MOST_SEARCHED) if wanted or unseen else ():
            name, group = self._place(trial.item)
            if trial.status == "pending" or trial.item.arm == "positive_control":
                continue
            if name in wanted and counts[name] < _MOST_OF_AN_ITEM:
                counts[name] += 1
                found.append(self._kept(trial))
            elif group in unseen:
                found.append(self._kept(trial))
            elif len(counts) == len(wanted) and not unseen:
                break
            unseen.discard(group or "")
        distinct: dict[tuple[object, ...], Kept] = {}
        for each in (*found, *own):
            item = each.trial.item
            distinct.setdefault((item.id, item.arm, item.variant, each.trial.repeat), each)
        return sorted(distinct.values(), key=lambda each: [*_QUOTAS].index(each.outcome))

    def _kept(self, trial: Trial) -> Kept:
        item, group = self._place(trial.item)
        outcome = outcome_of(trial, self._primary_for(trial.item))
        return Kept(trial, item, group or "(none)", outcome)
