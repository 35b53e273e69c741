"""What all commands share: output, errors and exit codes."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TextIO, TypeVar, cast

import click

from evalsure.core.errors import EvalsureError, RunStopped
from evalsure.core.secrets import without_secrets
from evalsure.reports.blocks import visible

if TYPE_CHECKING:
    from evalsure.reports.blocks import Block
    from evalsure.reports.results import Result

R = TypeVar("R", bound="Result")
PATH = click.Path(path_type=Path, readable=False)
FAIL_ON = "evalsure.fail_on"
_RESULTS = "evalsure.results"


class Exit(IntEnum):
    DONE = 0
    REFUTED = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    INCOMPLETE = 4


class Command(click.Command):
    """Reports errors without a traceback, and with `--json` as the one object printed.

    A user's code may print, so only the `print_` functions here reach standard output.
    """

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            self._refuse_repeats(ctx, args)
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            error.message = without_secrets(error.message)  # type: ignore[misc]
            if as_json:
                _print_error(error.format_message(), Exit.BAD_INPUT)
            raise

    def _refuse_repeats(self, ctx: click.Context, args: list[str]) -> None:
        """Click would keep the last value, and drop the others in silence."""
        _, _, order = self.make_parser(ctx).parse_args([*args])
        for flag, times in Counter(order).items():
            # A switch says the same each time, unless it has an opposite.
            switch = isinstance(flag, click.Option) and flag.is_flag and not flag.secondary_opts
            if times > 1 and not (flag.multiple or switch):
                name = " or ".join([max(flag.opts, key=len), *flag.secondary_opts])
                raise click.UsageError(
                    f"{name} was given {times} times, and only one can be used. Give it once.", ctx
                )

    def invoke(self, ctx: click.Context) -> None:
        ctx.meta[_RESULTS] = sys.stdout
        try:
            with redirect_stdout(sys.stderr):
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


@contextmanager
def private_stdout() -> Iterator[None]:
    """Move standard output off descriptor 1, where child processes and C code write.

    That descriptor leads to stderr for good, since they may write after the command has ended.
    """
    if (shared := sys.stdout) is None:  # it was closed
        yield
        return
    with os.fdopen(os.dup(1), "w", encoding=shared.encoding, errors=shared.errors) as private:
        os.dup2(2, 1)
        sys.stdout = private
        try:
            yield
        finally:
            sys.stdout = shared
            with suppress(OSError):  # a closed pipe or a full disk has been dealt with
                private.close()


def _results() -> TextIO:
    return cast(TextIO, click.get_current_context().meta.get(_RESULTS, sys.stdout))


def _fail(ctx: click.Context, message: str, code: Exit) -> NoReturn:
    message = without_secrets(message)
    click.echo(f"Error: {visible(message)}", err=True)
    if ctx.params.get("as_json"):
        _print_error(message, code)
    ctx.exit(code)


def _print_error(message: str, code: Exit) -> None:
    print_json({"error": {"code": code.name.lower(), "message": without_secrets(message)}})


def exit_for(verdict: str | None, *, complete: bool = True) -> Exit:
    if verdict == "undecided" and click.get_current_context().meta.get(FAIL_ON) == "refuted":
        if complete:  # or else nothing was tested that could have been refuted
            click.echo("Undecided, which --fail-on refuted lets pass.", err=True)
    elif verdict:
        return Exit.DONE if verdict == "supported" else Exit[verdict.upper()]
    return Exit.DONE if complete else Exit.INCOMPLETE


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """A repeatable flag that was left out is an empty tuple."""
    return {name: value for name, value in options.items() if value != ()}


def print_json(value: object) -> None:
    print_lines([json.dumps(value, indent=2) + "\n"])


def print_lines(lines: Iterable[str]) -> None:
    _results().writelines(lines)
    _results().flush()


def print_line(text: str, *, err: bool = False, nl: bool = True) -> None:
    click.echo(text, sys.stderr if err else _results(), nl=nl)


def print_blocks(blocks: Iterable["Block"], *, err: bool = False) -> None:
    from rich.console import Console

    from evalsure.reports.terminal import draw

    draw(blocks, Console(highlight=False, file=sys.stderr if err else _results()))


def print_result(result: "Result", *, as_json: bool, err: bool = False) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print_blocks(result._terminal_blocks(), err=err)


def _inputs() -> list[Path]:
    """The paths that the command was given to read."""
    params = click.get_current_context().params
    values = (each for name, each in params.items() if name != "outputs")
    several = (each if isinstance(each, tuple) else (each,) for each in values)
    return [path for each in several for path in each if isinstance(path, Path)]


def deliver(
    make: Callable[[], R],
    outputs: Sequence[Path],
    as_json: bool,
    formats: tuple[str, ...] | None = None,
) -> R:
    """Print a result, and write it to each of `outputs`."""
    from evalsure.files.outputs import check_output
    from evalsure.reports.results import FORMATS, check_format

    for output in outputs:
        check_format(output, formats or FORMATS)
        check_output(output, inputs=_inputs())
    result = make()
    for output in outputs:
        result.save(output)
    print_result(result, as_json=as_json)
    if outputs:
        print_line(f"\nWritten to {visible(', '.join(map(str, outputs)))}", err=as_json)
    return result
