"""N-gram overlap between a task's items and a corpus."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalsure.analysis.estimates import Estimate
from evalsure.benchmarks import humaneval
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.item import Item
from evalsure.core.record import Options, Record
from evalsure.core.registry import TASKS
from evalsure.core.task import Task
from evalsure.curation.items import task_named
from evalsure.curation.overlap.analysis import OverlapFindings, OverlapOptions, find_overlap
from evalsure.curation.overlap.corpus import Corpus
from evalsure.curation.overlap.report import CAVEAT, overlap_blocks
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result
from evalsure.tasks.options import TaskOptions


class _ItemOptions(Record):
    data: Path | None = None
    subset: tuple[str, ...] = ()


def overlap(items: str | Path, *corpus: str | Path, **options: Any) -> "Overlap":
    """Look for the text of `items` in the files and folders of `corpus`.

    `options` are the flags of `evalsure dataset overlap`.
    """
    given = Options("overlap", options, OverlapOptions, _ItemOptions)
    if not corpus:
        raise InputError("overlap: there is no corpus. Name a file or a folder after the items.")
    settings, source = given.pick(OverlapOptions), given.pick(_ItemOptions)
    own = [Path(each) for each in (items, source.data) if each and each not in TASKS]
    texts = Corpus([*map(Path, corpus)], own)
    task = task_named(items, TaskOptions(**source.model_dump()))
    found = find_overlap(task.name, _with_solutions(task, items, source.data), texts, settings)
    return Overlap(found, settings, texts, task.warnings)


def _with_solutions(task: Task, named: str | Path, data: Path | None) -> list[Item]:
    """HumanEval's items leave out its solutions, which no run needs."""
    if named != "humaneval":
        return [*task.iter_items()]
    solutions = humaneval.solutions(data)
    return [
        item.model_copy(update={"metadata": {"canonical_solution": solutions[item.id]}})
        for item in task.iter_items()
    ]


class Overlap(Result):
    """Made by `overlap`."""

    _title = "Overlap with a corpus"

    def __init__(
        self,
        found: OverlapFindings,
        options: OverlapOptions,
        corpus: Corpus,
        of_items: dict[str, str],
    ) -> None:
        self._found, self._options, self._corpus = found, options, corpus
        # The task's other warnings are about scoring it.
        read = ("encoding_assumed",)
        own = [Notice(code=code, message=of_items[code]) for code in read if code in of_items]
        self._notices = [*own, *found.warnings]
        self.estimates: list[Estimate] = found.estimates
        self.matches = found.matches
        self.items = found.items
        self.complete = not corpus.unread  # every file was read

    def to_dict(self) -> dict[str, Any]:
        return {
            "estimates": [each.model_dump(mode="json") for each in self.estimates],
            "matches": [each.model_dump(mode="json") for each in self.matches],
            "items": len(self.items),
            "ngram": self._options.ngram,
            "boilerplate": self._options.boilerplate,
            "solutions": self._found.solutions,
            "complete": self.complete,
            "corpus": {
                "files": self._corpus.files,
                "characters": self._corpus.characters,
                "unread": self._corpus.unread,
            },
            "caveat": CAVEAT,
            "warnings": self._warnings(),
        }

    def _blocks(self) -> Iterator[Block]:
        yield from overlap_blocks(self._found, self._options.ngram, self._corpus)
        yield from (Paragraph(notice.message, "warning") for notice in self._notices)

    def _rows(self) -> list[dict[str, Any]]:
        return [each.model_dump() for each in self.items]
