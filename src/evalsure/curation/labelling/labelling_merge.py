"""Adding labels to those already stored."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.curation.labelling.labelling_source import name_of
from evalsure.datasets.labels import Key, Kind, Label, append_labels, last_labels


@dataclass
class Merged:
    added: list[Label] = field(default_factory=list)
    changed: list[tuple[Label, Label]] = field(default_factory=list)  # before and after


def stored_labels(path: Path) -> list[Label]:
    return last_labels(path) if path.exists() else []


def check_kind(stored: Iterable[Label], rater: str, kind: Kind, path: Path) -> None:
    for label in stored:
        if label.rater == rater and label.labelled_by != kind:
            raise InputError(
                f"{path} records {rater} as a {label.labelled_by}, not a {kind}. Use --labelled-by "
                f'{label.labelled_by}, or correct "labelled_by" in that file.'
            )


def merge(path: Path, returned: Sequence[tuple[str, Label]]) -> Merged:
    """Store what is new among labels with their places, or nothing if any is at fault."""
    stored = stored_labels(path)
    for rater, kind in {(label.rater, label.labelled_by) for _, label in returned}:
        check_kind(stored, rater, kind, path)
    earlier = {(label.key, label.rater): label for label in stored}
    merged, news = Merged(), []
    for label in _consistent(returned):
        before = earlier.get((label.key, label.rater))
        if before is None:
            merged.added.append(label)
        elif before.label != label.label:
            merged.changed.append((before, label))
        elif before.item_hash != label.item_hash:
            merged.added.append(label)
        elif label.note in ("", before.note):
            continue
        news.append(label)
    append_labels(path, news)
    return merged


def _consistent(returned: Iterable[tuple[str, Label]]) -> list[Label]:
    first: dict[tuple[Key, str], tuple[str, Label]] = {}
    for place, label in returned:
        other_place, other = first.setdefault((label.key, label.rater), (place, label))
        if other.label != label.label:
            raise InputError(
                f'{place}: {label.rater} gives {name_of(label.key)} the label "{label.label}" '
                f'here, and "{other.label}" at {other_place}. Keep one. If two raters filled in '
                "copies of one sheet, each needs their own."
            )
    return [label for _, label in first.values()]
