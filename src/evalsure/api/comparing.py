"""Paired comparisons of the systems in one or more sources."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalsure.analysis.comparison import (
    Compared,
    CompareOptions,
    Contrast,
    Rank,
    by_task,
    compare_systems,
)
from evalsure.analysis.differences import Difference, NonInferiority
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.findings import Findings, analyse
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.review import Claimed, Deployed, review_of
from evalsure.analysis.scored import ScoredEvaluation
from evalsure.analysis.statement import Statement
from evalsure.analysis.summary import Summary, summary_of
from evalsure.analysis.verdicts import Verdict, overall
from evalsure.api.reporting import (
    evaluation_dict,
    margin_dict,
    margin_rows,
    refuse_other_subset,
    statement_dict,
    warning_dicts,
    with_test_uses,
)
from evalsure.api.sources import DeployedOptions, deployed_in, read_source
from evalsure.core.errors import InputError, suggestion
from evalsure.core.evaluation import Notice
from evalsure.core.record import Options
from evalsure.core.selection import Selection
from evalsure.core.wording import listed
from evalsure.files.spool import read_once
from evalsure.importers.records import left_out_of_source
from evalsure.reports.blocks import Block, Section
from evalsure.reports.comparison import (
    contrast_blocks,
    ranking_blocks,
    regression_text,
)
from evalsure.reports.document import document_blocks, notice_blocks, transcript_blocks
from evalsure.reports.findings import side_blocks
from evalsure.reports.results import Reviewed
from evalsure.reports.summary import review_blocks, summary_dict


@read_once()
def compare(*sources: str | Path, **options: Any) -> "Comparison":
    """Compare each system in `sources` with the first, item by item.

    `options` are the flags of `evalsure compare`.
    """
    given = Options("compare", options, CompareOptions, Selection, DeployedOptions)
    settings, selection = given.pick(CompareOptions), given.pick(Selection)
    found = [(str(source), each) for source in sources for each in read_source(source, selection)]
    refuse_other_subset(settings, [each for _, each in found])
    tasks, notices = lined_up([*_with_gaps(found, settings)], len(sources), settings.baseline)
    compared = compare_systems(tasks, settings)
    analysis = given.pick(AnalysisOptions)
    sides = [analyse(scored, analysis) for systems in tasks for scored in systems]
    checks = dict.fromkeys(side.setup.check for side in sides)
    hooks = filter(None, (check.part("report", "stability_sections") for check in checks))
    stability = [section for hook in hooks for section in hook(tasks, settings)]
    return Comparison(
        compared, sides, notices, selection.by or "category", stability, deployed_in(given)
    )


class Comparison(Reviewed):
    """Paired differences, candidate minus baseline. Made by `compare`."""

    _title = "Comparison"

    def __init__(
        self,
        compared: Compared,
        sides: Sequence[Findings],
        notices: Sequence[Notice],
        by: str,
        stability: Sequence[Section],
        deployed: Deployed | None = None,
    ) -> None:
        self._contrasts = compared.contrasts
        self._among = compared.among_candidates
        self._sides = sides
        self._notices = notices
        self._by = by
        self._stability = stability
        self.ranking: list[Rank] = compared.ranking
        claims: list[Claimed] = [*self.margins, *self.statements]
        self.review = review_of(sides, claims=claims, deployed=deployed)

    @property
    def estimates(self) -> list[Difference]:
        """Each candidate against the baseline, the primary measure first; then among them."""
        return [*(each for one in self._contrasts for each in one.differences), *self._among]

    @property
    def margins(self) -> list[NonInferiority]:
        return [each.margin for each in self._contrasts if each.margin]

    @property
    def verdict(self) -> Verdict | None:
        """On all candidates together. None with no margin."""
        return overall(self.margins)

    @property
    def statements(self) -> list[Statement]:
        return [statement for side in self._sides for statement in side.statements]

    def to_dict(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "summary": summary_dict(self._summary()),
            "estimates": [each.model_dump(mode="json") for each in self.estimates],
            "margins": [margin_dict(each) for each in self.margins],
            "changes": [_changes(contrast) for contrast in self._contrasts],
            "ranking": [rank.model_dump(mode="json") for rank in self.ranking],
            "ranking_stability": [each.data for each in self._stability],
            "statements": [statement_dict(statement) for statement in self.statements],
            "review": [each.model_dump(mode="json") for each in self.review],
            "warnings": self._warnings(),
            "evaluations": [
                {
                    **evaluation_dict(side),
                    "estimates": [e.model_dump(mode="json") for e in side.estimates],
                }
                for side in self._sides
            ],
        }

    def _warnings(self) -> list[dict[str, Any]]:
        own = [
            {
                **notice.model_dump(),
                "system": one.matchup.candidate.system,
                "task": one.matchup.baseline.task,
            }
            for one in self._contrasts
            for notice in _contrast_warnings(one)
        ]
        return [*own, *warning_dicts(self._sides, self._notices)]

    def _blocks(self) -> Iterator[Block]:
        for task in dict.fromkeys(rank.task for rank in self.ranking):
            ranks = [rank for rank in self.ranking if rank.task == task]
            among = [each for each in self._among if each.task == task]
            yield from ranking_blocks(
                ranks, [self._own(rank, among[0].name) for rank in ranks], among
            )
        for stability in self._stability:
            yield from stability.blocks
        for contrast in self._contrasts:
            yield from contrast_blocks(contrast, self._by)
        yield from side_blocks(self._sides)
        yield from notice_blocks(self._notices)
        yield from review_blocks(self.review)

    def _summary(self) -> Summary:
        return summary_of(self._sides, self.review, self._notices, self._contrasts)

    def _markdown_blocks(self) -> Iterator[Block]:
        return document_blocks(self._summary(), self._blocks(), self._sides)

    def _page_blocks(self) -> Iterator[Block]:
        body = [*self._blocks(), *transcript_blocks(self._sides, self._contrasts)]
        return document_blocks(self._summary(), body, self._sides)

    def _own(self, rank: Rank, measure: str) -> Estimate:
        named = (rank.system, rank.task)
        side = next(each for each in self._sides if (each.setup.system, each.setup.task) == named)
        return next((each for each in side.estimates if each.name == measure), side.estimates[0])

    def _rows(self) -> list[dict[str, Any]]:
        return with_test_uses([*margin_rows(self.estimates, self.margins)], self._sides)


def _contrast_warnings(contrast: Contrast) -> Iterator[Notice]:
    yield from contrast.matchup.warnings()
    if text := regression_text(contrast):
        yield Notice(code="group_regressed", message=text)


def _changes(contrast: Contrast) -> dict[str, Any]:
    matchup = contrast.matchup
    improved, regressed = matchup.flipped()
    return {
        "system": matchup.candidate.system,
        "baseline": matchup.baseline.system,
        "task": matchup.baseline.task,
        "improved": improved,
        "regressed": regressed,
        "only_in_baseline": matchup.pairing.only_baseline,
        "only_in_system": matchup.pairing.only_candidate,
        "regressed_groups": [each.group for each in contrast.hidden_regressions()],
        "fingerprint": {key: list(sides) for key, sides in matchup.fingerprint_changes().items()},
    }


def _with_gaps(
    found: Sequence[tuple[str, ScoredEvaluation]], settings: CompareOptions
) -> Iterator[tuple[str, ScoredEvaluation]]:
    """A candidate cannot meet a margin by leaving out one of the baseline's tasks."""
    ran: dict[tuple[str, str], list[str]] = {}
    for source, scored in found:
        ran.setdefault((source, scored.setup.system), []).append(scored.setup.task)
    first = next((key for key in ran if key[1] == settings.baseline), next(iter(ran), None))
    expected = ran[first] if first and len(ran[first]) > 1 else []
    for source, scored in found:
        setup = scored.setup
        lacks = [task for task in expected if task not in ran[source, setup.system]]
        # A run that was given its margin named its tasks beforehand.
        if lacks and settings.margin is not None and not setup.against:
            cause = f"The baseline also ran {listed(lacks)}, and {setup.system} did not."
            fix = "Run that too, or name the task that the margin is on with --task."
            premises = (*setup.premises, left_out_of_source("task_left_out", cause, fix))
            setup = setup.model_copy(update={"premises": premises})
        yield source, replace(scored, evaluation=replace(scored.evaluation, setup=setup))


def lined_up(
    found: Sequence[tuple[str, ScoredEvaluation]], sources: int, baseline: str | None
) -> tuple[list[list[ScoredEvaluation]], list[Notice]]:
    """The systems on each task, under distinct names and with the baseline first."""
    tasks = by_task(found, lambda each: (each[0], each[1].setup.task))
    shared = [
        _named(task, systems, baseline) for task, systems in tasks.items() if len(systems) > 1
    ]
    if not shared:
        held = "; ".join(f"{each.setup.system} on {each.setup.task}" for _, each in found)
        fix = "Pick one task from each with --task." if sources > 1 else "Give a second source."
        raise InputError(f"No task has two systems to compare: found {held or 'none'}. {fix}")
    alone = [task for task, systems in tasks.items() if len(systems) == 1]
    message = f"Only one system ran {', '.join(alone)}, which is left out."
    return shared, [Notice(code="unmatched_tasks", message=message)] if alone else []


def _named(
    task: str, systems: list[tuple[str, ScoredEvaluation]], baseline: str | None
) -> list[ScoredEvaluation]:
    names = [scored.setup.system for _, scored in systems]
    if len(set(names)) < len(names):
        clashes = Counter(names)
        names = [
            f"{name} ({source})" if clashes[name] > 1 else name
            for name, (source, _) in zip(names, systems, strict=True)
        ]
    if len(set(names)) < len(names):
        names = [f"{name} #{number}" for number, name in enumerate(names, 1)]
    if baseline is not None and baseline not in names:
        raise InputError(
            f'--baseline: no system "{baseline}" ran {task}. {suggestion(baseline, names)}'
        )
    renamed = []
    for name, (_, scored) in zip(names, systems, strict=True):
        setup = scored.setup.model_copy(update={"system": name, "task": task})
        renamed.append(replace(scored, evaluation=replace(scored.evaluation, setup=setup)))
    return sorted(renamed, key=lambda each: each.setup.system != baseline)
