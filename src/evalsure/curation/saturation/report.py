"""A benchmark's saturation, as blocks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evalsure.core.wording import counted
from evalsure.curation.saturation.analysis import ItemStanding, SaturationFindings
from evalsure.reports.blocks import Block, Details, Facts, Heading, Paragraph, Table
from evalsure.reports.figures import between, estimate_table, figure, method_note

_SHOWN, _FOLDED = 10, 500
_SHARES = {
    "saturated": "Saturated: all right",
    "all_wrong": "All wrong: check the key",
    "separating": "Separating the systems",
}


def saturation_blocks(found: SaturationFindings) -> Iterator[Block]:
    room, systems = found.headroom, counted(len(found.systems), "system")
    yield Heading(f"Saturation of {room.task}: {systems}, {counted(len(found.items), 'item')}")
    size = figure(room.value, room.range)
    if room.unscored_range:
        size = f"{between(*room.unscored_range, room.range)}, as unscored answers may fall"
    yield Paragraph(
        f"Headroom is {size} ({between(room.low, room.high, room.range)})"
        f": the gap from the best system, here {room.system}, to a perfect score. The interval "
        f"allows for its being the best of {len(found.systems)}. Wrong keys count as headroom."
    )
    yield from _items(found)
    yield from _pairs(found)
    yield from _suspects(found.suspects)


def _items(found: SaturationFindings) -> Iterator[Block]:
    counts = Counter[str](each.status for each in found.items)
    table = estimate_table("Items", [(_SHARES[each.name], each) for each in found.shares])
    rows = [
        [row[0], f"{counts[each.name]:,}", *row[1:3], row[4]]
        for row, each in zip(table.rows, found.shares, strict=True)
    ]
    columns = ["Items", "Count", "Share", table.columns[2], "Units"]
    yield Table(columns, rows, spans=table.spans, axis=table.axis)
    notes = [method_note(found.shares)]
    if counts["tied"]:
        notes.append(f"On {counted(counts['tied'], 'item')}, all have the same partial score.")
    if counts["incomplete"]:
        notes.append(
            f"On {counted(counts['incomplete'], 'item')}, the scored answers agree and others are "
            "unscored. A share leaves out those that could go either way; its interval covers them."
        )
    yield Paragraph(" ".join(notes), "note")


def _pairs(found: SaturationFindings) -> Iterator[Block]:
    yield Heading("What the benchmark resolves", 2)
    yield estimate_table("System", [(each.system, each) for each in found.systems])
    unresolved = found.unresolved
    yield Paragraph(
        f"By paired tests with Holm's correction, it cannot resolve {len(unresolved):,} of "
        f"{counted(len(found.pairs), 'pair')}. Unresolved does not mean equal."
    )
    order = [each.system for each in found.systems]
    pairs = {frozenset((each.system, each.baseline)) for each in unresolved}
    gaps = [
        (name, f"against {', '.join(others)}")
        for at, name in enumerate(order, 1)
        if (others := [other for other in order[at:] if {name, other} in pairs])
    ]
    if gaps:
        yield Facts(gaps, prose=True)


def _suspects(suspects: Sequence[ItemStanding]) -> Iterator[Block]:
    yield Heading("Suspected label errors", 2)
    if not suspects:
        yield Paragraph("None. A wrong key that the systems agree with cannot be found this way.")
        return
    yield Paragraph(
        f"On {counted(len(suspects), 'item')}, another answer outvotes the key or every system is "
        "wrong. Systems share mistakes, so these are for a person to check, not findings. "
        "-o FILE.csv ranks every item."
    )
    yield _suspect_table(suspects[:_SHOWN])
    listed = suspects[:_FOLDED]
    yield Details(f"The first {len(listed):,} in full", [Facts([*map(_in_full, listed)], True)])


def _suspect_table(suspects: Sequence[ItemStanding]) -> Table:
    rows = [
        [
            each.id,
            _short(each.question, 40),
            _short(each.key, 20),
            _short(each.preferred or "", 20),
            f"{each.preferred_by} of {each.systems}" if each.preferred else "",
            f"{each.suspicion:.2f}",
        ]
        for each in suspects
    ]
    return Table(["Item", "Question", "Key", "Preferred", "By", "Suspicion"], rows, 4)


def _in_full(item: ItemStanding) -> tuple[str, str]:
    lines = [_short(item.question, 600), f"Key: {item.key} {item.key_text or ''}"]
    if item.preferred:
        backers = f"{item.preferred_by} of {item.systems}"
        lines.append(f"Preferred by {backers}: {item.preferred} {item.preferred_text or ''}")
    return item.id, "\n".join(line.strip() for line in lines)


def _short(text: str, width: int) -> str:
    text = " ".join(text.split())
    return text if len(text) <= width else f"{text[: width - 1]}…"
