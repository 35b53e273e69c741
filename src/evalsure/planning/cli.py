"""`evalsure plan`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, deliver, given
from evalsure.cli.flags import (
    confidence_flag,
    dependence_flags,
    flags,
    measure_flags,
    pair_by_flag,
    result_flags,
)


@click.command(cls=Command)
@click.option("--half-width", metavar="RATE", help="Ask for the units that give ± this.")
@click.option("--acceptable", metavar="RATE", help="Ask for the units that certify this rate.")
@click.option("--difference", metavar="RATE", help="Ask for the paired units that detect this.")
@click.option("--margin", metavar="RATE", help="Ask for the calls that decide this margin.")
@click.option("--items", metavar="N", type=int, help="Ask for the calls on a task of this size.")
@click.option("--units", metavar="N", type=int, help="Ask what this many units can show.")
@click.option("--attempts", metavar="K", type=int, help="Ask for the risk in this many attempts.")
@click.option(
    "--pilot",
    metavar="SOURCE",
    type=PATH,
    multiple=True,
    help="Ask whether to buy items or samples, and plan from these results. Give two to pair them.",
)
@click.option("--rate", metavar="RATE", help="The rate that you expect.")
@click.option("--disagreement", metavar="RATE", help="The share of items where two systems differ.")
@click.option("--sd", metavar="SD", help="The standard deviation of units' paired differences.")
@click.option("--failures", metavar="K", type=int, help="Failures seen, for --attempts.")
@click.option("--trials", metavar="N", type=int, help="Independent trials made, for --attempts.")
@click.option("--price-per-call", metavar="X", type=float, help="For the cost of those calls.")
@click.option("--power", metavar="RATE", help="The chance of detecting or deciding.  [80%]")
@flags(confidence_flag, measure_flags, dependence_flags)
@pair_by_flag
@result_flags
def plan(outputs: tuple[Path, ...], as_json: bool, **options: Any) -> None:
    """Work out how large a run must be, and the risk under retries.

    Ask any number of questions at once. Rates may be typed 0.02 or 2%.
    """
    from evalsure.planning.api import plan

    deliver(lambda: plan(**given(options)), outputs, as_json)
