"""Evaluate language models, with bounds that hold.

The names here and in `evalsure.stats` are the public API; every other module is internal.
They load on first use, so that the command line starts quickly.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from evalsure.core.version import __version__ as __version__

if _TYPE_CHECKING:
    from evalsure.agreement.api import Agreement as Agreement
    from evalsure.agreement.api import agree as agree
    from evalsure.analysis.estimates import Estimate as Estimate
    from evalsure.analysis.statement import Statement as Statement
    from evalsure.api.comparing import Comparison as Comparison
    from evalsure.api.comparing import compare as compare
    from evalsure.api.reporting import Evidence as Evidence
    from evalsure.api.reporting import Report as Report
    from evalsure.api.reporting import evidence as evidence
    from evalsure.api.reporting import report as report
    from evalsure.api.running import run as run
    from evalsure.auditing.api import audit as audit
    from evalsure.auditing.result import Audit as Audit
    from evalsure.claims.api import Check as Check
    from evalsure.claims.api import check as check
    from evalsure.core.attacks import ThreatModel as ThreatModel
    from evalsure.core.calls import Divergence as Divergence
    from evalsure.core.calls import Generate as Generate
    from evalsure.core.calls import Likelihood as Likelihood
    from evalsure.core.calls import Message as Message
    from evalsure.core.calls import Policy as Policy
    from evalsure.core.calls import Reply as Reply
    from evalsure.core.calls import Sampling as Sampling
    from evalsure.core.calls import Tool as Tool
    from evalsure.core.calls import ToolCall as ToolCall
    from evalsure.core.calls import Usage as Usage
    from evalsure.core.errors import CallFailed as CallFailed
    from evalsure.core.errors import EvalsureError as EvalsureError
    from evalsure.core.errors import InputError as InputError
    from evalsure.core.errors import RunStopped as RunStopped
    from evalsure.core.evaluation import Notice as Notice
    from evalsure.core.item import Item as Item
    from evalsure.core.premises import Premise as Premise
    from evalsure.core.task import Task as Task
    from evalsure.core.trial import Output as Output
    from evalsure.core.trial import Score as Score
    from evalsure.core.trial import Trial as Trial
    from evalsure.curation.building.api import DatasetResult as DatasetResult
    from evalsure.curation.building.api import dataset_card as dataset_card
    from evalsure.curation.building.api import freeze_dataset as freeze_dataset
    from evalsure.curation.building.api import init_dataset as init_dataset
    from evalsure.curation.building.api import retire_items as retire_items
    from evalsure.curation.building.api import split_dataset as split_dataset
    from evalsure.curation.building.api import verify_dataset as verify_dataset
    from evalsure.curation.labelling.api import SampleSheets as SampleSheets
    from evalsure.curation.labelling.api import draw_sample as draw_sample
    from evalsure.curation.labelling.collect import CollectedLabels as CollectedLabels
    from evalsure.curation.labelling.collect import collect_labels as collect_labels
    from evalsure.curation.overlap.api import Overlap as Overlap
    from evalsure.curation.overlap.api import overlap as overlap
    from evalsure.curation.saturation.api import Saturation as Saturation
    from evalsure.curation.saturation.api import saturation as saturation
    from evalsure.interpret.api import Explanations as Explanations
    from evalsure.interpret.api import explain as explain
    from evalsure.interpret.editing.api import Edit as Edit
    from evalsure.interpret.editing.api import edit as edit
    from evalsure.interpret.sae.api import SaeInspection as SaeInspection
    from evalsure.interpret.sae.api import SaeTraining as SaeTraining
    from evalsure.interpret.sae.api import inspect_sae as inspect_sae
    from evalsure.interpret.sae.api import train_sae as train_sae
    from evalsure.planning.api import Plan as Plan
    from evalsure.planning.api import plan as plan
    from evalsure.scorers import scorer as scorer
    from evalsure.scorers.canary import find_canary as find_canary
    from evalsure.security.scenario import Case as Case
    from evalsure.security.scenario import Episode as Episode
    from evalsure.security.scenario import Scenario as Scenario

_EXPORTS = {
    "agreement.api": ("Agreement", "agree"),
    "analysis.estimates": ("Estimate",),
    "analysis.statement": ("Statement",),
    "api.comparing": ("Comparison", "compare"),
    "api.reporting": ("Evidence", "evidence", "Report", "report"),
    "api.running": ("run",),
    "auditing.api": ("audit",),
    "auditing.result": ("Audit",),
    "claims.api": ("Check", "check"),
    "core.attacks": ("ThreatModel",),
    "core.calls": (
        "Divergence",
        "Generate",
        "Likelihood",
        "Message",
        "Policy",
        "Reply",
        "Sampling",
        "Tool",
        "ToolCall",
        "Usage",
    ),
    "core.errors": ("CallFailed", "EvalsureError", "InputError", "RunStopped"),
    "core.evaluation": ("Notice",),
    "core.item": ("Item",),
    "core.premises": ("Premise",),
    "core.task": ("Task",),
    "core.trial": ("Output", "Score", "Trial"),
    "curation.building.api": (
        "freeze_dataset",
        "retire_items",
        "verify_dataset",
        "dataset_card",
        "init_dataset",
        "split_dataset",
        "DatasetResult",
    ),
    "curation.labelling.api": ("SampleSheets", "draw_sample"),
    "curation.labelling.collect": ("CollectedLabels", "collect_labels"),
    "curation.overlap.api": ("Overlap", "overlap"),
    "curation.saturation.api": ("Saturation", "saturation"),
    "interpret.editing.api": ("Edit", "edit"),
    "interpret.api": ("Explanations", "explain"),
    "interpret.sae.api": ("SaeInspection", "SaeTraining", "inspect_sae", "train_sae"),
    "planning.api": ("Plan", "plan"),
    "scorers": ("scorer",),
    "scorers.canary": ("find_canary",),
    "security.scenario": ("Case", "Episode", "Scenario"),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name == "stats":
        return _import_module("evalsure.stats")
    if name not in _HOMES:
        raise AttributeError(f"module 'evalsure' has no attribute {name!r}")
    return getattr(_import_module(f"evalsure.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "stats", "__version__"]
