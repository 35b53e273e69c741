"""`evalsure dataset saturation`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, deliver, given
from evalsure.cli.flags import dependence_flags, flags, interval_flags, measure_flags, result_flags


@click.command(cls=Command)
@click.argument("sources", metavar="SOURCE...", type=PATH, nargs=-1, required=True)
@click.option("--key", metavar="KEY", help="The right answers: a file, a folder or a built-in.")
@click.option("--data", metavar="PATH", type=PATH, help="The files of a built-in --key.")
@click.option("--answers", metavar="COL", multiple=True, help="A model's column.  [all]")
@click.option(
    "--pair-by",
    type=click.Choice(["content", "id"]),
    help="Use id for several wordings of the same items.  [content]",
)
@flags(interval_flags, measure_flags, dependence_flags, result_flags)
def saturation(
    sources: tuple[Path, ...], outputs: tuple[Path, ...], as_json: bool, **options: Any
) -> None:
    """Find headroom, spent items, unresolved pairs and suspected label errors.

    Give the runs or logs of several systems, or tables of answers with a column for each model.
    """
    from evalsure.curation.saturation.saturation import saturation

    deliver(lambda: saturation(*sources, **given(options)), outputs, as_json)
