"""Systems that one command ran side by side, and the error that their verdicts share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from evalsure.analysis.comparison import CompareOptions
from evalsure.analysis.findings import Findings
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import ScoredEvaluation
from evalsure.analysis.verdicts import Verdict, overall, step_down
from evalsure.core.record import Options, Record, Text
from evalsure.runs.database import recall

LINEUP = "lineup"  # the key of its note in a run


class Lineup(Record):
    names: tuple[tuple[Text, Text], ...]  # each a system and a task, in the order given
    comparing: CompareOptions  # how each is compared with the first

    @property
    def systems(self) -> list[str]:
        return [*dict.fromkeys(system for system, _ in self.names)]


def lineup_of(
    names: Sequence[tuple[str, str]], given: Options, *, with_margin: bool
) -> Lineup | None:
    """None for one system."""
    left_out = {"baseline", *(() if with_margin else ("margin",))}
    flags = {name: each for name, each in given.beyond().items() if name not in left_out}
    lineup = Lineup(names=tuple(names), comparing=Options("run", flags).pick(CompareOptions))
    return lineup if lineup.systems[1:] else None


def lineup_in(folder: Path) -> Lineup | None:
    note = recall(folder, LINEUP)
    return Lineup.model_validate_json(note) if note else None


class _Tried(NamedTuple):
    level: float
    verdict: Verdict | None


def corrected(
    runs: Sequence[ScoredEvaluation],
    options: AnalysisOptions,
    analysed: Callable[[ScoredEvaluation, AnalysisOptions], Findings],
) -> list[Findings]:
    """Each run's findings, with verdicts that hold even for a system picked for its results."""

    @cache
    def found(index: int, level: float) -> Findings:
        return analysed(runs[index], options.model_copy(update={"confidence": level}))

    def tried(system: str, level: float) -> _Tried:
        own = [found(at, level) for at, run in enumerate(runs) if run.setup.system == system]
        stated = [each for one in own for each in one.statements if each.group is None]
        checked = [each.check_result for each in own if each.check_result]
        return _Tried(level, overall([*stated, *checked]))

    usual = options.confidence
    systems = [s for s in dict.fromkeys(r.setup.system for r in runs) if tried(s, usual).verdict]
    ends = step_down([partial(tried, each) for each in systems], usual)
    levels = {system: end.level for system, end in zip(systems, ends, strict=True)}
    strict = (found(at, levels.get(run.setup.system, usual)) for at, run in enumerate(runs))
    return [
        replace(found(at, usual), statements=each.statements, check_result=each.check_result)
        for at, each in enumerate(strict)
    ]
