"""What all commands share: flags, output, errors and exit codes."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from evalsure.core.errors import EvalsureError, RunStopped
from evalsure.core.secrets import without_secrets
from evalsure.render.visible import visible

if TYPE_CHECKING:
    from evalsure.api.results import Result
    from evalsure.render.blocks import Block

F = TypeVar("F", bound=Callable[..., Any])
PATH = click.Path(path_type=Path, readable=False)


class Exit(IntEnum):
    DONE = 0
    BAD_INPUT = 2
    INCOMPLETE = 4


class Command(click.Command):
    """Reports errors without a traceback, and with `--json` as the one object printed."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            code = super().invoke(ctx)
        except EvalsureError as error:
            stopped = isinstance(error, RunStopped)
            _fail(ctx, str(error), Exit.INCOMPLETE if stopped else Exit.BAD_INPUT)
        except KeyboardInterrupt:
            _fail(ctx, "Interrupted.", Exit.INCOMPLETE)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            _fail(ctx, f"{place}{error.strerror or error}.", Exit.BAD_INPUT)
        ctx.exit(code or Exit.DONE)


def _fail(ctx: click.Context, message: str, code: Exit) -> NoReturn:
    message = without_secrets(message)
    click.echo(f"Error: {visible(message)}", err=True)
    if ctx.params.get("as_json"):
        print_json({"error": {"code": code.name.lower(), "message": message}})
    ctx.exit(code)


class Rate(click.ParamType[float]):
    name = "rate"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        from evalsure.core.rates import parse_rate

        try:
            return parse_rate(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


def flags(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one decorator, listed in the order given."""

    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
analysis_flags = flags(
    click.option("--by", metavar="COL", help="Break results down by this field.  [category]"),
    click.option(
        "--method",
        type=click.Choice(["guaranteed", "wilson", "normal"]),
        help="Kind of interval; the last two are approximate.  [guaranteed]",
    ),
    click.option("--confidence", type=Rate(), help="Confidence level.  [95%]"),
)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """A repeatable flag that was left out is an empty tuple."""
    return {name: value for name, value in options.items() if value != ()}


def print_json(value: object) -> None:
    sys.stdout.write(json.dumps(value, indent=2) + "\n")
    sys.stdout.flush()


def print_blocks(blocks: Iterable["Block"]) -> None:
    from rich.console import Console

    from evalsure.render.terminal import draw

    draw(blocks, Console(highlight=False))


def print_result(result: "Result", *, as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print_blocks(result._blocks())
