"""Which folder a run goes to, and so whether it resumes."""

import re
from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.runner.settings import RunSettings
from evalsure.store.database import is_run
from evalsure.store.reader import StoredEvaluation, read_run

REPORT_NAME = "report.html"
_RUNS = Path("runs")


def choose_folder(
    name: str, recipes: Sequence[str], settings: RunSettings, *, changes_unseen: bool
) -> tuple[Path, Path | None]:
    """Where to write, and the run that this one continues or repeats, if any.

    That is `--out`, or else the latest run with these recipes if it may be reused, or a new folder.
    """
    if out := settings.out:
        if (out / REPORT_NAME).exists() and not is_run(out):
            raise InputError(
                f"{out} is not a run, and its {REPORT_NAME} would be overwritten. "
                "Use another --out."
            )
        return out, out if is_run(out) and not settings.fresh else None

    numbered = (_RUNS / (name if number == 1 else f"{name}-{number}") for number in count(1))
    existing = list(takewhile(Path.exists, numbered))
    new = _RUNS / (f"{name}-{len(existing) + 1}" if existing else name)
    for folder in () if settings.fresh else reversed(existing):
        stored = _readable(folder)
        # An audit that was cut short may not have reached its baseline.
        if stored and {each.recipe for each in stored} <= set(recipes):
            stale = changes_unseen and sum(each.finished for each in stored) >= len(recipes)
            return new if stale else folder, folder
    return new, None


def _readable(folder: Path) -> list[StoredEvaluation]:
    try:
        return read_run(folder) if is_run(folder) else []
    except InputError:  # damaged, or from a newer release: leave it alone
        return []


def folder_name(tasks: Sequence[str], *systems: str) -> str:
    ends = (re.split(r"[/\\]", system.rstrip("/\\"))[-1] for system in systems)
    short = (end.removeprefix("py:").replace(".py:", "-") for end in ends)
    return "_".join(map(_slug, ("+".join(tasks), *short)))


def _slug(text: str) -> str:
    return re.sub(r"[^\w.+]+", "-", text).encode()[:80].decode(errors="ignore").strip("-.")
