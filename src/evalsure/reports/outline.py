"""A page's sections, and where each of its links leads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from evalsure.reports.blocks import Block, Details, Heading, Link, Transcripts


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
