"""`dataset sample` and `dataset label`: a blind sample, as sheets or at the terminal."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.record import Options, Record, file_sha256
from evalsure.core.wording import counted
from evalsure.curation.labelling.collect import check_kind, stored_labels
from evalsure.curation.labelling.samples import (
    Drawing,
    Drawn,
    Entry,
    Labellable,
    Name,
    Register,
    Sample,
    Subject,
    Whereabouts,
    draw,
    open_for_labelling,
    read_register,
    spelt,
)
from evalsure.curation.labelling.sheets import Sheet, as_csv, as_xlsx, overflows
from evalsure.datasets.labels import Key, Kind, append_labels, file_stem
from evalsure.files.outputs import write_whole
from evalsure.files.rows import name_key
from evalsure.files.text import MIB, text_file
from evalsure.reports.blocks import Block, Facts, Heading, Paragraph
from evalsure.reports.results import Result

_GUIDE = "guidelines.txt"

_HELP = 'Type a label, with " // a note" if you like, or /skip, /undo or /quit.'


class _Sheets(Record):
    rater: tuple[Name, ...] = ()
    format: Literal["xlsx", "csv"] = "xlsx"
    sheets: Path | None = None
    guidelines: Path | None = None


def draw_sample(source: str | Path, **options: Any) -> "SampleSheets":
    """Draw a blind sample of a benchmark's folder, a table or a run, and write the raters' sheets.

    `options` are the flags of `evalsure dataset sample`.
    """
    given = Options("dataset sample", options, Drawing, _Sheets, Whereabouts)
    wanted, drawing = given.pick(_Sheets), given.pick(Drawing)
    opened = open_for_labelling(source, given.pick(Whereabouts), by_verdict=drawing.by_verdict)
    folder = wanted.sheets or opened.sheets
    paths = _paths(wanted, folder)
    guidelines = read_guidelines(opened, wanted.guidelines)
    drawn, register = draw(opened, drawing), read_register(opened)
    guidelines = f"{drawn.sample.meaning}\n{guidelines}".strip()
    labels = max(map(drawn.sample.allowed, drawn.subjects), key=len)
    texts = {subject.key: subject.texts(drawing.show) for subject in drawn.subjects}
    instructions = _instructions(labels, guidelines)

    files = {folder / _GUIDE: instructions.encode()} if wanted.format == "csv" else {}
    for rater, path in paths.items():
        rows = {code: texts[entry.key] for code, entry in drawn.sample.rows(rater).items()}
        files[path] = (as_csv if wanted.format == "csv" else as_xlsx)(
            Sheet(rows, labels, instructions)
        )
    for path in files:
        _check_holds_no_work(path, register)
    # The key comes first: a sheet without one could never be read back.
    hashes = [hashlib.sha256(content).hexdigest() for content in files.values()]
    register.adding(drawn.sample, wanted.rater, hashes).save(opened)
    for path, content in files.items():
        write_whole(path, content)

    long = sum(any(map(overflows, each.values())) for each in texts.values())
    notices = [*drawn.notices, *_caveats(opened, drawn, guidelines, long)]
    return SampleSheets(opened, drawn, labels, paths, notices)


def read_guidelines(source: Labellable, file: Path | None) -> str:
    return text_file(file).read(MIB).strip() if file else source.guidelines


def _paths(wanted: _Sheets, folder: Path) -> dict[str, Path]:
    if not wanted.rater:
        raise InputError("Name each rater, as in --rater ann --rater ben.")
    stems = [file_stem(rater).casefold() for rater in wanted.rater]
    for rater, stem in zip(wanted.rater, stems, strict=True):
        if not stem or stems.count(stem) > 1:
            raise InputError(
                f'The rater "{rater}" would have no sheet of their own. Give each a different '
                "name, with letters or digits."
            )
    return {rater: folder / f"{file_stem(rater)}.{wanted.format}" for rater in wanted.rater}


def _check_holds_no_work(path: Path, register: Register) -> None:
    """Work may be a comment or a colour, so only a file that is exactly as written is blank."""
    if path.exists() and not (path.is_file() and file_sha256(path) in register.blank_sheets):
        raise InputError(
            f"{path} may hold someone's work, so no sheet was written. Move it, or choose another "
            "folder with --sheets."
        )


def _instructions(labels: Sequence[str], guidelines: str) -> str:
    steps = (
        "How to label",
        f'In the column "label" of each row, give one of: {", ".join(labels)}.',
        'Work alone. Leave a row blank if you cannot tell, and say why under "note".',
        'You may sort whole rows and add columns. Leave the column "code" as it is.',
        "A text that fills its row may go on: open the cell to read all of it.",
    )
    return "\n".join([*steps, *(("", "Guidelines", guidelines) if guidelines else ())]) + "\n"


def _caveats(source: Labellable, drawn: Drawn, guidelines: str, long: int) -> Iterator[Notice]:
    if not guidelines:
        where = " Write them in the card, or give" if source.is_benchmark else " Give"
        message = f"The raters have no guidelines.{where} --guidelines FILE."
        yield Notice(code="no_guidelines", message=message)
    if long:
        message = (
            f"In {counted(long, 'row')}, a text is longer than a spreadsheet shows at once. "
            "Nothing is cut: raters must open the cell, or use `evalsure dataset label`."
        )
        yield Notice(code="long_texts", message=message)
    if drawn.sample.show:
        message = f"The sample is not blind to: {', '.join(drawn.sample.show)}."
        yield Notice(code="columns_shown", message=message)


class SampleSheets(Result):
    """Made by `draw_sample`. `sheets` holds each rater's file."""

    _title = "Sample for labelling"

    def __init__(
        self,
        source: Labellable,
        drawn: Drawn,
        labels: Sequence[str],
        sheets: dict[str, Path],
        notices: Sequence[Notice],
    ) -> None:
        self.sheets = sheets
        self._source, self._drawn, self._labels, self._notices = source, drawn, labels, notices

    def to_dict(self) -> dict[str, Any]:
        return {
            "source": str(self._source.path),
            "size": len(self._drawn.subjects),
            "population": self._drawn.population,
            "seed": self._drawn.sample.seed,
            "labels": list(self._labels),
            "sheets": {rater: str(path) for rater, path in self.sheets.items()},
            "warnings": self._warnings(),
        }

    def _rows(self) -> list[dict[str, Any]]:
        return [{"rater": rater, "sheet": str(path)} for rater, path in self.sheets.items()]

    def _columns(self) -> tuple[list[str], list[str]]:
        """Those that raters see, and those that they could be shown."""
        subjects, show = self._drawn.subjects, self._drawn.sample.show
        shown = dict.fromkeys(name for each in subjects for name in each.texts(show))
        taken = {*map(name_key, (*shown, *show))}
        others = dict.fromkeys(name for each in subjects for name in each.showable())
        return [*shown], [name for name in others if name_key(name) not in taken]

    def _blocks(self) -> Iterator[Block]:
        drawn, nouns = self._drawn, ("reply", "replies") if self._source.is_run else ("item",)
        size = f"{len(drawn.subjects):,} of {counted(drawn.population, *nouns)}"
        way = "within the scorer's verdicts" if drawn.sample.draw else f"seed {drawn.sample.seed}"
        yield Heading(f"{self._title}: {size}, {way}")
        yield Paragraph(f"Labels: {', '.join(self._labels)}")
        shown, hidden = self._columns()
        others = f" Hidden, unless named with --show: {', '.join(hidden):.200}." if hidden else ""
        yield Paragraph(f"Raters see: {', '.join(shown)}.{others}")
        yield Facts([(rater, str(path)) for rater, path in self.sheets.items()])
        yield from (Paragraph(notice.message, "warning") for notice in self._notices)
        yield Paragraph(
            "Give each rater only their own sheet, and read them back with "
            f"`evalsure dataset collect`. That needs {self._source.samples}, so keep it.",
            "note",
        )


class _Rater(Record):
    rater: Name
    labelled_by: Kind | None = None
    guidelines: Path | None = None


@dataclass(frozen=True)
class Terminal:
    show: Callable[[Iterable[Block]], None]
    ask: Callable[[str], str | None]  # None once the input has ended
    typed: bool  # the answers come from a keyboard, not a pipe


def label_sample(source: Path, terminal: Terminal, **options: Any) -> None:
    given = Options("dataset label", options, _Rater, Drawing, Whereabouts)
    who = given.pick(_Rater)
    if not (who.labelled_by or terminal.typed):
        raise InputError(
            "The labels are piped in. Say who gave them: --labelled-by person or model."
        )
    kind = who.labelled_by or "person"
    opened = open_for_labelling(source, given.pick(Whereabouts))
    stored = stored_labels(opened.labels)
    check_kind(stored, who.rater, kind, opened.labels)
    guidelines = read_guidelines(opened, who.guidelines)
    sample = _sample(opened, given, terminal)
    guidelines = f"{sample.meaning}\n{guidelines}".strip()
    subjects = sample.unchanged(opened)
    entries = [entry for entry in sample.rows(who.rater).values() if entry.key in subjects]
    own = {(label.key, label.item_hash): label for label in stored if label.rater == who.rater}
    age = {key: n for n, key in enumerate(own)}
    done = [entry for entry in entries if (entry.key, entry.item_hash) in own]
    done.sort(key=lambda entry: age[entry.key, entry.item_hash])
    waiting = deque(entry for entry in entries if (entry.key, entry.item_hash) not in own)

    terminal.show(_opening(who.rater, kind, guidelines, len(sample.entries) - len(entries)))
    sitting = _Sitting(opened.labels, who.rater, kind, sample, subjects, waiting, done)
    sitting.work(terminal)
    left = len(entries) - len(done)
    then = "Run this again for the rest." if left else "Next: `evalsure dataset collect`."
    summary = f"{len(done):,} of {len(entries):,} labelled, in {opened.labels}. {then}"
    terminal.show([Paragraph(""), Paragraph(summary)])


def _sample(source: Labellable, given: Options, terminal: Terminal) -> Sample:
    """The latest, unless the flags describe one."""
    register = read_register(source)
    if register.samples and not given.any_of(Drawing):
        return register.samples[-1]
    drawn = draw(source, given.pick(Drawing))
    register.adding(drawn.sample, ()).save(source)
    terminal.show(Paragraph(notice.message, "warning") for notice in drawn.notices)
    return drawn.sample


def _opening(rater: str, kind: Kind, guidelines: str, changed: int) -> Iterator[Block]:
    if guidelines:
        yield Heading("Guidelines")
        yield Paragraph(guidelines)
    yield Heading(f"Labels of {rater}, recorded as given by a {kind}")
    yield Paragraph(_HELP, "note")
    if changed:
        message = f"Left out: {counted(changed, 'text')} changed or gone since the sample."
        yield Paragraph(message, "warning")


@dataclass
class _Sitting:
    file: Path
    rater: str
    labelled_by: Kind
    sample: Sample
    subjects: dict[Key, Subject]
    waiting: deque[Entry]
    done: list[Entry]  # the latest last, those of earlier sittings included

    def work(self, terminal: Terminal) -> None:
        steps = [
            (entry, True) for entry in self.done
        ]  # what /undo goes back over: was it labelled?
        # After the last item, a person gets one more line, in which to undo it.
        while self.waiting or (terminal.typed and steps):
            label, note = self._answer(terminal)
            if label == "/quit":
                return
            if label != "/undo":
                entry = self.waiting.popleft()
                steps.append((entry, label != "/skip"))
                if label != "/skip":
                    self._save(entry, label, note)
                    self.done.append(entry)
            elif steps:
                entry, labelled = steps.pop()
                self.waiting.appendleft(entry)
                if labelled:
                    self._save(self.done.pop(), "")

    def _save(self, entry: Entry, label: str, note: str = "") -> None:
        append_labels(self.file, [entry.labelled(self.rater, self.labelled_by, label, note)])

    def _answer(self, terminal: Terminal) -> tuple[str, str]:
        """A label or a command, and a note."""
        if not self.waiting:
            last = terminal.ask("\nThat was the last. Press Enter to end, or type /undo: ") or ""
            return "/undo" if last.strip().lower() == "/undo" else "/quit", ""
        subject, total = self.subjects[self.waiting[0].key], len(self.subjects)
        allowed = self.sample.allowed(subject)
        heading = Heading(f"{total - len(self.waiting) + 1:,} of {total:,}")
        terminal.show([heading, Facts([*subject.texts(self.sample.show).items()])])
        while (line := terminal.ask(f"{' | '.join(allowed)}: ")) is not None:
            written, _, note = (part.strip() for part in line.partition(" //"))
            if (command := written.lower() or "/skip") in ("/skip", "/undo", "/quit"):
                return command, ""
            if label := spelt(written, allowed) or (terminal.typed and _begun(written, allowed)):
                return label, note
            fault = f'"{written:.60}" is not a label. Use one of: {", ".join(allowed)}.'
            if not terminal.typed:  # asking again would pair each later line with the wrong item
                raise InputError(f"{heading.text}: {fault} The labels before it are saved.")
            terminal.show([Paragraph(f"{fault} {_HELP}", "warning")])
        return "/quit", ""


def _begun(written: str, allowed: Sequence[str]) -> str | None:
    """The only label that starts with these letters."""
    found = [label for label in allowed if label.casefold().startswith(written.casefold())]
    return found[0] if len(found) == 1 and written.isalpha() else None
