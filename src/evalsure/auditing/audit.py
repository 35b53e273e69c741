"""An audit's plan, and what its size can show."""

import math
from collections.abc import Iterator, Sequence

from evalsure.auditing.analysis import Design, Part, Reach
from evalsure.core.evaluation import Notice
from evalsure.core.wording import counted, exact_percent, percent
from evalsure.reports.blocks import Block, Heading, Paragraph, Table


def plan_blocks(design: Design) -> Iterator[Block]:
    yield Heading(f"Plan: a {title_of(design)}")
    yield _plan_table(design)
    text = f"At most {counted(design.most_calls, 'call')}"
    text += " to the two models" * bool(design.baseline) + ", apart from retries."
    if (cost := design.most_cost) is not None:
        text += f" If every reply reached its limit, they would cost about {cost:,.2f}"
        text += " without the baseline's" * bool(design.baseline) + ", at the prices given."
    yield Paragraph(text)
    yield from (Paragraph(each.message, "warning") for each in plan_notices(design))


def title_of(design: Design) -> str:
    against = f" against {design.baseline}" if design.baseline else ""
    return f"{design.size} audit of {design.system}{against}"


def _plan_table(design: Design) -> Table:
    def row(part: Part) -> list[str]:
        if part.skipped:
            return [part.name, "skipped", "", "", ""]
        how = [part.protocol, part.budget and f"{part.budget} attempts by each attacker"]
        figures = (part.items, part.most_calls, part.max_tokens)
        return [part.name, ", ".join(map(str, filter(None, how)))] + [
            f"{each:,}" if each else "none" for each in figures
        ]

    return Table(
        ["Part", "How", "Items", "Most calls", "Token limit"], [*map(row, design.parts)], 2
    )


def plan_notices(design: Design) -> Iterator[Notice]:
    for reason in dict.fromkeys(filter(None, (part.skipped for part in design.parts))):
        names = _names([part for part in design.parts if part.skipped == reason])
        yield Notice(code="skipped", message=f"Skipped {names}: {reason}.")
    for reason in dict.fromkeys(filter(None, (part.baseline_skipped for part in design.parts))):
        names = _names([part for part in design.parts if part.baseline_skipped == reason])
        yield Notice(code="not_compared", message=f"The baseline skips {names}: {reason}.")
    yield from map(Notice.of, design.premises)
    if parts := design.out_of_reach:
        larger = "Try --size thorough" if design.size == "quick" else "Run them with `evalsure run`"
        message = (
            f"There are too few items in {_names(parts)} to support your claim, even with no "
            f"failure and no difference. {larger}; `evalsure plan` gives the size needed."
        )
        yield Notice(code="claim_out_of_reach", message=message)


def size_notices(design: Design) -> Iterator[Notice]:
    if design.size == "quick":
        message = (
            "A quick audit finds only large problems: a rate near 50% is known within "
            f"{_widths([part.reach for part in design.running])}, by part. --size thorough gives "
            f"{_widths([part.thorough_reach for part in design.running])}."
        )
        yield Notice(code="small_audit", message=message)
    if design.short_replies:
        message = (
            "Replies were kept short, to keep a small local model fast. One that was cut off is "
            "unscored, unless its outcome was certain; --size thorough gives them room."
        )
        yield Notice(code="short_replies", message=message)


def _widths(reaches: Sequence[Reach]) -> str:
    least, *_, most = sorted([*map(_points, reaches)] * 2)
    return f"±{least} points" if least == most else f"±{least} to ±{most} points"


def _points(reach: Reach) -> int:
    return math.ceil(100 * reach.half_width)


def _names(parts: Sequence[Part]) -> str:
    *others, last = (part.name for part in parts)
    return f"{', '.join(others)} and {last}" if others else last


def scope_blocks(design: Design) -> Iterator[Block]:
    """For the page: what was asked, and what that much can show."""
    yield Heading(f"What this {design.size} audit can show", short="Size and limits")
    sizes = ["", "Thorough: "] if design.size == "quick" else [""]
    columns = [f"{size}{name}" for size in sizes for name in ("units", "within", "bound if clean")]

    def cells(reach: Reach) -> list[str]:
        return [f"{reach.units:,}", f"±{_points(reach)} points", percent(reach.ceiling, math.ceil)]

    rows = [
        [part.name, *cells(part.reach), *cells(part.thorough_reach)][: 1 + len(columns)]
        for part in design.running
    ]
    yield Table(["Part", *(each.capitalize() for each in columns)], rows)
    yield Paragraph(
        f"At {exact_percent(design.intervals.confidence)} confidence. “Within” is how closely a "
        "rate near 50% is known. “Bound if clean” is the failure rate that cannot be ruled out "
        "when nothing fails. A difference, or a rate in one category, is less sure still, so a "
        "part with no flag may yet hide a problem.",
        "note",
    )
    yield Heading("What was asked", 2)
    plan = _plan_table(design)
    tasks = ["Task", *(part.task for part in design.parts)]
    lines = zip([plan.columns, *plan.rows], tasks, strict=True)
    columns, *rows = ([name, task, *rest] for (name, *rest), task in lines)
    yield Table(columns, rows, 3)
    yield Paragraph(
        "There is no token limit where nothing is generated, and none reaches a Python function. "
        "Unless its replies are kept short, a model that is cut off is asked again with more room.",
        "note",
    )
    yield from (Paragraph(each.message, "warning") for each in plan_notices(design))
