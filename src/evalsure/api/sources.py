"""Opening a SOURCE of results."""

from collections.abc import Sequence
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Evaluation
from evalsure.core.selection import Selection
from evalsure.importers.logs import read_folder, read_log
from evalsure.importers.selecting import select
from evalsure.importers.table import read_scores
from evalsure.runs.database import FILE_NAME, is_run
from evalsure.runs.reader import open_run


def open_source(source: str | Path, selection: Selection | None = None) -> Sequence[Evaluation]:
    """One evaluation for each system and task in a run, another tool's log or a table."""
    path, selection = Path(source), selection or Selection()
    return select(_read(path, selection), selection, str(path))


def _read(path: Path, selection: Selection) -> Sequence[Evaluation]:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    folder = path.parent if path.name == FILE_NAME else path
    if is_run(folder):
        if evaluations := open_run(folder):
            return evaluations
        raise InputError(
            f"{folder} was cut off before its first trial. Run the same command again."
        )
    if not path.is_dir():
        return read_log(path) or read_scores(path, selection)
    if inside := sorted(run.parent for run in path.glob(f"*/{FILE_NAME}")):
        raise InputError(
            f"{path} is not a run: it holds no {FILE_NAME}. "
            f"Name one inside it, such as {inside[0]}."
        )
    if logs := read_folder(path):
        return logs
    raise InputError(
        f"{path} is not a run: it holds no {FILE_NAME}, and no log of lm-eval, Inspect, garak or "
        "promptfoo. Name a run's folder, a log or a table."
    )
