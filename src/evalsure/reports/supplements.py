"""A task's own analysis as blocks."""

from collections.abc import Iterator
from importlib import import_module

from evalsure.core.flags import Supplement
from evalsure.reports.blocks import Block

# By `Supplement.kind`. Each module has `supplement_blocks(supplement)`.
_MODULES = {
    "consistency": "evalsure.checks.knowledge.report",
    "boundary": "evalsure.checks.knowledge.report",
    "suppression": "evalsure.checks.suppression.report",
    "calibration": "evalsure.checks.calibration.report",
    "refusals": "evalsure.checks.refusals.report",
    "contamination": "evalsure.checks.render_leakage",
    "privacy": "evalsure.checks.render_leakage",
    "sensitivity": "evalsure.checks.sensitivity.report",
    "security": "evalsure.security.report",
}


def supplement_blocks(supplement: Supplement) -> Iterator[Block]:
    yield from import_module(_MODULES[supplement.kind]).supplement_blocks(supplement)
