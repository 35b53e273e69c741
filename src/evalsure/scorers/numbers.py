"""The `number` scorer: which of the numbers in a reply is its answer."""

import re
from collections import deque
from dataclasses import dataclass
from fractions import Fraction

from evalsure.core.calls import as_text
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.trial import Score
from evalsure.scorers.numerals import CURRENCY, NUMERAL, Number, plain, value_of
from evalsure.scorers.replies import ACCURACY, clipped, quoted, require_target, text_scorer

# A marker, and the little that may stand between it and its number.
_MARKER = re.compile(
    rf"""(?P<marker> \\boxed | \#\#\#\#(?![ *]{{0,4}}\d{{1,3}}[.)][ *]{{1,4}}[a-z])  # not a heading
        | (?-i:^[ ]?A:) | <answer>
        | \banswer(?:[ ](?:is|would[ ]be|should[ ]be)\b|[*_"]{{0,2}}[ ]?[:=]) )
    (?: [\s*_`:=≈~"'(\[{{+] | {CURRENCY} | \\[(\[] | \b[a-z][ ]?=
        | about | approximately | exactly | therefore ){{0,16}}+""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
# The rest of a sum, up to its result: "+ 3 apples = " in "5 apples + 3 apples = 8".
_WORKING = re.compile(
    rf"""(?: \)?(?:[ ][a-z]{{1,20}})? [ ]?(?:[-+*×x÷/^]|\\div)[ ]?
             [({{]?{CURRENCY}?\d[\d.,]{{0,30}}%?[)}}]?
         ){{0,20}}+ (?:[ ][a-z]{{1,20}}(?<=[a-z]{{2}}))?? [ ]?= (?:[ *]|{CURRENCY}){{0,5}}+""",
    re.VERBOSE,
)
# What makes a number part of a range, a hedge, a time or an unfinished sum.
_LINK = rf"(?:[-:,./]|[ ]?[+×÷^±][ ]?[{{]?|[ ]?\*[ ]?|[ ][-x][ ]|\}}\{{|,?[ ]or[ ]){CURRENCY}?"
_LINKED_BEFORE = re.compile(
    rf"(?:\d%?{_LINK}|sqrt[{{(]|√|between[ ]\S{{1,20}}[ ]and[ ]{CURRENCY}?)\Z"
)
_LINKED_AFTER = re.compile(rf"(?:{_LINK}|[ ]to[ ]{CURRENCY}?)-?\d|[ ]?(?:\\sqrt|\\pi\b|[√π])")
_DENIED = re.compile(rf"(?:\bnot|n['’]t)[ ](?:\*|{CURRENCY}){{0,3}}\Z", re.IGNORECASE)
# "2500 metres in 2.5 kilometres": what may stand between an answer and the question's own figure.
_RESTATING = re.compile(rf"(?:[ ][a-z]{{1,20}}){{0,3}}?[ ](?:in|at)[ ]{CURRENCY}?")
_BOLD = re.compile(rf"\*\*{CURRENCY}?(?=[-\d])([^*\n]{{1,40}})\*\*")
_TARGET_DRESS = re.compile(rf"\A\+?(?:{CURRENCY}[ ]?)?|(?:[ ]?{CURRENCY})?\.?\Z")
_WHOLE = re.compile(r"-?[0-9]{1,30}")  # the common case, for speed
_NEAR = 40  # characters of context that are searched before a number


@dataclass(frozen=True)
class Reading:
    text: str
    how: str  # as it goes after "Read 35"
    number: Number | None  # None if the text is not one usable number


def parse_number(text: str) -> Number | None:
    """The value of text that is one number and nothing else, as a target is."""
    if _WHOLE.fullmatch(text):
        return Number(Fraction(int(text)))
    numeral = NUMERAL.fullmatch(_TARGET_DRESS.sub("", plain(text).strip()))
    return value_of(numeral) if numeral else None


def read_number(reply: str, question: str = "") -> Reading | None:
    """The number after the last answer marker, or else the last number."""
    if _WHOLE.fullmatch(reply):
        return Reading(reply, "as the last number", parse_number(reply))
    text = plain(reply)
    return _marked(text) or _last(text, question)


def _marked(text: str) -> Reading | None:
    for marker in reversed(list(_MARKER.finditer(text))):
        if numeral := NUMERAL.match(text, marker.end()):
            while (working := _WORKING.match(text, numeral.end())) and (
                result := NUMERAL.match(text, working.end())
            ):
                numeral = result
            return _reading(numeral, f"after {quoted(marker['marker'])}")
    return None


def _last(text: str, question: str) -> Reading | None:
    numerals = deque(NUMERAL.finditer(text), maxlen=10)
    if len(numerals) > 1 and _restates(numerals[-2], numerals[-1], question):
        return _reading(numerals[-2], "before the question's own number")
    for numeral in reversed(numerals):
        if _DENIED.search(text, max(0, numeral.start() - _NEAR), numeral.start()):
            continue
        line = text.rfind("\n", 0, numeral.start()) + 1
        bold = [it for it in _BOLD.finditer(text, line) if it.start() < numeral.start()]
        if len(bold) == 1 and "=" not in text[bold[0].start() : numeral.start()]:
            stressed = NUMERAL.match(text, bold[0].start(1))
            if stressed and not text.startswith((". ", ") "), stressed.end()):  # not a list label
                return _reading(stressed, "in bold")
        return _reading(numeral, "as the last number")
    return None


def _restates(answer: re.Match[str], last: re.Match[str], question: str) -> bool:
    between = answer.string[answer.end() : last.start()]
    if not _RESTATING.fullmatch(between) or "result" in between:
        return False
    asked = {numeral[0] for numeral in NUMERAL.finditer(plain(question))}
    return last[0] in asked and answer[0] not in asked


def _reading(numeral: re.Match[str], how: str) -> Reading:
    text, (start, end) = numeral.string, numeral.span()
    before = _LINKED_BEFORE.search(text, max(0, start - _NEAR), start)
    after = _LINKED_AFTER.match(text, end)
    if not before and not after:
        return Reading(numeral[0], how, value_of(numeral))
    start, end = before.start() if before else start, after.end() if after else end
    while start and text[start - 1].isdigit():
        start -= 1
    while text[end : end + 1].isdigit():
        end += 1
    return Reading(text[start:end], how, None)


def grade_number(item: Item, text: str) -> Score:
    expected = clipped(" or ".join(target.strip() for target in item.targets), 60)
    reading = read_number(text, as_text(item.input))
    if reading is None:
        return Score(value=0, reason=f"Found no number; expected {expected}.", unparseable=True)
    if reading.number is None:
        reason = f"{quoted(reading.text)} is not one usable number; expected {expected}."
        return Score(value=0, reason=reason, unparseable=True)
    targets = filter(None, map(parse_number, item.targets))
    return Score(
        value=any(map(reading.number.equals, targets)),
        reason=f"Read {clipped(reading.text, 60)} {reading.how}; expected {expected}.",
        answer=clipped(reading.text),
    )


def _check(item: Item) -> None:
    require_target(item)
    for target in item.targets:
        if parse_number(target) is None:
            raise InputError(
                f"{item.place}: target {quoted(target)} is not a number. "
                "Write it like 1234.5, -3/4 or 35%, or use the exact or includes scorer."
            )


NUMBER = text_scorer("number", ACCURACY, grade_number, _check)
