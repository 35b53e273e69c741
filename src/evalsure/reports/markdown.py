"""Blocks as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Iterator
from typing import assert_never

from evalsure.reports.blocks import (
    Block,
    Details,
    Facts,
    Heading,
    Heatmap,
    Overview,
    Paragraph,
    Plot,
    Points,
    Table,
    Transcripts,
    visible,
)

# An underscore inside a word is inert. "://" and "www." would become links.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\n": " "})


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(_parts(blocks)) + "\n"


def _parts(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Heading():
                yield f"{'#' * (block.level + 1)} {_escaped(block.text)}"
            case Paragraph(tone="code"):
                yield "\n".join(f"    {line}" for line in visible(block.text).splitlines())
            case Paragraph():
                mark = "> **Warning:** " if block.tone == "warning" else ""
                yield mark + _escaped(block.text)
            case Table():
                yield _table(block)
            case Facts():
                yield "\n".join(f"- **{_escaped(k)}:** {_escaped(v)}" for k, v in block.pairs)
            case Points():
                yield from _parts([Heading(block.title, 2)] if block.title else [])
                yield "\n".join(_points(block))
            case Overview():
                yield from _parts([*block.first, *block.aside, *block.last])
            case Details(title=""):
                yield from _parts(block.blocks)
            case Details():
                yield f"<details><summary>{visible(block.title).translate(_ENTITIES)}</summary>"
                yield from _parts(block.blocks)
                yield "</details>"
            case Heatmap():
                cells = (["" if v is None else f"{v:.2f}" for v in row] for row in block.values)
                rows = [[name, *row] for name, row in zip(block.rows, cells, strict=True)]
                yield _table(Table([block.title, *block.columns], rows))
            case Transcripts() | Plot():
                pass
            case _:
                assert_never(block)


def _points(block: Points) -> Iterator[str]:
    for point in block.points:
        label = f"**{_escaped(point.label)}:** " if point.label else ""
        yield f"{'1.' if block.numbered else '-'} {label}{_escaped(point.text)}"


def _table(table: Table) -> str:
    rule = [":--" if i < table.text_columns else "--:" for i in range(len(table.columns))]
    header, *rows = ([*map(_escaped, row)] for row in (table.columns, *table.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(text)).translate(_ENTITIES)
