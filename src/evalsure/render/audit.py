"""An audit: its plan, its one screen, and what its size can show."""

from collections.abc import Iterator

from evalsure.analysis.audit import Design, Part
from evalsure.render.blocks import Block, Heading, Paragraph, Table


def plan_blocks(design: Design) -> Iterator[Block]:
    yield Heading(f"Plan: a {design.size} audit of {design.system}")
    rows = [
        [p.name, f"{p.items}", f"{p.most_calls}", str(p.max_tokens), p.skipped or ""]
        for p in design.parts
    ]
    yield Table(["Part", "Items", "Most calls", "Token limit", ""], rows)
