"""Runs of one task in the order of their dates, and the change from each to the next."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import Literal

from evalsure import stats
from evalsure.analysis.comparison import match
from evalsure.analysis.differences import Difference, difference
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.findings import analyse
from evalsure.analysis.options import AnalysisOptions, IntervalOptions
from evalsure.analysis.pairing import PairBy, tested_differently
from evalsure.analysis.premises import is_problem
from evalsure.analysis.scored import ScoredEvaluation
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.premises import Premise
from evalsure.core.record import Record, digest

Changed = Literal["system", "test", "items"]

_LOGS = "logs"  # the task of those that are named for their files
_UNKNOWN = datetime.min.replace(tzinfo=UTC)


class TrendOptions(IntervalOptions):
    pair_by: PairBy = "content"


class DatedRun(Record):
    series: str
    source: str
    date: datetime | None
    estimate: Estimate  # of the primary measure
    change: Difference | None  # from the run before it, if they share items
    changed: tuple[Changed, ...]  # since that run
    premises: tuple[Premise, ...]  # that would block a claim on it

    @property
    def direction(self) -> Literal["better", "worse", "higher", "lower"] | None:
        """Beyond chance, and under the same test."""
        change = self.change
        if not (change and change.resolved) or "test" in self.changed:
            return None
        rose = change.low > 0
        if change.neutral:
            return "higher" if rose else "lower"
        return "better" if rose == change.higher_is_better else "worse"


@dataclass(frozen=True)
class Found:
    source: str
    scored: ScoredEvaluation

    @property
    def setup(self) -> Setup:
        return self.scored.setup


def trend_of(found: Sequence[Found], options: TrendOptions) -> list[DatedRun]:
    """Runs of unknown date come first, in their order. Of a run's copies, the last one counts."""
    fullest = sorted(enumerate(found), key=lambda each: each[1].scored.evaluation.finished)
    once = sorted({_identity(each): (at, each) for at, each in fullest}.values(), key=_when)
    runs = [
        _dated(name, before, now, options)
        for name, series in _series([each for _, each in once]).items()
        for before, now in pairwise([None, *series])
        if now
    ]
    adjusted = iter(stats.holm([each.change.p_value for each in runs if each.change]))

    def corrected(run: DatedRun) -> DatedRun:
        change = run.change and run.change.model_copy(update={"adjusted_p_value": next(adjusted)})
        return run.model_copy(update={"change": change})

    return [*map(corrected, runs)]


def _when(numbered: tuple[int, Found]) -> tuple[datetime, int]:
    return numbered[1].setup.date or _UNKNOWN, numbered[0]


def _identity(found: Found) -> object:
    """Equal for a run, its copies, its export and its other scorings."""
    setup = found.setup
    if setup.is_of_a_log:  # whose fingerprint has a hash of its replies
        return _task_of(setup), setup.fingerprint["model"]["model_version"]
    if setup.date:
        return setup.name, setup.model_hash, setup.date
    first = next((each for each in found.scored.evaluation.trials() if each.calls), None)
    return setup.name, found.scored.scores_hash, digest(first and first.calls)


def _task_of(setup: Setup) -> str:
    data = str(setup.fingerprint.get("task", {}).get("data"))
    return _LOGS if setup.is_of_a_log and data.startswith(f"{setup.task}.") else setup.task


def _series(runs: Sequence[Found]) -> dict[str, list[Found]]:
    """A system that takes another's place continues its line. Those side by side have one each."""
    tasks: dict[str, list[Found]] = {}
    for run in runs:
        tasks.setdefault(_task_of(run.setup), []).append(run)
    series: dict[str, list[Found]] = {}
    for task, own in tasks.items():
        turns = [system for system, _ in groupby(each.setup.system for each in own)]
        together = len({each.source for each in own}) < len(own)
        apart = together or len(turns) > len({*turns})
        for run in own:
            series.setdefault(f"{run.setup.system} on {task}" if apart else task, []).append(run)
    return series


def _dated(series: str, before: Found | None, now: Found, options: TrendOptions) -> DatedRun:
    intervals = AnalysisOptions(confidence=options.confidence, method=options.method)
    findings = analyse(now.scored, intervals)
    estimate = findings.estimates[0]
    return DatedRun(
        series=series,
        source=now.source,
        date=now.setup.date,
        estimate=estimate,
        change=_change(before, now, options) if before else None,
        changed=(*_changed(before, now),) if before else (),
        premises=(*(p for p in findings.premises if is_problem(p) and p.concerns(estimate.name)),),
    )


def _change(before: Found, now: Found, options: TrendOptions) -> Difference | None:
    try:
        matchup = match(before.scored, now.scored, options.pair_by)
    except InputError:  # they share no item or no measure, which their marks show
        return None
    same = matchup.measures[0][1].name == now.setup.measures[0].name
    return difference(matchup.overall(), options, None) if same else None


def _changed(before: Found, now: Found) -> Iterator[Changed]:
    a, b = before.setup, now.setup
    if a.is_of_a_log and b.is_of_a_log:  # all that is known of the system is a name in a column
        files = (str(each.fingerprint["task"].get("data")).partition(".")[0] for each in (a, b))
        if a.system != b.system and {a.system, b.system} != {*files}:
            yield "system"
    elif (a.model_hash or a.system) != (b.model_hash or b.system) or _served(before, now):
        yield "system"
    measure = b.measures[0].name
    unlike = any(tested_differently(before.scored, now.scored, measure)) or _rechecked(before, now)
    if a.measures[0].name != measure or unlike:
        yield "test"
    if _items(before) != _items(now):
        yield "items"


def _rechecked(before: Found, now: Found) -> bool:
    """Whether a question that both asked was put to other checks."""
    a, b = checks = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for found, own in zip((before, now), checks, strict=True):
        for trial in found.scored.evaluation.trials():
            own[trial.item.prompt_hash].add(trial.item.checks_hash)
    return any(a[each] != b[each] for each in a.keys() & b.keys())


def _served(before: Found, now: Found) -> bool:
    """Whether a server named another model."""
    a, b = ({each.rsplit(" ", 1)[0] for each in s.scored.usage.served_by} for s in (before, now))
    return bool(a and b and a != b)


def _items(found: Found) -> set[str]:
    items = (each.item for each in found.scored.evaluation.trials())
    return {each.content_hash if each.input else each.id for each in items}
