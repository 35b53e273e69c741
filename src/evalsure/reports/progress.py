"""How far a run has got, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.reports.visible import visible

_SECONDS_BETWEEN_UPDATES = 0.1
_SECONDS_BETWEEN_LOG_LINES = 15


class Bar:
    """One task's progress. Replies are counted too, since trials of many calls end together."""

    def __init__(self, bars: Progress, task: str, trials: int) -> None:
        self._bars = bars
        self._id = bars.add_task(visible(task), total=trials, replies="", failed="")
        self._trials = self._replies = self._failed = 0
        self._drawn = self._logged = time.monotonic()

    def replied(self) -> None:
        self._replies += 1
        self._draw()

    def finished(self, trial: Trial) -> None:
        self._trials += 1
        self._failed += trial.failure is not None
        self._draw(at_once=not self._bars.disable)

    def _draw(self, *, at_once: bool = False) -> None:
        now = time.monotonic()
        if now - self._drawn < _SECONDS_BETWEEN_UPDATES and not at_once:
            return
        self._drawn = now
        self._bars.update(
            self._id,
            completed=self._trials,
            replies=counted(self._replies, "reply", "replies"),
            failed=f"{self._failed:,} failed" if self._failed else "",
        )
        if self._bars.disable and now - self._logged > _SECONDS_BETWEEN_LOG_LINES:
            self._logged = now
            self._bars.console.print(self._bars.make_tasks_table(self._bars.tasks[-1:]))


@contextmanager
def progress_bars(*, shown: bool) -> Iterator[Callable[[str, int], Bar]]:
    """Live bars on a terminal, and a line now and then in a log."""
    console = Console(stderr=True, quiet=not shown)
    live = shown and console.is_terminal
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn() if live else "",
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        "left",
        TextColumn("{task.fields[replies]}"),
        TextColumn("{task.fields[failed]}", style="yellow"),
        console=console,
        transient=True,
        disable=not live,
        redirect_stdout=False,
        speed_estimate_period=120,
    )
    with bars:
        yield partial(Bar, bars)
