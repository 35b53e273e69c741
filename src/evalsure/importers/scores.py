"""The cells of a table's score column, as numbers. NaN is unscored."""

import math
import re
from collections.abc import Callable, Sequence

from evalsure.core.errors import InputError
from evalsure.core.task import Measure
from evalsure.files.cells import number_reader, to_text
from evalsure.files.rows import Row, Table
from evalsure.importers.columns import VERDICTS
from evalsure.importers.failures import NO_SCORE

ScoreReader = Callable[[Sequence[Row]], list[float]]

# Numbers that mean the same in every locale (1.234 does not), each followed by a NUL.
_PLAIN_RUN = re.compile(r"(?:(?:0\.\d+|\d{1,15}(?:\.\d{4,}|\.\d\d?)?)\0)*+", re.ASCII)


def score_reader(table: Table, measure: Measure) -> ScoreReader:
    read_cell = _cell_reader(table, measure)

    def read(rows: Sequence[Row]) -> list[float]:
        cells = [row.values[measure.name] for row in rows]
        # The common case, a batch at a time. Text in a grid never holds a NUL.
        if table.separator is not None and _PLAIN_RUN.fullmatch("\0".join([*cells, ""])):
            values = list(map(float, cells))
            if values and measure.low <= min(values) and max(values) <= measure.high:
                return values
        return list(map(read_cell, rows))

    return read


def _cell_reader(table: Table, measure: Measure) -> Callable[[Row], float]:
    column, low, high = measure.name, measure.low, measure.high
    number = number_reader(table, column)
    best, worst = (high, low) if measure.higher_is_better else (low, high)
    # "fail" is a failure whichever way the column runs.
    words = {word: best if passed else worst for word, passed in VERDICTS.items()}
    words |= dict.fromkeys(NO_SCORE, math.nan)

    def read(row: Row) -> float:
        cell = row.values[column]
        if type(cell) is str and (word := cell.strip().lower()) in words:
            return words[word]
        value = cell if type(cell) is int else number(row)
        if value is None:
            return math.nan
        if not low <= value <= high:
            raise InputError(
                f'{row.place}: {to_text(cell).strip():.40} in column "{column}" is outside '
                f"{low:g} to {high:g}. Give the lowest and highest possible scores with "
                "--range LOW HIGH, or pick another column with --score or --failure."
            )
        return float(value)

    return read
