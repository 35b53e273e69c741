"""Writing a file whole or not at all, and replacing only evalsure's own outputs."""

import csv
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.record import digest
from evalsure.core.registry import OUTPUTS
from evalsure.core.trial import Trial

EXPORT = "an export"
_MARKDOWN = "a report in Markdown"
_MOST_READ = 1 << 26
_SEAL = re.compile(r"^<!-- evalsure (\w+) -->", re.MULTILINE)
# The columns that one command writes in some of its results, and not in others.
_SOMETIMES = {
    *("failure_upper_bound", "failures", "acceptable", "verdict", "margin", "test_uses"),
    *("premise_codes", "premises", "judge_warnings"),
}


def sealed(markdown: str) -> str:
    """With a closing comment that shows whether anyone has since written in the file."""
    return f"{markdown}\n<!-- evalsure {_checksum(markdown)} -->\n"


def check_output(path: Path, kind: str | None = None, inputs: Iterable[Path] = ()) -> None:
    """Refuse a file that holds anything but an earlier output, of `kind` if that is given."""
    if not path.is_file():
        return
    if any(each.is_file() and path.samefile(each) for each in inputs):
        raise InputError(f"{path} is this command's input, and would be lost. Choose another name.")
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_MOST_READ)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Choose another name.") from None
    found = _kind_of(text)
    if text.strip() and (found is None or kind not in (None, found)):
        holds = f"is {found}, not {kind}" if found else "is not as evalsure wrote it"
        raise InputError(
            f"{path} exists and {holds}, so it is kept. Choose another name, or delete it first."
        )


def write_output(path: Path, text: str) -> None:
    check_output(path, _kind_of(text.replace("\r\n", "\n")))
    if path.suffix.lower() == ".csv" and path.is_file():
        with path.open(encoding="utf-8", errors="replace") as file:
            lost = _columns(file.readline()) - _columns(text) - _SOMETIMES
        if lost:
            raise InputError(
                f'{path} has a column "{min(lost):.60}" that would be lost, so it is kept. Choose '
                "another name, or delete it first."
            )
    write_whole(path, [text])


def _columns(table: str) -> set[str]:
    return {*next(csv.reader(table.splitlines()[:1]), ())}


def _kind_of(text: str) -> str | None:
    if text.startswith('{"system": '):
        lines = text.split("\n")
        return EXPORT if all(map(_is_trial, filter(None, lines[:-1] or lines))) else None
    if text.startswith('{\n  "'):
        keys = set(re.findall(r'\n  "(\w+)": ', text))
        found = (kind for kind, sets in OUTPUTS["json"].items() if any(map(keys.issuperset, sets)))
        return next(found, None) if "warnings" in keys else None
    if seal := _SEAL.search(text):
        return _MARKDOWN if seal[1] == _checksum(text.replace(seal[0], "")) else None
    found = (kind for kind, starts in OUTPUTS["text"].items() if re.match("|".join(starts), text))
    return next(found, None)


def _checksum(markdown: str) -> str:
    return digest(markdown.split())[:12]  # editors and git may change the spacing


def _is_trial(line: str) -> bool:
    """A field that evalsure does not write is someone's label."""
    try:
        keys = set(json.loads(line))
    except (ValueError, RecursionError):
        return False
    known = {*Setup.model_fields, *Trial.model_fields, "judge_warnings", "export"}
    return {"task", "measures", "item", "repeat", "calls"} <= keys <= known


def write_whole(path: Path, chunks: Iterable[str] | bytes) -> None:
    """A failure, such as a full disk, leaves any earlier file at `path` as it was."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Renaming over a device or a pipe, such as /dev/stdout, would destroy it.
        direct = path.exists() and not path.is_file()
        try:
            with (path if direct else draft).open("w", encoding="utf-8", newline="") as file:
                if isinstance(chunks, bytes):
                    file.buffer.write(chunks)
                else:
                    file.writelines(chunks)
            if not direct:
                draft.replace(path.resolve())
        finally:
            if draft.exists():
                draft.unlink()
    except OSError as error:
        raise InputError(
            f"{path} could not be written: {error.strerror}. Fix that, or choose another path."
        ) from None
