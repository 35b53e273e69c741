"""What each item shows: whether it separates the systems, and whether they dispute its key."""

from collections import defaultdict
from typing import Literal

import numpy as np

from evalsure.analysis.scores import Floats
from evalsure.core.item import LETTERS, Item
from evalsure.core.record import Record
from evalsure.curation.saturation.saturation_panel import Panel

Status = Literal["separating", "saturated", "all_wrong", "tied", "incomplete"]


class ItemStanding(Record):
    """One item, across all the systems."""

    id: str
    category: str | None
    status: Status  # "incomplete" if the scored answers agree and others are unscored
    systems: int  # with a score
    score: float | None  # their mean, from 0 (all wrong) to 1 (all right)
    suspect: bool
    suspicion: float  # the preferred answer's lead over the key, from −1 to 1
    key: str
    preferred: str | None  # the answer other than the key that has the most support
    preferred_by: int  # systems
    key_text: str | None  # of the choices that those letters name
    preferred_text: str | None
    question: str


def standings(panel: Panel) -> list[ItemStanding]:
    """Each system votes with a weight equal to its accuracy, shared among its repeats.

    The suspicion is the margin of that vote. A wrong key draws good systems to one other answer,
    where a hard item scatters them. An unscored answer supports neither side.
    """
    measure = panel.measure
    right = np.array([each.scores.observed for each in panel.systems])
    right = np.round((right - measure.low) / (measure.high - measure.low), 12)
    right = right if measure.higher_is_better else 1 - right
    # Laplace's rule leaves some weight to a system that got nothing right.
    weights = (np.nansum(right, axis=1) + 1) / ((~np.isnan(right)).sum(axis=1) + 2)
    weights /= weights.sum()
    return [_standing(panel, at, right[:, at], weights) for at in range(len(panel.items))]


def _standing(panel: Panel, at: int, right: Floats, weights: Floats) -> ItemStanding:
    item, scored = panel.items[at], right[~np.isnan(right)]
    support: dict[str, float] = defaultdict(float)
    for system, weight in zip(panel.systems, weights.tolist(), strict=True):
        for answer in system.wrong_answers[at]:
            support[answer] += weight / int(system.scores.scored[at])
    preferred = max(sorted(support), key=support.__getitem__, default=None)
    backers = sum(preferred in system.wrong_answers[at] for system in panel.systems)
    lead = round(max(support.values(), default=0) - float(np.nansum(right * weights)), 12)
    complete = all(each.scores.scored[at] == each.scores.planned[at] for each in panel.systems)
    return ItemStanding(
        id=panel.ids[at][0],
        category=item.category,
        status=_status(scored, complete),
        systems=len(scored),
        score=scored.mean() if len(scored) else None,
        # One system alone against the key is only a wrong answer.
        suspect=(lead > 0 and backers > 1) or (len(scored) > 1 and not scored.any()),
        suspicion=lead,
        key=" or ".join(item.targets),
        preferred=preferred,
        preferred_by=backers,
        key_text=_choice(item, next(iter(item.targets), None)),
        preferred_text=_choice(item, preferred),
        question=item.input if isinstance(item.input, str) else _last_turn(item),
    )


def _status(scored: Floats, complete: bool) -> Status:
    if len(set(scored.tolist())) > 1:
        return "separating"
    if not complete:
        return "incomplete"
    return "saturated" if scored[0] == 1 else "tied" if scored[0] else "all_wrong"


def _choice(item: Item, letter: str | None) -> str | None:
    return dict(zip(LETTERS, item.choices, strict=False)).get(letter or "")


def _last_turn(item: Item) -> str:
    return "".join(turn.content for turn in item.input[-1:] if not isinstance(turn, str))
