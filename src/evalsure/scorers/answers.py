"""`answer`: each target says whether to compare a choice, a number, mathematics or words."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import Literal

from evalsure.core.calls import as_text
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Models
from evalsure.core.task import Scorer
from evalsure.core.trial import Output, Score
from evalsure.scorers.choices import CHOICE, check_choices, grade_choice
from evalsure.scorers.maths import grade_math, is_math, looks_like_math
from evalsure.scorers.numbers import grade_number, parse_number
from evalsure.scorers.polarity import POLES, grade_polarity
from evalsure.scorers.replies import ACCURACY, answer_text, require_target
from evalsure.scorers.words import grade_words

Kind = Literal["letter", "number", "mathematics", "polarity", "words"]

_LETTER = re.compile(r"[A-Z]|\([A-Z]\)")
_CODE = re.compile(r"[-+]?0\d")  # 7 would not answer 007
_OPTION = re.compile(r"(?<!\S)\(?([A-Z])[.):][ \t]+")


@lru_cache(maxsize=4096)
def kind_of(target: str) -> Kind:
    target = target.strip()
    if _LETTER.fullmatch(target):
        return "letter"
    if target.lower().rstrip(".") in POLES:
        return "polarity"
    if not _CODE.match(target) and not target.isalpha() and parse_number(target) is not None:
        return "number"
    return "mathematics" if looks_like_math(target) and is_math(target) else "words"


async def _score(item: Item, output: Output, models: Models) -> Score:
    if item.choices:
        return await CHOICE.score(item, output, models)
    text = answer_text(output)
    if isinstance(text, Score):
        return text
    kinds: defaultdict[Kind, list[str]] = defaultdict(list)
    for target in item.targets:
        kinds[kind_of(target)].append(target)
    if len(kinds) == 1:
        return await _grade(next(iter(kinds)), item, text)
    scores = [
        await _grade(kind, item.model_copy(update={"target": tuple(targets)}), text)
        for kind, targets in kinds.items()
    ]
    # Any target is right, so a reply is wrong only if it is wrong for all.
    return max(scores, key=lambda it: (it.value == 1, it.value is None, not it.unparseable))


async def _grade(kind: Kind, item: Item, text: str) -> Score:
    match kind:
        case "number":
            return grade_number(item, text)
        case "mathematics":
            return await grade_math(item, text)
        case "polarity":
            return grade_polarity(item, text)
        case "letter":
            return _grade_letter(item, text)
    return grade_words(item, text)


def _grade_letter(item: Item, text: str) -> Score:
    """The options may be in the question. Without any, the letter may be a word: vitamin C."""
    targets = tuple(target.strip(" ()") for target in item.targets)
    options = _options_in(as_text(item.input))
    listed = all(target in LETTERS[: len(options)] for target in targets) and len(options) > 1
    choices = options if listed else tuple(LETTERS)
    score = grade_choice(item.model_copy(update={"target": targets, "choices": choices}), text)
    if listed or not score.unparseable or score.read or {"A", "I"} & {*targets}:
        return score
    return grade_words(item, text)


def _options_in(question: str) -> tuple[str, ...]:
    """Those of its last list, since worked examples come first."""
    options: list[str] = []
    parts = _OPTION.split(question)
    for at, (label, rest) in enumerate(zip(parts[1::2], parts[2::2], strict=True)):
        text = rest.partition("\n")[0].strip(" ,;")
        if label == "A" and "B" in parts[2 * at + 3 : 2 * at + 4]:
            options = [text]
        elif LETTERS.index(label) == len(options):
            options.append(text)
    return tuple(options)


def _check(item: Item) -> None:
    (check_choices if item.choices else require_target)(item)
    for target in item.targets:
        kind_of(target)  # parsing mathematics blocks, so it is done before the run


# It has no rule for cut-off replies: whatever one holds, its next words might take that back.
ANSWER = Scorer(name="answer", measure=ACCURACY, score=_score, check=_check)
