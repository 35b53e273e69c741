"""An audit's result, read from its folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalsure.analysis.audit import Design, Part
from evalsure.analysis.comparison import Compared, CompareOptions, Contrast, compare_systems
from evalsure.analysis.differences import non_inferiority
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.reading import Reading, read
from evalsure.analysis.verdicts import Verdict, step_down
from evalsure.api.audit_parts import BY_NAME
from evalsure.api.comparing import Comparison
from evalsure.api.reporting import Report
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.selection import Selection
from evalsure.render.audit import plan_blocks
from evalsure.render.blocks import Block
from evalsure.store.database import FILE_NAME, is_run
from evalsure.store.reader import read_run, recall

DESIGN_KEY = "audit"  # in the run's journal


class Audit(Report):
    """Every built-in check of one model. Made by `audit`, and by `report` on its folder."""

    _title = "Audit"

    def __init__(
        self,
        source: Path | None,
        design: Design,
        findings: Sequence[Findings] = (),
        notices: Sequence[Notice] = (),
        comparison: Comparison | None = None,
    ) -> None:
        super().__init__(source, findings, notices)
        self._design = design
        self.comparison = comparison

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "audit": self._design.model_dump(mode="json")}

    def _blocks(self) -> Iterator[Block]:
        yield from plan_blocks(self._design)
        yield from super()._blocks()


def stored_audit(source: Path) -> Audit | None:
    """None unless `source` is a run that holds an audit, as it was made, and nothing else."""
    folder = source.parent if source.name == FILE_NAME else source
    if not is_run(folder) or not (record := recall(folder, DESIGN_KEY)):
        return None
    try:
        design = Design.model_validate_json(record)
    except ValidationError:  # a newer release's: the results themselves can still be reported
        return None
    intact = all(_is_planned(each.setup, design) for each in read_run(folder))
    return read_audit(folder, design) if intact else None


def _is_planned(setup: Setup, design: Design) -> bool:
    facts = setup.flat_fingerprint()
    ran = (setup.task, facts.get("task.items"), facts.get("settings.max_tokens"))
    planned = [(part.task, part.items, part.max_tokens) for part in design.running]
    return (setup.system, setup.task) in design.evaluations and ran in planned


def read_audit(folder: Path, design: Design, notices: Sequence[Notice] = ()) -> Audit:
    stored = {(each.setup.system, each.setup.task): each for each in read_run(folder)}
    readings = {key: read(stored[key], Selection()) for key in design.evaluations if key in stored}
    options = AnalysisOptions(**dict(design.intervals))
    findings = {key: analyse(reading, options) for key, reading in readings.items()}
    own = [found for (system, _), found in findings.items() if system == design.system]
    pairs = {
        part: (readings[design.baseline, part.task], readings[design.system, part.task])
        for part in design.running
        if design.baseline and (design.baseline, part.task) in readings
    }
    if not pairs:
        return Audit(folder, design, own, notices)
    sides = [findings[each.setup.system, each.setup.task] for two in pairs.values() for each in two]
    comparison = Comparison(_compared(pairs, design), sides, (), "category", ())
    return Audit(folder, design, own, notices, comparison)


def _compared(pairs: dict[Part, tuple[Reading, Reading]], design: Design) -> Compared:
    """A margin covers the measures on which worse has a plain meaning, each in its own contrast."""
    options = CompareOptions(**dict(design.intervals), margin=design.margin)
    whole = compare_systems([*pairs.values()], options).contrasts
    contrasts: list[Contrast] = []
    claimed = []
    for part, contrast in zip(pairs, whole, strict=True):
        names = BY_NAME[part.name].claimed
        claimed += range(len(contrasts), len(contrasts) + len(names))
        kept = [each for each in contrast.differences if each.name not in names[1:]]
        contrasts += [Contrast(contrast.matchup, kept, None)]
        contrasts += [_on_measure(contrast, name) for name in names[1:]]
    if design.margin is not None:
        tests = [
            partial(non_inferiority, contrasts[at].matchup.overall(), design.margin)
            for at in claimed
        ]
        for at, margin in zip(claimed, step_down(tests, options.confidence), strict=True):
            contrasts[at] = replace(contrasts[at], margin=margin)
    return Compared(contrasts, [], [])


def _on_measure(contrast: Contrast, name: str) -> Contrast:
    measures = [pair for pair in contrast.matchup.measures if pair[0].name == name]
    differences = [each for each in contrast.differences if each.name == name]
    return Contrast(replace(contrast.matchup, measures=measures), differences, None)
