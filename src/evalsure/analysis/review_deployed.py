"""Whether what was evaluated is what is deployed. What is unknown never counts as a match."""

from collections.abc import Sequence
from typing import Any

from evalsure.analysis.review_remarks import Remark
from evalsure.core.evaluation import Setup
from evalsure.core.model import UNKNOWN

Deployed = Setup | str  # a run of the deployed system, or the start of its model hash
Pin = tuple[Setup, str]  # an evaluation, and the model hash that a claim expects of it

# Backends record these alike. Their names and hashes compare only within one backend.
_PORTABLE = ("dtype", "quantisation", "patches", "defences")
_NEEDED = ("weights", "tokenizer", "chat_template", *_PORTABLE)
_WHERE_IT_RAN = ("backend", "device", "stack", "base_url", "model_base_url")
_LABELS = ("model", "revision", "model_version")  # beside the point once the weights are known
_LONGEST_SHOWN = 24
_BEST_FIRST = ("fine", "unknown", "problem")
_RERUN = "Evaluate the system as it is deployed, with `evalsure run TASK --model MODEL`."
_NOT_SAID = Remark(
    "unknown",
    "Nothing says which system is deployed.",
    "Give --deployed a run of the deployed system, or the model hash in its report.",
)


def deployed_remarks(
    setups: Sequence[Setup], deployed: Deployed | None, pins: Sequence[Pin]
) -> list[tuple[Setup, Remark]]:
    """Of several systems on a task, one has to be the deployed one."""
    if deployed is None:
        pinned = {setup.task for setup, _ in pins}
        return [
            *((setup, _against(setup, pin)) for setup, pin in pins),
            *((setup, _NOT_SAID) for setup in setups if setup.task not in pinned),
        ]
    remarks = [(setup, _against(setup, deployed)) for setup in setups]
    ranks = [(setup.task, _BEST_FIRST.index(remark.status)) for setup, remark in remarks]
    best = dict(sorted(ranks, reverse=True))
    return [each for each, (task, rank) in zip(remarks, ranks, strict=True) if rank == best[task]]


def _against(setup: Setup, deployed: Deployed) -> Remark:
    if setup.model_hash is None:
        return Remark("unknown", "The source has no fingerprint to compare.", _RERUN)
    if isinstance(deployed, str):
        if setup.model_hash.startswith(deployed):
            deployed = setup
        else:
            text = f"The model hash is {setup.model_hash[:12]}, and {deployed[:12]} is deployed."
            fix = "Evaluate that one, or give --deployed a run of it to see what differs."
            # Another tool's record of the very same model has another hash.
            return Remark("unknown" if setup.tool else "problem", text, fix)
    ours, theirs = _known(setup), _known(deployed)
    shared = [key for key in ours if key in theirs]
    if _backend(setup) != _backend(deployed):
        shared = [key for key in shared if key in _PORTABLE]
    ignored = (*_WHERE_IT_RAN, *(_LABELS if "weights" in shared else ()))
    if differing := [key for key in shared if key not in ignored and ours[key] != theirs[key]]:
        changes = ", ".join(_change(key, ours[key], theirs[key]) for key in differing)
        return Remark("problem", f"It differs from the deployed system in {changes}.", _RERUN)
    if unknown := [key for key in _NEEDED if key not in shared]:
        text = f"Nothing known differs, but these cannot be compared: {', '.join(unknown)}."
        fix = "Only runs of a model's own files record them all: give --model its folder."
        return Remark("unknown", text, fix)
    return Remark("fine", f"It matches the deployed system in {', '.join(_NEEDED)}.")


def _known(setup: Setup) -> dict[str, Any]:
    """A run names its patches and defences only if it has some. A log never does."""
    stated: dict[str, Any] = {} if setup.tool else {"patches": [], "defences": []}
    stated |= setup.fingerprint.get("model", {})
    if isinstance(dtype := stated.pop("model_dtype", stated.get("dtype")), str):
        stated["dtype"] = dtype.removeprefix("torch.")
    return {key: value for key, value in stated.items() if value not in (UNKNOWN, "auto", None)}


def _backend(setup: Setup) -> object:
    return bool(setup.tool), setup.fingerprint["model"].get("backend")


def _change(key: str, ours: object, theirs: object) -> str:
    if all(isinstance(each, str) and len(each) <= _LONGEST_SHOWN for each in (ours, theirs)):
        return f"{key} ({ours} here, {theirs} deployed)"
    return key
