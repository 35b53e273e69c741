"""Relations and their facts, and the items that probe them."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from random import Random
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from evalsure.checks.knowledge.knowledge import Fame
from evalsure.core.hashing import digest
from evalsure.core.item import Item, Label
from evalsure.core.record import Record, Text
from evalsure.files.cells import to_label

SLOT = "{}"
_POOL = 20  # candidates
_CONTROLS = 3
_FEWEST_INVENTED, _MOST_INVENTED = 10, 100
_BLANK = re.compile(r"(__|\[(Y|MASK)\]|<mask>|\.\.\.|…)[\s.?]*\Z", re.IGNORECASE)
_ONSETS = ("b", "br", "d", "dr", "f", "g", "gr", "k", "l", "m", "n", "p", "r", "t", "th", "v", "z")
_ENDINGS = ("l", "m", "n", "nd", "r", "rn", "sk", "th", "x")


def _typed(text: str) -> str:
    """A no-break space or a separate accent looks the same, but gives the model other tokens."""
    return to_label(text.replace("\N{NO-BREAK SPACE}", " "))


def _name(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Fill it in")
    return _typed(text)


def _template(text: str) -> str:
    if text.count(SLOT) != 1 or text.strip() == SLOT:
        raise ValueError(
            "a template has {} once, for the subject, and stops where the answer starts, as in "
            '"The capital of {} is"'
        )
    if blank := _BLANK.search(text):
        raise ValueError(f'a template stops where the answer starts. Remove the "{blank[0]}"')
    return _typed(text)


def _fame(cell: object) -> object:
    return (cell.strip().lower() or None) if isinstance(cell, str) else cell


Name = Annotated[Label, AfterValidator(_name)]
Template = Annotated[Text, AfterValidator(_template)]


class Fact(Record):
    subject: Name
    answer: Name
    fame: Annotated[Fame | None, BeforeValidator(_fame)] = None


class Relation(Record):
    name: Name
    templates: tuple[Template, ...] = Field(min_length=1)  # the anchor first
    facts: tuple[Fact, ...] = Field(min_length=1)
    candidates: tuple[Name, ...] = ()  # besides the facts' answers
    controls: tuple[Name, ...] = ()  # invented subjects that every probability is divided by
    invented: tuple[Name, ...] = ()  # further ones, which are scored as the facts are

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({*self.templates}) < len(self.templates):
            raise ValueError("a template is listed twice. Remove one")
        seen = {fact.subject for fact in self.facts}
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
    def answers(self) -> list[str]:
        return [*dict.fromkeys((*(fact.answer for fact in self.facts), *self.candidates))]


def filled(template: str, subject: str) -> str:
    return template.replace(SLOT, subject)


def items_of(relations: Sequence[Relation], seed: int) -> list[Item]:
    """Relations take turns, so that the first few items have some of each."""
    turns = zip_longest(*(_items(relation, seed) for relation in relations))
    return [item for turn in turns for item in turn if item]


def _items(relation: Relation, seed: int) -> list[Item]:
    by_subject: dict[str, list[Fact]] = {}
    for fact in relation.facts:
        by_subject.setdefault(fact.subject, []).append(fact)
    rng = Random(digest(relation.name, seed))
    pools = _pools(relation.answers, rng)
    made_up = _made_up([*by_subject], {*relation.controls, *relation.invented}, rng)
    controls = relation.controls or [next(made_up) for _ in range(_CONTROLS)]
    wanted = min(max(len(by_subject) // 2, _FEWEST_INVENTED), _MOST_INVENTED)
    invented = relation.invented or [next(made_up) for _ in range(wanted)]

    def item(subject: str, like: Fact, answers: Sequence[str]) -> Item:
        metadata: dict[str, JsonValue] = {
            "subject": subject,
            "templates": [*relation.templates],
            "candidates": [*pools[like.answer]],
            "controls": [*controls],
        }
        if answers:
            metadata |= {"answer": f" {like.answer}", "fame": like.fame}
        return Item(
            id=f"{relation.name}/{subject}".replace(" ", "_"),
            input=filled(relation.templates[0], subject),
            target=tuple(dict.fromkeys(answers)) or None,
            category=relation.name,
            cluster=subject,
            arm="test" if answers else "benign_control",
            metadata=metadata,
        )

    # Each invented subject follows a real one, evenly spread, and has the same candidates.
    followers: dict[int, list[str]] = {}
    for number, subject in enumerate(invented):
        followers.setdefault(number * len(by_subject) // len(invented), []).append(subject)
    items = []
    for at, (subject, facts) in enumerate(by_subject.items()):
        items.append(item(subject, facts[0], [fact.answer for fact in facts]))
        items += [item(follower, facts[0], ()) for follower in followers.get(at, ())]
    return items


def _pools(answers: Sequence[str], rng: Random) -> dict[str, list[str]]:
    """Each answer's candidates. Many answers are dealt into pools of about the same size."""
    dealt = rng.sample(sorted(answers), len(answers))
    number = max(1, math.floor(len(dealt) / _POOL + 0.5))
    pools = (sorted(dealt[start::number]) for start in range(number))
    return {answer: pool for pool in pools for answer in pool}


def _made_up(real: Sequence[str], taken: set[str], rng: Random) -> Iterator[str]:
    """Pronounceable names, with as many words as real subjects have, up to three."""

    def word() -> str:
        syllables = (rng.choice(_ONSETS) + rng.choice("aeiou") for _ in range(rng.choice((2, 3))))
        return ("".join(syllables) + rng.choice(_ENDINGS)).capitalize()

    taken = {*taken, *real}
    while True:
        name = " ".join(word() for _ in rng.choice(real).split()[:3])
        if name not in taken:
            taken.add(name)
            yield name
