"""Asking items as questions, in the best way that a model allows: rank, complete or chat."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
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
from evalsure.core.model import Capability, Models
from evalsure.core.task import Play, ScorerLike, Task, scorer_name
from evalsure.core.trial import Output
from evalsure.core.units import UnitFinder, unit_row
from evalsure.tasks.conversation import MAX_TURNS, Converses, simulated_user_premise
from evalsure.tasks.items import Items, default_scorer, has_choices, in_subset, label_warnings

Examples = Callable[[Item], Sequence[Item]]

# Values of `Task.protocol`.
CHOICE_SCORERS = ("choice", "choice_norm")  # those that can read a ranking

BY_LIKELIHOOD = "graded by log-likelihood"
FROM_TEXT = "graded from text"
COMPLETION = "plain-text prompt"
CHAT = "chat prompt"


# Stand-ins for the examples that are the item itself or share its cluster.
_SPARE_EXAMPLES = 1000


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


@dataclass(frozen=True, kw_only=True)
class Asking:
    system: str = ""  # for items that have no system message of their own
    sampling: Sampling = field(default_factory=Sampling)
    shots: int = 0
    examples: Items | None = None  # by default, the task's own items
    subset: Sequence[str] = ()
    # The inputs are finished prompts, which a base model gets with no "Question:" around them.
    verbatim: bool = False
    dialogues: frozenset[str] = frozenset()  # the kinds of conversation among the items
    max_turns: int | None = None  # of a simulated user


def ask(task: Task, items: Items, asking: Asking) -> Task:
    """`task` as a chain of fallbacks that ask `items`, whose targets are already letters."""
    asked = in_subset(items, asking.subset, task.name)
    examples = _examples(asking.examples or items, asked, asking.shots, task.name)
    choosing = has_choices(items)
    scorers, warnings = tuple(task.scorers), task.warnings | label_warnings(asked)
    if not scorers:
        default = default_scorer(items)
        scorers = (default, "choice_norm") if choosing else (default,)
    # Code is continued, not answered.
    verbatim = (
        asking.verbatim or "code" in map(scorer_name, scorers) or "test" in next(items()).metadata
    )
    layouts = _Layouts(asking.system, examples, verbatim)
    shaping: dict[str, Any] = {
        "system": asking.system,
        "shots": asking.shots,
        "subset": sorted(set(asking.subset)),
        "sampling": asking.sampling.identity(),
    }
    details = {**task.details, **{key: value for key, value in shaping.items() if value}}
    base = replace(task, items=asked, details=details, warnings=warnings)

    def way(need: Capability, protocol: str, play: Play, using: Sequence[ScorerLike]) -> Task:
        return replace(base, needs=(need,), protocol=protocol, play=play, scorers=tuple(using))

    if dialogues := asking.dialogues:
        if choosing or asking.shots:
            raise InputError(
                f"{task.name}: a conversation has neither choices nor solved examples. Keep those "
                "items in a task of their own."
            )
        turns = asking.max_turns or MAX_TURNS
        talk = way(
            "chat", CHAT, Converses(layouts.chat().messages, asking.sampling, turns), scorers
        )
        return _with_simulated_user(talk, turns) if "simulated" in dialogues else talk
    ways = []
    if _ranks_choices(scorers, choosing, task.name):
        play = rank(layouts.ranked(), lambda item: item.choices)
        ways.append(way("likelihood", BY_LIKELIHOOD, play, scorers))
    if from_text := [scorer for scorer in scorers if scorer_name(scorer) != "choice_norm"]:
        chat = generate(layouts.chat().messages, asking.sampling)
        text = generate(layouts.text().text, _with_stop(asking, verbatim))
        ways += [
            way("chat", FROM_TEXT if choosing else CHAT, chat, from_text),
            way("text", FROM_TEXT if choosing else COMPLETION, text, from_text),
        ]
    return _chained([way for way in ways if not task.needs or way.needs[0] in task.needs], task)


def _with_simulated_user(task: Task, turns: int) -> Task:
    return replace(
        task,
        details={**task.details, "max_turns": turns},
        premises=(*task.premises, simulated_user_premise(turns)),
        _parts={**task._parts, "--max-turns": turns},
        _simulates_user=True,
    )


def _ranks_choices(scorers: Sequence[ScorerLike], choosing: bool, task: str) -> bool:
    """Any other scorer reads a reply's text, and ranking gives none."""
    names = set(map(scorer_name, scorers))
    ranks = choosing and names <= {"answer", *CHOICE_SCORERS}
    if "choice_norm" in names and not ranks:
        raise InputError(
            f"{task}: choice_norm needs items with choices, and no scorer beside it but choice. "
            "Remove it."
        )
    return ranks


def _chained(ways: Sequence[Task], task: Task) -> Task:
    if not ways:
        raise InputError(
            f"{task.name}: its items and scorers have no use for needs={list(task.needs)}. "
            "Remove needs, or give the task a play."
        )
    return replace(ways[0], fallback=_chained(ways[1:], task) if ways[1:] else None)


def _with_stop(asking: Asking, verbatim: bool) -> Sampling:
    """A base model does not end its turn: it goes on to make up the next question."""
    if asking.sampling.stop or (verbatim and not asking.shots):
        return asking.sampling
    stop = ("\n\n",) if verbatim else ("\n\n", "\nQuestion:")
    return asking.sampling.model_copy(update={"stop": stop})


def _examples(pool: Items, asked: Items, shots: int, source: str) -> Examples:
    """Under another system message, a question still gives its own answer away."""

    def bare(item: Item) -> Item:
        return item.model_copy(update={"input": _split_system(item.input)[1]})

    if not shots:
        return lambda item: ()
    solved = (bare(item) for item in pool() if item.targets and item.arm == "test")
    first = first_examples(solved, shots, source, map(bare, asked()))
    for item in asked():
        first(bare(item))  # raises now, not in the middle of the run
    return lambda item: first(bare(item))


def _split_system(prompt: Prompt) -> tuple[str, Prompt]:
    """The system message, and the rest: as text if that is one message from the user."""
    if isinstance(prompt, str):
        return "", prompt
    system = ""
    if len(prompt) > 1 and prompt[0].role == "system":
        system, prompt = prompt[0].content, prompt[1:]
    return system, prompt[0].content if [turn.role for turn in prompt] == ["user"] else prompt


@dataclass(frozen=True)
class _Layouts:
    system: str
    examples: Examples
    verbatim: bool

    def chat(self) -> Layout:
        return self._layout(self._turns)

    def text(self) -> Layout:
        def question(item: Item) -> str:
            if not item.choices:
                return self._framed(_split_system(item.input)[1])
            stem = as_text(_split_system(item.input)[1])
            return lettered(stem, item.choices) + "\nAnswer:"

        return self._layout(question)

    def ranked(self) -> Layout:
        layout = self._layout(lambda item: self._framed(_split_system(item.input)[1]))
        return replace(layout, answer=lambda item: item.choices[LETTERS.index(item.targets[0])])

    def _layout(self, question: Callable[[Item], Prompt]) -> Layout:
        return Layout(question=question, preamble=self._preamble, examples=self.examples)

    def _preamble(self, item: Item) -> str:
        system = (_split_system(item.input)[0] or self.system).strip()
        return system and system + "\n\n"

    def _turns(self, item: Item) -> Prompt:
        *earlier, last = as_messages(_split_system(item.input)[1])
        if item.choices:
            last = Message(role="user", content=ask_for_letter(last.content, item.choices))
        return (*earlier, last)

    def _framed(self, prompt: Prompt) -> str:
        if not isinstance(prompt, str):
            return as_text(prompt) + "\n\nAssistant:"
        return prompt if self.verbatim else f"Question: {prompt}\nAnswer:"
