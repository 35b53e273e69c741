"""Several systems side by side, with error controlled across everything that is compared."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Annotated

from pydantic import BeforeValidator, Field

from evalsure import stats
from evalsure.analysis.comparison import Matchup, match
from evalsure.analysis.differences import (
    Difference,
    NonInferiority,
    Paired,
    difference,
    non_inferiority,
)
from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.pairing import PairBy
from evalsure.analysis.scored import Reading
from evalsure.analysis.verdicts import step_down
from evalsure.core.premises import Waivers
from evalsure.core.rates import parse_amount
from evalsure.core.record import Record

Margin = Annotated[float, BeforeValidator(parse_amount), Field(ge=0)]


class CompareOptions(IntervalOptions, Waivers):
    margin: Margin | None = None
    baseline: str | None = None
    pair_by: PairBy = "content"


class Rank(Record):
    """A system's place. The gaps to those in `unresolved` could go either way."""

    task: str
    system: str
    best: int
    worst: int
    unresolved: tuple[str, ...]


@dataclass(frozen=True)
class Contrast:
    """One candidate against the baseline."""

    matchup: Matchup
    differences: list[Difference]  # the primary measure first, and overall before groups
    margin: NonInferiority | None

    def hidden_regressions(self) -> list[Difference]:
        """Groups that got worse while the average was not shown to."""
        average = self.differences[0]
        worse = [each for each in self.differences if each.group and each.gain < 0]
        if average.gain < 0:  # some group must then be down too, so that alone is no news
            worse = [each for each in worse if each.resolved and not average.resolved]
        return sorted(worse, key=lambda each: (each.adjusted_p_value, each.gain))


@dataclass(frozen=True)
class Compared:
    contrasts: list[Contrast]
    among_candidates: list[Difference]
    ranking: list[Rank]  # for each task with three systems or more


def compare_systems(tasks: Sequence[Sequence[Reading]], options: CompareOptions) -> Compared:
    """Each of `tasks` lists the systems that ran it, the baseline first."""
    measured = partial(difference, options=options, margin=options.margin)
    matched = partial(match, pair_by=options.pair_by, waivers=options.waivers)
    matchups = [matched(first, other) for first, *rest in tasks for other in rest]
    families = [
        [*map(measured, (*map(each.overall, range(len(each.measures))), *each.groups()))]
        for each in matchups
    ]
    primaries = {each.baseline.task: each.measures[0][0].name for each in matchups}
    others = [
        measured(_primary(matched(a, b), primaries[first.setup.task]))
        for first, *rest in tasks
        for a, b in combinations(rest, 2)
    ]
    *families, others = _with_holm([*families, others])

    margins: Sequence[NonInferiority | None] = [None] * len(matchups)
    if options.margin is not None:
        tests = [partial(non_inferiority, each.overall(), options.margin) for each in matchups]
        margins = step_down(tests, options.confidence)
    overall = [*(family[0] for family in families), *others]
    ranking = [rank for systems in tasks if len(systems) > 2 for rank in _ranking(systems, overall)]
    return Compared([*map(Contrast, matchups, families, margins)], others, ranking)


def _primary(matchup: Matchup, name: str) -> Paired:
    names = [own.name for own, _ in matchup.measures]
    return matchup.overall(names.index(name) if name in names else 0)


def _with_holm(families: list[list[Difference]]) -> list[list[Difference]]:
    adjusted = iter(stats.holm([each.p_value for family in families for each in family]))
    return [
        [each.model_copy(update={"adjusted_p_value": next(adjusted)}) for each in family]
        for family in families
    ]


def _middle_gain(each: Difference) -> float:
    """Of all trials, so that a system cannot rise by leaving the hard ones unscored."""
    if not each.unscored_range:
        return each.gain
    return sum(each.unscored_range) / 2 * (1 if each.higher_is_better else -1)


def _ranking(systems: Sequence[Reading], differences: Sequence[Difference]) -> Iterator[Rank]:
    task, names = systems[0].setup.task, [each.setup.system for each in systems]
    gains = dict.fromkeys(names, 0.0)
    beats = set()
    for each in (each for each in differences if each.task == task):
        gains[each.system] += _middle_gain(each)
        gains[each.baseline] -= _middle_gain(each)
        if each.resolved:
            pair = (each.system, each.baseline)
            beats.add(pair if _middle_gain(each) > 0 else pair[::-1])
    names.sort(key=lambda name: -gains[name])
    for name in names:
        above = [other for other in names if (other, name) in beats]
        below = [other for other in names if (name, other) in beats]
        unresolved = tuple(other for other in names if other not in (name, *above, *below))
        yield Rank(
            task=task,
            system=name,
            best=1 + len(above),
            worst=len(names) - len(below),
            unresolved=unresolved,
        )
