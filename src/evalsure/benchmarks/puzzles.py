"""One generator for each category. Changing what any of them draws is a new task version.

Every puzzle has at least 10^11 wordings even at level 1, thanks to its invented words, so
independent draws give distinct prompts without any record of the earlier ones.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise
from random import Random
from typing import TypeVar

T = TypeVar("T")

LEVELS = (1, 2, 3, 4, 5)
_COLOURS = ("red", "blue", "green", "yellow", "black", "white", "pink", "brown")
_PLACES = ("", "second ", "third ", "fourth ", "fifth ", "sixth ", "seventh ", "eighth ")
# Spelt out because `strftime` follows the locale.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)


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
