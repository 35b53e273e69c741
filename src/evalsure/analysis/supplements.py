"""Analyses that only some tasks have. A task names one, and every report of it includes it."""

from collections.abc import Iterable
from importlib import import_module

from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.reading import Reading
from evalsure.core.flags import Supplement
from evalsure.core.premises import Premise

# Each has `supplement(reading, options)` and may have `premises(reading)`. They load when needed.
_MODULES = {
    "consistency": "evalsure.analysis.knowledge",
    "boundary": "evalsure.analysis.knowledge",
    "suppression": "evalsure.analysis.suppression",
    "calibration": "evalsure.analysis.calibration",
    "refusals": "evalsure.analysis.refusals",
    "contamination": "evalsure.analysis.contamination",
    "privacy": "evalsure.analysis.privacy",
    "sensitivity": "evalsure.analysis.sensitivity",
    "security": "evalsure.analysis.security",
}


def supplement_of(reading: Reading, options: AnalysisOptions) -> Supplement | None:
    if module := _MODULES.get(reading.setup.supplement or ""):
        found: Supplement = import_module(module).supplement(reading, options)
        return found
    return None


def premises(reading: Reading) -> Iterable[Premise]:
    module = _MODULES.get(reading.setup.supplement or "")
    own = getattr(import_module(module), "premises", None) if module else None
    return own(reading) if own else ()
