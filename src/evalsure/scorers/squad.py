"""Exact match and token F1 as SQuAD 1.1 defines them (Rajpurkar et al., 2016)."""

import re
import string
from collections import Counter

from evalsure.core.item import Item
from evalsure.core.trial import Score
from evalsure.scorers.replies import any_quoted, graded, quoted, require_target, text_scorer

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


def squad_normalise(text: str) -> str:
    """Lower case, without ASCII punctuation, English articles or extra spaces."""
    return " ".join(_ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def squad_exact(answer: str, target: str) -> bool:
    return squad_normalise(answer) == squad_normalise(target)


def squad_f1(answer: str, target: str) -> float:
    given, wanted = (Counter(squad_normalise(text).split()) for text in (answer, target))
    shared = (given & wanted).total()
    return 2 * shared / (given.total() + wanted.total()) if shared else 0.0


def _grade_exact(item: Item, text: str) -> Score:
    reason = f"Read {quoted(text)}; expected {any_quoted(item.targets)}."
    return graded(any(squad_exact(text, target) for target in item.targets), reason, text.strip())


def _grade_f1(item: Item, text: str) -> Score:
    value, target = max((squad_f1(text, target), target) for target in item.targets)
    reason = f"The words of {quoted(text)} overlap {quoted(target)} with F1 {value:.2f}."
    return graded(value, reason, text.strip())


SQUAD_EXACT = text_scorer(
    "exact_match", "exact_match", _grade_exact, require_target, published=True
)
F1 = text_scorer("f1", "f1", _grade_f1, require_target, published=True)
