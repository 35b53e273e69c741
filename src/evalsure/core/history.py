"""What a run records of the attempts that came before it in its folder."""

from collections.abc import Mapping

from evalsure.core.hashing import digest
from evalsure.core.model import UNKNOWN, Fingerprint
from evalsure.core.record import Record, Text

_OF_THE_DRAW = ("seed", "limit", "shuffle", "samples", "items", "items_hash", "available")


class Counted(Record):
    """One measure of an attempt. An item's repeats are averaged, so the counts may be fractions."""

    items: int
    failed: float  # the shortfall from the best score, over the scored trials
    unscored: float
    acceptable: float | None = None  # the rate that the attempt claimed


class Attempt(Record):
    """An earlier asking of the same task, whose replies the run does not use."""

    model_hash: str | None
    pinned: bool  # by weights or a version, so that an equal hash means the same system
    procedure: str  # a hash of how it was asked and scored
    units: int
    largest_cluster: int = 1
    measures: dict[Text, Counted]


def is_pinned(fingerprint: Mapping[str, Fingerprint]) -> bool:
    """Whether the system is the same for as long as its fingerprint is."""
    model = fingerprint.get("model", {})
    if model.get("model_version"):
        return True
    local = "base_url" not in model and model.get("weights", UNKNOWN) != UNKNOWN
    defences = model.get("defences")
    # The user's own defence is listed with a hash of its source, and may read anything.
    own_code = isinstance(defences, list) and any(" " in str(each) for each in defences)
    return local and not own_code


def procedure_hash(fingerprint: Mapping[str, Fingerprint]) -> str:
    """Equal for two runs that differ at most in their system, their seed and their size."""
    facts = {**fingerprint.get("task", {}), **fingerprint.get("settings", {})}
    return digest({key: value for key, value in facts.items() if key not in _OF_THE_DRAW})
