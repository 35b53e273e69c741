"""`evalsure dataset sample`, `label` and `collect`."""

import sys
from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, deliver, given, print_blocks, print_line
from evalsure.cli.flags import flags, json_flag, result_flags

_source = click.argument("source", type=PATH)
_drawing_flags = flags(
    click.option("--size", metavar="N", type=int, help="How many to draw.  [100]"),
    click.option(
        "--label",
        metavar="VALUE",
        multiple=True,
        help="A label that raters may give.  [the choices' letters; for a run, pass and fail]",
    ),
    click.option("--seed", metavar="N", type=int, help="Decides which are drawn.  [0]"),
    click.option("--show", metavar="COL", multiple=True, help="Also show raters this column."),
    click.option(
        "--guidelines", metavar="FILE", type=PATH, help="Text to show raters.  [the card's]"
    ),
)
_where_flags = flags(
    click.option(
        "--labels", metavar="FILE", type=PATH, help="The labels file.  [in or beside SOURCE]"
    ),
    click.option("--system", metavar="NAME", help="Label only this system's replies."),
    click.option("--task", metavar="NAME", help="Label only this task's replies."),
)
_KINDS = click.Choice(["person", "model"])


@click.command(cls=Command)
@_source
@click.option("--rater", metavar="NAME", multiple=True, required=True, help="Gets a sheet.")
@_drawing_flags
@click.option("--format", type=click.Choice(["xlsx", "csv"]), help="Of the sheets.  [xlsx]")
@click.option("--sheets", metavar="DIR", type=PATH, help="Where to write.  [beside the labels]")
@flags(_where_flags, json_flag)
def sample(source: Path, as_json: bool, **options: Any) -> None:
    """Draw a blind sample, as one spreadsheet for each rater.

    SOURCE is a benchmark's folder, a table of items, or a run, whose replies are then labelled.
    """
    from evalsure.curation.labelling.api import draw_sample

    deliver(lambda: draw_sample(source, **given(options)), (), as_json)


@click.command(cls=Command)
@_source
@click.option("--rater", metavar="NAME", required=True, help="Whose labels these are.")
@click.option("--labelled-by", type=_KINDS, help="What the rater is; needed with a pipe.  [person]")
@flags(_drawing_flags, _where_flags)
def label(source: Path, **options: Any) -> None:
    """Label a sample at the terminal. Each label is saved at once.

    It goes on with the latest sample of SOURCE, or draws the one that the flags describe.
    """
    from evalsure.curation.labelling.labelling_terminal import Terminal, label_sample

    label_sample(source, Terminal(print_blocks, _ask, sys.stdin.isatty()), **given(options))


def _ask(prompt: str) -> str | None:
    print_line(prompt, nl=not sys.stdin.isatty())
    line = sys.stdin.buffer.readline().decode(sys.stdin.encoding, "replace")
    return line.lstrip("\ufeff") if line else None


@click.command(cls=Command)
@_source
@click.argument("sheets", metavar="[SHEET]...", type=PATH, nargs=-1)
@click.option("--labelled-by", type=_KINDS, help="Who filled in the sheets; needed with any SHEET.")
@click.option("--adopt", is_flag=True, help="Make the agreed labels a benchmark's targets.")
@flags(_where_flags, result_flags)
def collect(
    source: Path, sheets: tuple[Path, ...], outputs: tuple[Path, ...], as_json: bool, **options: Any
) -> None:
    """Store the labels in raters' sheets, and show how far the raters agree.

    With no SHEET, it reports on the labels that are already stored.
    """
    from evalsure.curation.labelling.collect import collect_labels

    deliver(lambda: collect_labels(source, *sheets, **given(options)), outputs, as_json)
