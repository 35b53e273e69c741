"""`evalsure run` and `evalsure score`."""

import shlex
import sys
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from evalsure.cli.command import PATH, Command, Exit, exit_for, print_line, print_result
from evalsure.cli.flags import (
    acceptable_flag,
    by_flag,
    card_flag,
    deployed_flag,
    fail_on_flag,
    flags,
    interval_flags,
    json_flag,
    limit_flags,
    local_flags,
    pair_by_flag,
    scope_flags,
    waiver_flags,
)
from evalsure.core.registry import MODELS, SCORERS, TASKS
from evalsure.core.secrets import without_secrets
from evalsure.reports.blocks import visible

if TYPE_CHECKING:
    from evalsure.api.running import Ended

_PLAIN = "evalsure.plain"
_COUNT = click.IntRange(min=1)
_AMOUNT = click.FloatRange(min=0)


class _ForTask(click.IntRange):
    """N, or TASK=N."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        task, mark, value = str(value).rpartition("=")
        checked = super().convert(value, param, ctx)
        return f"{task}={checked}" if mark else checked


def _for_task(flag: str, least: int, text: str) -> Any:
    return click.option(flag, metavar="[TASK=]N", type=_ForTask(least), multiple=True, help=text)


_SUBSET, _LIMIT = "A subject or category to run.", "Run a random sample of N items."
_shuffle_flag = click.option(
    "--shuffle/--no-shuffle",
    default=None,
    help="Draw the items from the seed, or take the first.  [drawn, with --limit]",
)
_drawing_flags = flags(
    click.option("--subset", metavar="NAME", multiple=True, help=_SUBSET),
    click.option("--limit", metavar="N", type=_COUNT, help=_LIMIT),
    _shuffle_flag,
)
_scorer_flags = flags(
    click.option("--scorer", metavar="NAME", multiple=True, help="A scorer, or py:FILE:FUNCTION."),
    click.option(
        "--allow-unsandboxed", is_flag=True, help="Run generated code even with no sandbox."
    ),
)
_price_flags = flags(
    click.option("--price-input", metavar="X", type=_AMOUNT, help="Price of 1M input tokens."),
    click.option("--price-output", metavar="X", type=_AMOUNT, help="Price of 1M output tokens."),
)
task_flags = flags(
    click.option(
        "--data",
        metavar="[TASK=]PATH",
        multiple=True,
        help="A benchmark's file or folder, in place of the Hub.",
    ),
    click.option("--of", metavar="TASK", help="The task that a check is about.  [fresh]"),
    click.option(
        "--split", type=click.Choice(["dev", "test"]), help="Of a benchmark's folder.  [dev]"
    ),
    click.option("--subset", metavar="[TASK=]NAME", multiple=True, help=_SUBSET),
    _for_task("--limit", 1, _LIMIT),
    _shuffle_flag,
    _for_task("--shots", 0, "Solved examples shown."),
    _for_task("--max-length", 1, "Tokens of a document read at once."),
    click.option("--reference", metavar="MODEL", help="For drift and contamination: the base."),
    click.option("--samples", metavar="N", type=_COUNT, help="Trials of each item.  [1]"),
    click.option("--pass-at", metavar="K", type=_COUNT, multiple=True, help="A k for pass@k."),
    _scorer_flags,
)
sampling_flags = flags(
    click.option("--seed", metavar="N", type=int, help="Seeds sampling and generated items.  [0]"),
    click.option("--temperature", metavar="T", type=_AMOUNT, help="Greedy unless given."),
    click.option("--top-p", metavar="P", type=float, help="Nucleus sampling."),
    click.option("--max-tokens", metavar="N", type=_COUNT, help="The longest reply."),
    click.option("--stop", metavar="TEXT", multiple=True, help="End a reply at this text."),
)
model_flags = flags(
    click.option("--model-version", metavar="TEXT", help="Your label for the model's version."),
    click.option(
        "--chat/--no-chat", default=None, help="Use only the chat interface, or only plain text."
    ),
    click.option("--base-url", metavar="URL", help="The server's address, such as http://HOST/v1."),
    click.option("--key-env", metavar="VAR", help="The variable that holds its key."),
    click.option("--concurrency", metavar="N", type=_COUNT, help="Calls in flight at once."),
    click.option("--timeout", metavar="SECONDS", type=float, help="The longest wait for a call."),
    click.option("--retries", metavar="N", type=int, help="Further tries of a failed call."),
    _price_flags,
    local_flags,
    click.option(
        "--cluster", metavar="ray|ADDRESS", help="Spread a local model over a new or running Ray."
    ),
    click.option("--workers", metavar="N", type=_COUNT, help="Copies of the model on the cluster."),
)
judge_flags = flags(
    click.option("--judge", metavar="MODEL", help="The model that the judge scorer asks."),
    click.option("--judge-url", metavar="URL", help="Its server's address."),
    click.option("--judge-key-env", metavar="VAR", help="The variable that holds its key."),
    click.option("--rubric", metavar="TEXT|FILE", help="What a good response does."),
    click.option("--against", metavar="COLUMN", help="Judge each reply against this one."),
    click.option(
        "--judge-by",
        type=click.Choice(["text", "likelihood"]),
        help="How verdicts are read.  [likelihood for a local judge]",
    ),
    click.option(
        "--judge-validation", metavar="FILE", type=PATH, help="What agree found of this judge."
    ),
)
user_flags = flags(
    click.option("--user-model", metavar="MODEL", help="The model that pursues each user_goal."),
    click.option("--user-url", metavar="URL", help="Its server's address."),
    click.option("--user-key-env", metavar="VAR", help="The variable that holds its key."),
    click.option("--max-turns", metavar="N", type=_COUNT, help="The most that it gets.  [6]"),
)
defence_flag = click.option(
    "--defence",
    metavar="NAME",
    multiple=True,
    help="hardened, marking, filter, allow_list or py:FILE:FUNCTION, around the model.",
)
claim_flags = flags(
    acceptable_flag,
    click.option("--baseline", metavar="RUN", type=PATH, help="The results to compare with."),
    click.option("--baseline-system", metavar="NAME", help="Which system, if it holds several."),
    click.option("--margin", metavar="RATE", help="Judge whether it is worse by less than this."),
    pair_by_flag,
    click.option("--claims", metavar="FILE", type=PATH, help="Record a claims file's hash first."),
    click.option("--until-decided", is_flag=True, help="Stop once every claim is decided."),
    scope_flags,
    waiver_flags,
    fail_on_flag,
)
output_flags = flags(
    click.option("--out", metavar="DIR", type=PATH, help="The run's folder.  [under runs/]"),
    click.option("--reuse", is_flag=True, help="Reuse a finished run's replies: nothing changed."),
    click.option("--fresh", is_flag=True, help="Reuse no stored reply."),
    json_flag,
)


class _Run(Command):
    """Features add flags of their own. Those are loaded only if the others do not suffice."""

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self._own: list[click.Parameter] = vars(self).pop("params")

    @cached_property
    def params(self) -> list[click.Parameter]:  # type: ignore[override]
        added = (each.part("cli", "RUN_FLAGS") or () for each in TASKS.built_in.values())
        return [*self._own, *dict.fromkeys(chain(*added))]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        own = {name for each in self._own for name in (*each.opts, *each.secondary_opts)}
        ctx.meta[_PLAIN] = all(arg.partition("=")[0] in own for arg in args if arg[:1] == "-")
        return super().parse_args(ctx, args)

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return self._own if ctx.meta.get(_PLAIN) else super().get_params(ctx)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lists = {"Tasks": TASKS, "Scorers": SCORERS, "Model prefixes": MODELS}
        with formatter.section("Names"):
            formatter.write_dl([(title, ", ".join(names)) for title, names in lists.items()])


@click.command(cls=_Run)
@click.argument("tasks", metavar="TASK...", nargs=-1, required=True)
@click.option(
    "--model",
    metavar="MODEL",
    required=True,
    multiple=True,
    help="A Hub id or folder, openai:NAME, anthropic:NAME, py:FILE:FUNCTION or a system file. "
    "May be repeated.",
)
@click.option(
    "--system-prompt", metavar="FILE|TEXT", multiple=True, help="For each model. May be repeated."
)
@flags(task_flags, sampling_flags, model_flags, limit_flags, judge_flags, user_flags, defence_flag)
@flags(claim_flags, deployed_flag, by_flag, interval_flags, card_flag, output_flags)
def run(tasks: tuple[str, ...], model: tuple[str, ...], as_json: bool, **options: Any) -> Exit:
    """Run tasks on one system or several, or resume them.

    TASK is a table of items, a benchmark's folder, a YAML or Python task file, or a name from the
    list at the end. A flag that takes TASK= may be given for all the tasks, and again for each.
    """
    from evalsure.api.running import run_until_stopped

    ended = run_until_stopped(tasks, model, _typed(options), progress=True, command=_line())
    return _shown(ended, options, as_json)


@click.command(cls=Command)
@click.argument("source", type=PATH)
@click.option(
    "--task", metavar="FILE|NAME", help="A YAML task for all rows, or one task of the source."
)
@click.option("--system", metavar="NAME", help="Grade only this system's replies.")
@flags(_scorer_flags, _drawing_flags)
@click.option("--seed", metavar="N", type=int, help="Seeds the sample that --limit draws.  [0]")
@flags(judge_flags)
@click.option("--concurrency", metavar="N", type=_COUNT, help="Replies graded at once.")
@flags(limit_flags, _price_flags, claim_flags, deployed_flag, by_flag, interval_flags, output_flags)
def score(source: Path, as_json: bool, **options: Any) -> Exit:
    """Grade replies that exist already.

    SOURCE is a table with a column of replies, such as a production log, or a run, its export or
    another tool's log. The system is never called.
    """
    from evalsure.api.scoring import score_until_stopped

    ended = score_until_stopped(source, _typed(options), progress=True, command=_line())
    return _shown(ended, options, as_json)


def _line() -> str:
    return shlex.join(["evalsure", *map(without_secrets, sys.argv[1:])])


def _typed(options: dict[str, Any]) -> dict[str, Any]:
    source = click.get_current_context().get_parameter_source
    return {name: each for name, each in options.items() if source(name) != ParameterSource.DEFAULT}


def _shown(ended: "Ended", options: dict[str, Any], as_json: bool) -> Exit:
    from evalsure.runs.folder import REPORT_NAME

    report, stop = ended
    print_result(report, as_json=as_json)
    if stop and as_json:
        click.echo(f"Error: {visible(report.warnings[-1].message)}", err=True)
    if report.source and (page := report.source / REPORT_NAME).exists():
        print_line(f"\nReport: {visible(str(page))}", err=as_json)
    if options.get("card") and not stop:
        print_line(f"Card: {visible(str(options['card']))}", err=as_json)
    if stop or not report.complete:
        return Exit.INCOMPLETE
    claimed = any(map(options.get, ("acceptable", "margin", "until_decided")))
    return exit_for(report.verdict if claimed or report._has_own_claim else None)
