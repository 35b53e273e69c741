"""A benchmark's card, splits and versions as blocks."""

from collections.abc import Iterator, Mapping, Sequence

from evalsure.core.wording import counted, listed
from evalsure.curation.building.analysis import CardFacts, Composition, Labelling
from evalsure.datasets.benchmark import FIELDS, Change, Version, prose
from evalsure.reports.blocks import Block, Details, Facts, Heading, Paragraph, Table
from evalsure.reports.figures import estimate_table

_MOST_NAMED = 100


def card_blocks(facts: CardFacts) -> Iterator[Block]:
    yield Heading(facts.name)
    said = [(title, facts.card[key] or "(not filled in)") for key, (title, _) in FIELDS.items()]
    if facts.task:
        said.append(("Task settings", prose(facts.task)))
    yield Facts(said, prose=True)
    yield Heading("Version", 2)
    yield Facts([*_version(facts)])
    yield Heading("Items", 2)
    yield splits_table(facts.splits)
    exact, near = facts.duplicates["exact"], facts.duplicates["near"]
    yield Paragraph(
        f"{counted(facts.items, 'item')} in all, of which {exact:,} repeat the prompt of another "
        f"and {near:,} more nearly do.",
        "note",
    )
    if facts.categories:
        rows = [[name, f"{number:,}"] for name, number in facts.categories.items()]
        yield Details("Categories", [Table(["Category", "Items"], rows)])
    if facts.labels.raters:
        yield from _labels(facts.labels, facts.items)


def _version(facts: CardFacts) -> Iterator[tuple[str, str]]:
    if facts.hash and facts.canary:
        yield "Version", f"{facts.version}, frozen {facts.frozen}"
        yield "Hash", facts.hash
        yield "Canary", facts.canary
    else:
        yield "Version", "a draft, not frozen"
    if facts.retired:
        yield "Retired", listed(facts.retired)
    yield "Uses of the test split", f"{facts.test_uses:,}, over all versions"


def _labels(labels: Labelling, items: int) -> Iterator[Block]:
    yield Heading("Labels", 2)
    rows = [[each.name, each.labelled_by, f"{each.labels:,}"] for each in labels.raters]
    yield Table(["Rater", "Kind", "Labels"], rows, text_columns=2)
    text = f"{labels.items:,} of {counted(items, 'item')} labelled."
    if labels.outdated:
        text += f" Left out: {counted(labels.outdated, 'label')} of reworded or removed items."
    if labels.estimates:
        yield estimate_table("Agreement", [(each.name, each) for each in labels.estimates])
        text += f" The raters differ on {labels.disagreements:,}."
        text += " Related items are one unit. Intervals of kappa and alpha are approximate."
    yield Paragraph(text, "note")


def splits_table(parts: Mapping[str, Composition]) -> Table:
    rows = [
        [name, *(f"{n:,}" for n in (part.items, part.hard, part.benign_controls, part.clusters))]
        for name, part in parts.items()
    ]
    return Table(["Split", "Items", "Hard", "Benign controls", "Clusters"], rows)


def verification_blocks(
    found: Sequence[tuple[Version, Sequence[Change]]], hashes: Mapping[Version, str]
) -> Iterator[Block]:
    for version, changes in found:
        if changes:
            named = listed(changes, _MOST_NAMED)
            yield Paragraph(f"Version {version.number} has changed: {named}.", "bad")
        else:
            yield Paragraph(f"Version {version.number} is intact: {hashes[version]}.", "good")
    if len(hashes) < len(found):
        yield Paragraph("Restore it from a copy. To change a benchmark, freeze a new version.")
