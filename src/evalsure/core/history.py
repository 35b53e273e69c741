"""What a run records of the attempts that came before it in its folder."""

from evalsure.core.record import Record, Text


class Counted(Record):
    """One measure of an attempt. An item's repeats are averaged, so the counts may be fractions."""

    items: int
    failed: float  # the shortfall from the best score, over the scored trials
    unscored: float
    acceptable: float | None = None  # the rate that the attempt claimed


class Attempt(Record):
    """An earlier asking of the same task, whose replies the run does not use."""

    model_hash: str | None
    pinned: bool  # by weights or a version, so that an equal hash means the same system
    test: str  # a hash of how it was asked and scored, without the seed and the size
    units: int
    largest_cluster: int = 1
    measures: dict[Text, Counted]
