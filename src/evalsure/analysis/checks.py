"""Analyses that only some tasks have. A task names one, and every report of it includes it."""

from collections.abc import Iterable
from importlib import import_module

from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import Reading
from evalsure.core.evaluation import Supplement
from evalsure.core.premises import Premise

# Each has `supplement(reading, options)` and may have `premises(reading)`. They load when needed.
_MODULES = {
    "consistency": "evalsure.checks.knowledge.analysis",
    "boundary": "evalsure.checks.knowledge.analysis",
    "suppression": "evalsure.checks.suppression.analysis",
    "calibration": "evalsure.checks.calibration.analysis",
    "refusals": "evalsure.checks.refusals.analysis",
    "contamination": "evalsure.checks.contamination.analysis",
    "privacy": "evalsure.checks.privacy.analysis",
    "sensitivity": "evalsure.checks.sensitivity.analysis",
    "security": "evalsure.security.analysis",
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
