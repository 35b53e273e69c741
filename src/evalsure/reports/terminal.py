"""Blocks in a terminal. Text is passed as `Text`, so that it is never read as markup."""

import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import assert_never

from rich import box
from rich.console import Console, JustifyMethod
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)
from rich.segment import Segments
from rich.table import Table as Grid
from rich.text import Text

from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.reports.blocks import (
    Block,
    Details,
    Facts,
    Heading,
    Heatmap,
    Overview,
    Paragraph,
    Plot,
    Points,
    Table,
    Tone,
    Transcripts,
    visible,
)

_WIDEST_CELL = 48
_SHADES = "·░▒▓█"
_STYLES: dict[Tone, str] = {
    "plain": "",
    "note": "dim",
    "code": "",
    "warning": "yellow",
    "good": "bold green",
    "bad": "bold red",
    "open": "bold yellow",
}

_SECONDS_BETWEEN_UPDATES = 0.1
_SECONDS_BETWEEN_LOG_LINES = 15


def draw(blocks: Iterable[Block], console: Console) -> None:
    for block in blocks:
        match block:
            case Heading():
                console.print()
                console.print(_text(block.text, "bold"), soft_wrap=True)
            case Paragraph():
                mark = "! " if block.tone == "warning" else ""
                console.print(_text(mark + block.text, _STYLES[block.tone]), soft_wrap=True)
            case Table():
                _table(block, console)
            case Facts():
                _facts(block, console)
            case Transcripts():
                for transcript in block.transcripts:
                    verdict = _text(transcript.verdict, _STYLES[transcript.tone])
                    console.print()
                    console.print(_text(f"{transcript.title}: ", "bold") + verdict, soft_wrap=True)
                    _facts(transcript.facts, console)
            case Heatmap():
                _heatmap(block, console)
            case Points():
                pairs = [(point.label, point.text) for point in block.points]
                draw([Heading(block.title), Facts(pairs, prose=True)], console)
            case Overview():
                draw([*block.first, *block.aside, *block.last], console)
            case Details():
                draw(block.blocks if block.in_terminal else (), console)
            case Plot():
                pass
            case _:
                assert_never(block)


def _text(text: str, style: str = "") -> Text:
    return Text(visible(text), style=style)


def _table(table: Table, console: Console) -> None:
    grid = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, header_style="")
    for index, column in enumerate(table.columns):
        justify: JustifyMethod = "left" if index < table.text_columns else "right"
        grid.add_column(_text(column), justify=justify, overflow="fold", max_width=_WIDEST_CELL)
    for row in table.rows:
        grid.add_row(*map(_text, row))
    # At its natural width: a narrow terminal may wrap a row, but must never cut a figure short.
    options = console.options.update_width(10_000)
    console.print(Segments(console.render(grid, options)), crop=False)


def _heatmap(heatmap: Heatmap, console: Console) -> None:
    def shade(value: float | None) -> str:
        return "  " if value is None else _SHADES[min(4, max(0, round(4 * value)))] * 2

    width = max(len(visible(row)) for row in heatmap.rows)
    ruler = "".join(f"{column:<4}" for column in heatmap.columns[::2])
    lines = [f"{heatmap.title} ({_SHADES[0]} 0 to {_SHADES[-1]} 1)", f"  {'':>{width}} {ruler}"]
    for row, values in zip(heatmap.rows, heatmap.values, strict=True):
        lines.append(f"  {visible(row):>{width}} {''.join(map(shade, values))}")
    console.print(_text("\n" + "\n".join(lines)), soft_wrap=True)


def _facts(facts: Facts, console: Console) -> None:
    width = max((len(label) for label, _ in facts.pairs), default=0)
    for place, (label, value) in enumerate(facts.pairs):
        before, read, after = facts.parts(place)
        if read:  # in brackets too, which outlive a pipe
            value = f"{before}⟦{read}⟧{after}"
        if facts.prose:
            value = textwrap.fill(
                value, max(40, min(console.width, 120) - width - 5), break_on_hyphens=False
            )
        body = value.replace("\n", "\n" + " " * (width + 4))
        line = Text.assemble(_text(f"  {label:<{width}}  ", "dim"), _text(body))
        if read:
            line.highlight_regex(r"⟦[^⟦⟧]*⟧", "bold underline")
        console.print(line, soft_wrap=True)


class Bar:
    """One task's progress. Replies are counted too, since trials of many calls end together."""

    def __init__(self, bars: Progress, task: str, trials: int) -> None:
        self._bars = bars
        self._id = bars.add_task(visible(task), total=trials, replies="", failed="", status="")
        self._status: Callable[[], str] = str
        self._trials = self._replies = self._failed = 0
        self._drawn = self._logged = time.monotonic()

    def replied(self) -> None:
        self._replies += 1
        self._draw()

    def finished(self, trial: Trial) -> None:
        self._trials += 1
        self._failed += trial.failure is not None
        self._draw(at_once=not self._bars.disable)

    def follow(self, status: Callable[[], str]) -> None:
        """`status` says how near a verdict is."""
        self._status = status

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
            status=self._status(),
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
        TextColumn("{task.fields[status]}"),
        console=console,
        transient=True,
        disable=not live,
        redirect_stdout=False,
        speed_estimate_period=120,
    )
    with bars:
        yield partial(Bar, bars)
