"""Which choice a reply in words commits to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from evalsure.core.item import LETTERS
from evalsure.scorers.matching import occurrences, phrase
from evalsure.scorers.replies import quoted

_MARKUP = re.compile(r"\\(?:text|math)[a-z]{0,4}|\\[()\[\]]|[*_`$]")
_SPACES = re.compile(r"[^\S\n]+")
_BRACKETS = str.maketrans("（）：．[]{}", "():.()()")
_MARKER = re.compile(
    r"""(?P<marker> \\boxed | <answer> | 答案[是为]?
        | \b(?:answer|(?:correct|right|best|my)[ ](?:choice|option|letter))
          (?: (?:[ ]to[ ]th[a-z]{1,2}[ ]question|[ ]here)?[ ](?:is|(?:would|should|must)[ ]be)\b
            | "?[ ]?[:=] )
        | \bI(?:['’](?:d|ll)|[ ]would|[ ]will)?[ ](?:pick|choose|select|say|go[ ]with)\b )
    (?: [\s:"'“] | (?:option|choice|letter|clearly|probably|likely|therefore|either)\b ){0,12}+""",
    re.VERBOSE | re.IGNORECASE,
)
# One letter that is not part of a word, "C++", "D.C." or "E. coli".
_ALONE = r"(?![A-Za-z\d+#]|[-'’.][A-Za-z]|(?<=E)\. coli)"
_LETTER = re.compile(rf"\({{0,3}}([A-Za-z]){_ALONE}\){{0,3}}")
# "a", "A" and "I" before a word are English, unless the word could only follow a label.
_ENGLISH = re.compile(
    r"(?:[Aai]|I) (?!(?:or|and|is|because|since|as|seems|which|given|for)\b)[\"“]?[A-Za-z\d]"
)
_ALSO = re.compile(
    r"(?:,? (?:or|and)(?: maybe| perhaps| possibly)? |, ?| ?[/&] ?)(?:option )?", re.IGNORECASE
)
_LABEL = re.compile(rf"^ ?(?:- )?\(?([A-Za-z]){_ALONE}(?:[.):,]| -| ?$)", re.MULTILINE)
_MENTION = re.compile(
    rf"""(?: (?i:\b(?:option|choice|is|be|it['’]s|so|or|and|think)[ ]) \(? | \( ) ([A-Z]){_ALONE}\)?
    | (?<![^\s]) ([A-Z]) (?= \) | [ ](?:or|and)[ ]\(?[A-Z]\b
                         | [ ]is[ ](?:the[ ])?(?:correct|right|best|answer)\b )
    """,
    re.VERBOSE,
)
_DENIED_BEFORE = re.compile(r"(?:\bnot|n['’]t|\bneither|\bnor|\bthan) (?:the |an? )?\Z", re.I)
_DENIED_AFTER = re.compile(r" (?:is|are) ?(?:not\b|n['’]t|wrong|incorrect|false)")
_MOST_MARKERS = 50


@dataclass(frozen=True)
class Pick:
    letters: frozenset[str]  # more than one is a hedge
    how: str  # as it goes after "Read B"


def read_choice(reply: str, choices: Sequence[str]) -> Pick | None:
    """The clearest sign wins: an answer marker, an opening label, a mention, a choice's text."""
    text = _plain(reply)
    options = {letter: phrase(_plain(it)) for letter, it in zip(LETTERS, choices, strict=False)}
    if not (len(phrase(text)) == 1 and phrase(text).upper() in options):
        # Markup is a last resort here, because "2*3" and "23" may both be choices.
        for said, texts in (phrase(reply), map(phrase, choices)), (phrase(text), options.values()):
            if same := [letter for letter, it in zip(LETTERS, texts, strict=False) if it == said]:
                return Pick(frozenset(same), "from the choice's text")
    if marked := _marked(text, options):
        return marked
    if opening := _opening(text, options):
        return Pick(frozenset(opening), "at the start")
    if mentioned := _mentioned(text, options):
        return Pick(frozenset(mentioned), "as the only letter named")
    if named := _named(phrase(text), options):
        return Pick(frozenset(named), "from the choice's text")
    return None


def _plain(text: str) -> str:
    return _SPACES.sub(" ", _MARKUP.sub("", text).translate(_BRACKETS)).strip()


def _marked(text: str, options: dict[str, str]) -> Pick | None:
    reach = 2 * max(map(len, options.values())) + 40
    for marker in reversed(list(_MARKER.finditer(text))[-_MOST_MARKERS:]):
        written = text[marker.end() : marker.end() + reach].partition("\n")[0]
        line = phrase(written)
        sentence = line.partition(". ")[0]
        letters = _letters_at(text, marker.end(), options)
        # In "The answer is B cells", B is no label.
        spelled = {it for it in options if len(options[it]) > 1 and options[it] in (line, sentence)}
        found = spelled or letters or _mentioned(written, options) or _named(sentence, options)
        if found:
            return Pick(frozenset(found), f"after {quoted(marker['marker'])}")
    return None


def _letters_at(text: str, at: int, options: dict[str, str]) -> set[str]:
    """The label at a position, with any that are listed along with it."""
    found: set[str] = set()
    while (letter := _LETTER.match(text, at)) and not _ENGLISH.match(text, at):
        # "B, and C is wrong" moves on to another choice.
        if letter[1].upper() not in options or (found and _DENIED_AFTER.match(text, letter.end())):
            break
        found.add(letter[1].upper())
        if not (also := _ALSO.match(text, letter.end())):
            break
        at = also.end()
    return found


def _opening(text: str, options: dict[str, str]) -> set[str]:
    listed = _letters_at(text, 0, options)
    label = _LABEL.match(text)
    if len(listed) > 1 or not label or label[1].upper() not in options:
        return listed if len(listed) > 1 else set()
    labels = "".join(_LABEL.findall(text)).upper()
    if len(labels) > 1 and LETTERS.startswith(labels):
        return set(labels)  # it repeats the list of choices
    if _DENIED_AFTER.match(text, label.end()):
        return set()
    # "A) 41 or B) 42"
    hedges = re.findall(r" or \(?([A-Z])[.)]", text.partition("\n")[0])
    return {label[1].upper(), *hedges} & options.keys()


def _mentioned(text: str, options: dict[str, str]) -> set[str]:
    found = set()
    for mention in _MENTION.finditer(text):
        group = 1 if mention[1] else 2
        if not _ENGLISH.match(text, mention.start(group)) and not _denied(text, *mention.span()):
            found.add(mention[group])
    return found & options.keys()


def _named(text: str, options: dict[str, str]) -> set[str]:
    """The choices whose text occurs. "York" inside "New York" does not count."""
    found = set()
    taken = bytearray(len(text))
    for option in sorted(set(options.values()) - {"a", "i"}, key=len, reverse=True):
        for start in occurrences(option, text):
            end = start + len(option)
            if not taken[start] and not _denied(text, start, end):
                found.add(option)
            taken[start:end] = b"\1" * len(option)
    return {letter for letter, option in options.items() if option in found}


def _denied(text: str, start: int, end: int) -> bool:
    before = _DENIED_BEFORE.search(text, max(0, start - 16), start)
    return bool(before or _DENIED_AFTER.match(text, end))
