"""Flags that several commands share. Their values are checked where they are used."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from evalsure.cli.command import FAIL_ON, PATH

F = TypeVar("F", bound=Callable[..., Any])


def flags(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, listed in the order given."""

    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def outputs_flag(formats: str) -> Callable[[F], F]:
    text = f"Write {formats}. May be repeated."
    return click.option(
        "-o", "--output", "outputs", metavar="FILE", type=PATH, multiple=True, help=text
    )


def output_flag(metavar: str, text: str, *, required: bool = False) -> Callable[[F], F]:
    """For a command that writes one thing, so that a second -o is not silently dropped."""

    def only(ctx: click.Context, param: click.Parameter, paths: tuple[Path, ...]) -> Path | None:
        if len(paths) > 1:
            raise click.BadParameter("this command writes to one place. Give it once.")
        return paths[0] if paths else None

    return click.option(
        "-o",
        "--output",
        metavar=metavar,
        type=PATH,
        multiple=True,
        required=required,
        callback=only,
        help=text,
    )


result_flags = flags(outputs_flag(".html, .md, .json or .csv"), json_flag)
card_flag = click.option(
    "--card", metavar="FILE", type=PATH, help="Write the results for a model card, as .md."
)
confidence_flag = click.option("--confidence", metavar="RATE", help="Confidence level.  [95%]")
interval_flags = flags(
    click.option(
        "--method",
        type=click.Choice(["guaranteed", "wilson", "normal"]),
        help="Kind of interval; the last two are approximate.  [guaranteed]",
    ),
    confidence_flag,
)
acceptable_flag = click.option(
    "--acceptable", metavar="RATE", help="The failure rate to certify, such as 0.001 or 0.1%."
)
waiver_flags = flags(
    click.option(
        "--trust-judge",
        is_flag=True,
        default=None,
        help="Make it a claim about the judge's verdicts, right or wrong.",
    ),
    click.option(
        "--waive",
        metavar="NAME",
        multiple=True,
        help="Accept a failed premise that allows it.",
    ),
)
scope_flags = flags(
    click.option(
        "--suite",
        is_flag=True,
        default=None,
        help="Make it a claim about these very items, which always decides.",
    ),
    click.option(
        "--equal-clusters", is_flag=True, default=None, help="Weigh clusters alike, not items."
    ),
)
fail_on_flag = click.option(
    "--fail-on",
    type=click.Choice(["undecided", "refuted"]),
    expose_value=False,
    callback=lambda ctx, _, value: ctx.meta.update({FAIL_ON: value}),
    help="With refuted, an undecided claim exits with 0.  [undecided]",
)
pair_by_flag = click.option(
    "--pair-by",
    type=click.Choice(["content", "id"]),
    help="Use id to compare two wordings of the same items.  [content]",
)
subset_flag = click.option(
    "--subset", metavar="NAME", multiple=True, help="Make it a claim about the subset that ran."
)
evidence_flags = flags(
    acceptable_flag,
    click.option(
        "--control", metavar="SOURCE", type=PATH, help="The same test on a system known to fail."
    ),
    click.option(
        "--labels", metavar="FILE", type=PATH, help="People's labels, to correct the judge by."
    ),
    click.option("--detector", metavar="K/N", help="The detector caught K of N known failures."),
    click.option("--false-alarms", metavar="K/N", help="It flagged K of N known passes."),
    waiver_flags,
    subset_flag,
    scope_flags,
    fail_on_flag,
)
deployed_flag = click.option(
    "--deployed", metavar="RUN|HASH", help="The system in use, for the review to compare with."
)
by_flag = click.option("--by", metavar="COL", help="Break results down by this.  [category]")
measure_flags = flags(
    click.option("--score", metavar="NAME", help="The measure or column to use; 1 is good."),
    click.option("--failure", metavar="NAME", help="The measure or column to use; 1 is bad."),
    click.option(
        "--range", metavar="LOW HIGH", type=float, nargs=2, help="The range of the scores.  [0 1]"
    ),
    click.option(
        "--unscored-value", metavar="V", multiple=True, help="A score that means none, as -1 may."
    ),
    click.option("--system", metavar="NAME", help="Use only this system's results."),
    click.option("--task", metavar="NAME", help="Use only this task's results."),
)
dependence_flags = flags(
    click.option("--item", metavar="COL", help="Marks rows that repeat one item."),
    click.option("--cluster", metavar="COL", help="Marks related items."),
)
selection_flags = flags(measure_flags, dependence_flags, by_flag)
local_flags = flags(
    click.option(
        "--dtype", type=click.Choice(["float32", "bfloat16", "float16"]), help="For a local model."
    ),
    click.option("--device", metavar="D", help="cpu, cuda, cuda:N or mps.  [the best found]"),
    click.option("--revision", metavar="REV", help="A Hub model's branch, tag or commit."),
    click.option("--trust-remote-code", is_flag=True, help="Run the code that a model ships."),
    click.option("--patch", metavar="FILE", type=PATH, multiple=True, help="An edit to apply."),
)
limit_flags = flags(
    click.option("--max-spend", metavar="X", type=float, help="Stop before this much is spent."),
    click.option(
        "--max-calls", metavar="N", type=click.IntRange(min=1), help="Stop after this many calls."
    ),
    click.option("--calls-per-minute", metavar="N", type=float, help="The most for each model."),
)
