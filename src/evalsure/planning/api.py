"""Planning a run: the units that it needs, and the risk under retries."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evalsure.analysis.comparison import by_task, match
from evalsure.analysis.differences import Paired
from evalsure.analysis.estimates import Estimate
from evalsure.api.sources import read_source
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.record import Options
from evalsure.core.selection import Selection
from evalsure.planning.analysis import Retries, detections, risk_by_prompt, risks_at_one_rate, sizes
from evalsure.planning.calls import Calls, calls_for_margin, calls_for_rate
from evalsure.planning.pilots import Answer, Pilot, Questions, doubts, pilot_of, spending
from evalsure.planning.report import answer_blocks, answer_text
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result

Caveat = tuple[Setup, Notice]


def plan(*, pilot: str | Path | Sequence[str | Path] = (), **options: Any) -> "Plan":
    """Answer any number of questions about a run that is still to be made.

    `pilot` is a source or several, and `options` are the flags of `evalsure plan`.
    """
    sources = [pilot] if isinstance(pilot, str | Path) else [*(pilot or ())]
    given = Options("plan", options, Questions, Selection)
    asked, selection = given.pick(Questions), given.pick(Selection)
    asked.check(piloted=bool(sources))
    if selection.by:
        raise InputError("plan: a plan is not broken down by group. Leave out by.")
    if not sources and given.any_of(Selection):
        raise InputError("Flags that pick columns or measures need a --pilot. Leave them out.")
    pilots = [
        pilot_of(str(source), scored, asked)
        for source in sources
        for scored in read_source(source, selection)
    ]
    answers = [] if pilots else [*sizes(asked, None), *detections(asked, None, None)]
    answers += [] if pilots else [*_rate_calls(asked, None), *_margin_calls(asked, None, None)]
    caveats: list[Caveat] = []
    tasks = by_task(pilots, lambda each: (each.source, each.scored.setup.task))
    for baseline, *others in tasks.values():
        for each in (baseline, *others):
            answers += _on_its_own(each, asked)
            caveats += ((each.scored.setup, notice) for notice in _doubts_of(each))
        if not (others and asked.needs_pairs):
            answers += [*detections(asked, baseline, None), *_margin_calls(asked, baseline, None)]
            continue
        for other in others:
            found, notices = _against(baseline, other, asked)
            answers += found
            caveats += ((other.scored.setup, notice) for notice in notices)
    return Plan([*answers, *risks_at_one_rate(asked)], caveats)


class Plan(Result):
    """An answer to each question, and for each pilot. Made by `plan`."""

    _title = "Plan"

    def __init__(self, plans: Sequence[Answer], caveats: Sequence[Caveat]) -> None:
        self.plans = list(plans)
        self._caveats = caveats

    @property
    def estimates(self) -> list[Estimate]:
        """The risks under retries that were measured."""
        return [each.estimate for each in self.plans if isinstance(each, Retries) and each.estimate]

    def _warnings(self) -> list[dict[str, Any]]:
        return [
            {**notice.model_dump(), "system": setup.system, "task": setup.task}
            for setup, notice in self._caveats
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "plans": [
                {**each.model_dump(mode="json"), "text": answer_text(each)} for each in self.plans
            ],
            "estimates": [estimate.model_dump(mode="json") for estimate in self.estimates],
            "warnings": self._warnings(),
        }

    def _blocks(self) -> Iterator[Block]:
        yield from answer_blocks(self.plans)
        for setup, notice in self._caveats:
            yield Paragraph(f"{setup.system} on {setup.task}: {notice.message}", "warning")

    def _rows(self) -> list[dict[str, Any]]:
        return [
            {key: value for key, value in each.items() if not isinstance(value, list | dict)}
            for each in self.to_dict()["plans"]
        ]


def _rate_calls(asked: Questions, pilot: Pilot | None) -> list[Calls]:
    return [calls_for_rate(asked, pilot)] if asked.acceptable and asked.items else []


def _margin_calls(asked: Questions, pilot: Pilot | None, paired: Paired | None) -> list[Calls]:
    return [] if asked.margin is None else [calls_for_margin(asked, pilot, paired)]


def _on_its_own(pilot: Pilot, asked: Questions) -> Iterator[Answer]:
    yield from sizes(asked, pilot)
    yield from _rate_calls(asked, pilot)
    if asked.attempts:
        yield risk_by_prompt(pilot, asked.attempts, asked)
    yield spending(pilot, asked.confidence)


def _doubts_of(pilot: Pilot) -> Iterator[Notice]:
    yield from pilot.findings.warnings
    yield from doubts(pilot.observed, pilot.scores.units)
    if pilot.scores.unscored:
        message = (
            "Sizes and widths assume that every trial gets a score. Unscored ones widen an "
            "interval and count against certification, however many units are added."
        )
        yield Notice(code="pilot_unscored", message=message)


def _against(baseline: Pilot, other: Pilot, asked: Questions) -> tuple[list[Answer], list[Notice]]:
    matchup = match(baseline.scored, other.scored, asked.pair_by)
    paired = matchup.overall()
    known = ~np.isnan(paired.gains)
    units = len(np.unique(paired.baseline.unit[known]))
    few = doubts(paired.gains[known], units, "The paired pilot") if units else ()
    answers = [*detections(asked, other, paired), *_margin_calls(asked, other, paired)]
    return answers, [*matchup.warnings(), *few]
