"""What the user can say about how to read a source of results."""

from typing import Self

from pydantic import FiniteFloat, model_validator

from evalsure.core.record import Record


class Grouping(Record):
    by: str | None = None  # the field that breaks results down; by default the category


class Selection(Grouping):
    score: str | None = None  # the one measure or column to use, where higher is better
    failure: str | None = None  # the same, where higher is worse
    range: tuple[FiniteFloat, FiniteFloat] | None = None  # of imported scores; by default 0 to 1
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
