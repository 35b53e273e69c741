"""How results have moved over dated runs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalsure.analysis.estimates import Estimate
from evalsure.analysis.scored import read
from evalsure.analysis.trend import DatedRun, Found, TrendOptions, trend_of
from evalsure.api.sources import open_source
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.record import Options
from evalsure.core.selection import Selection
from evalsure.core.wording import counted, listed
from evalsure.importers.selecting import select
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result
from evalsure.reports.trend import trend_blocks
from evalsure.runs.database import FILE_NAME, is_run, run_folder


def trend(*sources: str | Path, **options: Any) -> "Trend":
    """Each run's result in the order of their dates, with its change from the one before.

    A source may also be a folder of runs. `options` are the flags of `evalsure trend`.
    """
    given = Options("trend", options, TrendOptions, Selection)
    selection, notices = given.pick(Selection), list[Notice]()
    found = [each for source in sources for each in _read(Path(source), selection, notices)]
    if not found:
        raise InputError(f"No run is left to show. {' '.join(each.message for each in notices)}")
    runs = trend_of(found, given.pick(TrendOptions))
    if undated := [each.source for each in runs if not each.date]:
        message = (
            f"{counted(len(undated), 'run has', 'runs have')} no date on record. Those come "
            f"first, in the order given: {listed(undated, 3)}."
        )
        notices.append(Notice(code="date_unknown", message=message))
    return Trend(runs, notices)


def _read(source: Path, selection: Selection, notices: list[Notice]) -> Iterator[Found]:
    """A run that was not named, and cannot be read, does not cost the others their trend."""
    source = run_folder(source)
    inside = [] if is_run(source) else sorted(each.parent for each in source.glob(f"*/{FILE_NAME}"))
    for path in (each for folder in inside or [source] for each in (*_earlier(folder), folder)):
        try:
            held = open_source(path) if path.is_dir() else open_source(path, selection)
            if path.is_dir():
                wanted = (e for e in held if selection.system in (None, e.setup.system))
                held = [e for e in wanted if selection.task in (None, e.setup.task)]
                held = select(held, selection, str(path)) if held else ()
            yield from [Found(str(path), read(each, selection)) for each in held]
        except InputError as error:
            if path == source:
                raise
            notices.append(Notice(code="run_left_out", message=f"Left out: {error}"))


def _earlier(folder: Path) -> list[Path]:
    copies = (each.parent for each in folder.glob(f"earlier/*/{FILE_NAME}"))
    return sorted((each for each in copies if each.name.isdecimal()), key=lambda p: int(p.name))


class Trend(Result):
    """Made by `trend`."""

    _title = "Trend"

    def __init__(self, runs: Sequence[DatedRun], notices: Sequence[Notice]) -> None:
        self.runs = [*runs]
        self._notices = notices

    @property
    def estimates(self) -> list[Estimate]:
        """Of each run's primary measure."""
        return [each.estimate for each in self.runs]

    def to_dict(self) -> dict[str, Any]:
        return {
            "runs": [{**e.model_dump(mode="json"), "direction": e.direction} for e in self.runs],
            "estimates": [each.model_dump(mode="json") for each in self.estimates],
            "warnings": self._warnings(),
        }

    def _blocks(self) -> Iterator[Block]:
        yield from trend_blocks(self.runs)
        yield from (Paragraph(each.message, "warning") for each in self._notices)

    def _rows(self) -> list[dict[str, Any]]:
        own = ("system", "task", "name", "value", "low", "high", "confidence", "units", "unscored")
        paired = ("value", "low", "high", "pairs", "adjusted_p_value")
        return [
            {"date": run.date and run.date.isoformat(), "source": run.source}
            | {key: getattr(run.estimate, key) for key in own}
            | {f"change_{key}": run.change and getattr(run.change, key) for key in paired}
            | {"direction": run.direction, "changed": " ".join(run.changed)}
            | {"premise_codes": " ".join(each.code for each in run.premises)}
            for run in self.runs
        ]
