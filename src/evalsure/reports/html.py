"""Blocks as one self-contained page, which makes no request and runs only its own script."""

import base64
import hashlib
import re
from collections.abc import Iterable
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from evalsure.core.version import __version__
from evalsure.reports.blocks import Block
from evalsure.reports.outline import Outline
from evalsure.reports.visible import visible

_COMMAND = re.compile(r"`(evalsure [^`]+)`|(?<![\w`-])(--[a-z][a-z-]+)")


def to_html(title: str, blocks: Iterable[Block]) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["percent"] = lambda share: f"{round(100 * share, 1):g}%"
    environment.filters["commands"] = _commands
    script = _asset("page.js")
    return environment.from_string(_asset("page.html")).render(
        title=title,
        outline=Outline(blocks),
        version=__version__,
        style=Markup(_asset("page.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _commands(text: str) -> list[tuple[str, bool]]:
    """The parts of a sentence, and whether each is a command or a flag that it quotes."""
    return [(part, bool(at % 3)) for at, part in enumerate(_COMMAND.split(text)) if part]


def _asset(name: str) -> str:
    return files("evalsure.reports").joinpath("templates", name).read_text(encoding="utf-8")
