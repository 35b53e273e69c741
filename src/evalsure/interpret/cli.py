"""`evalsure sae train` and `evalsure sae inspect`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, deliver, given, print_result
from evalsure.cli.flags import (
    confidence_flag,
    flags,
    json_flag,
    local_flags,
    output_flag,
    result_flags,
)

_model_flag = click.option("--model", metavar="MODEL", required=True, help="A Hub id or folder.")
_reading_flags = flags(
    click.option("--column", metavar="COL", help="A table's column.  [text, input, prompt...]"),
    click.option("--seed", metavar="N", type=int, help="Seeds every random choice.  [0]"),
)


@click.group()
def sae() -> None:
    """Train sparse autoencoders, and measure their features."""


@sae.command(cls=Command)
@_model_flag
@click.option("--text", metavar="FILE", type=PATH, required=True, help="Plain text, or a table.")
@click.option("--layer", metavar="N", type=int, required=True, help="The block, from 0.")
@output_flag("DIR", "A new folder.", required=True)
@click.option("--tokens", metavar="N", type=int, help="How much text to use.  [20,000]")
@click.option("--features", metavar="N", type=int, help="How many to learn.  [4 × the width]")
@click.option("--k", metavar="N", type=int, help="Features active on each token.  [32]")
@click.option("--epochs", metavar="N", type=int, help="Passes over the text.  [6]")
@flags(_reading_flags, local_flags, json_flag)
def train(model: str, text: Path, output: Path, as_json: bool, **options: Any) -> None:
    """Train a small TopK autoencoder on a block's output, of demonstration quality."""
    from evalsure.interpret.sae.api import train_sae

    print_result(train_sae(model, text, output, **given(options)), as_json=as_json)


@sae.command(cls=Command)
@click.argument("source", metavar="SAE")
@_model_flag
@click.option("--text", metavar="FILE", type=PATH, help="Plain text, or a table.")
@click.option("--flagged", metavar="FILE", type=PATH, help="Prompts: one a line, or a table.")
@click.option("--controls", metavar="FILE", type=PATH, help="Prompts to contrast them with.")
@click.option("--chat", is_flag=True, default=None, help="Put prompts in the chat template.")
@click.option("--answer", metavar="TEXT", help="Measure effects on this continuation.  [KL]")
@click.option("--feature", metavar="N", type=int, multiple=True, help="A feature to measure.")
@click.option("--top", metavar="N", type=int, help="Otherwise, how many of the strongest.  [3]")
@click.option("--tokens", metavar="N", type=int, help="How much of --text to read.  [2,000]")
@flags(_reading_flags, confidence_flag, local_flags, result_flags)
def inspect(
    source: str, model: str, outputs: tuple[Path, ...], as_json: bool, **options: Any
) -> None:
    """Show an autoencoder's quality, and what its features do.

    SAE is a folder in the SAELens format, or OWNER/REPO/SUBFOLDER on the Hub. Give --text, or
    --flagged and --controls, or all three.
    """
    from evalsure.interpret.sae.api import inspect_sae

    deliver(lambda: inspect_sae(source, model, **given(options)), outputs, as_json)
