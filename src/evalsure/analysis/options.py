"""What the user can say about how results are analysed."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from evalsure.core.premises import Waivers
from evalsure.core.record import Rate, Record

APPROXIMATE = ("wilson", "normal")


def _caught_of_known(value: object) -> object:
    """A rate alone will not do: the bound must allow for how few failures were tried."""
    text = "/".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    found = re.fullmatch(r"\s*(\d{1,12})\s*/\s*(\d{1,12})\s*", text)
    if not found or not 0 <= int(found[1]) <= int(found[2]) > 0:
        raise ValueError("write the cases flagged over the known cases tried, such as 45/50")
    return int(found[1]), int(found[2])


Caught = Annotated[tuple[int, int], BeforeValidator(_caught_of_known)]


class IntervalOptions(Record):
    confidence: Rate = Field(default=0.95, ge=0.5, lt=1)
    method: Literal["guaranteed", "wilson", "normal"] = "guaranteed"


class AnalysisOptions(IntervalOptions, Waivers):
    acceptable: Annotated[Rate, Field(ge=1e-12, lt=1)] | None = None  # a failure rate
    detector: Caught | None = None  # how many it caught, of how many known failures
    false_alarms: Caught | None = None  # how many it flagged, of how many known passes
