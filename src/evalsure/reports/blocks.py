"""The parts of a document. All text in them is plain, and each renderer escapes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

# The last three are verdicts.
Tone = Literal["plain", "note", "code", "warning", "good", "bad", "open"]

_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f"  # control characters other than tab and line feed
    "\u200b\u2060-\u2064\ufeff"  # zero-width characters other than the joiners
    "\u2028-\u202e\u2066-\u2069"  # line separators and changes of writing direction
    "\ud800-\udfff\U000e0000-\U000e007f]"  # surrogates and tag characters
)


@dataclass(frozen=True)
class Link:
    """In a page, leads to the transcripts of an item or a group, if the page holds any."""

    item: str | None = None
    group: str | None = None
    scope: str | None = None  # None is that of the section


@dataclass(frozen=True)
class Heading:
    text: str
    level: Literal[1, 2] = 1
    scope: str | None = None  # of a section: whose figures it holds, as its transcripts name it
    short: str = ""  # for a table of contents


@dataclass(frozen=True)
class Paragraph:
    text: str
    tone: Tone = "plain"
    link: Link | None = None


@dataclass(frozen=True)
class Point:
    label: str
    text: str
    tone: Tone = "plain"
    link: Link | None = None  # with neither item nor group, to the section of its scope


@dataclass(frozen=True)
class Points:
    title: str
    points: Sequence[Point]
    numbered: bool = False


@dataclass(frozen=True)
class Span:
    """An interval to plot beside a row, as fractions of the axis."""

    value: float | None
    low: float
    high: float
    mark: float | None = None  # where to draw a line of reference


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the leading ones; the rest hold figures
    spans: Sequence[Span] = ()  # one for each row, or none
    axis: tuple[str, str] = ("", "")
    links: Sequence[Link] = ()  # one for each row, or none
    tones: Sequence[Tone] = ()  # likewise, for a verdict in the second column


@dataclass(frozen=True)
class Facts:
    """Labelled texts, whose line breaks are kept."""

    pairs: Sequence[tuple[str, str]]
    prose: bool = False  # sentences, which a terminal may wrap
    links: Sequence[Link] = ()  # one for each label, or none
    marked: Mapping[int, str] = field(default_factory=dict)  # by its place, a part of a text

    def parts(self, place: int) -> tuple[str, str, str]:
        """That text before, at and after the last occurrence of what is marked in it."""
        text = self.pairs[place][1]
        return text.rpartition(self.marked[place]) if place in self.marked else ("", "", text)


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]  # as fractions of each axis, from the bottom left
    joined: bool = True
    labels: Sequence[str] = ()  # one for each point, shown on hovering
    band: Sequence[tuple[float, float, float]] = ()  # to shade: x, and the low and high y


@dataclass(frozen=True)
class Plot:
    """Drawn in a page only, so a table beside it must hold the figures."""

    x_label: str
    y_label: str
    x_ticks: Sequence[tuple[float, str]]  # a fraction of the axis, and its text
    y_ticks: Sequence[tuple[float, str]]
    series: Sequence[Series]


@dataclass(frozen=True)
class Heatmap:
    title: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: Sequence[Sequence[float | None]]  # shaded from 0 to 1; None is left blank


@dataclass(frozen=True)
class Details:
    """For look-up: folded in a page, and left out of the terminal.

    With no title nothing is folded, and the blocks may start a section.
    """

    title: str
    blocks: Sequence["Block"]
    in_terminal: bool = False  # printed there after all, without the title
    unfolded: bool = False  # in a page, to begin with


@dataclass(frozen=True)
class Overview:
    """In this order, but a wide page puts `aside` beside the other two."""

    first: Sequence["Block"]
    aside: Sequence["Block"]
    last: Sequence["Block"]


@dataclass(frozen=True)
class Transcript:
    title: str
    verdict: str
    tone: Tone
    preview: str
    facts: Facts
    links: Sequence[Link] = ()  # those that lead to it


@dataclass(frozen=True)
class Transcripts:
    """Searchable in a page, and left out of Markdown."""

    transcripts: Sequence[Transcript]


Block = (
    Heading | Paragraph | Points | Table | Facts | Plot | Heatmap | Details | Overview | Transcripts
)


class Section(NamedTuple):
    """What a feature adds to a result: for programs, and for a reader."""

    data: Any
    blocks: Sequence["Block"]


def visible(text: str) -> str:
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def shortened(text: str, most: int) -> str:
    """Keeps both ends, and says how much it left out."""
    if len(text) <= most:
        return text
    end = most // 2
    return f"{text[:end]}\n[… {len(text) - 2 * end:,} characters not shown …]\n{text[-end:]}"
