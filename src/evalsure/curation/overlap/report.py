"""The overlap between items and a corpus, as blocks."""

from collections.abc import Iterator, Sequence

from evalsure.analysis.estimates import Estimate
from evalsure.core.wording import counted, listed
from evalsure.curation.overlap.analysis import ItemOverlap, OverlapFindings
from evalsure.curation.overlap.corpus import Corpus
from evalsure.reports.blocks import Block, Details, Facts, Heading, Paragraph, Table
from evalsure.reports.figures import between, estimate_table, figure, method_note

CAVEAT = (
    "Finding nothing proves nothing: a paraphrase, a translation or a copy outside this corpus "
    "leaves no match. Nor does a match show that a model learnt the answer."
)
_SHOWN, _FOLDED = 10, 500


def overlap_blocks(found: OverlapFindings, n: int, corpus: Corpus) -> Iterator[Block]:
    yield Heading(f"Overlap of {found.estimates[0].task} with the corpus")
    solutions = f", with their solutions ({listed(found.solutions)})," if found.solutions else ""
    yield Paragraph(
        f"Looked for {counted(len(found.items), 'item')}{solutions} in "
        f"{counted(corpus.files, 'file')} of {counted(corpus.characters, 'character')}."
    )
    if corpus.unread:
        yield Paragraph(
            f"Incomplete: {counted(len(corpus.unread), 'file')} could not be read, and any item "
            "may be there. Convert each to UTF-8 text, or name only the files that are the corpus.",
            "open",
        )
    names = {"overlap": f"{n} words in a row", "weak_overlap": "Short texts, whole (weak evidence)"}
    table = estimate_table("Match", [(names[each.name], each) for each in found.estimates])
    rows = [_row(names[each.name], each, *found.counts[each.name]) for each in found.estimates]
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


def _row(name: str, share: Estimate, found: int, sought: int) -> list[str]:
    count, interval = f"{found:,} of {sought:,}", between(share.low, share.high, share.range)
    if share.unscored_range:
        unread = between(*share.unscored_range, share.range)
        return [name, f"at least {count}", unread, interval, ""]
    return [name, count, figure(share.value, share.range), interval, f"{share.units:,}"]


def _listed(matches: Sequence[ItemOverlap]) -> Facts:
    def extent(item: ItemOverlap) -> str:
        if item.status == "weak":
            return "a short text, whole (weak evidence)"
        return f"{item.ngrams_found:,} of {counted(item.ngrams, 'n-gram')}"

    return Facts([(e.id, f'{e.place}, {extent(e)}: "{e.text}"') for e in matches], prose=True)
