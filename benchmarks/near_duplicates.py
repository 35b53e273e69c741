"""Time the search for repeats and near-duplicates among 25,000, 50,000 and 100,000 items.

    python benchmarks/near_duplicates.py

One item in ten is a reworded copy of the one before it, so nine in ten are units. The target: the
time grows in proportion to the items.
"""

import string
import time
from collections.abc import Callable, Iterator
from itertools import accumulate
from random import Random

import scipy.sparse.csgraph  # noqa: F401  # so that the first timing does not include its import

from evalsure.core.units import UnitFinder, count

SIZES = (25_000, 50_000, 100_000)
Questions = Iterator[tuple[str, str]]


def word(random: Random, letters: int) -> str:
    return "".join(random.choices(string.ascii_lowercase, k=letters))


def varied(random: Random) -> Questions:
    """Twenty words, drawn as unevenly as those of a language, and one of 1,000 answers."""
    words = [word(random, random.randint(3, 10)) for _ in range(50_000)]
    weights = [*accumulate(1 / rank for rank in range(1, len(words) + 1))]
    while True:
        text = " ".join(random.choices(words, cum_weights=weights, k=20))
        yield f"{text}?", random.choice(words[:1000])


def templated(random: Random) -> Questions:
    """The hard case: one long template, one word that changes, and two answers."""
    while True:
        text = (
            "Read the name below, think about the places where it is used, and decide whether it "
            f"belongs to a town in the northern hemisphere. Name: {word(random, 10)}"
        )
        yield text, random.choice(("yes", "no"))


def sums(random: Random) -> Questions:
    while True:
        a, b = random.randrange(10**5), random.randrange(10**5)
        yield f"Add {a} and {b}.", str(a + b)


def measure(kind: Callable[[Random], Questions], size: int) -> tuple[float, int]:
    """Seconds of CPU, and the units found."""
    source, questions = kind(Random(0)), []
    while len(questions) < size:
        text, target = questions[-1] if len(questions) % 10 == 9 else next(source)
        copy = len(questions) % 10 == 9
        questions.append((f"For my homework: {text} Thanks!" if copy else text, target))
    start = time.process_time()
    finder = UnitFinder()
    for n, (text, target) in enumerate(questions):
        finder.add((str(n), (text, ()), (target,), None, "test"))
    units = count(finder.units().unit)
    return time.process_time() - start, units


def main() -> None:
    print(f"{'text':10}{'items':>9}{'units':>9}{'CPU s':>7}{'µs an item':>12}")
    for kind in (varied, templated, sums):
        for size in SIZES:
            cpu, units = measure(kind, size)
            print(f"{kind.__name__:10}{size:9,}{units:9,}{cpu:7.2f}{cpu / size * 1e6:12.1f}")


if __name__ == "__main__":
    main()
