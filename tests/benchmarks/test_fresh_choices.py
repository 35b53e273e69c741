from collections import Counter

import pytest

from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS
from evalsure.tasks.catalogue import find_task
from evalsure.tasks.options import TaskOptions
from support import puzzle_solvers


@pytest.fixture(scope="module")
def items():
    return [*find_task("fresh_choices", TaskOptions(limit=1400, seed=3)).iter_items()]


def test_just_one_choice_is_what_an_independent_solver_finds(items):
    for item in items:
        (answer,) = getattr(puzzle_solvers, item.category)(item.input)
        solved = str(answer).lower()
        right = [LETTERS[at] for at, each in enumerate(item.choices) if each.lower() == solved]
        assert right == [item.target]
        assert 2 <= len(set(item.choices)) == len(item.choices) <= 4


def test_neither_its_place_nor_its_size_gives_the_answer_away(items):
    four = [item for item in items if len(item.choices) == 4]
    numeric = [item for item in four if item.choices[0].lstrip("-").isdigit()]
    places = Counter(item.target for item in four)
    ranks = Counter(
        sorted(item.choices, key=int).index(item.choices[LETTERS.index(item.target)])
        for item in numeric
    )
    for counts in (places, ranks):
        assert all(0.19 < count / counts.total() < 0.31 for count in counts.values())


def test_it_takes_no_examples():
    with pytest.raises(InputError, match="--shots"):
        find_task("fresh_choices", TaskOptions(shots=2))
