"""Which frozen benchmark a run used, and how worn its test split was."""

from typing import Literal

from evalsure.core.record import Record, Text

Split = Literal["dev", "test"]
# A baseline and two candidates. Past that, the split is probably steering the choices.
MOST_TEST_USES = 3


class Dataset(Record):
    name: Text
    folder: Text
    version: int
    hash: str
    split: Split
    # Of all versions, since they share items. As of the run's latest command, itself included.
    test_uses: int = 0
    use: str | None = None  # names this run in the log; None on the development split
    logged: bool = True  # False if this run's use could not be written to the log


def overuse(uses: int) -> str | None:
    if uses <= MOST_TEST_USES:
        return None
    return (
        f"The test split has been used {uses:,} times. If its results guided any choice of model "
        "or prompt, scores on it are too good and their intervals do not hold. Develop on "
        "--split dev, and confirm on new items."
    )
