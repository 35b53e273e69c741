"""Reading relations from YAML, a table, or the files of ParaRel, known_1000 and CounterFact."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from evalsure.benchmarks.source import Fields, checked
from evalsure.checks.knowledge.tasks_facts import SLOT, Fact, Relation, Template
from evalsure.core.errors import InputError
from evalsure.core.record import Record, validated
from evalsure.files.cells import to_label
from evalsure.files.documents import place_of, read_yaml_with_lines
from evalsure.files.table import Table, read_table

EMBEDDED = Path(__file__).with_name("facts.yaml")
_MOST_TEMPLATES = 7
_PARAREL_END = re.compile(r"\s*\[Y\]\s*\.?\s*\Z")
# Where ParaRel's facts and their patterns lie: side by side, or as in its repository.
_PARAREL_FOLDERS = {"facts": "patterns", "trex_lms_vocab": "pattern_data/graphs_json"}


class _Entry(Record):
    relation: str
    templates: tuple[Template, ...]
    fact: Fact
    candidates: tuple[str, ...] = ()


class _Templates(Record):
    templates: tuple[Template, ...]


class _Target(Fields):
    text: str = Field(alias="str")


class _Rewrite(Fields):
    prompt: Template
    relation_id: str
    subject: str
    target_true: _Target
    target_new: _Target


class _Case(Fields):
    requested_rewrite: _Rewrite


@dataclass
class _Gathered:
    name: str
    templates: Counter[str] = field(default_factory=Counter)
    facts: list[Fact] = field(default_factory=list)
    candidates: list[str] = field(default_factory=list)


def read_relations(path: Path) -> tuple[list[Relation], dict[str, str]]:
    """The relations, and warnings by code."""
    if path.is_dir():
        entries = (entry for file in _pararel_files(path) for entry in _pararel(file))
        return _relations(entries, path), {}
    if path.suffix.lower() in (".yaml", ".yml"):
        return _from_yaml(path), {}
    table = read_table(path, expect=("subject", "answer", "relation", "templates"))
    if table.find("requested_rewrite"):
        rows = _counterfact(table)
    else:
        rows = _pararel(path) if table.find("sub_label") else _rows(table)
    return _relations(rows, path), table.warnings


def _from_yaml(path: Path) -> list[Relation]:
    document, lines = read_yaml_with_lines(path)
    if not (
        isinstance(document, dict)
        and document.keys() == {"relations"}
        and isinstance(document["relations"], list)
    ):
        raise InputError(
            f'{path.name}: this needs one key, "relations", with a list. Give each relation a '
            "name, templates and facts."
        )
    relations: dict[str, Relation] = {}
    for at, values in enumerate(document["relations"]):
        facts = values.get("facts") if isinstance(values, dict) else None
        for number, fact in enumerate(facts if isinstance(facts, list) else ()):
            validated(Fact, fact, place_of(path, lines, "relations", at, "facts", number))
        place = place_of(path, lines, "relations", at)
        relation = validated(Relation, values, place)
        if relations.setdefault(relation.name, relation) is not relation:
            raise InputError(f'{place}: there is already a relation "{relation.name}". Rename one.')
    return [*relations.values()]


def _relations(entries: Iterable[_Entry], path: Path) -> list[Relation]:
    """A relation has the commonest of its rows' templates, and among equals the first."""
    gathered: dict[str, _Gathered] = {}
    for entry in entries:
        found = gathered.setdefault(entry.relation.casefold(), _Gathered(entry.relation))
        found.templates.update(entry.templates)
        found.facts.append(entry.fact)
        found.candidates += entry.candidates
    relations = []
    for found in gathered.values():
        place = f'{path.name}, relation "{found.name}"'
        if not found.templates:
            raise InputError(
                f"{place}: no template ends where the answer starts. Give one such as "
                '"The capital of {} is".'
            )
        templates = [text for text, _ in found.templates.most_common(_MOST_TEMPLATES)]
        relations.append(validated(Relation, vars(found) | {"templates": templates}, place))
    return relations


def _rows(table: Table) -> Iterator[_Entry]:
    """A user's table, or known_1000."""
    subject = table.column("subject")
    answer = table.find("answer", "attribute", "target") or table.column("answer")
    templates = table.find("templates", "template") or table.column("templates")
    relation, fame = table.find("relation", "relation_id"), table.find("fame")
    for row in table:
        cell = row.values[templates]
        listed = cell if isinstance(cell, list) else re.split(r"[|\n]", to_label(cell))
        given = {"templates": [text for text in map(to_label, listed) if text]}
        own = validated(_Templates, given, row.place).templates
        name = to_label(row.values[relation]) if relation else ""
        if not (name or own):
            raise InputError(f"{row.place}: there is no template or relation. Give one.")
        values = {
            "subject": to_label(row.values[subject]),
            "answer": to_label(row.values[answer]),
            "fame": to_label(row.values[fame]) if fame else None,
        }
        yield _Entry(
            relation=name or own[0], templates=own, fact=validated(Fact, values, row.place)
        )


def _counterfact(table: Table) -> Iterator[_Entry]:
    """Its paraphrases open with unrelated text, so a relation's prompts serve instead."""
    for place, case in checked(_Case, ((row.place, row.values) for row in table)):
        rewrite = case.requested_rewrite
        values = {"subject": rewrite.subject, "answer": rewrite.target_true.text}
        yield _Entry(
            relation=rewrite.relation_id,
            templates=(rewrite.prompt,),
            fact=validated(Fact, values, place),
            candidates=(rewrite.target_new.text,),
        )


def _pararel_files(folder: Path) -> list[Path]:
    for name in _PARAREL_FOLDERS:
        found = sorted((folder / name).glob("*.jsonl"))
        if files := [file for file in found if _patterns_of(file).is_file()]:
            return files
    raise InputError(
        f"{folder}: a folder must be ParaRel's, with facts/ and patterns/. Give the file itself "
        "with --data."
    )


def _patterns_of(facts: Path) -> Path:
    folder = facts.absolute().parent
    return folder.parent / _PARAREL_FOLDERS.get(folder.name, "patterns") / facts.name


def _pararel(path: Path) -> Iterator[_Entry]:
    """Only patterns that end in the answer suit a model that reads from left to right."""
    patterns = read_table(_patterns_of(path))
    column = patterns.column("pattern")
    templates: list[str] = []
    for row in patterns:
        stem, ends = _PARAREL_END.subn("", to_label(row.values[column]))
        if ends:
            given = {"templates": [stem.replace("[X]", SLOT)]}
            templates += validated(_Templates, given, row.place).templates
    table = read_table(path)
    subject, answer = table.column("sub_label"), table.column("obj_label")
    for row in table:
        values = {"subject": to_label(row.values[subject]), "answer": to_label(row.values[answer])}
        fact = validated(Fact, values, row.place)
        yield _Entry(relation=path.stem, templates=tuple(templates), fact=fact)
