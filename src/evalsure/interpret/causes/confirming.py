"""Whether a change really flips an outcome, from fresh pairs of trials with and without it.

The two trials of a pair are played in a random order, so if the change does nothing, either is as
likely to be the only one that passes. A bet on the change then has an expected return of 1, and
by Ville's inequality ever multiplies its stake by 1/α with a chance of at most α.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import product
from random import Random

ALPHA = 0.05  # for a whole search: its first claim gets half, its second a quarter, and so on
_STAKE = 0.9
_MOST_IDLE = 6  # pairs that do not favour the change

# Both trials of a pair open with the same one of these. A system that repeats itself exactly, or
# has a cache, then gives fresh replies, and a flip that any word would undo is not confirmed.
FILLERS = tuple(
    word + mark
    for mark, word in product((", ", ": ", ". "), ("So", "Now", "Okay", "Next", "Well", "Alright"))
)
MOST_PAIRS = len(FILLERS) - 2  # the search has used the last two

# From whether to make the change, and the pair's number: whether it passed, if it has a score.
Play = Callable[[bool, int], Awaitable[bool | None]]


@dataclass
class Tally:
    claim: int  # counting from 1
    pairs: int = 0  # with both scores
    passed: int = 0
    passed_unchanged: int = 0
    wealth: float = 1

    @property
    def p_value(self) -> float:
        return min(1, float(2**self.claim) / self.wealth)

    @property
    def confirmed(self) -> bool:
        return self.p_value <= ALPHA


async def confirmation(play: Play, claim: int, rng: Random, most: int = MOST_PAIRS) -> Tally:
    tally, wins = Tally(claim), 0
    for number in range(min(most, MOST_PAIRS)):
        outcomes = {
            changed: await play(changed, number) for changed in rng.sample((True, False), 2)
        }
        changed, unchanged = outcomes[True], outcomes[False]
        if changed is not None and unchanged is not None:
            tally.pairs += 1
            tally.passed += changed
            tally.passed_unchanged += unchanged
            tally.wealth *= 1 + _STAKE * (changed - unchanged)
            wins += changed > unchanged
        if tally.confirmed or number + 1 - wins > min(wins + 2, _MOST_IDLE):
            break
    return tally
