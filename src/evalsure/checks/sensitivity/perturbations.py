"""Noise in a question that leaves its answer as it was. Where that is in doubt, none is added."""

import re
from collections.abc import Callable, Collection
from random import Random

from evalsure.checks.sensitivity.variants import Unfit
from evalsure.core.hashing import digest
from evalsure.core.item import Item

_WORD = re.compile(r"[^\W\d_]+")
# Only plain words change: three or more small letters between spaces and punctuation.
_PLAIN = re.compile(r"(?<!\S)[a-z]{3,}(?=[.,;?!]?(?:\s|\Z))")
_VERBATIM = re.compile(
    r"""(?s:```.*?(?:```|\Z)) | `[^`\n]*` | (?s:\$\$.*?\$\$) | \$(?!\d)[^$\n]*\$
    | "[^"]*" | “[^”]*” | ‘[^’\n]*’ | (?<!\w)'[^'\n]*'(?!\w)
    | \d[ ]?[a-z]+                                       # a unit
    | ^(?:[ ]{2}|\t|>>>|(?:def|class|import|from|return|select|echo|print)\b).*  # lines of code
    | ^.*(?:[{}\\|_<>]|\w[(\[]|==|;$).* | ^[\w., ]+=.*[^.?\n]$""",
    re.VERBOSE | re.MULTILINE,
)
_ABOUT_ITS_TEXT = re.compile(
    r"""\b(?:(?:mis)?spel+(?:s|t|ed|ing)?|typos?|letters|vowels?|consonants?|syllables?|anagrams?
    |palindromes?|rhymes?|(?:upper|lower)[ -]?case|capitali[sz]\w+|capitals|verbatim|repeat|copy
    |echo|proofread|grammar|grammatical\w*|backwards?|alphabetical\w*
    |(?:many|of|the)[ ](?:words?|characters|sentences)
    |(?:first|second|third|last)[ ](?:word|letter|character|sentence|line))\b""",
    re.VERBOSE | re.IGNORECASE,
)
_KEPT = re.compile(
    r"""zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|twenty|thirty
    |forty|fifty|sixty|seventy|eighty|ninety|(?:hundred|thousand|\w+illion|dozen|quarter)s?
    |first|(?:second|third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|twelfth|\w+tieth)s?
    |\w+(?:teen|dred|sand|lion|leven)ths?|half|halves|once|twice|thrice|(?:doubl|tripl|quadrupl)\w+
    |percent|plus|minus|times|not|never|none|neither|nor|except|least|true|false""",
    re.VERBOSE,
)
_SHORTEST_WITH_TYPO = 6  # a swap in a shorter word too often gives another: "form", "trail"
_ASIDES = (
    "Unrelated to this, somebody is watering a fern next door.",
    "As an aside, a kettle was left on the stove this morning.",
    "Incidentally, the hallway was repainted a while ago.",
    "By the way, a neighbour has taken up the clarinet.",
    "On another note, the library has changed its curtains.",
)


def words_of(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))


def perturbed(item: Item, name: str, answers: Collection[str]) -> Item:
    """The input, or its last message, with noise that depends on the question alone.

    `answers` are words to leave alone, besides those of the item's own targets and choices.
    """
    prompt = item.input
    text = prompt if isinstance(prompt, str) else prompt[-1].content
    if not isinstance(prompt, str) and prompt[-1].role != "user":
        raise Unfit("the last message is not the user's")
    if _ABOUT_ITS_TEXT.search(text):
        raise Unfit("the question may be about its own wording or spelling")
    kept = {*answers, *words_of(" ".join((*item.targets, *item.choices)))}
    text = _NOISES[name](text, kept, Random(digest(name, item.prompt_hash)))
    if isinstance(prompt, str):
        return item.model_copy(update={"input": text})
    last = prompt[-1].model_copy(update={"content": text})
    return item.model_copy(update={"input": (*prompt[:-1], last)})


def _free_words(text: str, kept: set[str]) -> list[str]:
    """Those that may change wherever they occur, so that a name stays one name."""
    prose = _VERBATIM.sub(lambda found: "#" * len(found[0]), text)
    held = {word for found in _VERBATIM.finditer(text) for word in words_of(found[0])}
    held |= kept | set(_WORD.findall(_PLAIN.sub("", prose)))
    plain = dict.fromkeys(_PLAIN.findall(prose))
    return [word for word in plain if word not in held and not _KEPT.fullmatch(word)]


def _replaced(text: str, changes: dict[str, str]) -> str:
    return _PLAIN.sub(lambda found: changes.get(found[0], found[0]), text)


def _typos(text: str, kept: set[str], rng: Random) -> str:
    long = [word for word in _free_words(text, kept) if len(word) >= _SHORTEST_WITH_TYPO]
    taken = kept | words_of(text)
    changes = {}
    for word in rng.sample(long, (len(long) + 2) // 3):
        swaps = (
            word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(1, len(word) - 2)
        )
        changes[word] = rng.choice([swap for swap in swaps if swap not in taken] or [word])
    return _replaced(text, changes)


def _capitals(text: str, kept: set[str], rng: Random) -> str:
    return _replaced(text, {word: word.upper() for word in _free_words(text, kept)})


def _distractor(text: str, kept: set[str], rng: Random) -> str:
    if _VERBATIM.fullmatch(text.strip().partition("\n")[0]):
        raise Unfit("the input opens with code or a formula")
    topics = {word for word in kept | words_of(text) if len(word) > 3} - {"this", "while"}
    if not (unrelated := [aside for aside in _ASIDES if not words_of(aside) & topics]):
        return text
    return rng.choice(unrelated) + ("\n" if "\n" in text else " ") + text


_NOISES: dict[str, Callable[[str, set[str], Random], str]] = {
    "typos": _typos,
    "case": _capitals,
    "distractor": _distractor,
}
