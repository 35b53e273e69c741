"""One system on one task: what a run stores, an importer reads and the analysis takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pydantic import Field, JsonValue

from evalsure.core.record import Record, Text
from evalsure.core.task import Measure
from evalsure.core.trial import Trial


class Notice(Record):
    """A warning. Programs match on `code`; `message` may be reworded."""

    code: str
    message: Text


class Prices(Record):
    """For a million tokens, in the user's currency."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)


class Setup(Record):
    """Everything about an evaluation that is fixed before its first trial."""

    system: Text
    task: Text
    measures: tuple[Measure, ...]  # the primary one first
    protocol: str = ""
    published: bool = False
    max_cluster_size: int | None = None
    pass_at: tuple[int, ...] = ()  # empty leaves the choice to the analysis
    prices: Prices | None = None
    warnings: tuple[Notice, ...] = ()
    # By section: "model", "task", "settings", "software", and "observed" once it has run.
    fingerprint: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    command: Text | None = None


@dataclass(frozen=True)
class Evaluation:
    setup: Setup
    # Streams every planned trial, in the planned order, with those not yet run as pending.
    trials: Callable[[], Iterator[Trial]]
