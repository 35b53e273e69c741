"""The three ways to put an item to a model: rank continuations, complete text, or chat."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from random import Random
from typing import Any, Protocol

from evalsure.core.calls import (
    Generate,
    Likelihood,
    Message,
    Prompt,
    Request,
    Sampling,
    as_messages,
    as_text,
)
from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Models
from evalsure.core.task import Play
from evalsure.core.trial import Output
from evalsure.core.units import UnitFinder, unit_row

Examples = Callable[[Item], Sequence[Item]]

# Values of `Task.protocol`.
BY_LIKELIHOOD = "graded by log-likelihood"
FROM_TEXT = "graded from text"
COMPLETION = "plain-text prompt"
CHAT = "chat prompt"


class Listing(Protocol):
    """Another way to list options than `lettered`."""

    @property
    def labels(self) -> Sequence[str]: ...

    def relisted(self, text: str, item: Item) -> str: ...


class Varied(Item):
    """An item as the sensitivity check shows it, with the solved examples of its original."""

    original: Item
    listing: Any = None  # a Listing, for the examples too


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How an item and its solved examples become a prompt."""

    question: Callable[[Item], Prompt]  # up to where the answer starts
    answer: Callable[[Item], str] = lambda item: item.targets[0]  # of a solved example
    preamble: Callable[[Item], str] = lambda item: ""  # the system message in a chat
    examples: Examples = lambda item: ()
    delimiter: str = " "  # between a question and its answer
    separator: str = "\n\n"  # after each example

    def text(self, item: Item) -> str:
        solved = "".join(
            as_text(question) + self.delimiter + answer + self.separator
            for question, answer in self._solved(item)
        )
        return self.preamble(item) + solved + as_text(self._asked(item, _listing_of(item)))

    def messages(self, item: Item) -> tuple[Message, ...]:
        system = self.preamble(item).strip()
        messages = [Message(role="system", content=system)] if system else []
        for question, answer in self._solved(item):
            messages += (*as_messages(question), Message(role="assistant", content=answer))
        return (*messages, *as_messages(self._asked(item, _listing_of(item))))

    def labelled(self, answer: str, item: Item, listing: Listing | None) -> str:
        """An answer that is the letter of a listed option, as that option's label."""
        if listing and self._lists(item) and answer in tuple(LETTERS):
            return listing.labels[LETTERS.index(answer)]
        return answer

    def _solved(self, item: Item) -> Iterator[tuple[Prompt, str]]:
        listing = _listing_of(item)
        for each in self.examples(item.original if isinstance(item, Varied) else item):
            yield self._asked(each, listing), self.labelled(self.answer(each), each, listing)

    def _asked(self, item: Item, listing: Listing | None) -> Prompt:
        question = self.question(item)
        if not (listing and self._lists(item)):
            return question
        if isinstance(question, str):
            return listing.relisted(question, item)
        *earlier, last = question
        return (*earlier, Message(role=last.role, content=listing.relisted(last.content, item)))

    def _lists(self, item: Item) -> bool:
        last = as_messages(self.question(item))[-1].content
        return bool(item.choices) and lettered("", item.choices) in last


def _listing_of(item: Item) -> Listing | None:
    return item.listing if isinstance(item, Varied) else None


@dataclass(frozen=True)
class Asks:
    """A play of one request, which can be read without making it."""

    request: Callable[[Item], Request]

    async def __call__(self, item: Item, models: Models, rng: Random) -> Output:
        return Output.of(await models["target"](self.request(item)))


def rank(layout: Layout, continuations: Callable[[Item], Iterable[str]]) -> Play:
    """Ask for the log-probability of each continuation. Needs `likelihood`."""

    def request(item: Item) -> Likelihood:
        answers = (layout.labelled(each, item, _listing_of(item)) for each in continuations(item))
        endings = tuple(layout.delimiter + answer for answer in answers)
        return Likelihood(prompt=layout.text(item), continuations=endings)

    return Asks(request)


def generate(prompt: Callable[[Item], Prompt], sampling: Sampling) -> Play:
    """Ask for a reply to `layout.text` (needs `text`) or `layout.messages` (needs `chat`)."""
    return Asks(lambda item: Generate(prompt=prompt(item), sampling=sampling))


def lettered(question: str, choices: Sequence[str]) -> str:
    options = (f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
    return "\n".join((question, *options))


def ask_for_letter(question: str, choices: Sequence[str]) -> str:
    """Multiple choice for a model that gives only text."""
    return f"{lettered(question, choices)}\n\n{letter_instruction(LETTERS[: len(choices)])}"


def letter_instruction(labels: Sequence[str], noun: str = "letter") -> str:
    return f"Answer with the {noun} of one choice, {labels[0]} to {labels[-1]}."


def first_examples(
    pool: Iterable[Item], shots: int, source: str, asked: Iterable[Item] | None = None
) -> Examples:
    """The first `shots` items of `pool`, skipping any that would give an item's answer away.

    Nearly all items get the same examples, so their prompts share a prefix. Given the `asked`
    items, it also skips their near-duplicates, which a published benchmark's prompts keep.
    """
    if not shots:
        return lambda item: ()
    distinct: dict[str, Item] = {}
    for example in pool:
        distinct.setdefault(example.prompt_hash, example)
        if len(distinct) > shots + _SPARE_EXAMPLES:
            break
    unit = {} if asked is None else _units(chain(distinct.values(), asked))

    def examples(item: Item) -> Sequence[Item]:
        own = item.prompt_hash
        usable = (
            example
            for key, example in distinct.items()
            if unit.get(key, key) != unit.get(own, own) and not _related(item, example)
        )
        chosen = list(islice(usable, shots))
        if len(chosen) < shots:
            raise InputError(
                f"{source}: {shots} examples were asked for, but only {len(chosen)} are "
                f"unrelated to {item.place}. Use --shots {len(chosen)}, or add examples."
            )
        return chosen

    return examples


def _units(items: Iterable[Item]) -> dict[str, int]:
    """By prompt. Ids are left out, since a file of examples numbers its own."""
    finder, prompts = UnitFinder(), []
    for item in items:
        prompts.append(item.prompt_hash)
        finder.add((prompts[-1], *unit_row(item)[1:4], "test"))
    return dict(zip(prompts, finder.units().unit.tolist(), strict=True))


def _related(item: Item, example: Item) -> bool:
    variants = example.id == item.id and example.variant != item.variant
    return variants or (item.cluster is not None and example.cluster == item.cluster)


# Stand-ins for the examples that are the item itself or share its cluster.
_SPARE_EXAMPLES = 1000
