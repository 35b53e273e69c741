"""`evalsure check`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import FAIL_ON, PATH, Command, Exit, deliver, exit_for
from evalsure.cli.flags import deployed_flag, fail_on_flag, json_flag, outputs_flag


@click.command(cls=Command)
@click.argument("claims", metavar="CLAIMS.yaml", type=PATH)
@click.option(
    "--require-recorded", is_flag=True, help="Support only claims recorded before the results."
)
@fail_on_flag
@deployed_flag
@outputs_flag(".html, .md, .json, .csv or JUnit .xml")
@json_flag
def check(claims: Path, outputs: tuple[Path, ...], as_json: bool, **options: Any) -> Exit:
    """Judge claims fixed beforehand: the gate for CI.

    The exit code is the verdict on the primary claim, or else on all of them together.
    """
    from evalsure.claims.api import CHECK_FORMATS, check

    options["fail_on"] = click.get_current_context().meta[FAIL_ON]
    result = deliver(lambda: check(claims, **options), outputs, as_json, CHECK_FORMATS)
    return exit_for(result.verdict, complete=result.complete)
