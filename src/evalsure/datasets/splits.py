"""Dividing items into development and test, with related items on one side."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from evalsure.core.calls import as_messages
from evalsure.core.dataset import Split
from evalsure.core.errors import InputError
from evalsure.core.hashing import digest
from evalsure.core.item import Item
from evalsure.core.units import UnitFinder, codes_of, joined, unit_row
from evalsure.datasets.benchmark_duplicates import Codes, similar_groups

SIMILARITY = 0.6
Groups = list[list[int]]  # of positions among the items

_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("dev", "development", "train", "val", "valid", "validation"), "dev"),
    "test": "test",
}


def split_of(item: Item) -> Split | None:
    if item.split and item.split.lower() not in _SPELLINGS:
        raise InputError(
            f'{item.place}: the split "{item.split:.60}" is neither dev nor test. Correct it, or '
            "draw new splits with `evalsure dataset split --fresh`."
        )
    return _SPELLINGS.get((item.split or "").lower())


def near_duplicates(items: Sequence[Item], similarity: float = SIMILARITY) -> Codes:
    return similar_groups([*map(_wording, items)], similarity)


def _wording(item: Item) -> str:
    """Neither another system message nor another order of choices makes a new question."""
    turns = (turn.content for turn in as_messages(item.input) if turn.role != "system")
    return " ".join([*turns, *sorted(item.choices)])


def related(items: Sequence[Item], similar: Codes) -> Groups:
    """Items that are `similar`, or that a run would count as one unit."""
    finder = UnitFinder()
    for at, item in enumerate(items):
        finder.add((item.id or f"\0{at}", *unit_row(item)[1:4], "test"))
    groups = defaultdict(list)
    for at, code in enumerate(joined(finder.units().unit, codes_of(similar)).tolist()):
        groups[code].append(at)
    return [*groups.values()]


def assign(
    items: Sequence[Item], groups: Groups, earlier: Sequence[Split | None], share: float, seed: int
) -> list[Split]:
    """Each item's split. `share` is aimed at within each arm and category.

    A group keeps its earlier side. One that has both goes to development: a test item whose
    relative may have been studied is no longer a test.
    """
    splits: list[Split] = ["test"] * len(items)
    developed: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    new = defaultdict(list)
    for group in groups:
        stratum = min((items[at].arm, items[at].category or "") for at in group)
        sizes[stratum] += len(group)
        sides = {earlier[at] for at in group}
        if "dev" in sides:
            _develop(splits, group)
            developed[stratum] += len(group)
        elif "test" not in sides:
            new[stratum].append(group)
    due = 0.0  # what rounding leaves over passes to the next stratum
    for stratum in sorted(new, key=lambda each: (each[0], digest(seed, each))):
        due += min(max(share * sizes[stratum] - developed[stratum], 0), sum(map(len, new[stratum])))
        drawn = sorted(new[stratum], key=lambda g: digest(seed, min(items[at].id for at in g)))
        for group in drawn:
            if due < len(group) / 2:
                break
            _develop(splits, group)
            due -= len(group)
    return splits


def _develop(splits: list[Split], group: Iterable[int]) -> None:
    for at in group:
        splits[at] = "dev"


def leaked(items: Sequence[Item], groups: Groups) -> list[Item]:
    """Test items that have a relative in the development split."""
    sides = [*map(split_of, items)]
    mixed = (group for group in groups if any(sides[at] == "dev" for at in group))
    return [items[at] for group in mixed for at in group if sides[at] == "test"]
