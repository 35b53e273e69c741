"""The estimates of a source."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalsure.analysis.estimates import Estimate
from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.options import AnalysisOptions
from evalsure.api.options import Options
from evalsure.api.results import Result
from evalsure.api.sources import open_source
from evalsure.core.evaluation import Notice
from evalsure.core.trial import Trial
from evalsure.render.blocks import Block, Paragraph
from evalsure.render.findings import findings_blocks, transcript_blocks


def report(source: str | Path, **options: Any) -> "Report":
    """Estimate every measure of a run. `options` are the flags of `evalsure report`."""
    analysis = Options("report", options, AnalysisOptions).pick(AnalysisOptions)
    return Report(Path(source), [analyse(each, analysis) for each in open_source(source)])


class Report(Result):
    """The results of one or more tasks. Made by `run` and `report`."""

    _title = "Evaluation report"

    def __init__(
        self, source: Path, findings: Sequence[Findings], notices: Sequence[Notice] = ()
    ) -> None:
        self.source = source
        self._findings = findings
        self._notices = notices

    @property
    def estimates(self) -> list[Estimate]:
        """For each task, the primary measure first, and overall before any group."""
        return [estimate for found in self._findings for estimate in found.estimates]

    @property
    def warnings(self) -> list[Notice]:
        return [*(each for found in self._findings for each in found.warnings), *self._notices]

    @property
    def complete(self) -> bool:
        """Every trial has run, and each task has a score."""
        return all(not each.counts.pending and each.estimates[0].trials for each in self._findings)

    def trials(self) -> Iterator[Trial]:
        for found in self._findings:
            yield from found.trials()

    def to_dict(self) -> dict[str, Any]:
        warnings = [
            {**warning.model_dump(), "system": found.setup.system, "task": found.setup.task}
            for found in self._findings
            for warning in found.warnings
        ]
        warnings += [{**each.model_dump(), "system": None, "task": None} for each in self._notices]
        return {
            "source": str(self.source),
            "complete": self.complete,
            "estimates": [estimate.model_dump(mode="json") for estimate in self.estimates],
            "warnings": warnings,
            "evaluations": [_described(found) for found in self._findings],
        }

    def _blocks(self, *, transcripts: bool = False) -> Iterator[Block]:
        for found in self._findings:
            yield from findings_blocks(found)
            if transcripts:
                yield from transcript_blocks(found)
        for notice in self._notices:
            yield Paragraph(notice.message, "warning")

    def _page_blocks(self) -> Iterator[Block]:
        return self._blocks(transcripts=True)

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for estimate in self.estimates:
            lowest, highest = estimate.unscored_range or (None, None)
            fields = estimate.model_dump(exclude={"unscored_range", "range"})
            rows.append({**fields, "unscored_low": lowest, "unscored_high": highest})
        return rows


def _described(findings: Findings) -> dict[str, Any]:
    fields = {"system", "task", "protocol", "command", "fingerprint"}
    return {
        **findings.setup.model_dump(mode="json", include=fields),
        "counts": findings.counts.model_dump(mode="json"),
    }
