"""`evalsure evidence` and `compare`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, Exit, deliver, exit_for, given
from evalsure.cli.flags import (
    confidence_flag,
    deployed_flag,
    evidence_flags,
    flags,
    interval_flags,
    result_flags,
    selection_flags,
    subset_flag,
    waiver_flags,
)


@click.command(cls=Command)
@click.argument("source", type=PATH, required=False)
@click.option("--failures", metavar="K", type=int, help="Failures seen, in place of a SOURCE.")
@click.option("--trials", metavar="N", type=int, help="Trials made, in place of a SOURCE.")
@click.option("--units", metavar="G", type=int, help="How many of them are independent.  [all]")
@flags(evidence_flags, confidence_flag, selection_flags, deployed_flag, result_flags)
def evidence(source: Path | None, outputs: tuple[Path, ...], as_json: bool, **options: Any) -> Exit:
    """Say what a result can and cannot prove.

    SOURCE is a run, a log of lm-eval, Inspect, garak or promptfoo, or a table of results.
    """
    from evalsure.api.evidence import evidence

    result = deliver(lambda: evidence(source, **given(options)), outputs, as_json)
    return exit_for(result.verdict if options["acceptable"] else None)


@click.command(cls=Command)
@click.argument("sources", metavar="A B...", type=PATH, nargs=-1, required=True)
@click.option("--margin", metavar="RATE", help="Judge whether each is worse by less than this.")
@click.option("--baseline", metavar="SYSTEM", help="The system to compare with.  [the first]")
@click.option(
    "--pair-by",
    type=click.Choice(["content", "id"]),
    help="Use id to compare two wordings of the same items.  [content]",
)
@flags(waiver_flags, subset_flag, interval_flags, selection_flags, deployed_flag, result_flags)
def compare(
    sources: tuple[Path, ...], outputs: tuple[Path, ...], as_json: bool, **options: Any
) -> Exit:
    """Compare systems item by item: B − A.

    Each argument is a SOURCE. One source will do if it holds several systems.
    """
    from evalsure.api.comparing import compare

    result = deliver(lambda: compare(*sources, **given(options)), outputs, as_json)
    return exit_for(result.verdict, complete=result.estimates[0].pairs > 0)
