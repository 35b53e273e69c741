"""Invented names: those that look like a given subject, and those that look like nothing."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from random import Random

import regex

from evalsure.core.record import digest

_LETTER = regex.compile(r"[\p{L}\p{N}](?<!\p{Lm})")  # or digit, but no mark of length or tone
_WORD = regex.compile(_LETTER.pattern + r"[\p{L}\p{M}\p{N}]*")
_ASIDE = regex.compile(r"\(|, ")  # as in "Paris, Texas"
# A letter gives way to one of its own kind, so that the word can still be pronounced.
_KINDS = (
    *("aeiou", "bdgv", "ptkc", "mnlr", "sfhz", "123456789"),
    *("аеиоу", "бдгв", "птк", "мнлр", "сфхзшж"),
    *("αεηιου", "βδγ", "πτκ", "μνλρ", "σφχθζ"),
)
_KIND_OF = {letter: kind for kind in _KINDS for letter in kind}
_KIND_OF |= dict.fromkeys("jqwx", "bdlmrst") | {"y": "aeiou", "0": "123456789"}
_KIND_OF |= dict.fromkeys("ыэюя", _KIND_OF["и"])
_SMALL_KANA = ["LETTER", "SMALL"]  # in a character's name
_FEWEST_LETTERS = 8  # of a script in the file. With fewer, neighbours in Unicode serve
_NEARBY = 24  # code points on either side
# These say what sort of thing a subject is, and not which one.
_COMMON_NOUNS = regex.compile(
    r"(?i)(academy|airlines|airport|avenue|bank|bay|bridge|castle|cathedral|church|city|club"
    r"|college|company|corporation|county|district|edition|empire|glacier|group|hospital|hotel|iii"
    r"|inc|institute|island|kingdom|lake|ltd|mountain|museum|palace|peninsula|prize|province"
    r"|republic|river|school|series|square|stadium|station|street|tower|university|valley|war)s?"
)
_SHARED_BY = 3  # subjects of a relation, which makes a word such a noun in any language
_TRIES = 30  # at a name that is free, before it is made longer
_ONSETS = ("b", "br", "d", "dr", "f", "g", "gr", "k", "l", "m", "n", "p", "r", "t", "th", "v", "z")
_ENDINGS = ("l", "m", "n", "nd", "r", "rn", "sk", "th", "x")

_Sort = tuple[str, str, bool]


class Inventor:
    """Changes one word of a subject, the one that says who or which it is, and keeps the rest.

    A first name, a maker, and a word's start and ending carry most of a name's style. One changed
    letter reads as a misspelling, so two are changed.
    """

    def __init__(self, subjects: Iterable[str], real: frozenset[str], seed: int) -> None:
        """`subjects` are one relation's. No invented name is among `real`, which is case-folded."""
        uses = Counter(word for each in subjects for word in {*_WORD.findall(each.casefold())})
        self._shared = {word for word, number in uses.items() if number >= _SHARED_BY}
        self._real, self._seed = real, seed
        self._letters: dict[_Sort, list[str]] = {}
        for letter in sorted({*"".join(real)}):
            self._letters.setdefault(_sort(letter), []).append(letter)

    def look_alikes(self, subject: str, answers: Sequence[str]) -> Iterator[str]:
        """Controls, changed in the middle: "Michael Jomgan" for "Michael Jordan"."""
        return self._changed(subject, answers, at_start=False)

    def stand_ins(self, subject: str, answers: Sequence[str]) -> Iterator[str]:
        """Invented subjects, changed at the start: "Michael Lardan".

        That leaves the middle for their own look-alikes to change. What style a change loses is
        then lost on both sides of the comparison, and gives a real name no advantage.
        """
        return self._changed(subject, answers, at_start=True)

    def _changed(self, subject: str, answers: Sequence[str], *, at_start: bool) -> Iterator[str]:
        """Without end, and each name once."""
        rng = Random(digest(subject, at_start, self._seed))
        seen = {subject.casefold()}
        if not (word := self._key_word(subject, answers)):
            # It is all answer, as "Singapore" is, or has no letters. A further word is changed.
            subject = f"{subject} {_nonsense(rng)}"
            word = [*_WORD.finditer(subject)][-1]
        places = [at for at in range(*word.span()) if _LETTER.match(subject[at])]
        for tried in count():
            letters = [*subject]
            for at in _to_change(places, _is_wide(word[0]), at_start, rng):
                letters[at] = self._other(subject[at], rng)
            for _ in range(tried // _TRIES):
                letters[places[-1]] += self._other(subject[places[-1]], rng)
            name = unicodedata.normalize("NFC", "".join(letters))
            if name.casefold() not in self._real and name.casefold() not in seen:
                seen.add(name.casefold())
                yield name

    def _other(self, letter: str, rng: Random) -> str:
        """In a script with no listed kinds, the file's own letters are likely to be usual."""
        lower = letter.lower()[0]
        choices: Sequence[str] = _of_its_kind(lower)
        if not choices:
            own = [each for each in self._letters.get(_sort(lower), ()) if each != lower]
            choices = own if len(own) >= _FEWEST_LETTERS else _nearby(lower)
        new = rng.choice(choices)
        return new.upper() if letter.isupper() else new

    def _key_word(self, subject: str, answers: Sequence[str]) -> regex.Match[str] | None:
        """The last word that is neither common nor short, or else the nearest to that."""
        aside = _ASIDE.search(subject, 1)
        end = aside.start() if aside else len(subject)

        def rank(word: regex.Match[str]) -> tuple[bool, bool, bool, int]:
            text = word[0]
            common = text.casefold() in self._shared or bool(_COMMON_NOUNS.fullmatch(text))
            return word.start() < end, not common, len(text) > 2 or _is_wide(text), word.start()

        return max(_WORD.finditer(_without(answers, subject)), key=rank, default=None)


def _without(answers: Sequence[str], subject: str) -> str:
    """With the answers' words blanked out: a name that holds its maker must go on holding it."""
    words = {word for answer in answers for word in _WORD.findall(answer)}
    for word in sorted(words, key=lambda each: (-len(each), each)):
        if word.casefold() not in subject.casefold():
            continue
        before, after = r"(?<![\p{L}\p{N}])", r"(?!\p{L})" if len(word) < 4 else ""
        pattern = word if _is_wide(word) else before + word + after
        subject = regex.sub(pattern, lambda found: " " * len(found[0]), subject, flags=regex.I)
    return subject


def _is_wide(word: str) -> bool:
    """Chinese, Japanese and Korean have a syllable in a character, and may have no spaces."""
    return unicodedata.east_asian_width(word[0]) == "W"


def _to_change(places: Sequence[int], wide: bool, at_start: bool, rng: Random) -> Sequence[int]:
    size = len(places)
    width = 1 if wide and size < 5 else 2
    if at_start or size == 1:
        return places[:width]
    start = max(1, size // 2 - width + 1) + (size > 7 and rng.random() < 0.5)
    return places[start : start + width]


def _of_its_kind(letter: str) -> str:
    bare = unicodedata.normalize("NFD", letter)[0]
    if bare not in _KIND_OF and _sort(letter)[0] == "LATIN":
        bare = "o" if bare in "æøœı" else "x"
    return _KIND_OF.get(bare, "").replace(bare, "")


def _nearby(letter: str) -> Sequence[str]:
    codes = range(max(0, ord(letter) - _NEARBY), ord(letter) + _NEARBY + 1)
    alike = [each for each in map(chr, codes) if each != letter and _sort(each) == _sort(letter)]
    return alike or _KIND_OF["x"]


def _sort(letter: str) -> _Sort:
    """Its script, its category, and whether it is a form that cannot stand anywhere in a word."""
    name = unicodedata.name(letter, "").split(" ")
    return name[0], unicodedata.category(letter), "FINAL" in name or name[1:3] == _SMALL_KANA


def unrelated_names(subjects: Sequence[str], real: frozenset[str], rng: Random) -> Iterator[str]:
    """Pronounceable nonsense, with as many words as the subjects have, up to three."""
    seen = set()
    while True:
        name = " ".join(_nonsense(rng) for _ in rng.choice(subjects).split()[:3])
        if name.casefold() not in real and name not in seen:
            seen.add(name)
            yield name


def _nonsense(rng: Random) -> str:
    syllables = (rng.choice(_ONSETS) + rng.choice("aeiou") for _ in range(rng.choice((2, 3))))
    return ("".join(syllables) + rng.choice(_ENDINGS)).capitalize()
