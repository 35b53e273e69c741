"""Evaluate language models, with bounds that hold.

The names here and in `evalsure.stats` are the public API; every other module is internal.
They load on first use, so that the command line starts quickly.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from evalsure.core.version import __version__ as __version__

if _TYPE_CHECKING:
    from evalsure.analysis.estimates import Estimate as Estimate
    from evalsure.analysis.statement import Statement as Statement
    from evalsure.api.agreeing import Agreement as Agreement
    from evalsure.api.agreeing import agree as agree
    from evalsure.api.audit_report import Audit as Audit
    from evalsure.api.auditing import audit as audit
    from evalsure.api.checking import Check as Check
    from evalsure.api.checking import check as check
    from evalsure.api.comparing import Comparison as Comparison
    from evalsure.api.comparing import compare as compare
    from evalsure.api.dataset_card import dataset_card as dataset_card
    from evalsure.api.dataset_items import init_dataset as init_dataset
    from evalsure.api.dataset_items import split_dataset as split_dataset
    from evalsure.api.dataset_results import DatasetResult as DatasetResult
    from evalsure.api.dataset_versions import freeze_dataset as freeze_dataset
    from evalsure.api.dataset_versions import retire_items as retire_items
    from evalsure.api.dataset_versions import verify_dataset as verify_dataset
    from evalsure.api.editing import Edit as Edit
    from evalsure.api.editing import edit as edit
    from evalsure.api.evidence import Evidence as Evidence
    from evalsure.api.evidence import evidence as evidence
    from evalsure.api.explaining import Explanations as Explanations
    from evalsure.api.explaining import explain as explain
    from evalsure.api.features import SaeInspection as SaeInspection
    from evalsure.api.features import SaeTraining as SaeTraining
    from evalsure.api.features import inspect_sae as inspect_sae
    from evalsure.api.features import train_sae as train_sae
    from evalsure.api.labelling import SampleSheets as SampleSheets
    from evalsure.api.labelling import draw_sample as draw_sample
    from evalsure.api.labelling_collect import CollectedLabels as CollectedLabels
    from evalsure.api.labelling_collect import collect_labels as collect_labels
    from evalsure.api.overlap import Overlap as Overlap
    from evalsure.api.overlap import overlap as overlap
    from evalsure.api.planning import Plan as Plan
    from evalsure.api.planning import plan as plan
    from evalsure.api.reporting import Report as Report
    from evalsure.api.reporting import report as report
    from evalsure.api.running import run as run
    from evalsure.api.saturation import Saturation as Saturation
    from evalsure.api.saturation import saturation as saturation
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
    from evalsure.core.security import ThreatModel as ThreatModel
    from evalsure.core.task import Task as Task
    from evalsure.core.trial import Output as Output
    from evalsure.core.trial import Score as Score
    from evalsure.core.trial import Trial as Trial
    from evalsure.scorers import scorer as scorer
    from evalsure.scorers.canary import find_canary as find_canary
    from evalsure.tasks.security.scenario import Case as Case
    from evalsure.tasks.security.scenario import Episode as Episode
    from evalsure.tasks.security.scenario import Scenario as Scenario

_EXPORTS = {
    "analysis.estimates": ("Estimate",),
    "analysis.statement": ("Statement",),
    "api.agreeing": ("Agreement", "agree"),
    "api.audit_report": ("Audit",),
    "api.auditing": ("audit",),
    "api.checking": ("Check", "check"),
    "api.comparing": ("Comparison", "compare"),
    "api.dataset_card": ("dataset_card",),
    "api.dataset_items": ("init_dataset", "split_dataset"),
    "api.dataset_results": ("DatasetResult",),
    "api.dataset_versions": ("freeze_dataset", "retire_items", "verify_dataset"),
    "api.editing": ("Edit", "edit"),
    "api.evidence": ("Evidence", "evidence"),
    "api.explaining": ("Explanations", "explain"),
    "api.features": ("SaeInspection", "SaeTraining", "inspect_sae", "train_sae"),
    "api.labelling": ("SampleSheets", "draw_sample"),
    "api.labelling_collect": ("CollectedLabels", "collect_labels"),
    "api.overlap": ("Overlap", "overlap"),
    "api.planning": ("Plan", "plan"),
    "api.reporting": ("Report", "report"),
    "api.running": ("run",),
    "api.saturation": ("Saturation", "saturation"),
    "core.calls": (
        *("Divergence", "Generate", "Likelihood", "Message"),
        *("Policy", "Reply", "Sampling", "Tool", "ToolCall", "Usage"),
    ),
    "core.errors": ("CallFailed", "EvalsureError", "InputError", "RunStopped"),
    "core.evaluation": ("Notice",),
    "core.item": ("Item",),
    "core.premises": ("Premise",),
    "core.security": ("ThreatModel",),
    "core.task": ("Task",),
    "core.trial": ("Output", "Score", "Trial"),
    "scorers": ("scorer",),
    "scorers.canary": ("find_canary",),
    "tasks.security.scenario": ("Case", "Episode", "Scenario"),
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
