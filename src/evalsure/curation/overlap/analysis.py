"""Which of a task's items have their text in a corpus."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from evalsure.analysis.estimates import Estimate
from evalsure.analysis.options import IntervalOptions
from evalsure.analysis.scored import row_of
from evalsure.analysis.scores import build_sheet
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.item import Item
from evalsure.core.record import Record, Text
from evalsure.core.selection import Selection
from evalsure.core.wording import counted
from evalsure.curation.item_shares import share_of
from evalsure.curation.overlap.corpus import Corpus
from evalsure.curation.overlap.overlap_index import Signature, signatures, solution_fields
from evalsure.curation.overlap.overlap_search import Match, search
from evalsure.curation.overlap.overlap_words import Hashes


class OverlapOptions(IntervalOptions):
    ngram: int = Field(default=13, ge=2, le=100)
    boilerplate: int = Field(default=5, ge=2)


class ItemOverlap(Record):
    id: str
    category: str | None
    # "weak" is a match of a whole question or solution that is shorter than n.
    # "unknown" was not found, but could be in a file that was not read.
    status: Literal["overlap", "weak", "not_found", "unknown", "unchecked"]
    ngrams: int  # of the full length, without boilerplate
    ngrams_found: int
    place: Text | None
    text: Text | None  # as the corpus has it


@dataclass(frozen=True)
class OverlapFindings:
    estimates: list[Estimate]  # among the items with an n-gram, then those with a short text
    counts: dict[str, tuple[int, int]]  # by estimate: the items found, of those looked for
    items: list[ItemOverlap]
    solutions: list[str]  # the fields that were looked for as reference solutions
    warnings: list[Notice]

    @property
    def matches(self) -> list[ItemOverlap]:
        """The most fully copied first."""
        found = (each for each in self.items if each.place)
        return sorted(found, key=lambda each: -each.ngrams_found / max(each.ngrams, 1))


def find_overlap(
    task: str, items: Sequence[Item], corpus: Corpus, options: OverlapOptions
) -> OverlapFindings:
    unit = build_sheet((row_of(item, (), Selection()) for item in items), ()).unit
    sought = signatures(items, unit, options.ngram, options.boilerplate)
    if not (wanted := _by_length(sought, options.ngram)):
        raise InputError(f"{task}: no item has words of its own to look for. Raise --boilerplate.")
    found = search(corpus, wanted)
    if not corpus.characters:
        raise InputError(f"{corpus.paths[0]}: there is no text in the corpus. Check the path.")
    results = [_result(*each, found, corpus) for each in zip(items, sought, strict=True)]
    setup = Setup(system="corpus", task=task, measures=())
    parts = {
        "overlap": [(each.ngrams > 0, each.ngrams_found > 0) for each in results],
        "weak_overlap": [(bool(e.short), any(h in found for h in e.short)) for e in sought],
    }
    estimates, counts = [], {}
    for name, (rows, hits) in ((name, np.array(marks).T) for name, marks in parts.items()):
        if not rows.any():
            continue
        marks = np.where(hits[rows], 1.0, np.nan if corpus.unread else 0.0)
        share = share_of(name, marks, unit[rows], setup, options)
        # Only the matches are then certain, and a mean of those alone is no share.
        estimates.append(share.model_copy(update={"value": None}) if share.unscored else share)
        counts[name] = int(hits.sum()), int(rows.sum())
    solutions = [*dict.fromkeys(name for item in items for name in solution_fields(item))]
    warnings = [*_warnings(results, corpus, options.ngram)]
    return OverlapFindings(estimates, counts, results, solutions, warnings)


def _by_length(sought: Sequence[Signature], n: int) -> dict[int, Hashes]:
    parts = defaultdict(list)
    for each in sought:
        parts[n].append(each.grams)
        for whole, length in each.short.items():
            parts[length].append(np.array([whole], np.uint64))
    joined = {length: np.unique(np.concatenate(own)) for length, own in parts.items()}
    return {length: hashes for length, hashes in joined.items() if len(hashes)}


def _result(
    item: Item, sought: Signature, found: Mapping[int, Match], corpus: Corpus
) -> ItemOverlap:
    whole, short = (
        Counter(found[gram] for gram in grams if gram in found)
        for grams in (sought.grams.tolist(), sought.short)
    )
    best = max(sorted(whole or short), key=whole.__getitem__, default=None)
    absent = "unknown" if corpus.unread else "not_found"
    checked = len(sought.grams) or sought.short
    return ItemOverlap(
        id=item.id,
        category=item.category,
        status="overlap" if whole else "weak" if short else absent if checked else "unchecked",
        ngrams=len(sought.grams),
        ngrams_found=whole.total(),
        place=best.place if best else None,
        text=best.text if best else None,
    )


def _warnings(results: Sequence[ItemOverlap], corpus: Corpus, n: int) -> Iterator[Notice]:
    unchecked = sum(each.status == "unchecked" for each in results)
    if short := sum(not each.ngrams for each in results) - unchecked:
        message = (
            f"{counted(short, 'item has', 'items have')} fewer than {n} words in a row that are "
            "not boilerplate. Each was looked for whole. Short text recurs by chance, so "
            "such a match is weak evidence."
        )
        yield Notice(code="short_items", message=message)
    if unchecked:
        message = (
            f"{counted(unchecked, 'item was', 'items were')} not looked for, having only text "
            "that many others share, or no words. Raise --boilerplate to include shared text."
        )
        yield Notice(code="unchecked_items", message=message)
    for code, files, cause in (
        ("files_skipped", corpus.skipped, "not searched, as not text, JSON Lines or Parquet"),
        ("files_garbled", corpus.garbled, "not all UTF-8, so matches may have been missed"),
        ("items_in_corpus", corpus.of_items, "the source of the items, which match themselves"),
    ):
        if files:
            listed = ", ".join(files[:3]) + ", …" * (len(files) > 3)
            message = f"{counted(len(files), 'file was', 'files were')} {cause}: {listed}."
            yield Notice(code=code, message=message)
