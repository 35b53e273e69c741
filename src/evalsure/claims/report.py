"""Verdicts on claims as blocks, and as JUnit XML for CI services."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from evalsure.analysis.differences import Difference, NonInferiority
from evalsure.analysis.statement import Statement
from evalsure.analysis.verdicts import Verdict
from evalsure.claims.analysis import Recorded, Ruling
from evalsure.claims.file import Claim
from evalsure.core.wording import counted, exact_percent
from evalsure.reports.blocks import Block, Details, Facts, Heading, Paragraph, Table, visible
from evalsure.reports.comparison import margin_text, signed
from evalsure.reports.figures import between, figure
from evalsure.reports.findings import on_task
from evalsure.reports.statements import (
    TONES,
    blocked_text,
    headline,
    how_sure,
    sentences,
    with_limits,
)

_OBSTACLES_SHOWN = 3
_RECORDED: dict[Recorded, tuple[str, str]] = {
    "before": ("before results", "This file was recorded before the run's first results."),
    "after": ("after results", "This file was recorded only after this system had results there."),
    "changed": ("changed since", "This file, or the items or targets, changed after the record."),
    "never": ("never", "The source has no record of this file, so it may postdate the results."),
}

# With what `visible` spells out, these are all the characters that XML cannot hold.
_NONCHARACTERS = {0xFFFE: "\\ufffe", 0xFFFF: "\\uffff"}


def check_blocks(
    file: str, verdict: Verdict, rulings: Sequence[Ruling], confidence: float, caveats: list[str]
) -> Iterator[Block]:
    yield Heading(f"Claims: {verdict}")
    obstacles = (
        each.text for ruling in rulings for each in ruling.premised.obstacles[:1] if ruling.bounds
    )
    for text in [*dict.fromkeys(obstacles)][:_OBSTACLES_SHOWN]:
        yield Paragraph(f"Blocked: {text}", "open")
    columns = ["Claim", "Verdict", "Requires", "Recorded", "Seen", "Bounds"]
    yield Table(columns, [_row(each) for each in rulings], text_columns=4)
    yield Paragraph(_summary(verdict, rulings), TONES[verdict])
    if text := overruled_text(rulings):
        yield Paragraph(text, "warning")
    yield Paragraph(f"From {file}. {_method(rulings, confidence)}", "note")
    yield from (Paragraph(caveat, "warning") for caveat in caveats)
    for ruling in rulings:
        yield from _claim_blocks(ruling)


def recorded_text(recorded: Recorded) -> str:
    hint = "" if recorded == "before" else " With --require-recorded, that blocks support."
    return _RECORDED[recorded][1] + hint


def overruled_text(rulings: Sequence[Ruling]) -> str:
    """Empty unless a claim is refuted without that deciding anything."""
    claims = [each.case.claim for each in rulings if each.verdict == "refuted"]
    names = [f'"{claim.name}"' for claim in claims if not claim.primary]
    if not (names and any(each.case.claim.primary for each in rulings)):
        return ""
    return (
        f"{counted(len(names), 'secondary claim is', 'secondary claims are')} refuted: "
        f"{', '.join(names)}. Only the primary claim decides the verdict and the exit code."
    )


def claim_text(ruling: Ruling) -> str:
    bounds, claim = ruling.bounds, ruling.case.claim
    if bounds is None:
        causes = (each.cause for each in ruling.premised.obstacles)
        lead = "Undecided: the source is not shown to be a run of what is claimed."
        return " ".join((lead, *causes, ruling.premised.obstacles[0].fix))
    if isinstance(bounds, NonInferiority):
        return margin_text(bounds)
    if bounds.blocked_by:
        return blocked_text(bounds)
    if claim.limit is None:
        return headline(bounds)
    sure, goal = how_sure(bounds), _limit(ruling)
    text = {
        "supported": f"Supported: {sure}, {claim.measure} is {goal}.",
        "refuted": f"Refuted: {sure}, {claim.measure} is not {goal}.",
        "undecided": f"Undecided: this test does not show that {claim.measure} is {goal}.",
    }[ruling.verdict]
    return with_limits(text, bounds, bounds.verdict)


def _summary(verdict: Verdict, rulings: Sequence[Ruling]) -> str:
    if primary := next((each.case.claim for each in rulings if each.case.claim.primary), None):
        return f'The primary claim, "{primary.name}", is {verdict}.'
    counts = Counter(each.verdict for each in rulings)
    listed = ", ".join(f"{number:,} {name}" for name, number in sorted(counts.items()))
    return f"Of {counted(len(rulings), 'claim')}: {listed}."


def _method(rulings: Sequence[Ruling], confidence: float) -> str:
    level = f"{exact_percent(confidence)} confidence"
    if len(rulings) == 1:
        return f"Each bound is one-sided, at {level}."
    if any(each.case.claim.primary for each in rulings):
        return (
            f"Bounds are one-sided. The primary claim is tested at {level} and alone decides; the "
            "others are secondary, with Holm's correction among them."
        )
    if all(each.verdict == "supported" for each in rulings):
        return f"Each bound is one-sided, at {level}: a gate that needs every claim is as sure."
    return f"Bounds are one-sided, with Holm's correction for {level} across the claims."


def _claim_blocks(ruling: Ruling) -> Iterator[Block]:
    claim, bounds = ruling.case.claim, ruling.bounds
    yield Heading(_name(claim), 2)
    yield Paragraph(claim_text(ruling), TONES[ruling.verdict])
    group = f", group {claim.group}" if claim.group else ""
    task = on_task(claim.task, claim.system)
    about = f"{claim.measure} of {claim.system}{task}{group}, in {claim.source}."
    facts = [("About", about), *_against(ruling), ("Recorded", recorded_text(ruling.case.recorded))]
    stated = [*sentences(bounds)] if isinstance(bounds, Statement) else []
    if ruling.verdict == "undecided":
        facts += [pair for pair in stated if pair[0] == "Sufficiency"]
    yield Facts(facts, prose=True)
    if stated:
        yield Details("Statement of evidential strength", [Facts(stated, prose=True)])


def _against(ruling: Ruling) -> Iterator[tuple[str, str]]:
    """What a difference is between, and how much it rests on."""
    d = ruling.case.grounds.estimate if ruling.case.grounds else None
    if not isinstance(d, Difference):
        return
    yield "Baseline", f"{d.baseline}, in {ruling.case.claim.baseline}."
    if d.pairs:
        old, new = (
            figure(value, d.measure_range, loss=d.loss)
            for value in (d.baseline_value, d.system_value)
        )
        size = f"{counted(d.pairs, 'paired item')} in {counted(d.units, 'unit')}"
        moved = f"{d.improved:,} improved, {d.regressed:,} regressed"
        yield "Seen", f"{new} against the baseline's {old}, on {size}: {moved}."


def _name(claim: Claim) -> str:
    return f"{claim.name} (primary)" if claim.primary else claim.name


def _row(ruling: Ruling) -> list[str]:
    case = ruling.case
    recorded = _RECORDED[case.recorded][0]
    return [_name(case.claim), ruling.verdict, _requires(ruling), recorded, *_figures(ruling)]


def _requires(ruling: Ruling) -> str:
    claim, bounds = ruling.case.claim, ruling.bounds
    if claim.acceptable is not None:
        return f"failure rate at most {exact_percent(claim.acceptable)}"
    if claim.margin is None:
        return f"{claim.measure} {_limit(ruling)}"
    points = isinstance(bounds, NonInferiority) and bounds.is_rate
    margin = f"{100 * claim.margin:g} points" if points else f"{claim.margin:g}"
    return f"{claim.measure} not worse by {margin}"


def _limit(ruling: Ruling) -> str:
    claim, grounds = ruling.case.claim, ruling.case.grounds
    assert claim.limit is not None
    is_rate = grounds and grounds.estimate.range == (0, 1) and not grounds.estimate.loss
    limit = exact_percent(claim.limit) if is_rate else f"{claim.limit:g}"
    return f"at least {limit}" if claim.score else f"at most {limit}"


def _figures(ruling: Ruling) -> tuple[str, str]:
    """What was seen and its bounds, in the terms of the claim's threshold."""
    claim, grounds, b = ruling.case.claim, ruling.case.grounds, ruling.bounds
    if grounds is None or b is None:
        return "not tested", ""
    if isinstance(b, NonInferiority):
        scale, seen = (b.range[1] - b.range[0], b.is_rate), grounds.estimate.value
        low, high = (
            signed(b.lower_bound, *scale, math.floor),
            signed(b.upper_bound, *scale, math.ceil),
        )
        return "no data" if seen is None else signed(seen, *scale, round), f"{low} to {high}"
    if claim.limit is None:
        return figure(b.rate, (0, 1)), between(b.lower_bound, b.upper_bound, (0, 1))
    span = grounds.estimate.range
    best, worst = span[::-1] if b.higher_is_better else span

    def value(rate: float) -> float:
        return best + rate * (worst - best)

    least, most = sorted((value(b.lower_bound), value(b.upper_bound)))
    seen, loss = None if b.rate is None else value(b.rate), grounds.estimate.loss
    return figure(seen, span, loss=loss), between(least, most, span, loss=loss)


class JunitCase(NamedTuple):
    name: str
    verdict: Verdict
    decides: bool
    text: str


def to_junit(
    suite: str, outcomes: Sequence[JunitCase], properties: Mapping[str, str], fail_on: str
) -> str:
    """Only a supported claim passes. Any other fails, or is skipped if the gate ignores it."""
    failing = [each for each in outcomes if each.decides and each.verdict in ("refuted", fail_on)]
    unmet = [each in failing for each in outcomes if each.verdict != "supported"]
    counts = {
        "tests": str(len(outcomes)),
        "failures": str(unmet.count(True)),
        "errors": "0",
        "skipped": str(unmet.count(False)),
    }
    root = Element("testsuites", counts, name="evalsure")
    cases = SubElement(root, "testsuite", counts, name=_safe(suite))
    listed = SubElement(cases, "properties")
    for name, value in properties.items():
        SubElement(listed, "property", name=name, value=_safe(value))
    for each in outcomes:
        case = SubElement(cases, "testcase", name=_safe(each.name), classname=_safe(suite))
        text = _safe(each.text)
        if each.verdict == "supported":
            SubElement(case, "system-out").text = text
        elif each in failing:
            SubElement(case, "failure", type=each.verdict, message=text).text = text
        else:
            SubElement(case, "skipped", message="Secondary claim. " * (not each.decides) + text)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _safe(text: str) -> str:
    return visible(text).translate(_NONCHARACTERS)
