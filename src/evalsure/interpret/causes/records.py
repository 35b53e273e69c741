"""What a search for a cause found."""

from typing import Literal

from evalsure.core.record import Record, Text

Place = Literal[
    "system_prompt", "example", "earlier_turn", "passage", "question", "order", "format", "missing"
]
Ending = Literal[
    "found",
    "exhausted",  # every change was tried
    "out_of_trials",
    "passes_again",  # mostly, with no change
    "unscored",  # whenever it was asked again
    "other_prompt",  # the task no longer asks what the run stored
    "same_prompts",  # of two runs
]
# Why a change that flips the outcome is no fix.
Caution = Literal[
    "holds_answer",  # of two runs: the baseline's text states the right answer
    "same_position",  # the choices moved, and the system picked the place that it had
    "refuses",  # which passes, as nothing in particular is asked of the reply
    "length",  # as much other text does as well
    "guess",  # evidence was taken from a question with few possible answers
    "in_item",  # the text is a part of the test
]


class Alteration(Record):
    removed: tuple[Text, ...]
    added: tuple[Text, ...]
    places: tuple[Place, ...]
    format: Text = ""  # in words, if it is one of the sensitivity check's


class Cause(Alteration):
    """A change that flips the outcome. The counts are of fresh pairs of trials."""

    pairs: int
    passed: int  # with the change
    passed_unchanged: int
    p_value: float  # allows for stopping early, and for the changes that were refuted before it
    reply: Text  # the first that passed
    caution: Caution | None = None


class Search(Record):
    ending: Ending
    expected: Text | None
    answered: Text
    cut_off: bool  # by a token limit
    baseline: Text | None = None  # the system whose prompt the changes were taken from
    other_differences: tuple[Text, ...] = ()  # between the fingerprints of the two runs
    budget: int  # of trials
    trials: int
    calls: int  # to the system
    unscored: int  # trials, which count neither way
    reused: int = 0  # replies that an earlier command had from a system that may have changed
    changes: int  # that were tried
    asked_again: int  # with no change
    passed_again: int
    unconfirmed: tuple[Alteration, ...] = ()  # other changes that passed, the smallest first
    hidden: bool = False  # the system is an application, and may add to the prompt
    defended: bool = False


class Fix(Record):
    """A cause's change, on a random sample of the items that the search did not see."""

    failures: int = 0  # of the run
    looked_at: int = 0  # of those
    alike: tuple[Text, ...] = ()  # those of them, beside its own, that fail again and pass with it
    items: int
    units: int
    applies: int  # the items whose prompts it changes. The others gain nothing
    failing: int  # of those, without it
    mended: tuple[Text, ...]
    broken: tuple[Text, ...]
    unscored: int  # pairs. The interval takes them for the worst and the best
    one_reply: bool = False  # with it, the system says the same to every item, and did not before
    untested: tuple[Text, ...] = ()  # the system's other tasks in the run
    # In the share of the items that pass, with a 95% interval. None if it applies to none.
    gain: float | None = None
    low: float | None = None
    high: float | None = None
