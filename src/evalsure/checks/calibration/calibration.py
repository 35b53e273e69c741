"""What the calibration check measured."""

from typing import Literal

from evalsure.core.flags import Supplement
from evalsure.core.record import Record

Source = Literal["choices", "self_check", "stated"]

STATE = "calibration"  # the key of a trial's `Assessed` in its output's state


class Assessed(Record):
    """One answer: whether it was right, and how sure the model was. None is unknown."""

    source: Source
    right: bool | None
    confidence: float | None


class Bin(Record):
    """The answers with a confidence from `start` up to `end`, which only the last bin includes."""

    start: float
    end: float
    trials: int
    units: int
    confidence: float  # their mean
    accuracy: float
    low: float  # the guaranteed interval of the accuracy
    high: float
    adjusted_p_value: float  # that accuracy equals confidence, after Holm's correction


class CalibrationError(Record):
    """The mean distance between a bin's confidence and its accuracy. Approximate."""

    value: float
    low: float
    high: float
    noise: float  # about what sampling alone would give a calibrated model


class Calibration(Supplement):
    kind: str = "calibration"
    confidence: float  # the level of its intervals
    source: Source | None  # None before any answer
    trials: int  # with both a score and a confidence
    left_out: int
    error: CalibrationError | None
    bins: tuple[Bin, ...]  # those with a trial
