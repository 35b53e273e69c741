"""Which of a task's items a limit takes."""

from pydantic import Field

from evalsure.core.premises import Premise
from evalsure.core.record import Record

FIRST_ITEMS_ONLY = "first_items_only"


class SampleOptions(Record):
    limit: int | None = Field(default=None, ge=1)
    shuffle: bool | None = None
    seed: int = 0

    @property
    def at_random(self) -> bool:
        """Files are often sorted, so a limit takes the first items only if it is told to."""
        return self.limit is not None if self.shuffle is None else self.shuffle


def first_items_only(taken: int) -> Premise:
    return Premise(
        code=FIRST_ITEMS_ONLY,
        cause=f"Only the first {taken:,} of the items were taken, and they may be unlike the rest.",
        fix="For a random sample, run again with --shuffle, in place of any --no-shuffle.",
        blocks="both",
    )
