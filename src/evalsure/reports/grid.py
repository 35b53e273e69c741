"""Several systems in one table."""

from collections.abc import Iterator, Sequence
from typing import Any

from evalsure.analysis.comparison import Contrast
from evalsure.analysis.differences import NonInferiority
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.findings import Findings
from evalsure.analysis.verdicts import OwnClaim, Verdict
from evalsure.core.wording import exact_percent
from evalsure.reports.blocks import Block, Heading, Paragraph, Table
from evalsure.reports.comparison import difference_table, margin_text
from evalsure.reports.figures import between, label_of, method_note, value_of
from evalsure.reports.statements import TONES, headline, seen_text

_MEANS: dict[Verdict, str] = {
    "supported": "Supported for every system.",
    "refuted": "Refuted for at least one system.",
    "undecided": "Not supported for every system, and refuted for none.",
}


def _cells(findings: Sequence[Findings]) -> dict[tuple[str, str], dict[str, Estimate]]:
    """By task and measure, and then by system."""
    cells: dict[tuple[str, str], dict[str, Estimate]] = {}
    for each in (e for found in findings for e in found.estimates if e.group is None):
        cells.setdefault((each.task, each.name), {})[each.system] = each
    return cells


def _systems(findings: Sequence[Findings]) -> list[str]:
    return [*dict.fromkeys(found.setup.system for found in findings)]


def grid_dict(findings: Sequence[Findings]) -> dict[str, Any]:
    systems, rows = _systems(findings), []
    for (task, name), cells in _cells(findings).items():
        figures = {k: e.model_dump(include={"value", "low", "high"}) for k, e in cells.items()}
        rows.append({"task": task, "name": name, "cells": [*map(figures.get, systems)]})
    return {"systems": systems, "rows": rows}


def grid_blocks(findings: Sequence[Findings], contrasts: Sequence[Contrast]) -> Iterator[Block]:
    systems, cells = _systems(findings), _cells(findings)
    estimates = [each for row in cells.values() for each in row.values()]
    rows = [
        [task, label_of(next(iter(row.values()))), *(_cell(row.get(each)) for each in systems)]
        for (task, _), row in cells.items()
    ]
    yield Heading("All systems")
    yield Table(["Task", "Measure", *systems], rows, 2)
    level = exact_percent(estimates[0].confidence)
    yield Paragraph(f"Each cell has its own {level} interval. {method_note(estimates)}", "note")
    if not contrasts:
        return
    differences = [each for one in contrasts for each in one.differences if each.group is None]
    tasks = len({each.task for each in differences}) > 1
    table = difference_table("Measure", [(each.name, each) for each in differences])
    named = [each.system + f" on {each.task}" * tasks for each in differences]
    rows = [[name, *row] for name, row in zip(named, table.rows, strict=True)]
    yield Heading(f"Differences from {differences[0].baseline}", 2)
    yield Table(["System", *table.columns], rows, 2, table.spans, table.axis)
    yield Paragraph(
        "The differences are on paired items. Go by Holm's p, which allows for every system, "
        "measure and category: the best of several often leads by chance.",
        "note",
    )


def _cell(e: Estimate | None) -> str:
    return f"{value_of(e)} ({between(e.low, e.high, e.range, loss=e.loss)})" if e else ""


def verdict_blocks(
    verdict: Verdict, findings: Sequence[Findings], margins: Sequence[NonInferiority]
) -> Iterator[Block]:
    yield Heading("Verdicts", 2)
    for found in findings:
        whose = f"{found.setup.system} on {found.setup.task}"
        for each in found.statements:
            if each.verdict and each.group is None:
                yield Paragraph(f"{whose}: {headline(each)} {seen_text(each)}", TONES[each.verdict])
        own = found.check_result
        if own and own.verdict and isinstance(claim := own.claim(), OwnClaim):
            yield Paragraph(f"{whose}: {claim.text()}", TONES[own.verdict])
    for margin in margins:
        yield Paragraph(f"{margin.system}: {margin_text(margin)}", TONES[margin.verdict])
    text = _MEANS[verdict]
    if verdict != "supported":
        text += " Each verdict allows for the number of systems, so you may pick one by it."
    yield Paragraph(text, TONES[verdict])
