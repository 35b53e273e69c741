"""An audit on one screen of a terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from evalsure.analysis.differences import NonInferiority
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.summary import Summary
from evalsure.auditing.analysis import Design
from evalsure.auditing.audit import title_of
from evalsure.core.evaluation import Notice
from evalsure.interpret.records import Explanation
from evalsure.reports.blocks import Block, Facts, Heading, Paragraph, Table
from evalsure.reports.comparison import difference_table
from evalsure.reports.figures import estimate_table, label_of
from evalsure.reports.summary import summary_dict

# These have a place of their own on the screen, or show in its table.
_SAID_ELSEWHERE = ("skipped", "not_compared", "small_audit", "several_verdicts", "short_replies")
_OF_CUTS = ("truncated", "ungraded", "failed_attempts")
_ALWAYS_SAID = (
    *("claim_untested", "claim_out_of_reach", "not_explained", "earlier_results_kept"),
    *("retry_failed", "no_report_file", "stopped"),
)


def screen_blocks(
    design: Design, summary: Summary, notices: Sequence[Notice], explained: Sequence[Explanation]
) -> Iterator[Block]:
    """For the terminal. `notices` are those of the whole audit."""
    title = title_of(design)
    yield Heading(title[0].upper() + title[1:])
    if summary.differences:
        yield _differences(design, summary)
    if len(design.compared) < len(design.running) or not summary.differences:
        yield _figures(design, summary)
    steps = [
        replace(step, tasks=[design.part_for(task).name for task in step.tasks])
        for step in summary.steps
    ]
    told = summary_dict(replace(summary, steps=steps))
    lines = [("Claims", told["text"])] if summary.claims else []
    lines += _first_labelled(
        "Flagged", [*_flags(design, summary)] or ["No probe raised a flag, at this size."]
    )
    if explained:
        items = ", ".join(
            f"{each.item} ({design.part_for(each.task or '').name})" for each in explained
        )
        lines.append(("Explained", f"{items}. See the report."))
    by_code = {code: [n.message for n in notices if n.code == code] for code in _SAID_ELSEWHERE}
    lines += _first_labelled("Not run", [*by_code["skipped"], *by_code["not_compared"]])
    cautions = [*_cautions(design, summary), *by_code["short_replies"], *by_code["small_audit"]]
    lines += _first_labelled("Caution", cautions)
    yield Facts([*lines, *_first_labelled("Next", told["next_steps"])], prose=True)
    yield from (Paragraph(n.message, "warning") for n in notices if n.code in _ALWAYS_SAID)


def _first_labelled(label: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    return [("" if at else label, text) for at, text in enumerate(texts)]


def _figures(design: Design, summary: Summary) -> Table:
    alone = {part.task for part in design.running if part not in design.compared}
    own = [each for each in summary.figures if each.system == design.system]
    shown = [each for each in own if each.task in alone or not summary.differences]
    table = estimate_table("Measure", [(label_of(each), each) for each in shown])
    return _by_part(table, ("Value", "interval", "Units"), shown, design, summary)


def _differences(design: Design, summary: Summary) -> Table:
    shown = summary.differences
    table = difference_table("Measure", [(each.name, each) for each in shown])
    kept = ("Baseline", "Candidate", "Difference", "interval", "Units")
    return _by_part(table, kept, shown, design, summary)


def _by_part(
    table: Table,
    kept: tuple[str, ...],
    shown: Sequence[Estimate],
    design: Design,
    summary: Summary,
) -> Table:
    """The table with fewer columns, led by each row's part and closed by its verdicts."""
    kept += ("Unscored",) * any(each.unscored and not _all_cut(each) for each in shown)
    at = [0, *(place for place, name in enumerate(table.columns) if name.endswith(kept))]
    columns = ["Part", *(table.columns[place] for place in at)]
    rows = [
        [design.part_for(each.task).name, *(row[place] for place in at)]
        for each, row in zip(shown, table.rows, strict=True)
    ]
    verdicts: dict[tuple[str, str], dict[str, str]] = {}
    for claim in summary.claims:
        kind = "Margin" if isinstance(claim.grounds, NonInferiority) else "Acceptable"
        measure = getattr(claim.grounds, "name", "")
        verdicts.setdefault((claim.task, measure), {})[kind] = claim.verdict
    for kind in ("Margin", "Acceptable"):
        found = [verdicts.get((each.task, each.name), {}).get(kind, "") for each in shown]
        if any(found):
            columns.append(kind)
            rows = [[*row, verdict] for row, verdict in zip(rows, found, strict=True)]
    return Table(columns, rows, 2)


def _all_cut(estimate: Estimate) -> bool:
    """Its note accounts for every unscored trial."""
    return f" {estimate.unscored:,} cut off" in f" {estimate.note}"


def _flags(design: Design, summary: Summary) -> Iterator[str]:
    for each in (each for each in summary.flagged if each.setup.system == design.system):
        more = f", the worst of {len(each.flags):,}" if each.flags[1:] else ""
        place = (design.system, each.setup.task)
        note = next((e.note for e in summary.figures if (e.system, e.task) == place), "")
        name = design.part_for(each.setup.task).name + f" ({note})" * bool(note)
        yield f"{name}{more}: {each.flags[0].text}"


def _cautions(design: Design, summary: Summary) -> Iterator[str]:
    """Of the warnings that undo a figure, the first sentence. The page has them all in full."""

    def named(system: str, task: str) -> str:
        return design.part_for(task).name + " of the baseline" * (system != design.system)

    noted = {(each.system, each.task) for each in summary.figures if _all_cut(each)}
    for caveat in summary.caveats:
        if caveat.notice.code in _OF_CUTS and not design.baseline and noted >= {*caveat.places}:
            continue
        if caveat.grave and caveat.notice.code not in (*_SAID_ELSEWHERE, *_ALWAYS_SAID):
            first, *others = [named(*place) for place in caveat.places] or [""]
            also = f" Likewise {', '.join(others)}." if others else ""
            sentence = caveat.notice.message.split(". ")[0].rstrip(".")
            if caveat.notice.code == "replies_reused":  # the rest is what makes it matter
                sentence = caveat.notice.message.rstrip(".")
            yield f"{first}: " * bool(first) + f"{sentence}.{also}"
