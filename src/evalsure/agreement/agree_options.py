"""What the user can tell `agree`."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from evalsure.core.rates import Rate
from evalsure.core.record import Record
from evalsure.files.cells import to_label


def _renamings(value: object) -> object:
    """`OLD=NEW`, several of them, or a dictionary."""
    if isinstance(value, dict):
        return {to_label(old): to_label(new) for old, new in value.items()}
    rules = [*map(str, value)] if isinstance(value, list | tuple) else [str(value)]
    if not all("=" in rule for rule in rules):
        raise ValueError("write each as OLD=NEW, such as Tie=0")
    return _renamings(dict(rule.rsplit("=", 1) for rule in rules))


class AgreeOptions(Record):
    rater: tuple[str, ...] = ()
    verdict: str | None = None
    swapped: str | None = None
    labels: Path | None = None
    labelled_by: Literal["person", "model"] | None = None
    join: Path | None = None
    on: str | None = None
    positive: tuple[Annotated[str, BeforeValidator(to_label)], ...] = ()
    map: Annotated[dict[str, str], BeforeValidator(_renamings)] = Field(default_factory=dict)
    threshold: FiniteFloat | None = None
    keep_unreadable: bool = False
    text: tuple[str, ...] = Field(default=(), max_length=2)
    author: tuple[str, ...] = Field(default=(), max_length=2)
    own: str | None = None
    cluster: tuple[str, ...] = ()
    system: str | None = None
    task: str | None = None
    confidence: Rate = Field(default=0.95, ge=0.5, le=0.999)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.join) != bool(self.on):
            raise ValueError("--join FILE and --on COL go together. Give both")
        if "" in self.map:
            raise ValueError("--map cannot give an empty cell a label. See --keep-unreadable")
        if self.own and not self.author:
            raise ValueError("--own needs --author, the column that says who wrote each output")
        return self
