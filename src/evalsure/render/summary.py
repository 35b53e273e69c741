"""The head of a report: what a reader who goes no further must know."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from evalsure.analysis.differences import NonInferiority
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.statement import Statement
from evalsure.analysis.summary import Action, Caveat, Claim, Flagged, Summary
from evalsure.core.wording import counted
from evalsure.render.blocks import (
    Block,
    Columns,
    Details,
    Heading,
    Link,
    Paragraph,
    Point,
    Points,
    Table,
)
from evalsure.render.comparison import (
    contrast_scope,
    difference_table,
    difference_text,
    margin_text,
)
from evalsure.render.figures import estimate_table, label_of, method_note
from evalsure.render.findings import scope_of
from evalsure.render.security import replay_text
from evalsure.render.statements import TONES, headline, seen_text

_CLAIMS_SHOWN, _FLAGS_SHOWN, _CAVEATS_SHOWN, _NAMES_SHOWN = 6, 3, 2, 3
_STEPS: dict[Action, str] = {
    "finish": "Finish the run{on}: some trials have no score. The same command takes them up.",
    "fix": "Do not rely on what is refuted{on}. Read the failures, change the system, and test "
    "it again on new cases.",
    "utility": "Get the system to do its ordinary job{on}. Until it does, resisting attacks "
    "shows nothing.",
    "control": "Strengthen the test{on}: it did not expose a system that is known to fail.",
    "extend": "Treat what is undecided{on} as not shown. To settle it, size a larger test "
    "beforehand with `evalsure plan`.",
    "explain": "Read the flagged items{on}. For a local model, `evalsure explain` follows them up.",
    "claim": "Decide what is good enough, and state it with {flag} or in a claims file, to get "
    "a verdict.",
    "gate": "Check that what was not tested does not matter to you, and hold later versions to "
    "the same claims with `evalsure check`.",
}


def summary_blocks(summary: Summary) -> Iterator[Block]:
    yield Heading("Summary")
    tasks = _listed(summary.tasks) if len(summary.tasks) < 3 else f"{len(summary.tasks)} tasks"
    trials = counted(summary.trials, "trial")
    yield Paragraph(f"{_listed(summary.systems)} · {tasks} · {trials}", "note")
    yield Paragraph(_lead(summary), TONES[summary.claims[0].verdict] if summary.claims else "open")
    claims = [_claim(claim, summary) for claim in summary.claims]
    flags = [_flag(each, summary) for each in summary.flagged]
    found = [*_some("Claims", claims, _CLAIMS_SHOWN), *_some("Flagged", flags, _FLAGS_SHOWN)]
    if not claims:
        found = [*_some("What the figures show", [*_readings(summary)], _CLAIMS_SHOWN), *found]
    shown = max(_CAVEATS_SHOWN, sum(each.grave for each in summary.caveats))
    steps = Points("What to do next", [Point("", text) for text in _steps(summary)], numbered=True)
    caveats = _some("Read with care", [*map(_caveat, summary.caveats)], shown)
    yield Columns(found, [steps, *caveats])
    yield from _figures(summary)


def summary_dict(summary: Summary) -> dict[str, Any]:
    """The JSON key `summary`. Its texts are for people, and may be reworded."""
    return {
        "text": _lead(summary),
        "claims": [
            {"system": c.system, "task": c.task, "verdict": c.verdict, "text": _claim_text(c)}
            for c in summary.claims
        ],
        "next_steps": [*_steps(summary)],
    }


def _lead(summary: Summary) -> str:
    if not summary.claims:
        return "No claim was made, so nothing here is supported or refuted."
    if len(summary.claims) == 1:
        return f"The one claim tested is {summary.claims[0].verdict}."
    counts = Counter(claim.verdict for claim in summary.claims)
    order = ("supported", "refuted", "undecided")
    tally = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in order)
    return f"Of {len(summary.claims):,} claims: {tally}."


def _some(title: str, points: Sequence[Point], most: int) -> Iterator[Block]:
    if points:
        yield Points(title, points[:most])
    if rest := points[most:]:
        yield Details(f"{len(rest):,} more", [Points("", rest)])


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _named(system: str, task: str, summary: Summary, measure: str = "") -> str:
    """By only what tells it from the others."""
    parts = [system] * (len(summary.systems) > 1) + [task] * (len(summary.tasks) > 1)
    return " · ".join(dict.fromkeys([*parts, *filter(None, [measure])])) or task


def _claim(claim: Claim, summary: Summary) -> Point:
    grounds = claim.grounds
    measure = grounds.name if isinstance(grounds, Statement | NonInferiority) else ""
    label = _named(claim.system, claim.task, summary, measure)
    scope = contrast_scope if isinstance(grounds, NonInferiority) else scope_of
    link = Link(scope=scope(claim.system, claim.task))
    return Point(label, _claim_text(claim), TONES[claim.verdict], link)


def _claim_text(claim: Claim) -> str:
    if isinstance(claim.grounds, Statement):
        return f"{headline(claim.grounds)} {seen_text(claim.grounds)}"
    if isinstance(claim.grounds, NonInferiority):
        return margin_text(claim.grounds)
    return replay_text(claim.grounds)


def _readings(summary: Summary) -> Iterator[Point]:
    for d in summary.differences:
        text = f"{d.system} against {d.baseline}. {difference_text(d)}"
        link = Link(scope=contrast_scope(d.system, d.task))
        yield Point(_named(d.system, d.task, summary, d.name), text, link=link)
    for e in () if summary.differences else summary.figures:
        label = _named(e.system, e.task, summary, label_of(e))
        yield Point(label, _reading(e), link=Link(scope=scope_of(e.system, e.task)))


def _reading(e: Estimate) -> str:
    if e.value is None:
        return "No trial was scored, so this shows nothing."
    table = estimate_table("", [("", e)])
    _, value, interval, *_ = table.rows[0]
    return (
        f"{value.capitalize()} on {counted(e.units, 'independent unit')}. On new items like "
        f"these it could be anywhere from {interval} ({table.columns[2]})."
    )


def _flag(flagged: Flagged, summary: Summary) -> Point:
    setup, worst = flagged.setup, flagged.flags[0]
    label = _named(setup.system, setup.task, summary)
    if len(flagged.flags) > 1:
        label += f", the worst of {len(flagged.flags):,}"
    link = Link(item=worst.item, scope=scope_of(setup.system, setup.task))
    return Point(label, worst.text, link=link)


def _caveat(caveat: Caveat) -> Point:
    first, *others = caveat.places or [""]
    also = f" Likewise, with its own figures, for {_listed(others)}." if others else ""
    return Point(first, caveat.notice.message + also, "warning")


def _steps(summary: Summary) -> Iterator[str]:
    flag = "--margin" if summary.differences else "--acceptable"
    for step in summary.steps:
        on = f" ({_listed(step.tasks)})" if len(summary.tasks) > 1 else ""
        yield _STEPS[step.action].format(on=on, flag=flag)
    if summary.problems:
        problems = counted(len(summary.problems), "problem")
        yield f"Fix the {problems} that the review found in the evaluation itself."


def _figures(summary: Summary) -> Iterator[Block]:
    def linked(table: Table, estimates: Sequence[Estimate]) -> Table:
        return replace(table, links=[Link(scope=scope_of(e.system, e.task)) for e in estimates])

    if not summary.figures:
        return
    yield Heading("Headline figures", 2)
    if differences := summary.differences:
        named = [(_named(d.system, d.task, summary, d.name), d) for d in differences]
        yield linked(difference_table("Measure", named), differences)
    rows = [(_named(e.system, e.task, summary, label_of(e)), e) for e in summary.figures]
    yield linked(estimate_table("Measure", rows), summary.figures)
    notes = dict.fromkeys(method_note([estimate]) for estimate in summary.figures)
    methods = next(iter(notes)) if len(notes) == 1 else "Each section gives its method."
    yield Paragraph(f"Each interval holds on its own. {methods}", "note")
