"""Telling ids that start again in each category from ids that tie variants together."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

# The columns within which ids may be numbered.
SCOPES = (
    *("category", "subcategory", "subject", "topic", "subset", "suite", "dataset", "domain"),
    *("section", "group", "split", "type", "kind"),
)


class Entry(NamedTuple):
    item: str
    scope: str
    prompt: str  # empty if the table has none
    target: Hashable


def ids_restart(entries: Iterable[Entry]) -> bool:
    """Whether rows that share an id across scopes are mostly unrelated.

    Variants keep the answer, or wrap the prompt.
    """
    first: dict[str, Entry] = {}
    targets: set[Hashable] = set()
    pairs = same_target = wrapped = 0
    for entry in entries:
        targets.add(entry.target)
        if (other := first.setdefault(entry.item, entry)).scope != entry.scope:
            pairs += 1
            same_target += other.target == entry.target
            short, long = sorted((other.prompt, entry.prompt), key=len)
            wrapped += bool(short) and short in long
    return 2 * wrapped < pairs and (len(targets) == 1 or same_target < 0.9 * pairs)
