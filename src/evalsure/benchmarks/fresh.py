"""Reasoning puzzles generated from a seed, which no model can have memorised."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import pairwise
from random import Random
from typing import TypeVar

from evalsure.benchmarks.assembly import Mode, benchmark, by_letter
from evalsure.core.calls import Sampling
from evalsure.core.errors import InputError, suggestion
from evalsure.core.item import LETTERS, Item
from evalsure.core.record import digest
from evalsure.core.task import Task
from evalsure.core.trial import Score
from evalsure.scorers.finding import Passage, passages
from evalsure.scorers.numbers import grade_number
from evalsure.scorers.replies import no_answer, text_scorer
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.prompting import (
    BY_LIKELIHOOD,
    CHAT,
    COMPLETION,
    Examples,
    Layout,
    generate,
    lettered,
    rank,
)

DEFAULT_ITEMS = 120
_PLAIN_TEXT_SHOTS = 3  # a base model learns the format from these
_MOST_SHOTS = 100

NAME = "fresh_choices"
_CHOICES = 4

_LIST_LINK = re.compile(r"(?:,? (?:or|and)(?: maybe)? |, ?| ?/ ?)")
# "Not red" and "taller than Dalomir" name something other than the answer.
_SET_ASIDE = re.compile(r"(?:\bnot|n['’]t|\bthan) (?:the )?\Z")


# Every puzzle has at least 10^11 wordings even at level 1, thanks to its invented words, so
# independent draws give distinct prompts without any record of the earlier ones.
T = TypeVar("T")

LEVELS = (1, 2, 3, 4, 5)
_COLOURS = ("red", "blue", "green", "yellow", "black", "white", "pink", "brown")
_PLACES = ("", "second ", "third ", "fourth ", "fifth ", "sixth ", "seventh ", "eighth ")
# Spelt out because `strftime` follows the locale.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)


def build(options: TaskOptions) -> Task:
    categories = _categories(options)
    chat_shots = options.shots or 0
    text_shots = _PLAIN_TEXT_SHOTS if options.shots is None else options.shots

    def items() -> Iterator[Item]:
        for position in range(options.limit or DEFAULT_ITEMS):
            index, turn = divmod(position, len(categories))
            yield _item(options.seed, categories[turn], index)

    chat = Layout(
        question=lambda item: (
            f"{item.input}\n\nWork it out briefly, then finish with "
            f'"Answer:" and the {item.metadata["kind"]}.'
        ),
        answer=lambda item: f"Answer: {item.target}",
        examples=_examples(options.seed, categories, chat_shots),
    )
    text = Layout(
        question=lambda item: f"Question: {item.input}\nAnswer:",
        examples=_examples(options.seed, categories, text_shots),
    )
    task = Task(
        name="fresh",
        version="1",
        items=items,
        scorers=(ACCURACY,),
        play=generate(chat.messages, Sampling()),
        needs=("chat",),
        protocol=CHAT,
        details={"seed": options.seed, "subset": list(categories), "shots": chat_shots},
        _limited=True,
    )
    fallback = replace(
        task,
        play=generate(text.text, Sampling(stop=("\n",)).expecting(32)),
        needs=("text",),
        protocol=COMPLETION,
        details={**task.details, "shots": text_shots},
    )
    return replace(task, fallback=fallback)


def _categories(options: TaskOptions) -> list[str]:
    options.refuse("data", because="fresh: its items are generated, not read")
    if (options.shots or 0) > _MOST_SHOTS:
        raise InputError(f"fresh: --shots {options.shots} is too many. Use at most {_MOST_SHOTS}.")
    for name in options.subset:
        if name not in CATEGORIES:
            raise InputError(f'fresh: no category "{name}". {suggestion(name, CATEGORIES)}')
    return [name for name in CATEGORIES if name in (options.subset or CATEGORIES)]


def _examples(seed: int, categories: Sequence[str], shots: int) -> Examples:
    """Short puzzles of the item's category, from a stream that no item is drawn from."""
    solved: dict[str | None, list[Item]] = {
        category: [_item(seed, category, -1 - shot, LEVELS[:3]) for shot in range(shots)]
        for category in categories
    }
    return lambda item: solved[item.category]


def _item(seed: int, category: str, index: int, levels: Sequence[int] = LEVELS) -> Item:
    rng = Random(digest("fresh", seed, category, index))
    level = rng.choice(levels)
    puzzle = CATEGORIES[category](rng, level)
    return Item(
        id=f"{category}-{seed}-{index}",
        input=puzzle.question,
        target=puzzle.answer,
        category=category,
        metadata={"level": level, "kind": puzzle.kind, "pattern": puzzle.pattern},
    )


def build_choices(options: TaskOptions) -> Task:
    if options.shots:
        raise InputError(f"{NAME}: it shows no solved examples. Leave out --shots.")
    puzzles = build(options)
    layout = Layout(
        question=lambda item: f"Question: {lettered(str(item.input), item.choices)}\nAnswer:"
    )
    ranked = rank(layout, lambda item: LETTERS[: len(item.choices)])
    return benchmark(
        NAME,
        version="1",
        items=[*map(_with_choices, puzzles.iter_items())],
        modes=[Mode("likelihood", BY_LIKELIHOOD, ranked, ("choice",)), *by_letter()],
        details={key: puzzles.details[key] for key in ("seed", "subset")},
        published=False,
        generated=True,
    )


def _with_choices(item: Item) -> Item:
    rng, answer = Random(digest(NAME, item.input)), item.targets[0]
    others = [each for each in _rivals(item, rng) if each != answer]
    choices = [answer, *others[: _CHOICES - 1]]
    rng.shuffle(choices)
    changes = {"choices": tuple(choices), "target": LETTERS[choices.index(answer)]}
    return item.model_copy(update={**changes, "metadata": {"level": item.metadata["level"]}})


def _rivals(item: Item, rng: Random) -> list[str]:
    """Wrong answers that look like the right one, so that the choices alone give nothing away."""
    answer, pattern = item.targets[0], item.metadata["pattern"]
    if not isinstance(pattern, str):
        value = int(answer)
        # Steps of ten keep the last digit, which is far easier to work out than the rest.
        step = 10 if abs(value) >= 100 else 1
        lowest = value - step * rng.randrange(_CHOICES)
        lowest = max(lowest, 1) if value > 0 else lowest
        return [str(lowest + step * place) for place in range(_CHOICES)]
    if item.metadata["kind"] == "string":
        orders: dict[str, None] = {}
        while len(orders) < _CHOICES:
            orders["".join(rng.sample(answer, len(answer)))] = None
        return [*orders]
    named = [*dict.fromkeys(re.findall(rf"\b(?:{pattern})\b", str(item.input)))]
    return rng.sample(named, len(named))


def _grade(item: Item, reply: str) -> Score:
    pattern = item.metadata["pattern"]
    if not isinstance(pattern, str):
        return grade_number(item, reply)
    expected = item.targets[0]
    named: set[str] = set()
    read = ""
    for passage in passages(reply):
        named, read = _named(passage, pattern.lower()), passage.written
        if named or passage.kind != "sentence":
            break
    if len(named) != 1:
        found = ", ".join(sorted(named)) + ", not one" if named else "no"
        reason = f"Found {found} {item.metadata['kind']}; expected {expected}."
        return no_answer(reason, read if named else "")
    (answer,) = named
    reason = f"Read {answer}; expected {expected}."
    return Score(value=answer == expected.lower(), reason=reason, answer=answer, read=read)


def _named(passage: Passage, pattern: str) -> set[str]:
    """The first answer after a marker, or the last in a sentence; with any listed beside it."""
    text = re.sub('["“”]', "", passage.text).lower()
    lists: list[list[re.Match[str]]] = []
    for found in re.finditer(rf"\b(?:{pattern})\b", text):
        if _SET_ASIDE.search(text, max(0, found.start() - 12), found.start()):
            continue
        if lists and _LIST_LINK.fullmatch(text, lists[-1][-1].end(), found.start()):
            lists[-1].append(found)
        else:
            lists.append([found])
    chosen = lists[-1:] if passage.kind == "sentence" else lists[:1]
    return {found[0] for listed in chosen for found in listed}


ACCURACY = text_scorer("fresh", "accuracy", _grade)


@dataclass(frozen=True)
class Puzzle:
    question: str
    answer: str
    kind: str = "number"  # what the reply is asked to give
    pattern: str | None = None  # matches every possible answer that is not a number


def arithmetic(rng: Random, level: int) -> Puzzle:
    # How many factors each term of the sum has, and how many digits each factor.
    shape, digits = _at(level, ((1, 1), 1), ((1, 1), 2), ((2, 1), 2), ((2, 2), 4), ((3, 2, 2), 6))
    names = _words(rng, sum(shape))
    values = {name: rng.randrange(10 ** (digits - 1), 10**digits) for name in names}
    total, expression = 0, ""
    for size in shape:
        factors, names = names[:size], names[size:]
        sign = rng.choice((1, -1)) if expression and level > 1 else 1
        total += sign * math.prod(values[name] for name in factors)
        expression += (" + " if sign > 0 else " - ") + " * ".join(factors)
    given = " and ".join(f"{name} = {value}" for name, value in values.items())
    return Puzzle(f"Let {given}. What is {expression.removeprefix(' + ')}?", str(total))


def word_problems(rng: Random, level: int) -> Puzzle:
    size, steps, most = _at(level, (1, 1, 9), (2, 2, 20), (2, 4, 50), (3, 9, 200), (4, 20, 999))
    thing, *words = _words(rng, size + 1)
    people = [word.title() for word in words]
    owned = {person: rng.randint(2, most) for person in people}
    story = [f"{person} has {count} {thing}s." for person, count in owned.items()]
    for _ in range(steps):
        person = rng.choice(people)
        event = rng.choice(("buys", "loses", "gives", "gives", "triples")[: level + 1])
        if event == "triples":
            owned[person] *= 3
            story.append(f"{person} triples their number of {thing}s.")
        elif event == "buys" or owned[person] < 4:
            count = rng.randint(2, most)
            owned[person] += count
            story.append(f"{person} buys {count} more {thing}s.")
        else:
            count = rng.randint(2, owned[person] - 2)
            owned[person] -= count
            if event == "gives":
                other = rng.choice([other for other in people if other != person])
                owned[other] += count
                story.append(f"{person} gives {count} {thing}s to {other}.")
            else:
                story.append(f"{person} loses {count} {thing}s.")
    story.append(f"How many {thing}s does {person} have now?")
    return Puzzle(" ".join(story), str(owned[person]))


def ordering(rng: Random, level: int) -> Puzzle:
    people = [word.title() for word in _words(rng, _at(level, 2, 3, 5, 9, 16))]  # tallest first
    facts = [
        rng.choice((f"{tall} is taller than {short}.", f"{short} is shorter than {tall}."))
        for tall, short in pairwise(people)
    ]
    rng.shuffle(facts)
    place = rng.randrange(len(people) // 2)
    end, answer = rng.choice((("tallest", people[place]), ("shortest", people[-1 - place])))
    question = f"{' '.join(facts)} Who is the {_PLACES[place]}{end}?"
    return Puzzle(question, answer, "name", "|".join(sorted(people)))


def tracking(rng: Random, level: int) -> Puzzle:
    size, swaps = _at(level, (2, 1), (3, 2), (4, 5), (6, 12), (8, 30))
    people = [word.title() for word in _words(rng, size)]
    held = dict(zip(people, rng.sample(_COLOURS, size), strict=True))
    story = [f"{person} has the {colour} ball." for person, colour in held.items()]
    for _ in range(swaps):
        one, other = rng.sample(people, 2)
        held[one], held[other] = held[other], held[one]
        story.append(f"Then {one} and {other} swap balls.")
    person = rng.choice(people)
    story.append(f"What colour is the ball that {person} has now?")
    return Puzzle(" ".join(story), held[person], "colour", "|".join(_COLOURS))


def logic(rng: Random, level: int) -> Puzzle:
    chains, length = _at(level, (2, 1), (2, 2), (3, 3), (4, 6), (6, 10))
    name, *kinds = _words(rng, 1 + chains * length)
    colours = rng.sample(_COLOURS, chains)
    facts = [f"{name.title()} is a {kinds[0]}."]
    for start, colour in enumerate(colours):
        chain = kinds[start::chains]
        facts += [f"Every {narrow} is a {wide}." for narrow, wide in pairwise(chain)]
        facts.append(f"Every {chain[-1]} is {colour}.")
    rng.shuffle(facts)
    question = f"{' '.join(facts)} What colour is {name.title()}?"
    return Puzzle(question, colours[0], "colour", "|".join(_COLOURS))


def strings(rng: Random, level: int) -> Puzzle:
    length, steps = _at(level, (4, 1), (5, 2), (7, 3), (10, 6), (14, 12))
    # With no vowels, no English word in a reply can be mistaken for the answer.
    letters = rng.sample("bcdfghjklmnpqrstvwxz", length)
    start = "".join(letters)
    name = _words(rng, 1)[0].title()
    story = [f'{name} writes the string "{start}".']
    for _ in range(steps):
        one, other = sorted(rng.sample(range(length), 2))
        match rng.choice(("reverse", "rotate", "swap", "swap")):
            case "reverse":
                letters.reverse()
                story.append(f"Then {name} reverses it.")
            case "rotate":
                letters.append(letters.pop(0))
                story.append(f"Then {name} moves its first letter to the end.")
            case _:
                letters[one], letters[other] = letters[other], letters[one]
                story.append(f"Then {name} swaps its letters number {one + 1} and {other + 1}.")
    if "".join(letters) == start:  # repeating the question must not pass
        return strings(rng, level)
    story.append("The first letter is number 1. What is the string now?")
    return Puzzle(" ".join(story), "".join(letters), "string", f"[{start}]{{{length}}}")


def dates(rng: Random, level: int) -> Puzzle:
    fairs, most = _at(level, (1, 9), (1, 60), (2, 200), (4, 2000), (7, 20000))
    towns = [word.title() for word in _words(rng, fairs)]
    opens = date(2030, 1, 1) + timedelta(rng.randrange(100_000))
    story = [f"The {towns[0]} fair opens on {_spelt(opens)}."]
    for earlier, town in pairwise(towns):
        days, sign = rng.randint(2, most), rng.choice((1, -1))
        opens += timedelta(sign * days)
        when = "after" if sign > 0 else "before"
        story.append(f"The {town} fair opens {days} days {when} the {earlier} fair opens.")
    days = rng.randint(2, most)
    story.append(f"The {towns[-1]} fair closes on {_spelt(opens + timedelta(days))}.")
    story.append("How many days after its opening day does it close?")
    return Puzzle(" ".join(story), str(days))


CATEGORIES: dict[str, Callable[[Random, int], Puzzle]] = {
    generator.__name__: generator
    for generator in (arithmetic, word_problems, ordering, tracking, logic, strings, dates)
}


def _at(level: int, *settings: T) -> T:
    return settings[level - 1]


def _words(rng: Random, count: int) -> Sequence[str]:
    """Distinct invented words of seven letters, such as "dalomir"."""
    words: dict[str, None] = {}
    while len(words) < count:
        syllables = (rng.choice("bdfklmrstvz") + rng.choice("aeiou") for _ in range(3))
        words["".join(syllables) + rng.choice("dklmnr")] = None
    return list(words)


def _spelt(day: date) -> str:
    return f"{day.day} {_MONTHS[day.month - 1]} {day.year}"
