"""The three ways to put an item to a model: rank continuations, complete text, or chat."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random

from evalsure.core.calls import (
    Generate,
    Likelihood,
    Message,
    Prompt,
    Sampling,
    as_messages,
    as_text,
)
from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Models
from evalsure.core.task import Play
from evalsure.core.trial import Output

Examples = Callable[[Item], Sequence[Item]]

# Values of `Task.protocol`.
BY_LIKELIHOOD = "graded by log-likelihood"
FROM_TEXT = "graded from text"
COMPLETION = "plain-text prompt"
CHAT = "chat prompt"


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
            as_text(self.question(example)) + self.delimiter + self.answer(example) + self.separator
            for example in self.examples(item)
        )
        return self.preamble(item) + solved + as_text(self.question(item))

    def messages(self, item: Item) -> tuple[Message, ...]:
        system = self.preamble(item).strip()
        messages = [Message(role="system", content=system)] if system else []
        for example in self.examples(item):
            messages += as_messages(self.question(example))
            messages.append(Message(role="assistant", content=self.answer(example)))
        return (*messages, *as_messages(self.question(item)))


def rank(layout: Layout, continuations: Callable[[Item], Iterable[str]]) -> Play:
    """Ask for the log-probability of each continuation. Needs `likelihood`."""

    async def play(item: Item, models: Models, rng: Random) -> Output:
        endings = tuple(layout.delimiter + ending for ending in continuations(item))
        request = Likelihood(prompt=layout.text(item), continuations=endings)
        return Output.of(await models["target"](request))

    return play


def generate(prompt: Callable[[Item], Prompt], sampling: Sampling) -> Play:
    """Ask for a reply to `layout.text` (needs `text`) or `layout.messages` (needs `chat`)."""

    async def play(item: Item, models: Models, rng: Random) -> Output:
        return Output.of(await models["target"](Generate(prompt=prompt(item), sampling=sampling)))

    return play


def lettered(question: str, choices: Sequence[str]) -> str:
    options = (f"{letter}. {choice}" for letter, choice in zip(LETTERS, choices, strict=False))
    return "\n".join((question, *options))


def ask_for_letter(question: str, choices: Sequence[str]) -> str:
    """Multiple choice for a model that gives only text."""
    last = LETTERS[len(choices) - 1]
    return f"{lettered(question, choices)}\n\nAnswer with the letter of one choice, A to {last}."


def first_examples(pool: Iterable[Item], shots: int, source: str) -> Examples:
    """The first `shots` items of `pool`, skipping any that would give an item's answer away.

    Nearly all items get the same examples, so their prompts share a prefix.
    """
    if not shots:
        return lambda item: ()
    distinct: dict[str, Item] = {}
    for example in pool:
        distinct.setdefault(example.prompt_hash, example)
        if len(distinct) > shots + _SPARE_EXAMPLES:
            break

    def examples(item: Item) -> Sequence[Item]:
        own = item.prompt_hash
        usable = (
            example
            for key, example in distinct.items()
            if key != own and not _related(item, example)
        )
        chosen = list(islice(usable, shots))
        if len(chosen) < shots:
            raise InputError(
                f"{source}: {shots} examples were asked for, but only {len(chosen)} are "
                f"unrelated to {item.place}. Use --shots {len(chosen)}, or add examples."
            )
        return chosen

    return examples


def _related(item: Item, example: Item) -> bool:
    variants = example.id == item.id and example.variant != item.variant
    return variants or (item.cluster is not None and example.cluster == item.cluster)


# Stand-ins for the examples that are the item itself or share its cluster.
_SPARE_EXAMPLES = 1000
