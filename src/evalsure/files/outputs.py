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
from evalsure.core.trial import Trial

EXPORT = "an export"
_MARKDOWN, _DISAGREEMENTS = "a report in Markdown", "a table of disagreements"
_MOST_READ = 1 << 26
_SEAL = re.compile(r"^<!-- evalsure (\w+) -->", re.MULTILINE)
# Markdown that has no seal is known by its first lines.
_OPENINGS = (
    r"Summary\n\n.* · .*\d trials?\n",
    r"Claims: (supported|refuted|undecided)\n",
    r"(.*\n\n(.*\n\n)?### )?Evidence on .*\n\n.*\n\n- \*\*Trials:",
    r".*\n\n[\d,]+ rows? in [\d,]+ independent unit",
    r".*\n\n- \*\*What it measures:",
    r"Saturation of .*: [\d,]+ systems?, [\d,]+ items?\n",
    r"Overlap of .* with the corpus\n\nLooked for ",
    r"Units (for a half-width|to certify a rate|to detect a difference)[:\n]",
    r"Sheets\n\n\| sheet \| rater \|",
    r"(Explanation:|Edit of|Features of|A sparse autoencoder for) .*\n\n- \*\*",
)
_HEADERS = (
    r"system,task,name,group,.*,confidence,.*max_cluster_size",
    r"name,verdict,primary,decides,",
    r"question,pilot,system,task,",
    r"sheet,rater,labelled,blank,outdated|rater,sheet\n",
    r"fact,value\n(name,.*\ncard\.|folder,)",
    r"system,task,item,view,layer,",
    r"attempt,layer,strength,name,passed,",
    r"(index,frequency|model),.*\bquality_",
)
_STARTS = {
    "a report page": r'\s*<!doctype html>\n(.*\n){1,6}.*"default-src .none.; img-src data:; style',
    "a JUnit file": r'<\?xml .*\n<testsuites .* name="evalsure">',
    _MARKDOWN: rf"###? ({'|'.join(_OPENINGS)})",
    "a table of results": "|".join(_HEADERS),
    _DISAGREEMENTS: r'item(,rater [^,\n]*|,"rater .*?")+(,verdict)?(,judge_warnings|,premises)*\n',
    "a table of saturation": r"id,category,status,systems,.*,question(,judge_warnings)?\n",
    "a table of overlap": r"id,category,status,ngrams,.*,text\n",
}
# The columns that one command writes in some of its results, and not in others.
_SOMETIMES = {
    *("failure_upper_bound", "failures", "acceptable", "verdict", "margin", "test_uses"),
    *("premise_codes", "premises", "judge_warnings"),
}
# JSON has "warnings", and is known by other keys. Later commands read the first two kinds.
_KEYS = {
    "a judge's or raters' agreement": [{"raters", "judge_identity"}, {"labels_file", "sheets"}],
    "a benchmark's saturation": [{"suspects", "saturated"}],
    "a result in JSON": [
        *({"estimates", other} for other in ("statements", "plans", "matches")),
        *({"folder", other} for other in ("items", "splits", "intact")),
        {"lens", "explanations"},
        {"accepted", "attempts"},
        {"autoencoder", "quality"},
        {"population", "sheets"},
        {"card", "canary"},
    ],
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
        found = (kind for kind, sets in _KEYS.items() if any(each <= keys for each in sets))
        return next(found, None) if "warnings" in keys else None
    if seal := _SEAL.search(text):
        return _MARKDOWN if seal[1] == _checksum(text.replace(seal[0], "")) else None
    kind = next((kind for kind, start in _STARTS.items() if re.match(start, text)), None)
    return None if kind == _DISAGREEMENTS and _has_agreement(text) else kind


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


def _has_agreement(table: str) -> bool:
    """People's ratings can have the very header of the disagreements among them."""
    try:
        return any(
            row[2:] and row[1] and len({*row[1:]}) == 1 for row in csv.reader(table.splitlines())
        )
    except csv.Error:
        return True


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
