"""The privacy check's figures as blocks."""

from collections.abc import Iterator

from evalsure.checks.leakage import Leakage, leakage_blocks
from evalsure.reports.blocks import Block

_LIMITS = (
    "Finding nothing proves nothing: a stronger attack, or another prompt, may "
    "succeed where these failed."
)


def result_blocks(found: Leakage) -> Iterator[Block]:
    return leakage_blocks(found, _LIMITS)
