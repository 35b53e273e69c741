"""What the user can say about how results are analysed."""

from typing import Literal

from pydantic import Field

from evalsure.core.record import Record

Method = Literal["guaranteed", "wilson", "normal"]


class AnalysisOptions(Record):
    confidence: float = Field(default=0.95, ge=0.5, lt=1)
    method: Method = "guaranteed"
    by: str | None = None  # a field of the items; by default their category
