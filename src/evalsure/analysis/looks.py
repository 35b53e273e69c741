"""When a fixed-size bound no longer holds: the size was chosen after seeing results."""

from evalsure import stats
from evalsure.core.evaluation import Setup, Size


def stopping_confidence(setup: Setup, acceptable: float | None, confidence: float) -> float | None:
    """The level at which to read the stopping rule, or None where fixed-size bounds hold.

    An earlier size counts if it had enough units to certify `acceptable`.
    """
    looks = []
    if setup.looks and acceptable and acceptable < 1:
        enough = stats.units_to_certify(acceptable, confidence=confidence)
        looks = [look for look in setup.looks if look.units >= enough and _other(look, setup)]
    if not (looks or setup.until_decided):
        return None
    # The rule allows for adding units. Adding samples changes the units already seen, and so
    # is a test of its own.
    tests = len({size.samples for size in (*looks, setup.size) if size})
    return confidence if tests <= 1 else 1 - (1 - confidence) / tests


def _other(look: Size, setup: Setup) -> bool:
    """A run that is merely resumed keeps its size."""
    size = setup.size
    return size is None or (look.items, look.samples) != (size.items, size.samples)
