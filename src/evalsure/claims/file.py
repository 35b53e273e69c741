"""A claim: what is to be shown, of which system, on which inputs."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, FiniteFloat, field_validator, model_validator

from evalsure.analysis.analysis_comparison import Margin
from evalsure.analysis.options import Caught
from evalsure.analysis.pairing import PairBy
from evalsure.core.errors import InputError
from evalsure.core.item import Label
from evalsure.core.premises import Waivers
from evalsure.core.rates import Rate, parse_amount
from evalsure.core.record import JsonObject
from evalsure.core.selection import Selection
from evalsure.core.task import Measure

HASH = re.compile(r"[0-9a-fA-F]{12,}")
MEASURES = ("score", "failure")
THRESHOLDS = ("acceptable", "at_least", "at_most", "margin")
FOR_MARGINS = ("baseline", "baseline_system", "pair_by")
FOR_RATES = ("control", "detector", "false_alarms")
_LEAST_RATE = 1e-12


def _hash(value: object) -> str:
    if not HASH.fullmatch(str(value)):
        raise ValueError("write a hash, or at least its first 12 characters")
    return str(value).lower()


def pinned(value: object) -> dict[str, object]:
    """The fields of a pin. A bare value is the hash of the whole model."""
    return value if isinstance(value, dict) else {"hash": value}


def _pin(value: object) -> object:
    fields = pinned(value)
    return fields | {"hash": _hash(fields["hash"])} if "hash" in fields else fields


Name = Annotated[Label, Field(min_length=1, pattern=r"^[^\x00]*$")]
Amount = Annotated[float, BeforeValidator(parse_amount)]


class Claim(Waivers):
    name: Name
    primary: bool = False
    source: Name

    system: Name
    settings: JsonObject = Field(default_factory=dict)
    fingerprint: Annotated[JsonObject, BeforeValidator(_pin)] = Field(default_factory=dict)

    task: Name
    group: Name | None = None
    items: int | None = Field(default=None, ge=1)  # in the whole task
    items_hash: Annotated[str, BeforeValidator(_hash)] | None = None

    score: Name | None = None
    failure: Name | None = None
    scorer: Name | None = None
    range: tuple[FiniteFloat, FiniteFloat] | None = None
    item: Name | None = None
    cluster: Name | None = None
    by: Name | None = None

    acceptable: Annotated[Rate, Field(ge=_LEAST_RATE, lt=1)] | None = None
    at_least: Amount | None = None
    at_most: Amount | None = None
    control: Name | None = None
    detector: Caught | None = None
    false_alarms: Caught | None = None

    margin: Margin | None = None
    baseline: Name | None = None
    baseline_system: Name | None = None
    pair_by: PairBy = "content"

    @field_validator("subset", "waive", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return [*map(str, value if isinstance(value, list | tuple) else [value])]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = self.model_fields_set
        if len(given & {*MEASURES}) != 1:
            raise ValueError(
                'name one measure: with "score" if higher is better, or "failure" if it is worse'
            )
        if self.margin is None and (stray := sorted(given & {*FOR_MARGINS})):
            raise ValueError(f'"{stray[0]}" needs a "margin". Add one, or remove "{stray[0]}"')
        if len(given & {*THRESHOLDS}) != 1:
            raise ValueError(f"give exactly one threshold, of {', '.join(THRESHOLDS)}")
        if self.margin is not None and not self.baseline:
            raise ValueError('"margin" needs a "baseline" to compare with. Add one')
        if self.margin is not None and (stray := sorted(given & {*FOR_RATES})):
            raise ValueError(f'"{stray[0]}" does not apply to a comparison. Remove it')
        if self.score and self.at_most is not None:
            raise ValueError('"at_most" on a score would reward doing badly. Use "at_least"')
        if self.failure and self.at_least is not None:
            raise ValueError('"at_least" on a failure would reward failing. Use "at_most"')
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError('"range" needs its low end first')
        return self

    @property
    def measure(self) -> str:
        return self.score or self.failure or ""

    @property
    def limit(self) -> float | None:
        """On the measure's own value."""
        return self.at_most if self.at_least is None else self.at_least

    @property
    def selection(self) -> Selection:
        """Without the system and the task: a source that lacks them is not bad input."""
        return Selection(**self.model_dump(include={*Selection.model_fields} - {"system", "task"}))

    def acceptable_for(self, measure: Measure) -> float | None:
        """The threshold as a failure rate. None for a comparison."""
        if (limit := self.limit) is None:
            return self.acceptable
        shortfall = measure.high - limit if measure.higher_is_better else limit - measure.low
        rate = round(shortfall / (measure.high - measure.low), 12)
        if not _LEAST_RATE <= rate < 1:
            fix = "Choose a value between them: no test can show perfection."
            if measure.is_rate and 1 < limit < 100:
                fix = f"For a percentage, write {limit:g}%."
            raise InputError(
                f"{limit:g} is not inside the range of {measure.name}, {measure.low:g} to "
                f"{measure.high:g}. {fix}"
            )
        return rate
