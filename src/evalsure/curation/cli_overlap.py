"""`evalsure dataset overlap`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, Exit, deliver, exit_for, given
from evalsure.cli.flags import flags, interval_flags, result_flags


@click.command(cls=Command)
@click.argument("items")
@click.argument("corpus", metavar="CORPUS...", type=PATH, nargs=-1, required=True)
@click.option("--data", metavar="PATH", type=PATH, help="The files of a built-in benchmark.")
@click.option("--subset", metavar="NAME", multiple=True, help="Use only this category.")
@click.option("--ngram", metavar="N", type=int, help="Words in a row that make a match.  [13]")
@click.option(
    "--boilerplate", metavar="K", type=int, help="Ignore text that K unrelated items share.  [5]"
)
@flags(interval_flags, result_flags)
def overlap(
    items: str, corpus: tuple[Path, ...], outputs: tuple[Path, ...], as_json: bool, **options: Any
) -> Exit:
    """Look for a benchmark's items in a corpus.

    ITEMS is a table, a benchmark folder or a built-in. Each CORPUS is text, JSON Lines or Parquet,
    plain or with gzip, zstd, xz or bzip2, or a folder of such files. Exits with 4 if some file
    could not be read.
    """
    from evalsure.curation.overlap.api import overlap

    found = deliver(lambda: overlap(items, *corpus, **given(options)), outputs, as_json)
    return exit_for(None, complete=found.complete)
