"""An audit's result, read from its folder."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from evalsure.analysis.comparison import (
    Compared,
    CompareOptions,
    Contrast,
    compare_systems,
)
from evalsure.analysis.differences import NonInferiority, non_inferiority
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.premises import UNFINISHED
from evalsure.analysis.review import Deployed, review_of
from evalsure.analysis.scored import ScoredEvaluation, read
from evalsure.analysis.statement import Statement
from evalsure.analysis.summary import Place, Summary, summary_of
from evalsure.analysis.verdicts import Decided, Premised, Verdict, decide, step_down
from evalsure.api.comparing import Comparison
from evalsure.api.reporting import Report, warning_dicts
from evalsure.api.running import retry_notices
from evalsure.auditing.analysis import Design
from evalsure.auditing.report import (
    plan_blocks,
    plan_notices,
    scope_blocks,
    screen_blocks,
    size_notices,
)
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.selection import Selection
from evalsure.reports.blocks import Block
from evalsure.reports.comparison import contrast_blocks
from evalsure.reports.document import document_blocks, transcript_blocks
from evalsure.reports.findings import side_blocks
from evalsure.runs.database import read_run, recall

DESIGN_KEY = "audit"  # in the run's journal
# The audit's own warnings, and others that a reader must not miss.
_FOREMOST = (
    *("stopped", "claim_untested", "claim_out_of_reach", "skipped", "not_compared"),
    *("small_audit", "short_replies", "guessed_from_names"),
)

E = TypeVar("E", bound=Estimate)


class Audit(Report):
    """Every built-in check of one model. Made by `audit`, and by `report` on its folder.

    Its estimates are the model's. Those against a baseline are in `comparison`.
    """

    _title = "Audit"

    def __init__(
        self,
        source: Path | None,
        design: Design,
        findings: Sequence[Findings] = (),
        notices: Sequence[Notice] = (),
        compared: Compared | None = None,
        deployed: Deployed | None = None,
    ) -> None:
        own = [found for found in findings if found.setup.system == design.system]
        notices = [*plan_notices(design), *size_notices(design), *notices]
        super().__init__(source, own, notices, deployed=deployed)
        self._design = design
        self._baseline = [found for found in findings if found.setup.system != design.system]
        self._contrasts = compared.contrasts if compared else []
        self.comparison: Comparison | None = None
        if compared:
            sides = [*self._baseline, *own]
            self.comparison = Comparison(compared, sides, (), "category", (), deployed)
            claims: list[Statement | NonInferiority] = [*self.comparison.margins, *self.statements]
            self.review = review_of(own, claims=claims, deployed=deployed)

    @property
    def complete(self) -> bool:
        """Every part that was planned has run, on the baseline too."""
        ran = (*self._findings, *self._baseline)
        return sum(found.complete for found in ran) == len(self._design.evaluations)

    @property
    def verdict(self) -> Verdict | None:
        """On the acceptable rate and the margin together. None with neither."""
        decided = self._decided()
        return decided.verdict if decided else None

    def _decided(self) -> Decided | None:
        design = self._design
        if not self._findings or (design.acceptable is None and design.margin is None):
            return None
        verdicts = {super().verdict, self.comparison and self.comparison.verdict} - {None}
        # Parts that have not begun have no statement to say so.
        premises = [*design.premises, *(() if self.complete else (UNFINISHED,))]
        supports, refutes = verdicts == {"supported"}, "refuted" in verdicts
        return Decided(**decide(premises, supports=supports, refutes=refutes))

    def to_dict(self) -> dict[str, Any]:
        design = self._design
        totals = {"most_calls": design.most_calls, "most_cost": design.most_cost}
        return {
            **super().to_dict(),
            **(self._decided() or Premised()).model_dump(mode="json"),
            "plan": {**design.model_dump(mode="json"), **totals},
            "comparison": self.comparison and self.comparison.to_dict(),
        }

    def _warnings(self) -> list[dict[str, Any]]:
        return warning_dicts([*self._findings, *self._baseline], self._notices)

    def _summary(self) -> Summary:
        """With each part's own figures, which are not always its task's primary measure."""
        whole = summary_of(
            [*self._findings, *self._baseline], self.review, self._notices, self._contrasts
        )
        changes = [each for contrast in self._contrasts for each in contrast.differences]
        foremost = [replace(c, grave=True) for c in whole.caveats if c.notice.code in _FOREMOST]
        wanted = {"gate": self.verdict == "supported", "claim": self.verdict is None}
        return replace(
            whole,
            verdict=self.verdict or whole.verdict,
            figures=self._headlines(self.estimates),
            differences=self._headlines(changes),
            flagged=[each for each in whole.flagged if each.setup.system == self._design.system],
            caveats=[*foremost, *(c for c in whole.caveats if c.notice.code not in _FOREMOST)],
            steps=[step for step in whole.steps if wanted.get(step.action, True)],
        )

    def _headlines(self, estimates: Sequence[E]) -> list[E]:
        chosen = []
        for part in self._design.running:
            overall = [each for each in estimates if each.task == part.task and not each.group]
            chosen += [each for each in overall if each.name in part.measures] or overall[:1]
        return chosen

    def _blocks(self) -> Iterator[Block]:
        if not self._findings:
            yield from plan_blocks(self._design)
            return
        for contrast in self._contrasts:
            yield from contrast_blocks(contrast, "category")
        yield from scope_blocks(self._design)
        yield from super()._blocks()
        if self._baseline:
            yield from side_blocks(self._baseline)

    def _terminal_blocks(self) -> Iterator[Block]:
        if not self._findings:
            return self._blocks()
        return screen_blocks(self._design, self._summary(), self._notices, self.explanations)

    def _markdown_blocks(self) -> Iterator[Block]:
        return self._document(())

    def _page_blocks(self) -> Iterator[Block]:
        sides = [*self._findings, *self._baseline]
        return self._document(transcript_blocks(sides, self._contrasts))

    def _document(self, transcripts: Iterable[Block]) -> Iterator[Block]:
        if not self._findings:
            return self._blocks()
        parts = (part for part in self._design.parts if part.skipped)
        skipped = [(part.name.capitalize(), f"Skipped: {part.skipped}.") for part in parts]
        body, sides = [*self._blocks(), *transcripts], [*self._findings, *self._baseline]
        return document_blocks(_about(self._design.system, self._summary()), body, sides, skipped)


def _about(system: str, summary: Summary) -> Summary:
    """So that no label repeats the audited model's name, and the baseline's say whose they are."""

    def marked(place: Place) -> Place:
        return place if place[0] == system else (place[0], f"{place[1]} of the baseline")

    caveats = [replace(each, places=[*map(marked, each.places)]) for each in summary.caveats]
    return replace(summary, systems=[system], caveats=caveats)


def stored_audit(folder: Path, deployed: Deployed | None) -> Audit | None:
    """None unless the run holds its audit as it was made, and nothing else."""
    try:
        design = Design.model_validate_json(recall(folder, DESIGN_KEY) or "")
    except ValidationError:  # a newer release's: the results themselves can still be reported
        return None
    intact = all(_is_planned(each.setup, design) for each in read_run(folder))
    return read_audit(folder, design, (), deployed) if intact else None


def _is_planned(setup: Setup, design: Design) -> bool:
    if (setup.system, setup.task) not in design.evaluations:
        return False
    facts, part = setup.flat_fingerprint(), design.part_for(setup.task)
    return (facts["task.items"], facts.get("settings.max_tokens")) == (part.items, part.max_tokens)


def read_audit(
    folder: Path, design: Design, notices: Sequence[Notice], deployed: Deployed | None
) -> Audit:
    stored = {(each.setup.system, each.setup.task): each for each in read_run(folder)}
    evaluations = {
        key: read(stored[key], Selection()) for key in design.evaluations if key in stored
    }
    options = AnalysisOptions(**dict(design.intervals))
    findings = [_analysed(scored, options) for scored in evaluations.values()]
    pairs = {
        task: (baseline, evaluations[design.system, task])
        for (system, task), baseline in evaluations.items()
        if system != design.system
    }
    if not any(each.code == "stopped" for each in notices):
        notices = [*notices, *retry_notices(findings, folder)]
    compared = compare_parts(pairs, design) if pairs else None
    return Audit(folder, design, findings, notices, compared, deployed)


def _analysed(scored: ScoredEvaluation, options: AnalysisOptions) -> Findings:
    """A part whose replies were all cut off has no score, but there is nothing left to run."""
    found = analyse(scored, options)
    cut = scored.usage.cuts.rows and scored.evaluation.finished and not found.counts.pending
    return replace(found, complete=True) if cut else found


def compare_parts(pairs: Mapping[str, Sequence[ScoredEvaluation]], design: Design) -> Compared:
    """`pairs` has, by task, the baseline and then the model.

    A margin covers the measures on which worse has a plain meaning, each in a contrast of its own.
    """
    waived = [name for _, model in pairs.values() for name in model.setup.waived]
    options = CompareOptions(**dict(design.intervals), margin=design.margin, waive=tuple(waived))
    whole = compare_systems([*pairs.values()], options).contrasts
    contrasts: list[Contrast] = []
    claimed: list[int] = []
    for task, contrast in zip(pairs, whole, strict=True):
        names = design.part_for(task).margin_measures
        claimed += range(len(contrasts), len(contrasts) + len(names))
        kept = [each for each in contrast.differences if each.name not in names[1:]]
        contrasts += [Contrast(contrast.matchup, kept, None)]
        contrasts += [_on_measure(contrast, name) for name in names[1:]]
    if design.margin is not None:
        paired = (contrasts[at].matchup.overall() for at in claimed)
        tests = [partial(non_inferiority, each, design.margin) for each in paired]
        for at, margin in zip(claimed, step_down(tests, options.confidence), strict=True):
            contrasts[at] = replace(contrasts[at], margin=margin)
    return Compared(contrasts, [], [])


def _on_measure(contrast: Contrast, name: str) -> Contrast:
    measures = [pair for pair in contrast.matchup.measures if pair[0].name == name]
    differences = [each for each in contrast.differences if each.name == name]
    return Contrast(replace(contrast.matchup, measures=measures), differences, None)
