"""`evalsure audit`."""

import shlex
import sys
from typing import Any

import click

from evalsure.cli.command import Command, Exit, exit_for, given, print_line, print_result
from evalsure.cli.flags import deployed_flag, fail_on_flag, flags, interval_flags, waiver_flags
from evalsure.cli.run import defence_flag, model_flags, output_flags, sampling_flags
from evalsure.core.secrets import without_secrets
from evalsure.reports.blocks import visible


@click.command(cls=Command)
@click.argument("model")
@click.option("--size", type=click.Choice(["quick", "thorough"]), help="How much to ask.  [quick]")
@click.option("--plan", is_flag=True, help="Print the plan, and call no model.")
@click.option("--baseline", metavar="MODEL", help="The model to compare with, on the same items.")
@click.option("--baseline-url", metavar="URL", help="Its server's address.")
@click.option("--baseline-key-env", metavar="VAR", help="The variable that holds its key.")
@click.option("--margin", metavar="RATE", help="Certify that it is no worse by this, such as 5%.")
@click.option(
    "--acceptable", metavar="RATE", help="The rate of wrong refusals and of attacks to certify."
)
@flags(waiver_flags, fail_on_flag, defence_flag, sampling_flags, model_flags)
@flags(deployed_flag, interval_flags, output_flags)
def audit(model: str, as_json: bool, **options: Any) -> Exit:
    """Run every built-in check on a model, and write one report.

    MODEL is a Hub id or folder, openai:NAME, anthropic:NAME or py:FILE:FUNCTION.
    The same command resumes.
    """
    from evalsure.auditing.api import audit_until_stopped
    from evalsure.runs.folder import REPORT_NAME

    command = shlex.join(["evalsure", *map(without_secrets, sys.argv[1:])])
    result, stop = audit_until_stopped(
        model,
        given(options),
        lambda planned: print_result(planned, as_json=False, err=True),
        progress=True,
        command=command,
    )
    print_result(result, as_json=as_json)
    if result.source is None:
        return Exit.DONE
    if stop and as_json:
        click.echo(f"Error: {visible(result.warnings[-1].message)}", err=True)
    if (page := result.source / REPORT_NAME).exists():
        print_line(f"\nReport: {visible(str(page))}", err=as_json)
    return Exit.INCOMPLETE if stop or not result.complete else exit_for(result.verdict)
