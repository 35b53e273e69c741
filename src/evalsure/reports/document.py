"""What a saved report has around its findings: summary, transcripts, gaps and fingerprint."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from evalsure.analysis.analysis_comparison import Contrast
from evalsure.analysis.findings import Findings
from evalsure.analysis.summary import Summary
from evalsure.analysis.transcripts import MOST_GROUPS
from evalsure.analysis.untested import untested
from evalsure.core.evaluation import Notice, Setup
from evalsure.reports.blocks import (
    Block,
    Details,
    Facts,
    Heading,
    Link,
    Paragraph,
    Transcript,
    Transcripts,
)
from evalsure.reports.comparison import FLIPS_SHOWN, contrast_scope
from evalsure.reports.findings import as_text, scope_of, title_of
from evalsure.reports.names import Names
from evalsure.reports.summary import summary_blocks
from evalsure.reports.transcripts import transcript_of

_LONGEST_TEXT = 4000
_MOST_NAMED = 200


def document_blocks(
    summary: Summary,
    body: Iterable[Block],
    findings: Sequence[Findings],
    skipped: Sequence[tuple[str, str]] = (),
) -> Iterator[Block]:
    """`skipped` names what was planned and left out, each with its reason."""
    yield from summary_blocks(summary)
    names, short = _names(findings), {}
    for system, task in ((found.setup.system, found.setup.task) for found in findings):
        short[scope_of(system, task)] = name = names.of(system, task) or task
        short[contrast_scope(system, task)] = f"{name} against the baseline"
    one_on_many = len(summary.systems) == 1 < len(summary.tasks)
    repeated = f"{summary.systems[0]} on " if one_on_many else ""
    for block in body:
        if isinstance(block, Heading) and block.scope:
            text = block.text.removeprefix(repeated)
            block = replace(block, text=text, short=short.get(block.scope, ""))
        yield block
    yield Heading("What was not tested")
    gaps = [(gap.kind.capitalize(), gap.text) for gap in untested(findings)]
    yield Facts([*skipped, *gaps], prose=True)
    yield from _reproduction(findings)


def notice_blocks(notices: Sequence[Notice]) -> Iterator[Block]:
    """In a document, under a heading that keeps them out of the last task's section."""
    if notices:
        yield Details("", [Heading("Warnings about the whole report", short="Warnings")])
    yield from (Paragraph(notice.message, "warning") for notice in notices)


def _names(findings: Sequence[Findings]) -> Names:
    return Names([each.setup.system for each in findings], [each.setup.task for each in findings])


def transcript_blocks(
    findings: Sequence[Findings], contrasts: Sequence[Contrast] = ()
) -> Iterator[Block]:
    names = _names(findings)
    transcripts = [
        replace(each, title=names.of(found.setup.system, found.setup.task, each.title))
        for found in findings
        for each in _transcripts(found, contrasts)
    ]
    if not transcripts:
        return
    yield Heading("Transcripts")
    played = sum(found.counts.trials - found.counts.pending for found in findings)
    if len(transcripts) < played:
        yield Paragraph(
            f"This page holds a sample: {len(transcripts):,} of {played:,} trials. They are the "
            "first unscored ones, failures and passes, the items named above, and one from each "
            f"group (up to the {MOST_GROUPS}th), so they show no rate. Search covers only these; "
            "`evalsure show` and `evalsure export` give them all.",
            "note",
        )
    yield Transcripts(transcripts)


def _transcripts(found: Findings, contrasts: Sequence[Contrast]) -> Iterator[Transcript]:
    setup = found.setup
    own = scope_of(setup.system, setup.task)
    flipped = [*_flipped(own, contrasts)]
    items = [*(item for _, names in flipped for item in names), *_named_items(found)]
    groups = dict.fromkeys(each.group for each in found.estimates if each.group)
    for kept in found.transcripts.covering(found.trials(), items, groups):
        links = [Link(item=kept.item, scope=own)]
        links += [
            Link(item=names[kept.item], scope=s) for s, names in flipped if kept.item in names
        ]
        if kept.trial.item.arm == "test":
            scopes = dict.fromkeys([own, *(scope for scope, _ in flipped)])
            links += [Link(group=kept.group, scope=scope) for scope in scopes]
        primary = setup.primary_for(kept.trial.item)
        yield replace(transcript_of(kept.trial, primary, _LONGEST_TEXT), links=links)


def _flipped(own: str, contrasts: Sequence[Contrast]) -> Iterator[tuple[str, dict[str, str]]]:
    """The scope of each contrast that a system is in, and its flipped items.

    They map the system's own ids to the baseline's, by which the contrast names them.
    """
    for matchup in (contrast.matchup for contrast in contrasts):
        baseline, candidate, pairing = matchup.baseline, matchup.candidate, matchup.pairing
        sides = {
            scope_of(baseline.system, baseline.task): pairing.ids,
            scope_of(candidate.system, candidate.task): pairing.candidate_ids,
        }
        if own in sides:
            own_id = dict(zip(pairing.ids, sides[own], strict=True))
            shown = [item for items in matchup.flipped() for item in items[:FLIPS_SHOWN]]
            yield contrast_scope(candidate.system, candidate.task), {own_id[i]: i for i in shown}


def _named_items(found: Findings) -> list[str]:
    """Those that a flag or a winning attack points to."""
    if not (own := found.supplement):
        return []
    named = [each.item for each in (*own.flags, *getattr(own, "wins", ()))]
    return [item for item in named if item][:_MOST_NAMED]


def _reproduction(findings: Sequence[Findings]) -> Iterator[Block]:
    setups = [found.setup for found in findings]
    yield Heading("Fingerprint and reproduction", short="Reproduction")
    for command in dict.fromkeys(setup.command for setup in setups if setup.command):
        yield Paragraph(command, "code")
    if unknown := dict.fromkeys(title_of(setup) for setup in setups if not setup.command):
        yield Paragraph(f"No command is recorded for {', '.join(unknown)}.", "note")
    hashes = {
        (setup.system, f"model hash {setup.model_hash}") for setup in setups if setup.model_hash
    }
    if hashes:
        yield Facts(sorted(hashes))
    prints = [[*_fingerprint(setup)] for setup in setups]
    shared = [fact for fact in prints[0] if prints[1:] and all(fact in each for each in prints)]
    if shared:
        yield Details("Fingerprint: what all have in common", [Facts(shared)])
    for setup, facts in zip(setups, prints, strict=True):
        if own := [fact for fact in facts if fact not in shared]:
            yield Details(f"Fingerprint of {title_of(setup)}", [Facts(own)])


def _fingerprint(setup: Setup) -> Iterator[tuple[str, str]]:
    if setup.judge and (procedure := setup.judge.procedure):
        yield "judge", f"{setup.judge.model}: {procedure.kind} verdicts, from {procedure.way}"
        yield "rubric", as_text(procedure.rubric, _LONGEST_TEXT)
    for claims in setup.claims:
        when = "before" if claims.before_results else "after"
        yield "claims file", f"{claims.sha256}, recorded {when} the first results"
    for key, value in setup.flat_fingerprint().items():
        yield key, as_text(value, _LONGEST_TEXT)
