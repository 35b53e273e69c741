"""The overlap between items and a corpus, as blocks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evalsure.analysis.overlap import ItemOverlap, OverlapFindings
from evalsure.core.wording import counted
from evalsure.render.blocks import Block, Details, Facts, Heading, Paragraph, Table
from evalsure.render.figures import estimate_table, method_note

CAVEAT = (
    "Finding nothing proves nothing: a paraphrase, a translation or a copy outside this corpus "
    "leaves no match. Nor does a match show that a model learnt the answer."
)
_SHOWN, _FOLDED = 10, 500


def overlap_blocks(found: OverlapFindings, n: int, files: int, characters: int) -> Iterator[Block]:
    yield Heading(f"Overlap of {found.estimates[0].task} with the corpus")
    yield Paragraph(
        f"Looked for {counted(len(found.items), 'item')} in {counted(files, 'file')} of "
        f"{counted(characters, 'character')}."
    )
    names = {"overlap": f"{n} words in a row", "weak_overlap": "Short items, whole (weak evidence)"}
    table = estimate_table("Match", [(names[each.name], each) for each in found.estimates])
    counts = Counter(
        overlap=sum(each.status == "overlap" for each in found.items),
        weak_overlap=sum(each.status == "weak" and not each.ngrams for each in found.items),
    )
    rows = [
        [row[0], f"{counts[each.name]:,} of {each.items:,}", *row[1:3], row[4]]
        for row, each in zip(table.rows, found.estimates, strict=True)
    ]
    columns = ["Match", "Items", "Share", table.columns[2], "Units"]
    yield Table(columns, rows, spans=table.spans, axis=table.axis)
    scope = "The counts are exact; the interval is for further items from the same source."
    yield Paragraph(f"{scope} {method_note(found.estimates)}", "note")
    if matches := found.matches:
        yield Heading("Items found", 2)
        yield _listed(matches[:_SHOWN])
        if rest := matches[_SHOWN:_FOLDED]:
            yield Paragraph(f"{len(matches) - _SHOWN:,} more: -o FILE.csv lists all.", "note")
            yield Details(f"The next {len(rest):,}", [_listed(rest)])
    yield Paragraph(CAVEAT)


def _listed(matches: Sequence[ItemOverlap]) -> Facts:
    def extent(item: ItemOverlap) -> str:
        if item.status == "weak":
            return "the short question (weak evidence)"
        return f"{item.ngrams_found:,} of {counted(item.ngrams, 'n-gram')}"

    return Facts([(e.id, f'{e.place}, {extent(e)}: "{e.text}"') for e in matches], prose=True)
