"""What the user can say about a run, beyond its task and its model."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from evalsure.core.evaluation import Prices
from evalsure.core.premises import Waivers
from evalsure.core.record import Rate
from evalsure.core.units import SampleOptions


class RunSettings(SampleOptions, Waivers):
    out: Path | None = None
    fresh: bool = False
    reuse: bool = False
    chat: bool | None = None
    limit: int | None = Field(default=None, ge=1, le=10**12)
    samples: int = Field(default=1, ge=1, le=1_000_000)
    pass_at: tuple[Annotated[int, Field(ge=1)], ...] = ()
    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    top_p: float | None = Field(default=None, gt=0, le=1)
    max_tokens: int | None = Field(default=None, ge=1)
    stop: tuple[Annotated[str, Field(min_length=1)], ...] | None = None
    price_input: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    price_output: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    allow_unsandboxed: bool = False
    acceptable: Annotated[Rate, Field(gt=0, lt=1)] | None = None
    until_decided: bool = False
    claims: Path | None = None
    defence: tuple[Any, ...] = ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (k := max(self.pass_at, default=1)) > self.samples:
            raise ValueError(
                f"pass@{k} needs at least {k} samples of each item, not {self.samples}. "
                f"Use --samples {k}, or a smaller --pass-at"
            )
        if self.suite and self.limit:
            raise ValueError("--suite is a claim about every item, and --limit a sample. Give one")
        if (self.price_input is None) != (self.price_output is None):
            raise ValueError("a cost needs both --price-input and --price-output")
        return self

    @property
    def sampling(self) -> dict[str, object]:
        """What overrides the task's own sampling settings."""
        names = {"temperature", "top_p", "max_tokens", "stop"}
        return self.model_dump(include=names, exclude_none=True)

    @property
    def prices(self) -> Prices | None:
        if self.price_input is None or self.price_output is None:
            return None
        return Prices(input=self.price_input, output=self.price_output)
