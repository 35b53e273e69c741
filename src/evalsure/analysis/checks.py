"""Analyses that only some tasks have. A task names one, and every report of it includes it."""

from collections.abc import Iterable
from importlib import import_module

from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import ScoredEvaluation
from evalsure.core.evaluation import CheckResult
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


def supplement_of(scored: ScoredEvaluation, options: AnalysisOptions) -> CheckResult | None:
    if module := _MODULES.get(scored.setup.supplement or ""):
        found: CheckResult = import_module(module).supplement(scored, options)
        return found
    return None


def premises(scored: ScoredEvaluation) -> Iterable[Premise]:
    module = _MODULES.get(scored.setup.supplement or "")
    own = getattr(import_module(module), "premises", None) if module else None
    return own(scored) if own else ()
