"""Drawing a sample, and its record: the key to the sheets, which raters are not given."""

import heapq
import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from evalsure.analysis.labelled import FAIL, PASS, UNSURE, frame_of
from evalsure.analysis.scored import ScoredEvaluation, read
from evalsure.api.sources import open_source
from evalsure.core.calls import as_text
from evalsure.core.errors import InputError, suggestion
from evalsure.core.evaluation import Evaluation, Notice
from evalsure.core.item import LETTERS, Item
from evalsure.core.judges import Judge
from evalsure.core.record import Record, Text, digest, validated
from evalsure.core.selection import Selection
from evalsure.core.trial import Output, Trial
from evalsure.core.wording import counted
from evalsure.datasets.benchmark import CARD, labelling_guidelines, working_items
from evalsure.datasets.labels import (
    Draw,
    Key,
    Kind,
    Label,
    file_stem,
    labels_beside,
    read_draws,
    read_samples,
    samples_beside,
    sheets_beside,
    shown_hash,
)
from evalsure.files.cells import readings, to_label, to_text
from evalsure.files.outputs import write_whole
from evalsure.files.rows import name_key
from evalsure.importers.logs import read_log
from evalsure.reports.blocks import visible
from evalsure.runs.database import FILE_NAME as RUN_FILE
from evalsure.scorers.checks import JUDGED
from evalsure.scorers.judge import BUILT_IN_RUBRICS, FAITHFULNESS, own_context, rubric_of
from evalsure.stats.stratified import MOST_LABELLED
from evalsure.tasks.declared import items_in

FORMAT = 1
MOST = 100_000
Name = Annotated[Text, Field(min_length=1, max_length=200), BeforeValidator(to_label)]

# No digits and no vowels: a spreadsheet takes a code for neither a number, a date nor a word.
_CODE_LETTERS = str.maketrans("0123456789abcdef", "bcdfghjkmnpqrstv")
_TRUTHS = {"wahr": "true", "vrai": "true", "falsch": "false", "faux": "false"}

_PAIR = ("output_1", "output_2")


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
    by_verdict: bool = False

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.by_verdict and (self.seed or self.label or self.size > MOST_LABELLED):
            raise ValueError(
                "With --by-verdict the replies decide the draw, so that no one can try seeds, and "
                "the labels are pass, fail and unsure. Leave out --seed and --label, and give a "
                f"--size of at most {MOST_LABELLED:,}"
            )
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


@dataclass(frozen=True)
class Subject:
    """An item, or a reply to one."""

    item: Item
    reply: str | None = None
    repeat: int | None = None
    judged: tuple[str, ...] = ()  # the keys of its metadata that hold the texts to rate
    grounds: Mapping[str, str] = field(default_factory=dict)  # what its checks' judge was shown

    @property
    def key(self) -> Key:
        return to_label(self.item.id), to_label(self.item.variant) or None, self.repeat

    @property
    def item_hash(self) -> str:
        return shown_hash(self.item, self.reply)

    def texts(self, show: Sequence[str] = ()) -> dict[str, str]:
        """All that a rater sees, by heading."""
        item = self.item
        # A judged item's input is its question, and then the outputs again.
        texts = {"input": as_text(item.input[:1] if self.judged else item.input)}
        if item.choices:
            texts["choices"] = "\n".join(map("{}. {}".format, LETTERS, item.choices))
        texts |= {name: to_text(item.metadata[name]) for name in self.judged}
        texts |= self.grounds
        if self.reply is not None:
            texts["reply"] = self.reply
        return texts | {f"{name} (given)": self._given(name) for name in show}

    def texts_hash(self, show: Sequence[str]) -> str:
        return digest(self.texts(show))

    def showable(self) -> dict[str, str]:
        target = {"target": " | ".join(self.item.targets)} if self.item.targets else {}
        return {name: to_text(cell) for name, cell in self.item.metadata.items()} | target

    def _given(self, name: str) -> str:
        found = (text for key, text in self.showable().items() if name_key(key) == name_key(name))
        return next(found, "")


@dataclass(frozen=True)
class Labellable:
    path: Path
    labels: Path
    # None stands for a trial with no reply to read.
    subjects: Callable[[], Iterator[Subject | None]]
    is_run: bool = False
    is_benchmark: bool = False
    scored: Callable[[], ScoredEvaluation] | None = None  # of a run

    @property
    def guidelines(self) -> str:
        return labelling_guidelines(self.path) if self.is_benchmark else ""

    @property
    def samples(self) -> Path:
        return samples_beside(self.labels)

    @property
    def sheets(self) -> Path:
        return sheets_beside(self.labels)

    def find(self, keys: set[Key]) -> dict[Key, Subject]:
        return {each.key: each for each in self.subjects() if each and each.key in keys}

    def check_showable(self, subjects: Sequence[Subject], show: Sequence[str]) -> None:
        known = {name_key(name): name for each in subjects for name in each.showable()}
        for name in show:
            if name_key(name) not in known:
                hint = suggestion(name, known.values()) if known else "Remove --show."
                raise InputError(f'{self.path}: there is no column "{name}" to show. {hint}')


class Sample(Record):
    seed: int
    labels: tuple[str, ...]  # empty: the letters of each item's choices
    show: tuple[str, ...]
    entries: tuple[Entry, ...]
    raters: tuple[str, ...] = ()
    draw: Draw | None = None  # if it was drawn within the scorer's verdicts
    meaning: str = ""  # of its labels

    @property
    def id(self) -> str:
        drawn = [self.draw] if self.draw else []  # the sheets of older samples keep their codes
        return digest(self.seed, self.labels, self.show, self.entries, *drawn)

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

    def unchanged(self, source: Labellable) -> dict[Key, Subject]:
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

    def save(self, source: Labellable) -> None:
        write_whole(source.samples, [json.dumps({"format": FORMAT, **self.identity()}), "\n"])


def read_register(source: Labellable) -> Register:
    return validated(Register, read_samples(source.labels), source.samples.name)


@dataclass(frozen=True)
class Drawn:
    sample: Sample
    subjects: list[Subject]
    population: int
    notices: list[Notice]


def draw(source: Labellable, drawing: Drawing) -> Drawn:
    """Each subject's chance is equal, and a larger size with the same seed only adds to it."""
    if drawing.by_verdict:
        return _within_verdicts(source, drawing)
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


def _within_verdicts(source: Labellable, drawing: Drawing) -> Drawn:
    scored = source.scored and source.scored()
    if not scored or not scored.evaluation.finished:
        raise InputError(f"{source.path}: --by-verdict needs results. Name a finished run.")
    frame, measure = frame_of(scored), scored.setup.measures[0]
    keys = {key for stratum in frame.sample(drawing.size) for key, _ in stratum}
    if not (subjects := [*source.find(keys).values()]):
        raise InputError(
            f"{source.path} has no scored reply to read. Name a run with written replies, or a "
            'table with a column "output".'
        )
    if name_key(measure.name) in map(name_key, drawing.show):
        raise InputError(f"--show {measure.name} would give the verdicts away. Leave it out.")
    judge, show = scored.setup.judge, drawing.show
    meaning = f'Give "{FAIL}" to a reply that is a failure on {measure.name}, or else "{PASS}".'
    checks = judge.identities.keys() & JUDGED if judge else set()
    if checks and (measure.all_checks or measure.name in checks):
        meaning = f'Give "{PASS}" to a reply that meets the rubric beside it, or else "{FAIL}".'
        if measure.all_checks and judge and judge.procedure and len(checks) < len(judge.identities):
            meaning += f"\nWhere it applies, so must this: {judge.procedure.rubric}"
            show = (*show, "target") if judge.procedure.kind == "reference" else show
    elif judge and judge.procedure and measure.name in judge.measures:
        if measure.higher_is_better and measure.name not in judge.inverted:
            meaning = f'Give "{PASS}" to a reply that meets this rubric, or else "{FAIL}".'
        meaning += f"\nRubric: {judge.procedure.rubric}"
        if judge.procedure.kind == "reference" or measure.only_target:
            show = tuple(dict.fromkeys((*show, "target")))
    source.check_showable(subjects, show)
    sample = Sample(
        seed=0,
        labels=(PASS, FAIL, UNSURE),
        meaning=meaning,
        show=show,
        entries=tuple(_entry(subject, show) for subject in subjects),
        draw=_numbered(
            source, Draw(measure=measure.name, frame=frame.hash, size=len(keys), number=1)
        ),
    )
    notices = []
    if sample.draw and sample.draw.number > 1:
        message = (
            f"This is sample {sample.draw.number} of these replies. Drawing until a claim passes "
            "would void its bound, so each later sample has wider bounds."
        )
        notices.append(Notice(code="drawn_again", message=message))
    return Drawn(sample, subjects, len(frame.flagged) + len(frame.passed), notices)


def _numbered(source: Labellable, new: Draw) -> Draw:
    """An earlier sample counts while its replies stand, even if the judge or the size changed."""
    number = 0
    for sample in read_register(source).samples:
        if (old := sample.draw) and (old.frame, old.size) == (new.frame, new.size):
            return old
        if old and old.measure == new.measure and len(sample.unchanged(source)) == old.size:
            number = max(number, old.number)
    return new.model_copy(update={"number": number + 1})


def _entry(subject: Subject, show: Sequence[str]) -> Entry:
    item, variant, repeat = subject.key
    hashes = {"item_hash": subject.item_hash, "texts_hash": subject.texts_hash(show)}
    return Entry(item=item, variant=variant, repeat=repeat, **hashes)


def _usual_labels(source: Labellable, subjects: Sequence[Subject]) -> tuple[str, ...]:
    if source.is_run:
        return ("1", "2", "tie") if "output_2" in subjects[0].judged else ("pass", "fail")
    if all(len(subject.item.choices) > 1 for subject in subjects):
        return ()
    raise InputError(
        f"{source.path}: say which labels a rater may give, as in --label yes --label no."
    )


class Whereabouts(Record):
    labels: Path | None = None
    system: str | None = None
    task: str | None = None
    score: str | None = None
    failure: str | None = None
    item: str | None = None


def name_of(key: Key) -> str:
    item, variant, repeat = key
    parts = (f"item {item}", variant, f"sample {repeat + 1}" if repeat else None)
    return ", ".join(filter(None, parts))


def open_for_labelling(
    source: str | Path, where: Whereabouts, *, by_verdict: bool = False
) -> Labellable:
    path = Path(source)
    path = path.parent if path.name == RUN_FILE else path
    is_benchmark = (path / CARD).is_file()
    beside = labels_beside(path)
    if not is_benchmark and (not path.is_file() or read_log(path)):
        return _replies(path, where)
    # A table holds items, unless its verdicts are named or have been sampled.
    picked = where.score or where.failure or where.item or (where.system and where.task)
    if not is_benchmark and (by_verdict or picked or read_draws(where.labels or beside)):
        return _replies(path, where)
    if picked or where.system or where.task:
        raise InputError(
            f"{path} holds items, and --system and --task pick from a run. For a table of "
            "results, name its verdicts with --score or --failure."
        )
    items = items_in(working_items(path) if is_benchmark else path)
    return Labellable(
        path, where.labels or beside, lambda: map(Subject, items()), is_benchmark=is_benchmark
    )


def _replies(path: Path, where: Whereabouts) -> Labellable:
    if path.is_dir() and not any(path.iterdir()):
        raise InputError(f"{path} is empty. Name a benchmark's folder, a table of items or a run.")
    selection = validated(Selection, where.model_dump(exclude={"labels"}), str(path))
    evaluation, beside = _only(open_source(path, selection), path), labels_beside(path)
    whole = selection.model_copy(update={"system": None, "task": None})
    if (where.system or where.task) and len(open_source(path, whole)) > 1:
        beside = labels_beside(path, file_stem(".".join(evaluation.setup.name)))
    judging = evaluation.setup.task == "judging" and evaluation.setup.judge is not None
    judge, first = evaluation.setup.judge, evaluation.setup.measures[0]
    if judge and first.only_with:  # a rater is asked about this rubric alone
        judge = judge.model_copy(update={"measure": first.name, "other_measures": ()})
    return Labellable(
        path,
        where.labels or beside,
        lambda: (_subject(trial, judging, judge) for trial in evaluation.trials()),
        is_run=True,
        scored=lambda: read(evaluation, selection),
    )


def _only(evaluations: Sequence[Evaluation], path: Path) -> Evaluation:
    for kind in ("system", "task"):
        names = dict.fromkeys(getattr(each.setup, kind) for each in evaluations)
        if len(names) > 1:
            raise InputError(
                f"{path} holds several {kind}s. Pick one with --{kind}. {suggestion('', names)}"
            )
    return evaluations[0]


def _subject(trial: Trial, judging: bool, judge: Judge | None) -> Subject | None:
    item, output = trial.item, trial.output
    if trial.status != "done" or output is None:
        return None
    if judging:
        judged = _PAIR if "swapped" in output.state else ("output",)
        # A judge's reply would give its verdict away: the rater sees what the judge saw.
        return Subject(item, judged=judged)
    if output.logprobs and not output.text:
        return None
    return Subject(item, output.text, trial.repeat, grounds=_grounds(item, output, judge))


def _grounds(item: Item, output: Output, judge: Judge | None) -> dict[str, str]:
    """The rubrics of the measures in question, and the rest of what they are judged on."""
    if not (judge and judge.procedure):
        return {}
    names = [each.name for each in item.checks if each.name in judge.measures]
    rubrics = [BUILT_IN_RUBRICS.get(name) or rubric_of(item) for name in dict.fromkeys(names)]
    grounds = {"rubric": "\n\n".join(rubrics) or "(none)"} if judge.identities else {}
    if judge.procedure.kind == "context" or FAITHFULNESS in judge.measures:
        passages = own_context(item) if output.context is None else output.context
        grounds["context"] = "\n\n".join(passages or ())
    if output.history:
        grounds["input"] = as_text(output.history)
    return grounds
