"""A benchmark's card as a document: what its authors say, beside what can be counted."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from evalsure.core.dataset import overuse
from evalsure.core.evaluation import Notice
from evalsure.curation.building.analysis import (
    CardFacts,
    by_split,
    duplicates,
    empty_fields,
    labelling,
    leaks,
    missing_kinds,
)
from evalsure.curation.building.api import edits_since
from evalsure.curation.building.dataset_results import DatasetResult
from evalsure.curation.building.report import card_blocks
from evalsure.datasets.benchmark import Version, versions_of
from evalsure.datasets.benchmark_card import read_card
from evalsure.datasets.benchmark_uses import read_uses
from evalsure.datasets.datasets_benchmark import CARD, LABELS, is_version
from evalsure.datasets.labels import read_labels
from evalsure.datasets.splits import near_duplicates, related
from evalsure.tasks.frozen import read_working


def dataset_card(folder: str | Path) -> DatasetResult:
    """Describe the working benchmark, or the frozen version that `folder` is."""
    path = Path(folder)
    latest = next(reversed(versions_of(path)), None)
    if latest:
        latest.require_intact()
    pinned = latest if is_version(path) else None
    items = [*pinned.items()] if pinned else read_working(path)
    card, similar = read_card(path / CARD), near_duplicates(items)
    groups = related(items, similar)
    labels = read_labels(path / LABELS) if (path / LABELS).exists() else []
    labelled, doubts = labelling(card.name, items, groups, labels)
    edits = [*edits_since(latest)] if latest and not pinned else []
    # A hash must never stand beside content that it does not cover.
    frozen = latest.manifest().model_dump(exclude={"items"}) if latest and not edits else {}
    facts = CardFacts(
        name=card.name,
        card=card.texts,
        task=card.task,
        **{key: frozen.get(key) for key in ("version", "hash", "canary", "frozen")},
        retired=frozen.get("retired", ()),
        test_uses=len(read_uses(pinned.folder if pinned else path)),
        items=len(items),
        splits=by_split(items),
        categories=dict(sorted(Counter(item.category for item in items if item.category).items())),
        duplicates=duplicates(items, similar),
        labels=labelled,
    )
    notices = [
        *(*empty_fields(card), *missing_kinds(items), *leaks(items, groups), *doubts, *edits),
        *_standing(latest, facts.test_uses),
    ]
    return DatasetResult(
        "Benchmark card", facts.model_dump(mode="json"), card_blocks(facts), notices
    )


def _standing(latest: Version | None, uses: int) -> Iterator[Notice]:
    if not latest:
        yield Notice(code="not_frozen", message="No version is frozen, so it cannot be run yet.")
    if message := overuse(uses):
        yield Notice(code="test_split_reused", message=message)
