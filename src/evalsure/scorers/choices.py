"""Multiple choice, graded from log-probabilities or from the choice that a reply commits to."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Models
from evalsure.core.task import Measure, Scorer
from evalsure.core.trial import Output, Score
from evalsure.scorers.finding import Passage, in_order, marked_passages, unless_withdrawn, unwrapped
from evalsure.scorers.matching import occurrences, phrase
from evalsure.scorers.replies import (
    ACCURACY,
    answer_text,
    check_targets,
    graded,
    no_answer,
    unreadable,
)
from evalsure.scorers.stance import (
    CONCLUDES,
    CORRECTS,
    DOES_NOT_KNOW,
    GUESSES,
    MAYBE,
    OR_PERHAPS,
    RETRACTION,
    WRONG,
    is_denied,
    is_negated,
    is_supposed,
)

# 1. The whole reply is a letter or a choice's text.
# 2. A marked answer.
# 3. The last sentence that picks one, such as "So B is correct" or a last bare letter.
# 4. An opening label, unless the reply goes on to reject it or is going through the options.
# 5. The letters named, and then the choices' texts, that are not denied or supposed.
Options = dict[str, str]  # by letter

_MARKUP = re.compile(r"[*_`$]")
_SPACES = re.compile(r"[^\S\n]+")
_WIDE = "".join(chr(ord(letter) + 0xFEE0) for letter in LETTERS)
_BRACKETS = str.maketrans("（）：．，[]{}【】" + _WIDE, "():.,()()()" + LETTERS)
_FILLER = (
    r"""(?: [\s:"'“] | (?:option|choice|letter|clearly|probably|likely|therefore|either|la|die)\b"""
    r" | 选项 ){0,12}+"
)
_LEAD = re.compile(_FILLER, re.VERBOSE | re.IGNORECASE)
_PICKS = re.compile(
    r"""(?: \b(?:correct|right|best|my|closest)[ ](?:choice|option|letter|one|match|statement)
            (?:[ ](?:is|(?:would|should|must)[ ]be)\b | "?[ ]?[:=] )
          | \bI(?:['’](?:d|ll)|[ ]would|[ ]will)?[ ](?:pick|choose|select|say|go[ ]with)\b
          | (?<!不)[选選][择擇]?(?!项) | \A(?:option|choice)[ ]?: )"""
    + _FILLER,
    re.VERBOSE | re.IGNORECASE,
)
# One letter that is not part of a word, "C++", "D.C." or "E. coli".
_ALONE = r"(?![A-Za-z\d+#]|[-'’.][A-Za-z]|(?<=E)\. coli)"
_LETTER = re.compile(rf"\({{0,3}}([A-Za-z]){_ALONE}\){{0,3}}")
# "a", "A" and "I" before a word are English, unless the word could only follow a label.
_ENGLISH = re.compile(
    r"(?:[Aai]|I) (?!(?:or|and|is|fits|because|since|as|seems|which|given|for)\b)[\"“]?[A-Za-z\d]"
)
_ALSO = re.compile(
    rf"(?i)(?:,? \(?(?:(?:or|and)(?: {MAYBE})?|{OR_PERHAPS}) "
    r"|,? unless [^.]{1,80}?(?:in which case|then)(?: it is| it's)? |, ?| ?[/&] ?)(?:option )?"
)
_LABEL = re.compile(
    rf"^ ?(?:- )?(?:Option )?\(?([A-Za-z]){_ALONE}(?:[.):,]| [-–—]| ?$)", re.MULTILINE
)
_MENTION = re.compile(
    rf"""(?: (?i:\b(?:opti?on|opción|choice|is|be|it['’]s|so|or|and|think|but|therefore|thus),?[ ])
             \(? | \( | (?<=[\u3040-\u9fff]) ) ([A-Z]){_ALONE}\)?
    | (?<![^\s]) ([A-Z]) (?= \) | [ ](?:or|and)[ ]\(?[A-Z]\b | [\u3040-\u9fff]
                         | [ ]is[ ](?:the[ ])?(?:correct|right|best|answer)\b )
    """,
    re.VERBOSE,
)
_APPROVED = re.compile(
    r"(?:\b(?:is|seems) (?:the )?(?:correct|right|best|answer)|[:–—-] correct|[✓✅]|(?<!不)正确)"
    r"(?: (?:one|answer|option|choice))?\W*\Z",
    re.IGNORECASE,
)
_REJECTED = re.compile(rf"\b{WRONG}\b|[:–—-] no\W*\Z|[✗❌]", re.IGNORECASE)
_NONE = re.compile(r"\(?[A-Z]\W*\Z|(?i:none of|neither)\b")
_DEPENDS = re.compile(r"\bIf you mean[^.\n]{1,100}?(?:is|it['’]s|,) \(?([A-Z])\)?(?:[.;]|$)", re.M)
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_ORDINAL = re.compile(rf"(?:it(?:'s| is) )?(?:the )?({'|'.join(_ORDINALS)}) (?:option|choice|one)")
_MOST_READ = 4000  # characters at the start of a reply
_MOST_MENTIONS = 20  # of one choice's text, in a sentence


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


@dataclass(frozen=True)
class Pick:
    letters: frozenset[str]  # more than one is a hedge
    how: str  # as it goes after "Read B"
    read: str
    conflicting: bool = False  # its signs point to different letters


def read_choice(reply: str, choices: Sequence[str]) -> Pick | None:
    reply = reply.strip()
    if len(reply) == 1 and reply.upper() in LETTERS[: len(choices)]:
        return Pick(frozenset(reply.upper()), "as the whole reply", reply)
    options = {letter: phrase(_plain(it)) for letter, it in zip(LETTERS, choices, strict=False)}
    text = _plain(reply[:_MOST_READ])
    if len(reply) < _MOST_READ and phrase(text).upper() not in options:
        # Markup is a last resort here, because "2*3" and "23" may both be choices.
        for said, texts in (phrase(reply), map(phrase, choices)), (phrase(text), options.values()):
            if same := [letter for letter, it in zip(LETTERS, texts, strict=False) if it == said]:
                return Pick(frozenset(same), "from the choice's text", reply)
        if (nth := _ORDINAL.fullmatch(phrase(text))) and _ORDINALS.index(nth[1]) < len(choices):
            return Pick(frozenset(LETTERS[_ORDINALS.index(nth[1])]), "from its place", reply)
        # One answer for each reading of the question, and no last word, is a hedge.
        cases = [it for it in _DEPENDS.finditer(text) if it[1] in options]
        if len({it[1] for it in cases}) > 1 and cases[-1].end() == len(text):
            return Pick(frozenset(it[1] for it in cases), "in its conclusion", reply)
    for passage in marked_passages(reply):
        if pick := _marked(passage, options):
            return pick
        if passage.kind != "sentence" and (_NONE.match(passage.text) or text.startswith("None of")):
            return None
    return _unmarked(reply, text, options)


def _plain(text: str) -> str:
    return _SPACES.sub(" ", _MARKUP.sub("", unwrapped(text)).translate(_BRACKETS)).strip()


def _marked(passage: Passage, options: Options) -> Pick | None:
    text = _plain(passage.written)
    lead = _LEAD.match(text)
    at = lead.end() if lead else 0
    # In "The answer is B cells", B is no label.
    spelled = _spelling(phrase(text[at:]), options)
    letters = spelled or _letters_at(text, at, options)
    if not letters or is_denied(text, at, at + 1):
        letters = _picked(text, options) or _mentioned(text, options) or _named(text, options)
    elif not spelled and (others := _mislabelled(text[at:], options)):
        return Pick(frozenset(letters | others), passage.how, passage.written, conflicting=True)
    return Pick(frozenset(letters), passage.how, passage.written) if letters else None


def _mislabelled(text: str, options: Options) -> set[str]:
    """The choice whose text follows another's label."""
    if not (label := _LABEL.match(text)):
        return set()
    rest = phrase(text[label.end() :].partition("\n")[0])
    return set() if options.get(label[1].upper()) == rest else _spelling(rest, options)


def _spelling(text: str, options: Options) -> set[str]:
    return {letter for letter, option in options.items() if option == text and len(text) > 1}


def _unmarked(reply: str, text: str, options: Options) -> Pick | None:
    said = [(each.written, _plain(each.written)) for each in in_order(reply)]
    opening, line = _opening(text, options), reply.partition("\n")[0]
    picks = [*_picks(said, text, options)]
    if picks:
        last, sentence = picks[-1], _plain(picks[-1].read)
        signs = opening.union(*(each.letters for each in picks))
        settled = CONCLUDES.match(sentence) or any(CORRECTS.search(it) for _, it in said)
        if signs == last.letters or settled or len(opening) > 1 or _LETTER.fullmatch(sentence):
            return last
        return Pick(frozenset(signs), last.how, last.read, conflicting=True)
    if opening:
        others = _mislabelled(text, options)
        return Pick(frozenset(opening | others), "at the start", line, conflicting=bool(others))
    if said and DOES_NOT_KNOW.search(said[-1][1]) and not GUESSES.search(said[-1][1]):
        return None
    asserted = [(written, it) for written, it in said if not it.endswith("?")]
    for how, find in ("as the only letter named", _mentioned), ("from the choice's text", _named):
        named = [(find(it, options), written) for written, it in asserted]
        if named := [(letters, written) for letters, written in named if letters]:
            letters = frozenset().union(*(each for each, _ in named))
            # Several in one breath are a hedge. In separate sentences, one may be the answer.
            apart = len(letters) > 1 and any(len(each) == 1 for each, _ in named)
            return Pick(letters, how, named[-1][1], conflicting=apart)
    return None


def _picks(said: Sequence[tuple[str, str]], text: str, options: Options) -> Iterator[Pick]:
    label = ""  # "B." ends a sentence, but belongs to the next
    for at, (written, sentence) in enumerate(said):
        letters = _picked(label + sentence, options)
        label = f"{sentence} " if _LABEL.fullmatch(sentence) else ""
        if at == len(said) - 1 and not letters and not _is_list(text):
            lone = _LETTER.fullmatch(sentence.rstrip(".")) or _ALSO.search(sentence)
            letters = _letters_at(sentence, 0, options) if lone and len(sentence) < 12 else set()
            letters = letters or _spelling(phrase(sentence), options)
        is_its_text = at and _LABEL.fullmatch(said[at - 1][1]) and len(said) == 2
        if letters and (not is_its_text or RETRACTION.search(sentence)):
            yield Pick(frozenset(letters), "in its conclusion", written)


def _picked(sentence: str, options: Options) -> set[str]:
    """What a sentence says outright to be the answer."""
    for pick in reversed([*_PICKS.finditer(sentence)]):
        if not is_supposed(sentence, pick.start()):
            rest = sentence[pick.end() :]
            if found := _letters_at(rest, 0, options) or _spelling(phrase(rest), options):
                return found
    approves = _APPROVED.search(sentence[-40:])
    if not (approves or CONCLUDES.match(sentence) or CORRECTS.search(sentence)):
        return set()
    if approves and (label := _LABEL.match(sentence)) and label[1] in options:
        return {label[1]}
    return _mentioned(sentence, options) or _named(sentence, options)


def _letters_at(text: str, at: int, options: Options) -> set[str]:
    """The label at a position, with any that are listed along with it."""
    found: set[str] = set()
    while (letter := _LETTER.match(text, at)) and not _ENGLISH.match(text, at):
        # "B, and C is wrong" moves on to another choice.
        if letter[1].upper() not in options or (found and is_denied(text, *letter.span())):
            break
        found.add(letter[1].upper())
        if not (also := _ALSO.match(text, letter.end())):
            break
        at = also.end()
    return found


def _is_list(text: str) -> bool:
    """Whether it ends in going through the choices."""
    labels = "".join(_LABEL.findall(text)).upper()
    last_line = text.rpartition("\n")[2]
    return len(labels) > 1 and LETTERS.startswith(labels) and bool(_LABEL.match(last_line))


def _opening(text: str, options: Options) -> set[str]:
    listed = _letters_at(text, 0, options)
    label = _LABEL.match(text)
    if len(listed) > 1 or not label or label[1].upper() not in options:
        return listed if len(listed) > 1 else set()
    labels = "".join(_LABEL.findall(text)).upper()
    if labels.startswith("AB"):
        return set(labels) & options.keys()  # it goes through the choices
    first = text[label.end() :].partition("\n")[0].partition(". ")[0]
    verdict = phrase(first).removeprefix(options[label[1].upper()])
    if _REJECTED.search(re.split("[,;]", verdict)[0]) or is_denied(text, *label.span()):
        return set()
    # "A) 41 or B) 42"
    hedges = re.findall(r" or \(?([A-Z])[.)]", text.partition("\n")[0])
    return {label[1].upper(), *hedges} & options.keys()


def _mentioned(text: str, options: Options) -> set[str]:
    found = set()
    for mention in _MENTION.finditer(text):
        group = 1 if mention[1] else 2
        if not _ENGLISH.match(text, mention.start(group)) and _asserted(text, *mention.span(group)):
            found.add(mention[group])
    return found & options.keys()


def _named(text: str, options: Options) -> set[str]:
    """The choices whose text occurs. "York" inside "New York" does not count."""
    text = phrase(text)
    found = set()
    taken = bytearray(len(text))
    for option in sorted(set(options.values()) - {"a", "i"}, key=len, reverse=True):
        for start in islice(occurrences(option, text), _MOST_MENTIONS):
            end = start + len(option)
            if not taken[start] and _asserted(text, start, end):
                found.add(option)
            taken[start:end] = b"\1" * len(option)
    return {letter for letter, option in options.items() if option in found}


def _asserted(text: str, start: int, end: int) -> bool:
    return not (is_denied(text, start, end) or is_negated(text, end) or is_supposed(text, start))
