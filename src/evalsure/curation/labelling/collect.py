"""`dataset collect`: raters' sheets into the labels file, and how far the raters agree."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evalsure.agreement.api import agree
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.options import Options
from evalsure.core.record import Record
from evalsure.core.wording import counted
from evalsure.curation.labelling.labelling_merge import Merged, merge, stored_labels
from evalsure.curation.labelling.labelling_source import (
    Source,
    Subject,
    Whereabouts,
    name_of,
    open_for_labelling,
)
from evalsure.curation.labelling.labelling_targets import Adopted, adopt
from evalsure.curation.labelling.samples import read_register
from evalsure.curation.labelling.sheets import Returned, read_sheets
from evalsure.datasets.datasets_benchmark import write_rows
from evalsure.datasets.labels import Key, Kind, Label, read_labels
from evalsure.reports.blocks import Block, Heading, Paragraph, Table
from evalsure.reports.results import Result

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
        agreement = _agreement(opened, where, subjects)
    except InputError as error:  # the labels are stored, so the command has not failed
        notices.append(Notice(code="agreement_not_measured", message=str(error)))
    adopted = None
    if wanted.adopt:
        offered = {label for sample in register.samples for label in sample.labels}
        adopted = adopt(opened, current, offered | {label.label for label in current})
        notices += _adoption_notices(adopted)
    return CollectedLabels(_Collected(opened, returned, merged, adopted, notices), agreement)


def _agreement(source: Source, where: Whereabouts, subjects: Mapping[Key, Subject]) -> Result:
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


@dataclass(frozen=True)
class _Collected:
    source: Source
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
