"""Blocks as one self-contained page, which makes no request and runs only its own script."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from evalsure.core.version import __version__
from evalsure.reports.blocks import Block, Details, Heading, Link, Transcripts, visible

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


@dataclass(frozen=True)
class Section:
    anchor: str
    heading: Heading | None
    blocks: list[Block] = field(default_factory=list)

    @property
    def scope(self) -> str | None:
        return self.heading.scope if self.heading else None


class Outline:
    """Anchors are numbers, so that no name from the data becomes part of a URL or an id."""

    def __init__(self, blocks: Iterable[Block]) -> None:
        self.sections: list[Section] = []
        self._sets: dict[Link, int] = {}  # each item and group that has a transcript
        self._scopes: dict[str | None, str] = {}
        for block in _unwrapped(blocks):
            starts = block if isinstance(block, Heading) and block.level == 1 else None
            if starts or not self.sections:
                self.sections.append(Section(f"section-{len(self.sections) + 1}", starts))
            if not starts:
                self.sections[-1].blocks.append(block)
            elif starts.scope:
                self._scopes.setdefault(starts.scope, self.sections[-1].anchor)
            for transcript in block.transcripts if isinstance(block, Transcripts) else ():
                self.sets_of(transcript.links)

    def sets_of(self, links: Sequence[Link]) -> list[int]:
        """The numbers of the sets that a transcript is in, such as its item's and its group's."""
        return [self._sets.setdefault(link, len(self._sets)) for link in links]

    def set_for(self, link: Link | None, section: Section) -> int | None:
        """None if the page holds no such transcript."""
        if link is None or (link.item is None and link.group is None):
            return None
        return self._sets.get(replace(link, scope=link.scope or section.scope))

    def section_for(self, link: Link | None) -> str | None:
        return self._scopes.get(link.scope) if link else None


def _unwrapped(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield from block.blocks if isinstance(block, Details) and not block.title else [block]
