"""When a fixed-size bound no longer holds: its size, or its attempt, was chosen from results."""

import math

from evalsure import stats
from evalsure.core.evaluation import Setup, Size
from evalsure.core.history import Attempt, Counted

# Of the error allowed. The first attempt has spent it all, so this much is added, for all others.
SHARE_OF_LATER_ATTEMPTS = 0.2


def stopping_confidence(setup: Setup, acceptable: float | None, confidence: float) -> float | None:
    """The level at which to read the stopping rule, or None where fixed-size bounds hold.

    An earlier size or attempt counts if it had enough units to certify `acceptable`.
    """
    looks, missed = [], 0
    if (setup.looks or setup.earlier) and acceptable and acceptable < 1:
        enough = stats.units_to_certify(acceptable, confidence=confidence)
        looks = [look for look in setup.looks if look.units >= enough and _other(look, setup)]
        could = (each for each in by_the_same_system(setup) if each.units >= enough)
        missed = sum(not _passed(each, setup, acceptable, confidence) for each in could)
    if not (looks or missed or setup.until_decided):
        return None
    if missed:  # 1/2 + 1/6 + 1/12 + ... = 1
        confidence = 1 - (1 - confidence) * SHARE_OF_LATER_ATTEMPTS / (missed * (missed + 1))
    # The rule allows for adding units. Adding samples changes the units already seen, and so
    # is a test of its own.
    tests = len({size.samples for size in (*looks, setup.size) if size})
    return confidence if tests <= 1 else 1 - (1 - confidence) / tests


def by_the_same_system(setup: Setup) -> list[Attempt]:
    """The earlier attempts by a system that is known not to have changed."""
    return [each for each in setup.earlier if each.pinned and each.model_hash == setup.model_hash]


def _passed(attempt: Attempt, setup: Setup, acceptable: float, confidence: float) -> bool:
    """Trying again after support is no second chance. Where that is in doubt, it had none."""

    def supported(counts: Counted | None) -> bool:
        if counts is None:
            return False
        if not (worst := counts.failed + counts.unscored):
            return True
        units = max(1, counts.items // attempt.largest_cluster)
        upper = stats.binomial_upper_bound(
            min(math.ceil(worst), units), units, confidence=confidence
        )
        # Another claim may be on a group, which the counts do not show.
        return counts.acceptable == acceptable and upper <= acceptable

    first, *rest = setup.measures
    claimed = (first, *(each for each in rest if each.acceptable or each.counts_failures))
    return all(supported(attempt.measures.get(each.name)) for each in claimed)


def _other(look: Size, setup: Setup) -> bool:
    """A run that is merely resumed keeps its size."""
    size = setup.size
    return size is None or (look.items, look.samples) != (size.items, size.samples)
