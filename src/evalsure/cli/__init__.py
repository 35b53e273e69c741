"""The command line. Commands import their work when they run, so that help is instant."""

import gc
import io
import signal
import sys
from collections import UserDict
from typing import Any

import click

from evalsure.cli.command import private_stdout
from evalsure.core.registry import COMMANDS
from evalsure.core.version import __version__


class _Commands(UserDict[str, Any]):
    """Each is imported when it is looked up."""

    def __getitem__(self, name: str) -> click.Command:
        command: click.Command = COMMANDS.load(name)
        return command


@click.group(
    commands=_Commands(COMMANDS.built_in),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit codes: 0 done or supported, 1 refuted, 2 bad input or usage, 3 undecided, "
    "4 run incomplete.",
)
@click.version_option(__version__, prog_name="evalsure")
def evalsure() -> None:
    """Evaluate language models, with bounds that hold."""


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # An ASCII locale is an accident of the environment, not a wish to lose text.
            ascii_only = stream.encoding.lower() in ("ascii", "ansi_x3.4-1968", "us-ascii")
            stream.reconfigure(encoding="utf-8" if ascii_only else None, errors="backslashreplace")
    # A scheduler's request to end gets the same tidy stop as Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Records are many, short-lived and rarely cyclic, so frequent collection only costs time.
    gc.set_threshold(20_000)
    with private_stdout():
        evalsure(prog_name="evalsure")
