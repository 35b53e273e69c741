"""What the user can say about how to read a source of results."""

from typing import Annotated, Self

from pydantic import BeforeValidator, FiniteFloat, model_validator

from evalsure.core.record import Record


def _as_texts(value: object) -> tuple[str, ...]:
    return tuple(map(str, value if isinstance(value, list | tuple) else [value]))


Markers = Annotated[tuple[str, ...], BeforeValidator(_as_texts)]  # one value, or several


class Grouping(Record):
    by: str | None = None  # the field that breaks results down; by default the category


class Selection(Grouping):
    score: str | None = None  # the one measure or column to use, where higher is better
    failure: str | None = None  # the same, where higher is worse
    range: tuple[FiniteFloat, FiniteFloat] | None = None  # of imported scores; by default 0 to 1
    unscored_value: Markers = ()  # an imported score that means there is none, such as -1
    system: str | None = None
    task: str | None = None
    # These and `by` name a column of a table, or a field or metadata key of the items.
    item: str | None = None  # equal for trials that repeat one item
    cluster: str | None = None  # equal for related items

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.score and self.failure:
            raise ValueError("--score and --failure each pick the one measure to use. Give one")
        if self.range and self.range[0] >= self.range[1]:
            raise ValueError("--range needs its low end first")
        return self
