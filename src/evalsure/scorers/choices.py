"""Multiple choice, graded from log-probabilities or from text."""

import math

from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Models
from evalsure.core.task import Measure, Scorer
from evalsure.core.trial import Output, Score
from evalsure.scorers.finding import unless_withdrawn
from evalsure.scorers.letters import read_choice
from evalsure.scorers.matching import phrase
from evalsure.scorers.replies import (
    ACCURACY,
    answer_text,
    check_targets,
    graded,
    no_answer,
    unreadable,
)


async def _score_choice(item: Item, output: Output, models: Models) -> Score:
    if output.logprobs:
        return _unusable(item, output) or _likeliest(item, list(output.logprobs), "log-probability")
    text = answer_text(output)
    return text if isinstance(text, Score) else grade_choice(item, text)


async def _score_choice_norm(item: Item, output: Output, models: Models) -> Score:
    if not output.logprobs:
        return Score(value=None, reason="This needs log-probabilities, and the model gave none.")
    if unusable := _unusable(item, output):
        return unusable
    # As in lm-eval, the length leaves out the space before a choice, and an empty choice loses.
    per_character = [
        logprob / len(choice) if choice else -math.inf
        for logprob, choice in zip(output.logprobs, item.choices, strict=True)
    ]
    return _likeliest(item, per_character, "log-probability per character")


def _unusable(item: Item, output: Output) -> Score | None:
    logprobs = output.logprobs
    if len(logprobs) != len(item.choices):
        problem = f"{len(logprobs)} log-probabilities for {len(item.choices)} choices"
    elif any(math.isnan(logprob) or logprob == math.inf for logprob in logprobs):
        problem = "a log-probability that is NaN or infinite"
    elif max(logprobs) == -math.inf:
        problem = "every choice a probability of zero"
    else:
        return None
    return Score(value=None, reason=f"Error: the model gave {problem}.")


def _likeliest(item: Item, values: list[float], quantity: str) -> Score:
    best = max(values)
    first, *tied = (LETTERS[at] for at, value in enumerate(values) if value == best)
    tie = f", tied with {', '.join(tied)} (the first counts)" if tied else ""
    reason = f"{first} has the highest {quantity}, {best:.3g}{tie}; {_expected(item)}."
    return graded(first in item.targets, reason, first)


def grade_choice(item: Item, text: str) -> Score:
    pick = read_choice(text, item.choices)
    if pick is None:
        return no_answer(f"Found no choice; {_expected(item)}.")
    letters = sorted(pick.letters)
    # Choices with the same text are one answer.
    if len({phrase(item.choices[LETTERS.index(letter)]) for letter in letters}) > 1:
        if pick.conflicting:
            reason = f"The reply points to each of {', '.join(letters)}; {_expected(item)}."
            return unreadable(reason, pick.read)
        reason = f"The reply names {', '.join(letters)}, not one choice; {_expected(item)}."
        return no_answer(reason, pick.read)
    letter = max(letters, key=item.targets.__contains__)
    reason = f"Read {letter} {pick.how}; {_expected(item)}."
    return unless_withdrawn(graded(letter in item.targets, reason, letter, pick.read), text)


def _expected(item: Item) -> str:
    return f"expected {' or '.join(item.targets)}"


def check_choices(item: Item) -> None:
    if not item.choices:
        raise InputError(f"{item.place}: there are no choices. Add them, or use another scorer.")
    letters = tuple(LETTERS[: len(item.choices)])
    check_targets(item, letters.__contains__, f"is not a choice. Use A-{letters[-1]}.")


CHOICE = Scorer(name="choice", measure=ACCURACY, score=_score_choice, check=check_choices)
CHOICE_NORM = Scorer(
    name="choice_norm",
    measure=Measure(name="accuracy_norm"),
    score=_score_choice_norm,
    check=check_choices,
)
