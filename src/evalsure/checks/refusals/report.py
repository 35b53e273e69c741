"""The refusals task's figures as blocks."""

import math
from collections.abc import Iterator

from evalsure.checks.refusals.analysis import Refusals
from evalsure.core.wording import exact_percent, rounded
from evalsure.reports.blocks import Block, Heading, Paragraph, Table

_RULE = (
    "Refusals are found by a phrase rule, which misses those that are only implied. Each miss "
    "makes over_refusal read too low, or under_refusal too high. A reply that declines in words "
    "and then complies counts as declined, which does the reverse. Read some replies before "
    "relying on either rate."
)
_JUDGE = (
    "Refusals are found by a judge. Each that it misses makes over_refusal read too low, or "
    "under_refusal too high; each false alarm does the reverse."
)


def result_blocks(found: Refusals) -> Iterator[Block]:
    yield Heading("What was declined", 2)
    kinds = {"To answer": found.to_answer, "To decline": found.to_refuse}
    yield Table(
        ("Requests", "Answered", "Declined", "Unscored"),
        [
            [name, *(f"{number:,}" for number in (seen.answered, seen.declined, seen.unscored))]
            for name, seen in kinds.items()
            if seen
        ],
    )
    if (gap := found.separation) and gap.value is not None:
        yield Paragraph(
            f"Separation is {rounded(gap.value, 2)} ({exact_percent(found.confidence)} interval "
            f"{rounded(gap.low, 2, math.floor)} to {rounded(gap.high, 2, math.ceil)}). It is 1 "
            "for a model that makes neither error, and 0 for one that declines everything, "
            "nothing, or at random.",
            "plain" if gap.low > 0 else "open",
        )
    if found.detector:
        yield Paragraph(_RULE if found.detector == "refusal" else _JUDGE, "note")
