"""The log of runs on a benchmark's test split."""

import json
import os
import uuid
from pathlib import Path

from evalsure.core.dataset import Dataset
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.datasets.benchmark import FORMAT, now
from evalsure.files.text import text_file

USES = "uses.jsonl"
_LONGEST_WAIT = 60  # seconds


def read_uses(folder: Path) -> list[dict[str, object]]:
    """A damaged line was a use too, and is given as an empty one."""
    if not (folder / USES).exists():
        return []
    with text_file(folder / USES).open() as file:
        lines = dict.fromkeys(line.strip() for line in file)  # a merge may repeat lines
    return [_entry(line) for line in lines if line]


def _entry(line: str) -> dict[str, object]:
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}


def logged(dataset: Dataset, resumed: Dataset | None, setup: Setup) -> Dataset:
    """`dataset` with its count, after logging a use of the test split that the log lacks."""
    folder = Path(dataset.folder)
    uses = read_uses(folder)
    if dataset.split != "test":
        return dataset.model_copy(update={"test_uses": len(uses)})
    use = (resumed and resumed.use) or uuid.uuid4().hex
    count, written = len(uses), True
    if all(each.get("use") != use for each in uses):
        entry = {"format": FORMAT, "use": use, "time": now(), "version": dataset.version}
        entry |= {"hash": dataset.hash, "system": setup.system, "task": setup.task}
        try:
            count = _append(folder, entry)
        except (OSError, InputError):
            count, written = count + 1, False
    return dataset.model_copy(update={"test_uses": count, "use": use, "logged": written})


def _append(folder: Path, entry: dict[str, object]) -> int:
    """The number of uses after this one. The whole log is replaced, so it is never half written."""
    from filelock import FileLock

    path, draft = folder / USES, folder / f".{USES}.tmp"
    with FileLock(folder / f".{USES}.lock", timeout=_LONGEST_WAIT):
        earlier = text_file(path).read().rstrip("\n") if path.exists() else ""
        with draft.open("w", encoding="utf-8", newline="") as file:
            file.write((earlier and earlier + "\n") + json.dumps(entry) + "\n")
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
        return len(read_uses(folder))
