"""Drawing a sample, and its record: the key to the sheets, which raters are not given."""

import heapq
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.hashing import digest
from evalsure.core.item import LETTERS
from evalsure.core.record import Record, Text, validated
from evalsure.core.wording import counted
from evalsure.curation.labelling.labelling_source import Source, Subject, name_of
from evalsure.datasets.labels import Key, Kind, Label
from evalsure.files.cells import readings, to_label
from evalsure.files.documents import parse_json
from evalsure.files.files import write_whole
from evalsure.files.text import text_file
from evalsure.reports.visible import visible

FORMAT = 1
MOST = 100_000
Name = Annotated[Text, Field(min_length=1, max_length=200), BeforeValidator(to_label)]

# No digits and no vowels: a spreadsheet takes a code for neither a number, a date nor a word.
_CODE_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrstv")
_TRUTHS = {"wahr": "true", "vrai": "true", "falsch": "false", "faux": "false"}


def folded(label: str) -> str:
    """Equal for the spellings that people and spreadsheets give one label: " Yes", 1.0, 1,00."""
    text = " ".join(unicodedata.normalize("NFKC", label).replace("\u200b", "").split())
    text = text.removeprefix("'").casefold()
    if len(numbers := set(readings(text).values())) == 1:
        return re.sub(r"(\.\d*?)0+$", r"\1", numbers.pop()).removesuffix(".")
    return text


class Drawing(Record):
    size: int = Field(default=100, ge=1, le=MOST)
    seed: int = 0
    label: tuple[Name, ...] = Field(default=(), max_length=1000)
    show: tuple[Name, ...] = ()

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(self.label) == 1:
            raise ValueError("Raters need at least two labels. Give --label once for each")
        first: dict[str, str] = {}
        for label in self.label:
            if visible(label) != label or "\n" in label or label.startswith(("=", "/")):
                raise ValueError(f"The label {label!r} could not be typed. Use plain words")
            if folded(label) in first:
                raise ValueError(
                    f'The labels "{first[folded(label)]}" and "{label}" could not be told apart '
                    "in a sheet. Rename one"
                )
            first[folded(label)] = label
        return self


class Entry(Record):
    item: str
    variant: str | None = None
    repeat: int | None = None
    item_hash: str
    texts_hash: str  # also covers the columns that were asked for with --show

    @property
    def key(self) -> Key:
        return self.item, self.variant, self.repeat

    def labelled(self, rater: str, kind: Kind, label: str, note: str = "") -> Label:
        about = self.model_dump(exclude={"texts_hash"})
        return Label(**about, rater=rater, labelled_by=kind, label=label, note=note)


class Sample(Record):
    seed: int
    labels: tuple[str, ...]  # empty: the letters of each item's choices
    show: tuple[str, ...]
    entries: tuple[Entry, ...]
    raters: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return digest(self.seed, self.labels, self.show, self.entries)

    def rows(self, rater: str) -> dict[str, Entry]:
        """By code, in this rater's own order. A code tells nothing of its item."""
        sample = self.id
        codes = {
            digest(sample, rater, entry.key)[:12].translate(_CODE_LETTERS): entry
            for entry in self.entries
        }
        return dict(sorted(codes.items()))

    def allowed(self, subject: Subject) -> tuple[str, ...]:
        return self.labels or tuple(LETTERS[: len(subject.item.choices)])

    def unchanged(self, source: Source) -> dict[Key, Subject]:
        """Those of its subjects that still read as they did when it was drawn."""
        hashes = {entry.key: entry.texts_hash for entry in self.entries}
        found = source.find({*hashes}).items()
        return {key: each for key, each in found if each.texts_hash(self.show) == hashes[key]}


def spelt(written: str, allowed: Sequence[str]) -> str | None:
    """The allowed label that `written` is, if any."""
    by_fold = {folded(label): label for label in allowed}
    return by_fold.get(key := folded(written)) or by_fold.get(_TRUTHS.get(key, key))


class Register(Record):
    """Every sample of a source, the latest last, so that any sheet handed out can come back."""

    samples: tuple[Sample, ...] = ()
    blank_sheets: tuple[str, ...] = ()  # the SHA-256 of each as it was written

    def adding(self, sample: Sample, raters: Sequence[str], sheets: Sequence[str] = ()) -> Self:
        same = [each for each in self.samples if each.id == sample.id]
        named = dict.fromkeys([*(name for each in same for name in each.raters), *raters])
        latest = sample.model_copy(update={"raters": tuple(named)})
        return type(self)(
            samples=(*(each for each in self.samples if each not in same), latest),
            blank_sheets=tuple(dict.fromkeys([*self.blank_sheets, *sheets])),
        )

    def save(self, source: Source) -> None:
        write_whole(source.samples, [json.dumps({"format": FORMAT, **self.identity()}), "\n"])


def read_register(source: Source) -> Register:
    path = source.samples
    if not path.exists():
        return Register()
    found = parse_json(text_file(path).read(), path.name)
    if not isinstance(found, dict) or found.pop("format", None) != FORMAT:
        raise InputError(
            f"{path}: this is not a record of samples in format {FORMAT}. If a later release "
            "wrote it, upgrade evalsure."
        )
    return validated(Register, found, path.name)


@dataclass(frozen=True)
class Drawn:
    sample: Sample
    subjects: list[Subject]
    population: int
    notices: list[Notice]


def draw(source: Source, drawing: Drawing) -> Drawn:
    """Each subject's chance is equal, and a larger size with the same seed only adds to it."""
    seen: dict[Key, str] = {}
    unanswered = 0

    def distinct() -> Iterator[Subject]:
        nonlocal unanswered
        for subject in source.subjects():
            if subject is None:
                unanswered += 1
            elif subject.key not in seen:
                seen[subject.key] = subject.item_hash
                yield subject
            elif seen[subject.key] != subject.item_hash:
                raise InputError(
                    f"{subject.item.place}: {name_of(subject.key)} occurs twice with different "
                    "text, so a label could mean either. Give each its own id or variant."
                )

    subjects = heapq.nsmallest(drawing.size, distinct(), lambda s: digest(drawing.seed, s.key))
    if not subjects:
        raise InputError(
            f"{source.path} has no reply to read: its trials failed, have not run, or were scored "
            "by likelihood. Label a run with written replies, or the items themselves."
        )
    source.check_showable(subjects, drawing.show)
    sample = Sample(
        seed=drawing.seed,
        labels=drawing.label or _usual_labels(source, subjects),
        show=drawing.show,
        entries=tuple(_entry(subject, drawing.show) for subject in subjects),
    )
    notices = []
    if unanswered:
        message = f"{counted(unanswered, 'trial')} had no reply to read, and could not be drawn."
        notices.append(Notice(code="trials_without_reply", message=message))
    return Drawn(sample, subjects, len(seen), notices)


def _entry(subject: Subject, show: Sequence[str]) -> Entry:
    item, variant, repeat = subject.key
    hashes = {"item_hash": subject.item_hash, "texts_hash": subject.texts_hash(show)}
    return Entry(item=item, variant=variant, repeat=repeat, **hashes)


def _usual_labels(source: Source, subjects: Sequence[Subject]) -> tuple[str, ...]:
    if source.is_run:
        return ("1", "2", "tie") if "output_2" in subjects[0].judged else ("pass", "fail")
    if all(len(subject.item.choices) > 1 for subject in subjects):
        return ()
    raise InputError(
        f"{source.path}: say which labels a rater may give, as in --label yes --label no."
    )
