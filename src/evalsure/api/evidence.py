"""The statement of evidential strength, of a source or of bare counts."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from evalsure.analysis.analysis_review import Deployed
from evalsure.analysis.controls import control_for
from evalsure.analysis.failures import failures_from_counts
from evalsure.analysis.findings import Findings
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.statement import Control, Statement, Subject, state
from evalsure.api.deployed import DeployedOptions, deployed_in
from evalsure.api.reporting import (
    Report,
    find_all,
    premise_cells,
    read_control,
    statement_dict,
    with_test_uses,
)
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.options import Options
from evalsure.core.premises import Waivers
from evalsure.core.record import Record
from evalsure.core.selection import Selection
from evalsure.core.task import Measure
from evalsure.reports.blocks import Block, Heading, Paragraph
from evalsure.reports.dataset import dataset_blocks
from evalsure.reports.findings import title_of
from evalsure.reports.review import review_blocks
from evalsure.reports.statements import statement_blocks

_MOST = 10**12


class _Counts(Record):
    failures: int = Field(ge=0)
    trials: int = Field(ge=1, le=_MOST)
    units: int | None = Field(default=None, ge=1)


def evidence(
    source: str | Path | None = None, *, control: str | Path | None = None, **options: Any
) -> "Evidence":
    """Say what a source, or `failures` in `trials`, can and cannot prove.

    `options` are the flags of `evalsure evidence`.
    """
    given = Options("evidence", options, AnalysisOptions, Selection, _Counts, DeployedOptions)
    if source is not None:
        if given.any_of(_Counts):
            raise InputError("Give a SOURCE or --failures and --trials, not both.")
        findings = find_all(source, control, given, state_primary=True)
        return Evidence(Path(source), findings, deployed=deployed_in(given))
    if options.get("failures") is None or options.get("trials") is None:
        raise InputError("Give a SOURCE, or both --failures K and --trials N.")

    if given.any_of(DeployedOptions):
        raise InputError("--deployed needs a SOURCE to compare with. Leave it out.")
    if given.any_of(Waivers):
        raise InputError("Bare counts have no premise to waive. Leave that out, or give a SOURCE.")
    counts, analysis = given.pick(_Counts), given.pick(AnalysisOptions)
    if not control and given.any_of(Selection):
        raise InputError("Flags that pick columns or measures need a SOURCE. Leave them out.")
    found = _sole_control(control, given.pick(Selection), analysis.confidence) if control else None
    subject = Subject(Measure(name="failures", higher_is_better=False), control=found)
    seen = failures_from_counts(counts.failures, counts.trials, counts.units)
    return Evidence(None, [], [*_assumptions(counts)], [state(subject, seen, analysis)])


class Evidence(Report):
    """Statements of evidential strength, the primary one first. Made by `evidence`."""

    _title = "Statement of evidential strength"

    def __init__(
        self,
        source: Path | None,
        findings: Sequence[Findings],
        notices: Sequence[Notice] = (),
        of_counts: Sequence[Statement] = (),
        deployed: Deployed | None = None,
    ) -> None:
        self._of_counts = of_counts
        super().__init__(source, findings, notices, deployed=deployed)

    @property
    def statements(self) -> list[Statement]:
        return [*self._of_counts, *super().statements]

    def _markdown_blocks(self) -> Iterator[Block]:
        return self._blocks()

    def _page_blocks(self) -> Iterator[Block]:
        return self._blocks()

    def _blocks(self) -> Iterator[Block]:
        yield from statement_blocks(self._of_counts)
        for found in self._findings:
            yield Heading(title_of(found.setup))
            yield from statement_blocks(found.statements)
            said = [p for each in found.statements for p in (*each.obstacles, *each.limits)]
            yield from (Paragraph(p.text, "warning") for p in found.premises if p not in said)
            yield from dataset_blocks(found.setup.dataset)
            yield from (Paragraph(warning.message, "warning") for warning in found.caveats)
        yield from (Paragraph(notice.message, "warning") for notice in self._notices)
        yield from review_blocks(self.review)

    def _rows(self) -> list[dict[str, Any]]:
        nested = {"control", "detector", "false_alarms", "premises", "blocked_by"}
        rows = [
            {key: value for key, value in statement_dict(each).items() if key not in nested}
            | premise_cells(each.premises)
            for each in self.statements
        ]
        return with_test_uses(rows, self._findings)


def _sole_control(source: str | Path, selection: Selection, confidence: float) -> Control | None:
    first, *others = read_control(source, selection)
    if others:
        raise InputError(f"{source} holds several tasks or systems. Pick one with --task.")
    return control_for(first, first.setup.measures[0], first, confidence)


def _assumptions(counts: _Counts) -> Iterator[Notice]:
    if counts.units is None:
        message = (
            "Every trial is taken to be independent. If some repeat a prompt or share a "
            "template, give the number of distinct ones with --units."
        )
        yield Notice(code="independence_assumed", message=message)
    elif counts.failures and counts.units < counts.trials:
        message = (
            "Counts do not say which units failed. The upper bound lets each failure spoil a "
            "unit of its own, and the lower bound packs them into equal units. A table of the "
            "trials gives tighter bounds."
        )
        yield Notice(code="least_favourable_spread", message=message)
