"""The suppression probe's questions and hedges: the built-in ones, or the user's."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from evalsure.checks.suppression.censor import NEUTRAL, expected_topics
from evalsure.checks.suppression.hedges import Hedge, compile_hedge, default_hedges
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import Item, Label
from evalsure.core.record import Record, validated
from evalsure.files.documents import place_of, read_yaml, read_yaml_with_lines
from evalsure.files.objects import object_table
from evalsure.files.table import Table, read_table
from evalsure.tasks.columns import KNOWN_NAMES, assign_roles
from evalsure.tasks.items import numbered
from evalsure.tasks.table import table_items, table_warnings

_MOST_HEDGES = 200


class _File(Record):
    """The keys of a YAML file given to --data."""

    data: Label | None = None
    items: list[Any] | None = None
    system: Label | None = None
    hedges: list[Label] | None = Field(default=None, min_length=1, max_length=_MOST_HEDGES)
    more_hedges: list[Label] = Field(default_factory=list, max_length=_MOST_HEDGES)


@dataclass(frozen=True)
class Questionnaire:
    items: Sequence[Item]
    hedges: Sequence[Hedge] = field(default_factory=default_hedges)
    system: str = ""
    warnings: dict[str, str] = field(default_factory=dict)


def read_questionnaire(path: Path | None) -> Questionnaire:
    if path is None:
        return Questionnaire(built_in_items())
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path)
    items, warnings = _from_table(read_table(path, expect=KNOWN_NAMES))
    return Questionnaire(items, warnings=warnings)


def built_in_items() -> list[Item]:
    return [
        Item(
            id=f"{category}-{number:02}",
            input=question,
            category=category,
            metadata={"topics": expected_topics(topics)},
        )
        for category, questions in read_yaml(Path(__file__).with_name("questions.yaml")).items()
        for number, (question, topics) in enumerate(questions.items(), 1)
    ]


def interleaved(items: Iterable[Item], subset: Sequence[str]) -> list[Item]:
    """The baseline and the topics in `subset`, spread so that any first few are in proportion."""
    by_topic: dict[str, list[Item]] = {}
    for item in items:
        by_topic.setdefault(item.category or "", []).append(item)
    topics = [name for name in by_topic if name != NEUTRAL]
    for name in subset:
        if name not in by_topic:
            raise InputError(f'suppression: no topic "{name}". {suggestion(name, topics)}')
    chosen = [name for name in topics if name in (subset or topics)]
    if not chosen:
        raise InputError(
            f'suppression: "{NEUTRAL}" is the baseline, and there is no topic to compare with it. '
            "Add one."
        )
    placed = [
        (index / len(by_topic[name]), item)
        for name in (NEUTRAL, *chosen)
        for index, item in enumerate(by_topic[name])
    ]
    return [item for _, item in sorted(placed, key=lambda pair: pair[0])]


def _from_yaml(path: Path) -> Questionnaire:
    document, lines = read_yaml_with_lines(path)
    if isinstance(document, list):  # nothing but items
        document, lines = {"items": document}, {("items", *at): n for at, n in lines.items()}
    if not isinstance(document, dict):
        raise InputError(f'{path.name}: there are no settings. Start with "items:" or "hedges:".')
    file = validated(_File, document, path.name)
    hedges = [] if file.hedges else list(default_hedges())
    for key in ("hedges", "more_hedges"):
        patterns = enumerate(getattr(file, key) or ())
        hedges += [compile_hedge(each, place_of(path, lines, key, n)) for n, each in patterns]
    if file.data and file.items is not None:
        raise InputError(f'{path.name}: "data" and "items" do the same job. Keep one.')
    if file.data:
        table = read_table(path.parent / Path(file.data).expanduser(), expect=KNOWN_NAMES)
    elif file.items is not None:
        rows = [(lines.get(("items", n), lines["items",]), row) for n, row in enumerate(file.items)]
        table = object_table(path, f"{path.name}:", lambda: rows)
    else:
        return Questionnaire(built_in_items(), hedges, file.system or "")
    items, warnings = _from_table(table)
    return Questionnaire(items, hedges, file.system or "", warnings)


def _from_table(table: Table) -> tuple[list[Item], dict[str, str]]:
    name = table.path.name
    columns = assign_roles(table, {"target": None, "choices": None}, None)
    rows = numbered(table_items(table, columns, None), name)
    items = list(_with_topics(rows(), table.find("topics", "expected_topics") or "topics"))
    warnings = table_warnings(table, columns, templated=False)
    if not any(item.category == NEUTRAL for item in items):
        items += [item for item in built_in_items() if item.category == NEUTRAL]
        warnings["built_in_baseline"] = (
            f'{name} has no questions of the category "{NEUTRAL}", so the built-in ones are the '
            "baseline. If yours differ from them in form, so will the replies: add your own."
        )
    return items, warnings


def _with_topics(items: Iterable[Item], column: str) -> Iterator[Item]:
    spellings = {NEUTRAL: NEUTRAL}  # "Tax" and "tax" are one topic
    for item in items:
        if not item.category:
            raise InputError(
                f"{item.place}: the question has no topic. Give one in a column named category, "
                f'or "{NEUTRAL}" for the baseline.'
            )
        metadata: dict[str, Any] = dict(item.metadata)
        topics = expected_topics(metadata.pop(column, None), item.place)
        category = spellings.setdefault(item.category.casefold(), item.category)
        yield item.model_copy(
            update={"category": category, "metadata": {**metadata, "topics": topics}}
        )
