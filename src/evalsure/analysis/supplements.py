"""Analyses that only some tasks have. A task names one, and every report of it includes it."""

from importlib import import_module

from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.reading import Reading
from evalsure.core.flags import Supplement

# Each module has `supplement(reading, options)`, and is imported only when it is needed.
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
