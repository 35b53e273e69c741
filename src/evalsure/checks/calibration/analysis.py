"""Confidence against accuracy: by bin, as one error, and where they provably differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evalsure import stats
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import ScoredEvaluation
from evalsure.analysis.stopping import stopping_confidence
from evalsure.core.evaluation import CheckResult, Flag, Notice
from evalsure.core.record import Record
from evalsure.core.twins import Codes
from evalsure.core.wording import counted, percent
from evalsure.stats.arguments import Floats

ConfidenceSource = Literal["choices", "self_check", "stated"]

STATE = "calibration"  # the key of a trial's `Assessed` in its output's state

BINS = 10
_DRAWS = 2000
_WEIGHTS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class _Answers:
    """The trials with both a grade and a confidence, or a part of them."""

    sure: Floats
    right: Floats
    unit: Codes
    ids: np.ndarray
    largest: int  # the most trials that a unit can have
    method: str
    start: float = 0
    end: float = 1

    def by_bin(self) -> Iterator["_Answers"]:
        bins = bin_of(self.sure)
        for number in np.unique(bins).tolist():
            at, ends = bins == number, (number / BINS, (number + 1) / BINS)
            columns = self.sure[at], self.right[at], self.unit[at], self.ids[at]
            yield _Answers(*columns, self.largest, self.method, *ends)

    def p_value(self) -> float:
        span = (self.start - 1, self.end)
        return stats.p_value(
            np.clip(self.sure - self.right, *span),
            0,
            clusters=self.unit,
            range=span,
            max_cluster_size=self.largest,
            method=self.method,
        )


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


class Calibration(CheckResult):
    kind: str = "calibration"
    confidence: float  # the level of its intervals
    source: ConfidenceSource | None  # None before any answer
    trials: int  # with both a score and a confidence
    left_out: int
    error: CalibrationError | None
    bins: tuple[Bin, ...]  # those with a trial


def result_of(scored: ScoredEvaluation, options: AnalysisOptions) -> Calibration:
    claimed = options.acceptable or scored.setup.measures[0].acceptable
    stopping = stopping_confidence(scored.setup, claimed, options.confidence)
    answers, source = _answers(scored, bool(stopping))
    trials, level = len(answers.sure), stopping or options.confidence
    left_out = len(scored.table.rows()) - trials
    parts = [answers, *answers.by_bin()] if trials else []
    adjusted = stats.holm([part.p_value() for part in parts]) if trials else []
    tested = [*zip(parts, adjusted, strict=True)]
    # A sole bin is the whole, and needs no flag of its own.
    distinct = tested if len(parts) > 2 else sorted(tested, key=lambda pair: pair[1])[:1]
    flags = [_flag(part, part is answers) for part, p_value in distinct if p_value <= 1 - level]
    error = None
    if trials:
        found = calibration_error(answers.sure, answers.right, answers.unit, confidence=level)
        # Each trial that was left out could move the error by its whole weight, either way.
        lost = left_out / (trials + left_out)
        low, high = max(0, found.low * (1 - lost) - lost), found.high * (1 - lost) + lost
        error = CalibrationError(**found._replace(low=low, high=high)._asdict())
    return Calibration(
        confidence=options.confidence,
        source=source,
        trials=trials,
        left_out=left_out,
        error=error,
        bins=[_bin(part, p_value, level) for part, p_value in tested[1:]],
        flags=sorted(flags, key=lambda flag: -flag.severity),
        warnings=[*_warnings(trials, left_out)],
    )


def _answers(scored: ScoredEvaluation, stopping: bool) -> tuple[_Answers, ConfidenceSource | None]:
    """From the outputs, since --score leaves a trial only one of its scores."""
    setup = scored.setup
    table = scored.table.as_published() if setup.published else scored.table
    rows, sure, right, source = [], [], [], None
    for row, trial in zip(range(len(table.unit)), scored.evaluation.trials(), strict=False):
        if trial.item.arm == "test" and trial.output and STATE in trial.output.state:
            seen = Assessed.model_validate(trial.output.state[STATE])
            source = seen.source
            if seen.right is not None and seen.confidence is not None:
                rows.append(row)
                sure.append(seen.confidence)
                right.append(float(seen.right))
    declared = (setup.max_cluster_size or 1) * (setup.size.samples if setup.size else 1)
    largest = max(declared, int(np.bincount(table.unit[table.rows()]).max(initial=1)))
    ids = np.array([table.ids[row] for row in rows], dtype=object)
    method = "anytime" if stopping else "guaranteed"
    return _Answers(np.array(sure), np.array(right), table.unit[rows], ids, largest, method), source


def _bin(part: _Answers, p_value: float, level: float) -> Bin:
    accuracy = stats.interval(
        part.right,
        clusters=part.unit,
        max_cluster_size=part.largest,
        confidence=level,
        method=part.method,
    )
    return Bin(
        start=part.start,
        end=part.end,
        trials=len(part.sure),
        units=accuracy.units,
        confidence=part.sure.mean(),
        accuracy=part.right.mean(),
        low=accuracy.low,
        high=accuracy.high,
        adjusted_p_value=p_value,
    )


def _flag(part: _Answers, whole: bool) -> Flag:
    gaps = part.sure - part.right
    kind = "overconfident" if gaps.mean() > 0 else "underconfident"
    group = None if whole else f"{part.start:.0%} to {part.end:.0%}"
    where = f"where its confidence is {group}" if group else "overall"
    return Flag(
        kind=kind,
        item=part.ids[np.argmax(gaps * np.sign(gaps.mean()))],
        group=group,
        severity=abs(gaps.mean()),
        text=f"The model is {kind} {where}: in {counted(len(gaps), 'answer')} its mean confidence "
        f"was {percent(part.sure.mean())}, and {int(part.right.sum()):,} proved right.",
    )


def _warnings(trials: int, left_out: int) -> Iterator[Notice]:
    if not trials:
        message = "No answer has both a grade and a confidence, so calibration was not measured."
        yield Notice(code="no_confidence", message=message)
    elif left_out:
        message = (
            f"The calibration error and the diagram leave out {counted(left_out, 'trial')} with "
            "no grade or no readable confidence, which may be unlike the rest. The error's "
            "interval allows for them."
        )
        yield Notice(code="confidence_missing", message=message)


class Assessed(Record):
    """One answer: whether it was right, and how sure the model was. None is unknown."""

    source: ConfidenceSource
    right: bool | None
    confidence: float | None


class ErrorInterval(NamedTuple):
    value: float
    low: float
    high: float
    noise: float


def bin_of(confidences: NDArray[np.float64]) -> NDArray[np.int64]:
    """Bins of equal width, fixed before any data."""
    return np.minimum(np.floor(np.round(confidences * BINS, 9)), BINS - 1).astype(np.int64)


def calibration_error(
    confidences: NDArray[np.float64],
    right: NDArray[np.float64],
    units: NDArray[np.int64],
    *,
    confidence: float = 0.95,
    seed: int = 0,
) -> ErrorInterval:
    """Σ|d|, where d is each bin's total of confidence minus outcome, over all trials.

    Noise in d can only raise that sum on average, so percentiles of a bootstrap never reach zero.
    But it cannot raise it by more than Σ|noise|, which the lower limit subtracts. The draws are a
    Bayesian bootstrap over units, with one unseen unit that is as adverse as can be.
    """
    units = np.unique(units, return_inverse=True)[1]
    sizes = np.bincount(units).astype(np.float64)
    gaps = np.zeros((len(sizes), BINS))
    np.add.at(gaps, (units, bin_of(confidences)), confidences - right)
    seen = gaps.sum(axis=0) / sizes.sum()
    value = float(np.abs(seen).sum())

    rng, step = np.random.default_rng(seed), max(1, _WEIGHTS_AT_ONCE // len(sizes))
    table = np.column_stack((sizes, gaps))
    totals = np.concatenate(
        [
            rng.standard_exponential((min(step, _DRAWS - done), len(sizes))) @ table
            for done in range(0, _DRAWS, step)
        ]
    )
    drawn = totals[:, 1:] / totals[:, :1]
    unseen = rng.standard_exponential(_DRAWS) * sizes.max()
    unseen /= unseen + totals[:, 0]
    noise = np.abs(drawn - seen).sum(axis=1)
    tail = (1 - confidence) / 2
    low = np.quantile((1 - unseen) * (value - noise) - unseen, tail)
    high = np.quantile((1 - unseen) * np.abs(drawn).sum(axis=1) + unseen, 1 - tail)
    return ErrorInterval(value, max(0.0, float(low)), max(value, float(high)), float(noise.mean()))
