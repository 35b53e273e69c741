"""What an operation returns: figures for a program, and documents for a reader."""

import csv
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from evalsure.analysis.review import ReviewLine
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Notice
from evalsure.files.outputs import sealed, write_output
from evalsure.reports import terminal
from evalsure.reports.blocks import Block, visible
from evalsure.reports.markdown import to_markdown
from evalsure.reports.summary import problem_blocks

FORMATS = (".html", ".md", ".json", ".csv")


def check_format(path: Path, formats: tuple[str, ...] = FORMATS) -> None:
    if path.suffix.lower() not in formats:
        raise InputError(f"{path}: unknown format. End the name with one of {', '.join(formats)}.")


class Result(ABC):
    _title: str
    _notices: Sequence[Notice] = ()

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""

    def _warnings(self) -> list[dict[str, Any]]:
        """As in JSON, with the system and task that each concerns."""
        return [notice.model_dump() for notice in self._notices]

    @property
    def warnings(self) -> list[Notice]:
        return [Notice.model_validate(each) for each in self._warnings()]

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    @abstractmethod
    def _rows(self) -> list[dict[str, Any]]:
        """For a spreadsheet."""

    def _markdown_blocks(self) -> Iterator[Block]:
        return self._blocks()

    def _page_blocks(self) -> Iterator[Block]:
        return self._blocks()

    def _terminal_blocks(self) -> Iterator[Block]:
        return self._blocks()

    def _judge_warnings(self, task: str | None = None) -> dict[str, str]:
        """For formats that have no place for warnings, which must still not hide these."""
        found = [each for each in self._warnings() if each["code"].startswith("judge_")]
        codes = (each["code"] for each in found if task is None or each.get("task") in (task, None))
        return {"judge_warnings": " ".join(dict.fromkeys(codes))} if found else {}

    def save(self, path: str | Path) -> None:
        """Write a .html, .md, .json or .csv file, by the name's ending.

        A file that is not an earlier output of the same kind is kept, and `InputError` raised.
        """
        path = Path(path)
        check_format(path)
        match path.suffix.lower():
            case ".html":
                from evalsure.reports.html import to_html

                text = to_html(self._title, self._page_blocks())
            case ".md":
                text = sealed(to_markdown(self._markdown_blocks()))
            case ".json":
                text = json.dumps(self.to_dict(), indent=2) + "\n"
            case _:
                text = to_csv([row | self._judge_warnings(row.get("task")) for row in self._rows()])
        write_output(path, text)

    def __str__(self) -> str:
        text = io.StringIO()
        console = Console(file=text, color_system=None, force_jupyter=False)
        terminal.draw(self._terminal_blocks(), console)
        return "\n".join(line.rstrip() for line in text.getvalue().strip("\n").split("\n"))

    def _repr_markdown_(self) -> str:
        """How a notebook shows it."""
        return to_markdown(self._markdown_blocks())


class Reviewed(Result):
    """A result that comes with a review of the evaluation behind it."""

    review: list[ReviewLine]

    def _terminal_blocks(self) -> Iterator[Block]:
        yield from self._blocks()
        yield from problem_blocks(self.review)


def to_csv(records: Sequence[Mapping[str, object]]) -> str:
    text = io.StringIO()
    columns = list(dict.fromkeys(column for record in records for column in record))
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in record.items()} for record in records)
    return text.getvalue()


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
