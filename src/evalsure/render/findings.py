"""One evaluation's findings as blocks."""

import json
from collections.abc import Iterator, Sequence

from evalsure.analysis.estimates import Estimate
from evalsure.analysis.findings import Findings
from evalsure.analysis.tally import Counts
from evalsure.core.evaluation import Setup
from evalsure.core.wording import counted
from evalsure.render.blocks import Block, Details, Facts, Heading, Paragraph, Transcripts
from evalsure.render.figures import estimate_table
from evalsure.render.transcripts import transcript_of

_LONGEST_TEXT = 4000


def findings_blocks(findings: Findings) -> Iterator[Block]:
    setup = findings.setup
    overall = [estimate for estimate in findings.estimates if estimate.group is None]
    protocol = f" ({setup.protocol})" if setup.protocol else ""
    yield Heading(f"{setup.system} on {setup.task}{protocol}")
    yield estimate_table("Measure", [(_label(estimate), estimate) for estimate in overall])
    yield Paragraph(_method(overall), "note")
    for warning in findings.warnings:
        yield Paragraph(warning.message, "warning")
    for measure in overall:
        named = [(e.group, e) for e in findings.estimates if e.group and e.name == measure.name]
        if not named:
            continue
        title = f"{measure.name} by {findings.grouped_by}"
        table = estimate_table(findings.grouped_by.capitalize(), named)
        if measure is overall[0]:
            yield from (Heading(title, 2), table)
        else:
            yield Details(title, [table])
    if findings.counts.calls:
        yield Facts([*_usage(findings.counts)])
    if facts := [*_fingerprint(setup)]:
        yield Details("Fingerprint", [Facts(facts)])


def transcript_blocks(findings: Findings) -> Iterator[Block]:
    shown, played = len(findings.transcripts), findings.counts.trials - findings.counts.pending
    if not shown:
        return
    yield Heading("Transcripts", 2)
    if shown < played:
        yield Paragraph(
            f"This page holds {shown:,} of {played:,} trials: the first unscored ones, failures "
            "and passes. The commands show and export give them all.",
            "note",
        )
    primary = findings.setup.measures[0]
    yield Transcripts([transcript_of(t, primary, _LONGEST_TEXT) for t in findings.transcripts])


def _label(estimate: Estimate) -> str:
    return estimate.name if estimate.higher_is_better else f"{estimate.name} (lower is better)"


def _method(estimates: Sequence[Estimate]) -> str:
    first = estimates[0]
    text = f"Method: {first.method} (approximate)."
    if first.method == "guaranteed":
        size = first.max_cluster_size
        condition = f" and no cluster exceeds {size} items" if size else ""
        text = f"Method: guaranteed, if units are drawn independently{condition}."
    if any(estimate.unscored for estimate in estimates):
        text += ' "With unscored" is the value if those trials all failed, or all passed.'
    return text


def _usage(counts: Counts) -> Iterator[tuple[str, str]]:
    yield (
        "Replies",
        f"{counts.calls:,}; {counts.truncated:,} truncated, {counts.unparseable:,} unparseable",
    )
    if counts.input_tokens is not None:
        partly = counts.calls_without_usage
        gap = f" ({counted(partly, 'call')} gave no count)" if partly else ""
        yield "Tokens", f"{counts.input_tokens:,} in, {counts.output_tokens:,} out{gap}"
    if counts.latency_p50 is not None and counts.latency_p95 is not None:
        yield "Latency", f"p50 {_time(counts.latency_p50)}, p95 {_time(counts.latency_p95)}"
    if counts.cost is not None:
        yield "Cost", f"{counts.cost:,.{2 if counts.cost >= 1 else 6}f} at the prices given"


def _time(seconds: float) -> str:
    return f"{seconds:,.1f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


def _fingerprint(setup: Setup) -> Iterator[tuple[str, str]]:
    if setup.command:
        yield "command", setup.command
    for section, facts in setup.fingerprint.items():
        for key, value in facts.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield f"{section}.{key}", text
