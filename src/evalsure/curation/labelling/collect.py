"""`dataset collect`: raters' sheets into the labels file, and how far the raters agree."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalsure.agreement.api import agree
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.item import LETTERS
from evalsure.core.record import Options, Record
from evalsure.core.wording import counted
from evalsure.curation.labelling.samples import (
    Labellable,
    Subject,
    Whereabouts,
    folded,
    name_of,
    open_for_labelling,
    read_register,
    spelt,
)
from evalsure.curation.labelling.sheets import Returned, read_sheets
from evalsure.datasets.benchmark import working_items, write_rows
from evalsure.datasets.labels import Key, Kind, Label, append_labels, last_labels, read_labels
from evalsure.files.cells import is_empty, to_label, to_text
from evalsure.files.documents import parse_json
from evalsure.files.outputs import write_whole
from evalsure.files.table import read_table
from evalsure.files.text import text_file
from evalsure.reports.blocks import Block, Heading, Paragraph, Table
from evalsure.reports.results import Result
from evalsure.tasks.columns import KNOWN_NAMES, assign_roles

_LISTED = 5


class _Collecting(Record):
    labelled_by: Kind | None = None
    adopt: bool = False


def collect_labels(source: str | Path, *sheets: str | Path, **options: Any) -> "CollectedLabels":
    """Store the labels in raters' sheets, and measure the agreement of all that are stored.

    `options` are the flags of `evalsure dataset collect`.
    """
    given = Options("dataset collect", options, _Collecting, Whereabouts)
    wanted, where = given.pick(_Collecting), given.pick(Whereabouts)
    if sheets and not wanted.labelled_by:
        raise InputError(
            "Say who filled in these sheets: --labelled-by person or model. If there were both, "
            "collect each kind with a command of its own."
        )
    opened = open_for_labelling(source, where)
    if wanted.adopt and not opened.is_benchmark:
        raise InputError(
            f"--adopt sets the targets in a benchmark's folder, and {opened.path} is not one. "
            "Make one with `evalsure dataset init`."
        )
    register = read_register(opened)
    paths = [*map(Path, sheets)]
    returned = (
        [*read_sheets(paths, opened, register, wanted.labelled_by)]
        if paths and wanted.labelled_by
        else []
    )
    merged = merge(opened.labels, [each for sheet in returned for each in sheet.labels])
    stored = stored_labels(opened.labels)
    if not (stored or returned):
        raise InputError(f"There are no labels in {opened.labels}. Name the raters' sheets.")

    subjects = opened.find({label.key for label in stored})
    hashes = {key: (None, subject.item_hash) for key, subject in subjects.items()}
    current = [label for label in stored if label.item_hash in hashes.get(label.key, ())]
    notices = [*_sheet_notices(returned), *_label_notices(stored, {*current})]
    agreement = None
    try:
        if not any(sample.draw for sample in register.samples):
            agreement = _agreement(opened, where, subjects)
        elif len({label.rater for label in stored}) > 1:
            # A sample within the verdicts would give wrong figures for the scorer's agreement.
            agreement = _agreement(replace(opened, is_run=False), where, subjects)
    except InputError as error:  # the labels are stored, so the command has not failed
        notices.append(Notice(code="agreement_not_measured", message=str(error)))
    adopted = None
    if wanted.adopt:
        offered = {label for sample in register.samples for label in sample.labels}
        adopted = adopt(opened, current, offered | {label.label for label in current})
        notices += _adoption_notices(adopted)
    return CollectedLabels(_Collected(opened, returned, merged, adopted, notices), agreement)


def _agreement(source: Labellable, where: Whereabouts, subjects: Mapping[Key, Subject]) -> Result:
    labels = read_labels(source.labels) if source.labels.exists() else []
    raters = {label.rater for label in labels}
    if len(raters) < (1 if source.is_run else 2):
        raise InputError(f"Agreement needs the labels of {'another' if raters else 'a'} rater.")
    if source.is_run:
        return agree(source.path, labels=source.labels, system=where.system, task=where.task)
    clusters = {key[0]: each.item.cluster for key, each in subjects.items() if each.item.cluster}
    if not clusters:
        return agree(source.labels)
    # A label does not say which items are related, and the intervals must allow for that.
    with TemporaryDirectory() as folder:
        table, ids = Path(folder, "clusters.jsonl"), dict.fromkeys(each.item for each in labels)
        write_rows(table, ({"id": item, "cluster": clusters.get(item)} for item in ids))
        return agree(source.labels, join=table, on="id")


def _listed(texts: Sequence[str]) -> str:
    more = [f"and {len(texts) - _LISTED:,} more"] if texts[_LISTED:] else []
    return "; ".join([*texts[:_LISTED], *more])


def _sheet_notices(returned: Sequence[Returned]) -> Iterator[Notice]:
    for sheet in returned:
        name = sheet.path.name
        yield from (Notice(code=code, message=text) for code, text in sheet.warnings.items())
        if not (sheet.labels or sheet.outdated):
            message = f'{name} has nothing in its column "label". Is it the copy that came back?'
            yield Notice(code="sheet_blank", message=message)
        if sheet.outdated:
            message = (
                f"{name}: {counted(len(sheet.outdated), 'label')} left out, since the text has "
                f"changed or gone since the sample ({_listed([*map(name_of, sheet.outdated)])}). "
                "Draw a new sample to label the present text."
            )
            yield Notice(code="item_changed", message=message)
        if sheet.remarks:
            message = f"Notes on rows with no label are not stored: {_listed(sheet.remarks)}."
            yield Notice(code="notes_without_label", message=message)


def _label_notices(stored: Sequence[Label], current: Collection[Label]) -> Iterator[Notice]:
    if stale := [label for label in stored if label not in current]:
        names = [*dict.fromkeys(name_of(label.key) for label in stale)]
        message = (
            f"{counted(len(stale), 'stored label')} of text that has since changed or gone "
            f"({_listed(names)}). No target is taken from those. Label the present text."
        )
        yield Notice(code="labels_outdated", message=message)


@dataclass
class Adopted:
    filled: int = 0  # had no target
    confirmed: int = 0
    replaced: list[tuple[Key, str, str]] = field(default_factory=list)  # with the old and the new
    disputed: int = 0
    single: int = 0  # labelled by one rater only
    without_target: int = 0
    by_models: int = 0  # of those agreed on, how many no person labelled


def _adoption_notices(adopted: Adopted) -> Iterator[Notice]:
    if adopted.without_target:
        message = (
            f"No target yet for {counted(adopted.without_target, 'item')}. Label, settle or "
            "remove them before you freeze."
        )
        yield Notice(code="targets_missing", message=message)
    if adopted.by_models:
        message = (
            f"For {counted(adopted.by_models, 'item')}, only models gave the label that is now "
            "the target. Say so in the card."
        )
        yield Notice(code="targets_model_labelled", message=message)


@dataclass
class Merged:
    added: list[Label] = field(default_factory=list)
    changed: list[tuple[Label, Label]] = field(default_factory=list)  # before and after


@dataclass(frozen=True)
class _Collected:
    source: Labellable
    returned: Sequence[Returned]
    merged: Merged
    adopted: Adopted | None
    notices: Sequence[Notice]


def _keyed(key: Key) -> dict[str, Any]:
    return dict(zip(("item", "variant", "repeat"), key, strict=True))


class CollectedLabels(Result):
    """Made by `collect_labels`. `agreement` is the result of `agree`, if it could be measured."""

    _title = "Collected labels"

    def __init__(self, collected: _Collected, agreement: Result | None) -> None:
        self.agreement = agreement
        self._collected = collected

    def to_dict(self) -> dict[str, Any]:
        merged, adopted = self._collected.merged, self._collected.adopted
        targets = adopted and asdict(adopted) | {
            "replaced": [
                {**_keyed(key), "from": old, "to": new} for key, old, new in adopted.replaced
            ]
        }
        return {
            "labels_file": str(self._collected.source.labels),
            "sheets": self._rows(),
            "added": len(merged.added),
            "changed": [
                {**_keyed(new.key), "rater": new.rater, "from": old.label, "to": new.label}
                for old, new in merged.changed
            ],
            "targets": targets,
            "agreement": self.agreement.to_dict() if self.agreement else None,
            "warnings": self._warnings(),
        }

    def _warnings(self) -> list[dict[str, Any]]:
        own = [notice.model_dump() for notice in self._collected.notices]
        return own + (self.agreement._warnings() if self.agreement else [])

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for sheet in self._collected.returned:
            labelled, outdated = len({each.key for _, each in sheet.labels}), len({*sheet.outdated})
            counts = {"labelled": labelled, "blank": sheet.size - labelled - outdated}
            rows.append(
                {"sheet": str(sheet.path), "rater": sheet.rater, **counts, "outdated": outdated}
            )
        return rows

    def _blocks(self) -> Iterator[Block]:
        yield from self._own_blocks()
        yield from self.agreement._blocks() if self.agreement else ()

    def _page_blocks(self) -> Iterator[Block]:
        yield from self._own_blocks()
        yield from self.agreement._page_blocks() if self.agreement else ()

    def _own_blocks(self) -> Iterator[Block]:
        collected, merged = self._collected, self._collected.merged
        if rows := self._rows():
            yield Heading("Sheets")
            yield Table([*rows[0]], [[*map(str, row.values())] for row in rows], text_columns=2)
            yield Paragraph(
                f"{counted(len(merged.added), 'label')} added to {collected.source.labels}, "
                f"{len(merged.changed):,} changed."
            )
        if merged.changed:
            yield Heading("Changed labels", 2)
            changes = [(name_of(b.key), b.rater, a.label, b.label) for a, b in merged.changed]
            yield Table(("", "rater", "from", "to"), changes, text_columns=4)
        if collected.adopted:
            yield from _adoption_blocks(collected.adopted)
        yield from (Paragraph(notice.message, "warning") for notice in collected.notices)


def _adoption_blocks(adopted: Adopted) -> Iterator[Block]:
    yield Heading("Targets")
    yield Paragraph(
        f"From agreed labels: {adopted.filled:,} filled in, {len(adopted.replaced):,} replaced, "
        f"{adopted.confirmed:,} confirmed. Left as they were: {adopted.disputed:,} disputed, "
        f"{adopted.single:,} with one rater."
    )
    if adopted.replaced:
        rows = [(name_of(key), old, new) for key, old, new in adopted.replaced]
        yield Table(("", "from", "to"), rows, text_columns=3)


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


def adopt(source: Labellable, labels: Sequence[Label], offered: Collection[str]) -> Adopted:
    """`labels` are of the items as they now read. `offered` is all that raters could give."""
    by_key: dict[Key, list[Label]] = defaultdict(list)
    for label in labels:
        by_key[label.key].append(label)
    adopted, agreed = Adopted(), {}
    for key, given in by_key.items():
        if len(given) < 2:
            adopted.single += 1
        elif len({label.label for label in given}) > 1:
            adopted.disputed += 1
        else:
            agreed[key] = given[0].label
            adopted.by_models += all(label.labelled_by == "model" for label in given)

    path = working_items(source.path)
    table = read_table(path, expect=KNOWN_NAMES)
    column = assign_roles(table, {}, None).roles.get("target", "target")
    lines = text_file(path).read().split("\n")
    rows = [(row, each) for row, each in zip(table, source.subjects(), strict=True) if each]
    # All the targets of a file pick a choice in one way: by its letter, or by its text.
    by_text = any(len(to_label(row.values.get(column))) > 1 for row, _ in rows)
    for row, subject in rows:
        old = row.values.get(column)
        if subject.key not in agreed:
            adopted.without_target += is_empty(old)
            continue
        new = _as_target(agreed[subject.key], subject)
        if is_empty(old):
            adopted.filled += 1
        elif (before := _as_offered(old, subject, offered)) == new:
            adopted.confirmed += 1
            continue
        else:
            adopted.replaced.append((subject.key, before, new))
        if by_text and subject.item.choices:
            new = subject.item.choices[LETTERS.index(new)]
        # Only this line is written again, so the rest of the file stays as its author left it.
        fields: Any = parse_json(lines[row.line - 1].lstrip("\ufeff"), path.name, row.line)
        lines[row.line - 1] = json.dumps(fields | {column: new}, ensure_ascii=False)
    if adopted.filled or adopted.replaced:
        write_whole(path, ["\n".join(lines).encode(errors="backslashreplace").decode()])
    return adopted


def _as_target(label: str, subject: Subject) -> str:
    if not subject.item.choices:
        return label
    if letter := _letter(label, subject):
        return letter
    raise InputError(
        f'{subject.item.place}: the label "{label}" is not one of this item\'s choices, so it '
        "cannot be its target. No target was changed; the labels are stored. Leave out --adopt."
    )


def _as_offered(target: object, subject: Subject, offered: Collection[str]) -> str:
    """Labels that rate an item, such as "clear", must not take the place of its answer."""
    text = to_text(target)
    if found := _letter(text, subject) if subject.item.choices else spelt(text, [*offered]):
        return found
    raise InputError(
        f'{subject.item.place}: {name_of(subject.key)} has the target "{text:.60}", which raters '
        "could not have given. No target was changed; the labels are stored. Leave out --adopt, "
        "or empty that target."
    )


def _letter(text: str, subject: Subject) -> str | None:
    choices = dict(zip(LETTERS, subject.item.choices, strict=False))
    by_text = (letter for letter, choice in choices.items() if folded(choice) == folded(text))
    return spelt(text, [*choices]) or next(by_text, None)
