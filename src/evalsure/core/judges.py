"""A model that grades replies: what it is asked, which one it was, and how far it was tested."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from evalsure.core.record import Record, Text

JUDGE = "judge"  # the scorer's name, and the role
Way = Literal["text", "likelihood"]


class JudgeOptions(Record):
    """What the user can say about a judge, as flags or as keys of a YAML task."""

    judge: Any = None
    judge_url: str | None = None
    judge_by: Way | None = None
    rubric: Text | Path | None = None
    against: str | None = Field(default=None, min_length=1)
    judge_validation: Path | None = None


class Procedure(Record):
    """All that shapes a judge's prompt, and how its verdict is read."""

    kind: Literal["rubric", "reference", "pair", "context"]
    rubric: Text
    way: Way


class Figure(Record):
    value: float = Field(ge=-1, le=1)
    low: float = Field(allow_inf_nan=False)
    high: float = Field(allow_inf_nan=False)
    confidence: float = Field(gt=0, lt=1)
    items: int = Field(ge=1)


class Validation(Record):
    """How a judge's verdicts compared with labels."""

    file: Text
    sha256: str
    judge_identity: str
    reference: Literal["person", "model", "unknown"]  # who gave the labels
    figures: dict[str, Figure]  # agreement and, where defined, kappa, sensitivity and specificity
    # Flagged of known failures, and of known passes, with one from each independent unit.
    caught: tuple[int, int] | None = None
    false_alarms: tuple[int, int] | None = None
    items_changed: bool = False  # labelled rows were dropped or edited after the judge ruled

    @property
    def errors(self) -> tuple[tuple[int, int], tuple[int, int]] | None:
        """Both counts, if a bound can rest on them. Another model may share the judge's errors."""
        if self.caught and self.false_alarms and self.reference != "model":
            return self.caught, self.false_alarms
        return None


@dataclass(frozen=True, kw_only=True)
class JudgeConfig:
    """The judge that a scorer relies on, before any model is open."""

    procedure: Procedure
    model: Any = None  # None where the model under test is the judge
    url: str | None = None
    against: str | None = None
    inverted: bool = False  # the score is 1 where the judge says "fail"
    validation: Validation | None = None


class Judge(BaseModel):
    """The judge behind an evaluation's scores. An imported log tells little of it."""

    model_config = Record.model_config  # not a Record, whose `identity` is a method

    identity: str | None = None  # a hash of its fingerprint, prompt, rubric and way
    model: Text
    measure: Text
    other_measures: tuple[Text, ...] = ()  # that also rest on its verdicts
    procedure: Procedure | None = None
    judges_itself: bool = False
    validation: Validation | None = None
    inverted: tuple[Text, ...] = ()  # the measures that are 1 where it says "fail"
    # In a task with checks, each rubric's own identity, by measure. `passed` has none.
    identities: dict[Text, str] = Field(default_factory=dict)

    @property
    def measures(self) -> tuple[str, ...]:
        return self.measure, *self.other_measures

    def identity_for(self, measure: str) -> str | None:
        return self.identities.get(measure) if self.identities else self.identity

    def is_validated_for(self, measure: str) -> bool:
        """A validation is of one rubric. It reaches `passed` only if no other is judged."""
        if not (self.validation and self.identities and measure in self.measures):
            return bool(self.validation) and measure in self.measures
        if measure in self.identities:
            return self.identities[measure] == self.validation.judge_identity
        return len(self.identities) == 1 and bool(self.procedure and self.procedure.kind != "pair")

    def pass_is_failure(self, name: str, *, higher_is_better: bool) -> bool:
        """As when it passes a reply for declining, and declining is the fault."""
        return higher_is_better == (name in self.inverted)
