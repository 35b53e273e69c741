"""Opening a SOURCE of results."""

from collections.abc import Sequence
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Evaluation
from evalsure.store.database import FILE_NAME, is_run
from evalsure.store.reader import read_run


def open_source(source: str | Path) -> Sequence[Evaluation]:
    path = Path(source)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder. Check the path.")
    folder = path.parent if path.name == FILE_NAME else path
    if not is_run(folder):
        inside = sorted(run.parent for run in path.glob(f"*/{FILE_NAME}"))
        fix = f"Name one inside it, such as {inside[0]}." if inside else "Name a run's folder."
        raise InputError(f"{path} is not a run: it holds no {FILE_NAME}. {fix}")
    if evaluations := read_run(folder):
        return evaluations
    raise InputError(f"{folder} was cut off before its first trial. Run the same command again.")
