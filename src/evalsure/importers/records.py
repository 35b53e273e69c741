"""Reading the JSON records of a log, which may be damaged or cut off."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.core.premises import Premise
from evalsure.core.record import describe_invalid
from evalsure.core.sample import FIRST_ITEMS_ONLY
from evalsure.core.secrets import without_secrets
from evalsure.files.documents import parse_json
from evalsure.files.text import text_file

Json = dict[str, Any]
CUT_OFF = "log_cut_off"


class JsonLines:
    """Yields each record with its place. A last line that a kill cut short is set aside."""

    def __init__(self, path: Path) -> None:
        self._file = text_file(path)
        self._file.check_lines()
        self.warnings: list[Notice] = []  # complete once the file has been read

    def __iter__(self) -> Iterator[tuple[str, Json]]:
        name = self._file.path.name
        with self._file.open() as text:
            for line, written in enumerate(text, 1):
                if not (content := written.lstrip("\ufeff").strip()):
                    continue
                try:
                    record = parse_json(content, name, line)
                except InputError:
                    if written.endswith("\n") or not content.startswith("{"):
                        raise
                    self.warnings = [cut_off(f"{name}:{line}")]
                else:
                    yield f"{name}:{line}", record


def cut_off(place: str) -> Notice:
    return Notice(code=CUT_OFF, message=f"{place} is cut off. Only its complete records were read.")


def first_only(cause: str, fix: str, code: str = FIRST_ITEMS_ONLY) -> Premise:
    """A log that holds only a part of its items, which was not drawn at random."""
    return Premise(
        code=code,
        cause=f"{cause} Those that it lacks may be unlike the rest.",
        fix=f"{fix} If the items came in a random order, add --waive order.",
        blocks="both",
        waiver="order",
        if_waived="It takes the items in the log to be a random sample.",
    )


def left_out_of_source(code: str, cause: str, fix: str) -> Premise:
    """A claim on a whole source is not met by the part of it that could be read."""
    return Premise(
        code=code,
        cause=cause,
        fix=f"{fix} Or add --waive missing.",
        blocks="support",
        waiver="missing",
        if_waived="It says nothing of the results that are missing.",
    )


@contextmanager
def written_by(tool: str, place: str) -> Iterator[None]:
    """Turns a record of an unexpected shape into a message."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, ArithmeticError) as error:
        if isinstance(error, ValidationError):
            cause = describe_invalid(error).rstrip(".")
        elif isinstance(error, KeyError):
            cause = f"{error} is missing"
        else:
            cause = str(error)
        raise InputError(
            f"{place}: this is not as {tool} writes it ({cause:.160}). Use the unedited file, or "
            "save its scores as a plain table."
        ) from None


def picked(settings: object, keys: Collection[str]) -> Json:
    """The named settings that are set. Others stay behind, since they can hold keys."""
    found = settings if isinstance(settings, Mapping) else {}
    return {
        key: without_secrets(value) if isinstance(value, str) else value
        for key in keys
        if (value := found.get(key)) not in (None, "", {}, [])
    }


def fingerprint(model: Json, task: Json, settings: Json, software: Json) -> dict[str, Json]:
    """What a log does not state is unknown, which is not the same as equal."""
    return {
        "model": {"weights": "unknown", **model},
        "task": task,
        "settings": {"temperature": "unknown", "seed": "unknown", **settings},
        "software": software,
    }
