"""How far a run has got, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

from evalsure.core.trial import Trial
from evalsure.render.visible import visible

_SECONDS_BETWEEN_LOG_LINES = 15


@contextmanager
def progress_bars(*, shown: bool) -> Iterator[Callable[[str, int], Callable[[Trial], None]]]:
    """Live bars on a terminal, and a line now and then in a log."""
    console = Console(stderr=True, quiet=not shown)
    live = shown and console.is_terminal
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn() if live else "",
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        "left",
        TextColumn("{task.fields[failed]}", style="yellow"),
        console=console,
        transient=True,
        disable=not live,
        redirect_stdout=False,
        speed_estimate_period=120,
    )

    def start(task: str, trials: int) -> Callable[[Trial], None]:
        bar = bars.add_task(visible(task), total=trials, failed="")
        failed, logged = 0, time.monotonic()

        def finished(trial: Trial) -> None:
            nonlocal failed, logged
            if trial.failure:
                failed += 1
                bars.update(bar, failed=f"{failed:,} failed")
            bars.advance(bar)
            if not live and time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES:
                logged = time.monotonic()
                console.print(bars.make_tasks_table(bars.tasks[-1:]))

        return finished

    with bars:
        yield start
