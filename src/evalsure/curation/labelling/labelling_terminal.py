"""`dataset label`: one rater works through a sample, a line for each answer."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.options import Options
from evalsure.core.record import Record
from evalsure.core.wording import counted
from evalsure.curation.labelling.api import read_guidelines
from evalsure.curation.labelling.labelling_merge import check_kind, stored_labels
from evalsure.curation.labelling.labelling_source import (
    Source,
    Subject,
    Whereabouts,
    open_for_labelling,
)
from evalsure.curation.labelling.samples import (
    Drawing,
    Entry,
    Name,
    Sample,
    draw,
    read_register,
    spelt,
)
from evalsure.datasets.labels import Key, Kind, append_labels
from evalsure.reports.blocks import Block, Facts, Heading, Paragraph

_HELP = 'Type a label, with " // a note" if you like, or /skip, /undo or /quit.'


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


def _sample(source: Source, given: Options, terminal: Terminal) -> Sample:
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
