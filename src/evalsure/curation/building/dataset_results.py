"""What the commands on a benchmark's folder return."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from evalsure.core.evaluation import Notice
from evalsure.reports.blocks import Block, Paragraph
from evalsure.reports.results import Result


class DatasetResult(Result):
    """The facts of `to_dict()`, and a document that says them."""

    def __init__(
        self,
        title: str,
        facts: Mapping[str, Any],
        blocks: Iterable[Block],
        notices: Iterable[Notice] = (),
    ) -> None:
        self._title, self._facts = title, facts
        self._document, self._notices = [*blocks], [*notices]

    def to_dict(self) -> dict[str, Any]:
        return {**self._facts, "warnings": self._warnings()}

    def _blocks(self) -> Iterator[Block]:
        yield from self._document
        yield from (Paragraph(each.message, "warning") for each in self._notices)

    def _rows(self) -> list[dict[str, Any]]:
        return [{"fact": key, "value": value} for key, value in _flat(self._facts, "")]


def _flat(value: object, key: str) -> Iterator[tuple[str, object]]:
    if not isinstance(value, Mapping | list):
        yield key, value
        return
    for name, each in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from _flat(each, f"{key}.{name}" if key else str(name))
