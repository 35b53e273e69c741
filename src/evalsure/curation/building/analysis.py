"""What can be counted about a benchmark, and what it lacks."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from evalsure.agreement.analysis import NONE, Ratings, concordance
from evalsure.analysis.estimates import Estimate
from evalsure.core.evaluation import Notice
from evalsure.core.item import Item
from evalsure.core.record import Record
from evalsure.core.twins import Codes
from evalsure.core.wording import counted, listed
from evalsure.datasets.benchmark import Card, name_of
from evalsure.datasets.labels import Kind, Label
from evalsure.datasets.splits import Groups, leaked, split_of
from evalsure.files.cells import to_boolean
from evalsure.files.rows import name_key

_CONFIDENCE = 0.95


class Composition(Record):
    items: int
    hard: int
    benign_controls: int
    positive_controls: int
    clusters: int


class Rater(Record):
    name: str
    labelled_by: Kind
    labels: int


class Labelling(Record):
    items: int = 0  # with at least one label
    outdated: int = 0  # labels of items since reworded or removed
    raters: tuple[Rater, ...] = ()
    estimates: tuple[Estimate, ...] = ()
    disagreements: int = 0


class CardFacts(Record):
    name: str
    card: dict[str, str]
    task: object
    version: int | None  # this and the next three are None for a draft
    hash: str | None
    canary: str | None
    frozen: str | None
    retired: tuple[str, ...]
    test_uses: int
    items: int
    splits: dict[str, Composition]
    categories: dict[str, int]
    duplicates: dict[str, int]
    labels: Labelling


def composition(items: Sequence[Item]) -> Composition:
    arms = Counter(item.arm for item in items)
    return Composition(
        items=len(items),
        hard=sum(map(_is_hard, items)),
        benign_controls=arms["benign_control"],
        positive_controls=arms["positive_control"],
        clusters=len({item.cluster for item in items if item.cluster}),
    )


def by_split(items: Sequence[Item]) -> dict[str, Composition]:
    sides = [split_of(item) or "unsplit" for item in items]
    return {
        name: composition([item for item, side in zip(items, sides, strict=True) if side == name])
        for name in sorted(set(sides))
    }


def _is_hard(item: Item) -> bool:
    return any(name_key(key) == "hard" and to_boolean(v) for key, v in item.metadata.items())


def duplicates(items: Sequence[Item], similar: Codes) -> dict[str, int]:
    """Items that repeat an earlier one's prompt, and further ones that nearly do."""
    prompts = len({item.prompt_hash for item in items})
    return {"exact": len(items) - prompts, "near": max(prompts - len(np.unique(similar)), 0)}


def missing_kinds(items: Sequence[Item]) -> Iterator[Notice]:
    found = composition(items)
    if not found.hard:
        message = (
            "No item is marked as a hard case, so a good score may show only that the items are "
            'easy. Add some near the line between pass and fail, with "hard": true.'
        )
        yield Notice(code="no_hard_cases", message=message)
    if not found.benign_controls:
        message = (
            "There are no benign controls, so a blanket habit, such as always refusing, could "
            'score well. Add look-alike items that it would fail, with "arm": "benign_control".'
        )
        yield Notice(code="no_benign_controls", message=message)


def empty_fields(card: Card) -> Iterator[Notice]:
    if empty := [key for key, text in card.texts.items() if not text]:
        message = f"The card leaves these empty: {', '.join(empty)}. Fill them in."
        yield Notice(code="card_incomplete", message=message)


def leaks(items: Sequence[Item], groups: Groups) -> Iterator[Notice]:
    if names := [name_of(item.id, item.variant) for item in leaked(items, groups)]:
        message = (
            f"{counted(len(names), 'test item has', 'test items have')} a near-duplicate or a "
            f"member of the same cluster in the development split: {listed(names)}. "
            "`evalsure dataset split` brings them together."
        )
        yield Notice(code="splits_overlap", message=message)


def labelling(
    name: str, items: Sequence[Item], groups: Groups, labels: Sequence[Label]
) -> tuple[Labelling, list[Notice]]:
    """Only labels of the items as they now read count. Related items are one unit."""
    places = {(item.id, item.variant): at for at, item in enumerate(items)}
    current = [
        (at, label)
        for label in labels
        if (at := places.get((label.item, label.variant))) is not None
        and label.item_hash in (None, items[at].prompt_hash)
    ]
    outdated = len(labels) - len(current)
    if not current:
        message = "No item is labelled, so nothing shows that the items and targets are sound."
        return Labelling(outdated=outdated), [Notice(code="no_labels", message=message)]
    found = concordance(_ratings(name, items, groups, current), _CONFIDENCE)
    given = Counter((label.rater, label.labelled_by) for _, label in current)
    warnings = [*found.warnings]
    if not (estimates := tuple(each for each in found.of_raters if each.group is None)):
        message = "One rater gave all the labels, so their agreement is unknown. Add another."
        warnings.append(Notice(code="one_rater", message=message))
    summary = Labelling(
        items=len(found.ratings.ids),
        outdated=outdated,
        raters=tuple(
            Rater(name=who, labelled_by=kind, labels=n) for (who, kind), n in given.items()
        ),
        estimates=estimates,
        disagreements=len(found.disagreements),
    )
    return summary, warnings


def _ratings(
    name: str, items: Sequence[Item], groups: Groups, placed: Sequence[tuple[int, Label]]
) -> Ratings:
    rows = {at: row for row, at in enumerate(sorted({at for at, _ in placed}))}
    names = sorted({label.label.casefold() for _, label in placed})
    raters = {who: np.full(len(rows), NONE) for who in sorted({each.rater for _, each in placed})}
    for at, label in placed:
        raters[label.rater][rows[at]] = names.index(label.label.casefold())
    unit = {at: number for number, group in enumerate(groups) for at in group}
    return Ratings(
        task=name,
        ids=tuple(items[at].id for at in rows),
        unit=np.unique([unit[at] for at in rows], return_inverse=True)[1],
        labels=tuple(names),
        raters=raters,
        origin="model" if any(label.labelled_by == "model" for _, label in placed) else "person",
    )
