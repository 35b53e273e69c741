"""The systems in the sources of `dataset saturation`: runs, logs, or tables of answers."""

from collections.abc import Sequence
from pathlib import Path

from evalsure.analysis.scored import Reading, read
from evalsure.api.reporting import read_source
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.record import Record
from evalsure.core.selection import Selection
from evalsure.curation.items import task_named
from evalsure.curation.saturation.answer_keys import with_key
from evalsure.curation.saturation.answers import (
    evaluations_of,
    holds_answers,
    open_answers,
    read_answers,
    stem_of,
)
from evalsure.datasets.datasets_benchmark import CARD
from evalsure.importers.logs import read_log
from evalsure.runs.database import FILE_NAME, is_run
from evalsure.tasks.options import TaskOptions

_GRIDS = {".csv", ".tsv", ".xlsx", ".parquet"}
_TABLES = {*_GRIDS, ".json", ".jsonl", ".ndjson"}


class AnswerOptions(Record):
    key: str | Path | None = None
    data: Path | None = None  # of a built-in key
    answers: tuple[str, ...] = ()  # the models' columns


def read_systems(
    sources: Sequence[Path], options: AnswerOptions, selection: Selection
) -> list[tuple[str, Reading]]:
    """Each system with the name of its source."""
    if options.data and not options.key:
        raise InputError("--data holds a built-in benchmark's files. Name that with --key.")
    told = bool(options.key or options.answers)
    files = {source: _answer_files(source, told) for source in sources}
    if not any(files.values()) and not told:
        return [(str(path), each) for path in sources for each in _results(path, selection)]
    if other := next((source for source, found in files.items() if not found), None):
        raise InputError(
            f"{other} is not a table of answers. Give only such tables, or only runs and logs "
            "with no --key or --answers."
        )
    unused = selection.model_dump(exclude_none=True)
    if unused:
        raise InputError(f"--{min(unused)} has no use with a table of answers. Leave it out.")
    tables = [read_answers(open_answers(file)) for found in files.values() for file in found]
    notices = []
    if options.key:
        key = _key(options.key, options.data)
        keyed = [with_key(each, key) for each in tables]
        tables, notices = [each for each, _ in keyed], [n for _, own in keyed for n in own]
    if bare := next((each for each in tables if not each.items[0].targets), None):
        raise InputError(f'{bare.table.path.name} has no key. Add a "key" column, or give --key.')
    found = evaluations_of(tables, options.answers, stem_of(sources[0].resolve()), notices)
    return [("", read(each, selection)) for each in found]


def _results(source: Path, selection: Selection) -> list[Reading]:
    try:
        return read_source(source, selection)
    except InputError as error:
        if not (_tables_in(source) if source.is_dir() else _suffix(source) in _GRIDS):
            raise
        raise InputError(f"{error} If these are models' answers, give --key.") from None


def _answer_files(source: Path, told: bool) -> list[Path]:
    if not source.exists():
        raise InputError(f"{source}: no such file or folder. Check the path.")
    if is_run(source) or source.name == FILE_NAME:
        return []
    files = _tables_in(source) if source.is_dir() else [source]
    if not files or (_suffix(files[0]) not in _GRIDS and read_log(files[0])):
        return []
    return files if told or holds_answers(open_answers(files[0])) else []


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _tables_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.glob("[!.~]*") if p.is_file() and _suffix(p) in _TABLES)


def _key(key: str | Path, data: Path | None) -> list[Item]:
    """A plain table needs only its answers, where a task would need questions too."""
    path = Path(key)
    files = _tables_in(path) if path.is_dir() else [path] if _suffix(path) in _TABLES else []
    if data or not files or (path / CARD).is_file():
        return [*task_named(key, TaskOptions(data=data)).iter_items()]
    if all(file.name.endswith("_test.csv") for file in files) and not holds_answers(
        open_answers(files[0])
    ):
        return [*task_named("mmlu", TaskOptions(data=path)).iter_items()]
    return [
        item.model_copy(update={"category": stem_of(file)}) if path.is_dir() else item
        for file in files
        for item in read_answers(open_answers(file)).items
    ]
