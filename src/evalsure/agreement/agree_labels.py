"""Telling which cells hold the same label, and which verdicts can be read."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

import numpy as np

from evalsure.agreement.agreement_ratings import NONE
from evalsure.core.errors import InputError, suggestion
from evalsure.files.cells import to_boolean, to_label
from evalsure.stats.agreement import MOST_LABELS
from evalsure.stats.arguments import Ints

_NUMBER = re.compile(r"[-+]?\d{1,20}(\.\d{1,25})?([eE][-+]?\d{1,3})?", re.ASCII)
_GRADES = {
    **dict.fromkeys(("pass", "passed", "correct"), True),
    **dict.fromkeys(("fail", "failed", "incorrect"), False),
}
_ANSWERS = ("yes", "no", "true", "false")
_PAIR = ("1", "2", "tie")


class Vocabulary:
    """The labels that the raters use, and those of a judge that belong with them.

    A judge's "fail" has to count even if no rater gave it, or its mistakes would vanish.
    """

    def __init__(
        self,
        rated: Iterable[object],
        verdicts: Iterable[object],
        renamed: Mapping[str, str],
        *,
        one_is_good: bool | None,
    ) -> None:
        """`one_is_good` is the direction of a scorer whose 0 and 1 are the verdicts."""
        self._renamed = {_plain(old): new for old, new in renamed.items()}
        self._one_is_good = one_is_good
        self._binary = False
        given = [text for each in _distinct(rated) if (text := self._spelled(each))]
        judged = [text for each in _distinct(verdicts) if (text := self._spelled(each))]
        self._binary = bool(given) and all(self._bit(text) is not None for text in given)
        self._graded = any(_plain(text) in _GRADES for text in (*given, *judged))
        used = {*map(self._key, given)}
        if self._binary and (score := next(filter(_is_fraction, judged), None)):
            raise InputError(
                f"The labels say yes or no, but a verdict is {score}. Give --threshold X, from "
                "which a score counts as 1."
            )
        names = {self._key(text): text for text in reversed(given)}
        for text in judged:
            if self._belongs(self._key(text), used):
                names.setdefault(self._key(text), text)
        if len(names) >= MOST_LABELS:
            raise InputError(
                f"There are {len(names):,} different labels, such as {given[0]!r:.40}; the limit "
                f"is {MOST_LABELS - 1}. Name columns of categories, or merge labels with --map."
            )
        self._codes = {key: code for code, key in enumerate(sorted(names))}
        self.labels = tuple(names[key] for key in self._codes)

    def codes(self, cells: Sequence[object]) -> Ints:
        texts = [*map(to_label, cells)]
        known = {text: self._codes.get(self._key(self._spelled(text)), NONE) for text in {*texts}}
        return np.array([known[text] for text in texts], np.int64)

    def named(self, label: str) -> int:
        for text in (label, self._spelled(label)):
            if self._key(text) in self._codes:
                return self._codes[self._key(text)]
        raise InputError(f'Nobody gave the label "{label}". {suggestion(label, self.labels)}')

    @property
    def failure(self) -> int | None:
        """Bare ones and zeros do not say which is the failure."""
        if not self._binary or (self._one_is_good is None and not self._graded):
            return None
        return self._codes.get("1" if self._one_is_good is False else "0")

    @property
    def pair(self) -> tuple[int, int] | None:
        """The labels for the first and the second output; one that nobody gave matches no row."""
        if self._codes.keys().isdisjoint(_PAIR[:2]) or self._codes.keys() - {"0", *_PAIR}:
            return None
        if self._graded or ("0" in self._codes and "2" not in self._codes):
            return None  # 0 and 1 may number the outputs from zero
        return self._codes.get("1", len(self.labels) + 1), self._codes.get(
            "2", len(self.labels) + 1
        )

    def _spelled(self, cell: object) -> str:
        return self._renamed.get(_plain(text := to_label(cell)), text)

    def _key(self, text: str) -> str:
        bit = self._bit(text) if self._binary else None
        return _plain(text) if bit is None else str(int(bit))

    def _bit(self, text: str) -> bool | None:
        if (plain := _plain(text)) in _GRADES:
            return _GRADES[plain] == (self._one_is_good is not False)
        return plain == "1" if plain in ("0", "1") else to_boolean(plain)

    def _belongs(self, key: str, used: set[str]) -> bool:
        if key in _PAIR and used <= set(_PAIR) and not self._graded:
            return True
        if key in _GRADES and not used.isdisjoint(_GRADES):
            return True
        if to_boolean(key) is not None and not used.isdisjoint(_ANSWERS):
            return True
        numbers = all(_NUMBER.fullmatch(each) for each in (key, *used))
        return numbers or key in map(self._key, self._renamed.values())


def _distinct(cells: Iterable[object]) -> Iterable[str]:
    return dict.fromkeys(map(to_label, cells))


def at_least(threshold: float, cell: object) -> object:
    """Whatever is not a number stays as it is."""
    text = to_label(cell)
    return int(float(text) >= threshold) if _NUMBER.fullmatch(text) else cell


def _is_fraction(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and not float(text).is_integer()


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    return f"{Decimal(text).normalize() + 0:f}" if _NUMBER.fullmatch(text) else text.casefold()
