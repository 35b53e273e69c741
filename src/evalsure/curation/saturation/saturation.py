"""Whether a benchmark still tells systems apart, and which of its labels they dispute."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from evalsure.analysis.estimates import Estimate
from evalsure.api.comparing import lined_up
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.options import Options
from evalsure.core.selection import Selection
from evalsure.curation.saturation.analysis import SaturationFindings, SaturationOptions, assess
from evalsure.curation.saturation.api import AnswerOptions, read_systems
from evalsure.curation.saturation.report import saturation_blocks
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result


def saturation(*sources: str | Path, **options: Any) -> "Saturation":
    """Find a benchmark's headroom, its spent items, its unresolved pairs and its doubtful labels.

    `options` are the flags of `evalsure dataset saturation`.
    """
    given = Options("saturation", options, SaturationOptions, AnswerOptions, Selection)
    settings, selection = given.pick(SaturationOptions), given.pick(Selection)
    if not sources:
        raise InputError("saturation: there is no source. Name runs, logs or a table of answers.")
    if selection.by:
        raise InputError('saturation: unknown option "by". Remove it.')
    found = read_systems([*map(Path, sources)], given.pick(AnswerOptions), selection)
    tasks, notices = lined_up(found, len(sources), None)
    if len(tasks) > 1:
        names = ", ".join(systems[0].setup.task for systems in tasks)
        raise InputError(f"The sources hold several tasks: {names}. Pick one with --task.")
    return Saturation(assess(tasks[0], settings), notices)


class Saturation(Result):
    """Made by `saturation`."""

    _title = "Saturation"

    def __init__(self, found: SaturationFindings, notices: Sequence[Notice]) -> None:
        self._found = found
        self._notices = [*notices, *found.warnings]
        self.estimates: list[Estimate] = [found.headroom, *found.shares]
        self.saturated = found.saturated
        self.suspects = found.suspects
        self.items = found.items

    def to_dict(self) -> dict[str, Any]:
        records: dict[str, Sequence[Any]] = {
            "estimates": self.estimates,
            "systems": self._found.systems,
            "ranking": self._found.ranking,
            "unresolved": self._found.unresolved,
            "suspects": self.suspects,
        }
        return {
            **{key: [e.model_dump(mode="json") for e in each] for key, each in records.items()},
            "pairs": len(self._found.pairs),
            "saturated": self.saturated,
            "warnings": self._warnings(),
        }

    def _blocks(self) -> Iterator[Block]:
        yield from saturation_blocks(self._found)
        yield from (Paragraph(notice.message, "warning") for notice in self._notices)

    def _rows(self) -> list[dict[str, Any]]:
        return [each.model_dump() for each in sorted(self.items, key=lambda e: -e.suspicion)]
