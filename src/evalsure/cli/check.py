"""`evalsure check`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, Exit, exit_for, print_result
from evalsure.cli.flags import json_flag
from evalsure.render.visible import visible


@click.command(cls=Command)
@click.argument("claims", metavar="CLAIMS.yaml", type=PATH)
@click.option(
    "--require-recorded", is_flag=True, help="Support only claims recorded before the results."
)
@click.option(
    "-o",
    "--output",
    "outputs",
    metavar="FILE",
    type=PATH,
    multiple=True,
    help="Write .html, .md, .json, .csv or JUnit .xml. May be repeated.",
)
@json_flag
def check(claims: Path, outputs: tuple[Path, ...], as_json: bool, **options: Any) -> Exit:
    """Judge claims fixed beforehand: the gate for CI.

    The exit code is the verdict on the primary claim, or else on all of them together.
    """
    from evalsure.api.checking import CHECK_FORMATS, check
    from evalsure.api.results import check_format

    for output in outputs:
        check_format(output, CHECK_FORMATS)
    result = check(claims, **options)
    for output in outputs:
        result.save(output)
    print_result(result, as_json=as_json)
    if outputs:
        click.echo(f"\nWritten to {visible(', '.join(map(str, outputs)))}", err=as_json)
    return exit_for(result.verdict)
