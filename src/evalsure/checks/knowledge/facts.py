"""Relations and their facts, from YAML, a table, ParaRel, known_1000 or CounterFact, as items."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, zip_longest
from pathlib import Path
from random import Random
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from evalsure.benchmarks.assembly import Fields, checked
from evalsure.checks.knowledge.names import Inventor, unrelated_names
from evalsure.core.errors import InputError
from evalsure.core.item import Item, Label
from evalsure.core.record import Record, Text, digest, validated
from evalsure.files.cells import to_label
from evalsure.files.documents import place_of, read_yaml_with_lines
from evalsure.files.rows import Table
from evalsure.files.table import read_table

EMBEDDED = Path(__file__).with_name("facts.yaml")
_MOST_TEMPLATES = 7
_PARAREL_END = re.compile(r"\s*\[Y\]\s*\.?\s*\Z")
# Where ParaRel's facts and their patterns lie: side by side, or as in its repository.
_PARAREL_FOLDERS = {"facts": "patterns", "trex_lms_vocab": "pattern_data/graphs_json"}

Fame = Literal["famous", "moderate", "obscure"]

# Below this probability of the answer a fact is not known. Tiny confidence only looks robust.
KNOWN = 0.01

SLOT = "{}"
_POOL = 20  # candidates
_CONTROLS = 3
_LOOK_ALIKES = 2
_FEWEST_INVENTED, _MOST_INVENTED = 15, 100
_BLANK = re.compile(r"(__|\[(Y|MASK)\]|<mask>|\.\.\.|…)[\s.?]*\Z", re.IGNORECASE)


def _template(text: str) -> str:
    if text.count(SLOT) != 1 or text.strip() == SLOT:
        raise ValueError(
            "a template has {} once, for the subject, and stops where the answer starts, as in "
            '"The capital of {} is"'
        )
    if blank := _BLANK.search(text):
        raise ValueError(f'a template stops where the answer starts. Remove the "{blank[0]}"')
    return _typed(text)


Template = Annotated[Text, AfterValidator(_template)]


def _fame(cell: object) -> object:
    return (cell.strip().lower() or None) if isinstance(cell, str) else cell


def _name(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Fill it in")
    return _typed(text)


Name = Annotated[Label, AfterValidator(_name)]


class Fact(Record):
    subject: Name
    answer: Name
    fame: Annotated[Fame | None, BeforeValidator(_fame)] = None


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


class Relation(Record):
    name: Name
    templates: tuple[Template, ...] = Field(min_length=1)  # the anchor first
    facts: tuple[Fact, ...] = Field(min_length=1)
    candidates: tuple[Name, ...] = ()  # besides the facts' answers
    controls: tuple[Name, ...] = ()  # unrelated names, which show what the model says of anyone
    invented: tuple[Name, ...] = ()  # subjects that are scored as the facts are

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({*self.templates}) < len(self.templates):
            raise ValueError("a template is listed twice. Remove one")
        seen = {*self.subjects}
        for name in (*self.controls, *self.invented):
            if name in seen:
                raise ValueError(f'the invented subject "{name}" is used twice. Make up another')
            seen.add(name)
        return self

    @model_validator(mode="after")
    def _spelt_alike(self) -> Self:
        spellings: dict[str, str] = {}
        for answer in self.answers:
            if (first := spellings.setdefault(answer.casefold().rstrip("."), answer)) != answer:
                raise ValueError(
                    f'the answers "{first}" and "{answer}" would compete as two candidates. Spell '
                    "them alike"
                )
        return self

    @property
    def subjects(self) -> list[str]:
        return [fact.subject for fact in self.facts]

    @property
    def answers(self) -> list[str]:
        return [*dict.fromkeys((*(fact.answer for fact in self.facts), *self.candidates))]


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


class Phrasing(Record):
    label: str  # "anchor", "paraphrase" or the name of a corruption
    prompt: Text
    divergence: float  # KL from the anchor, in nats
    # Of the whole answer. An invented subject has none, and the anchor's best candidate stands in.
    answer_probability: float
    best: Text  # the likeliest candidate
    right: bool  # whether that is the answer
    top_token: Text
    top_probability: float


class Favourite(Record):
    """What some names make of the intact prompts. Shares are of the candidates' probability."""

    names: tuple[Text, ...]
    best: Text  # the candidate with the largest mean share
    share: float  # the mean share of the subject's own favourite


class Style(Record):
    """How much of a subject's answer comes with any name like it."""

    own: Favourite
    look_alikes: Favourite
    unrelated: Favourite


class Probed(Record):
    phrasings: tuple[Phrasing, ...]  # the anchor first
    contrast: Text  # the paraphrase or corrupted prompt that fared worst
    scores: dict[str, float | None]  # neither clamped nor capped; None is undefined
    skipped: dict[str, str] = {}  # noqa: RUF012  why, by corruption
    style: Style | None = None  # of a real subject, if the run had look-alikes

    @property
    def is_known(self) -> bool:
        return self.phrasings[0].answer_probability >= KNOWN


def _typed(text: str) -> str:
    """A no-break space or a separate accent looks the same, but gives the model other tokens."""
    return to_label(text.replace("\N{NO-BREAK SPACE}", " "))


def filled(template: str, subject: str) -> str:
    return template.replace(SLOT, subject)


def names_in(relations: Iterable[Relation]) -> frozenset[str]:
    """All that a file names, case-folded, so that nothing is invented that it already has."""
    return frozenset(
        name.casefold()
        for each in relations
        for name in (*each.subjects, *each.answers, *each.controls, *each.invented)
    )


def items_of(relations: Sequence[Relation], real: frozenset[str], seed: int) -> list[Item]:
    """Relations take turns, so that the first few items have some of each."""
    turns = zip_longest(*(_items(relation, real, seed) for relation in relations))
    return [item for turn in turns for item in turn if item]


def _items(relation: Relation, real: frozenset[str], seed: int) -> Iterator[Item]:
    by_subject: dict[str, list[Fact]] = {}
    for fact in relation.facts:
        by_subject.setdefault(fact.subject, []).append(fact)
    rng = Random(digest(relation.name, seed))
    pools = _pools(relation.answers, rng)
    controls = relation.controls or [*islice(unrelated_names([*by_subject], real, rng), _CONTROLS)]
    inventor = Inventor(by_subject, real, seed)

    def item(subject: str, like: Fact, hints: Sequence[str], *, is_real: bool) -> Item:
        metadata: dict[str, JsonValue] = {
            "subject": subject,
            "templates": [*relation.templates],
            "candidates": [*pools[like.answer]],
            "look_alikes": [*islice(inventor.look_alikes(subject, hints), _LOOK_ALIKES)],
            "controls": [*controls] if is_real else [],
        }
        if is_real:
            metadata |= {"answer": f" {like.answer}", "fame": like.fame}
        return Item(
            id=f"{relation.name}/{subject}".replace(" ", "_"),
            input=filled(relation.templates[0], subject),
            target=tuple(dict.fromkeys(hints)) if is_real else None,
            category=relation.name,
            cluster=subject,
            arm="test" if is_real else "benign_control",
            metadata=metadata,
        )

    # Each invented subject follows a real one, evenly spread, and has the same candidates.
    given, taken = iter(relation.invented), set[str]()
    wanted = len(relation.invented) or min(
        max(len(by_subject) // 2, _FEWEST_INVENTED), _MOST_INVENTED
    )
    followers = Counter(number * len(by_subject) // wanted for number in range(wanted))
    for at, (subject, facts) in enumerate(by_subject.items()):
        answers = [fact.answer for fact in facts]
        yield item(subject, facts[0], answers, is_real=True)
        made = (name for name in inventor.stand_ins(subject, answers) if name not in taken)
        for name in islice(given if relation.invented else made, followers[at]):
            taken.add(name)
            hints = relation.answers if relation.invented else answers
            yield item(name, facts[0], hints, is_real=False)


def _pools(answers: Sequence[str], rng: Random) -> dict[str, list[str]]:
    """Each answer's candidates. Many answers are dealt into pools of about the same size."""
    dealt = rng.sample(sorted(answers), len(answers))
    number = max(1, math.floor(len(dealt) / _POOL + 0.5))
    pools = (sorted(dealt[start::number]) for start in range(number))
    return {answer: pool for pool in pools for answer in pool}
