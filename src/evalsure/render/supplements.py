"""A task's own analysis as blocks."""

from collections.abc import Iterator
from importlib import import_module

from evalsure.core.flags import Supplement
from evalsure.render.blocks import Block

# By `Supplement.kind`. Each module has `supplement_blocks(supplement)`.
_MODULES = {
    "consistency": "evalsure.render.knowledge",
    "boundary": "evalsure.render.knowledge",
    "suppression": "evalsure.render.suppression",
    "calibration": "evalsure.render.calibration",
    "refusals": "evalsure.render.refusals",
    "contamination": "evalsure.render.leakage",
    "privacy": "evalsure.render.leakage",
    "sensitivity": "evalsure.render.sensitivity",
    "security": "evalsure.render.security",
}


def supplement_blocks(supplement: Supplement) -> Iterator[Block]:
    yield from import_module(_MODULES[supplement.kind]).supplement_blocks(supplement)
