"""`evalsure agree`."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, Exit, deliver, exit_for, given
from evalsure.cli.flags import confidence_flag, flags, result_flags


@click.command(cls=Command)
@click.argument("source", type=PATH)
@click.option("--rater", metavar="COL", multiple=True, help="A column of labels; repeat for each.")
@click.option("--verdict", metavar="COL", help="The judge or scorer to hold against the raters.")
@click.option("--swapped", metavar="COL", help="Its verdict on the swapped pair, mapped back.")
@click.option("--labels", metavar="FILE", type=PATH, help="A labels file, whose raters are used.")
@click.option(
    "--labelled-by", type=click.Choice(["person", "model"]), help="Who filled the --rater columns."
)
@click.option("--join", metavar="FILE", type=PATH, help="A second table, with more columns.")
@click.option("--on", metavar="COL", help="The id that the two tables share.")
@click.option("--positive", metavar="LABEL", multiple=True, help="What to detect.  [the failure]")
@click.option("--map", metavar="OLD=NEW", multiple=True, help="Read one label as another.")
@click.option("--threshold", metavar="X", type=float, help="Read scores from X up as 1, else 0.")
@click.option("--keep-unreadable", is_flag=True, help="Count unreadable verdicts as wrong.")
@click.option("--text", metavar="COL", multiple=True, help="The output judged; twice for pairs.")
@click.option("--author", metavar="COL", multiple=True, help="Who wrote it; twice for pairs.")
@click.option("--own", metavar="NAME", help="The judge, as an author.  [a run's judge]")
@click.option("--cluster", metavar="COL", multiple=True, help="Marks related rows.  [the prompt]")
@click.option("--system", metavar="NAME", help="Use only this system's results.")
@click.option("--task", metavar="NAME", help="Use only this task's results.")
@flags(confidence_flag, result_flags)
def agree(source: Path, outputs: tuple[Path, ...], as_json: bool, **options: Any) -> Exit:
    """Measure how well raters agree, and validate a judge or a scorer against them.

    SOURCE is a table, a labels file, a run or a log. A COL may be a path, as in results[-1].winner.
    """
    from evalsure.agreement.api import agree

    result = deliver(lambda: agree(source, **given(options)), outputs, as_json)
    return exit_for(None, complete=result.estimates[0].trials > 0)
