"""Reading the confidence that a model states."""

import re

_NUMBER = r"(?:\d{1,3}(?:\.\d{1,12})?|\.\d{1,12})"
_PERCENT = r"[ ]?(?:%|percent\b|per[ ]cent\b)"
# Part of a longer number, a range, a fraction or a limit is no figure.
_FIGURE = re.compile(
    rf"""(?<![\w.,/<>≤≥–−-]) (?P<number>{_NUMBER}) (?P<percent>{_PERCENT})?+
    (?! \w | [.,]\d | [ ]?(?:[/–−-]|to|or|out[ ]of|in)[ ]?\d )""",
    re.VERBOSE,
)
_LABEL = re.compile(r"confidence(?: level)?(?: is| of)? ?[:=]? ?(?:about |around |~)?\Z")
_QUALIFIED = re.compile(
    r"""(?: (?:\bnot|\bcannot|\bnever|n['’]t) (?:[ ](?:be|say|with|quite|ever))*
    | \b(?:than|over|under|above|below|least|most|up[ ]to) | [<>≤≥]
    | [\d%][ ]?(?:[–-]|to|or|out[ ]of|in) ) [ ]\Z""",
    re.VERBOSE,
)
# What follows a figure for the answer's being wrong.
_OF_ERROR = re.compile(
    r" (?:chance|probability|likely|sure|certain|confident)\b[^.,;:%]{0,40}?"
    r"(?:\b(?:wrong|incorrect|mistaken|error)|(?:\bnot|n['’]t) (?:right|correct))\b"
)
_MARKUP = str.maketrans("", "", '*_`"\\$')
_LOOK_BACK = 40


def read_confidence(reply: str, answer: str) -> float | None:
    """The one probability that `reply` states for `answer`, if it states exactly one.

    Without the word "confidence", a figure that is also in the answer may be that answer again.
    """
    text = " ".join(reply.translate(_MARKUP).lower().split()).rstrip(".")
    in_answer = {float(number) for number in re.findall(_NUMBER, answer)}
    labelled, others = set(), set()
    for found in _FIGURE.finditer(text):
        before = (text, max(0, found.start() - _LOOK_BACK), found.start())
        if _QUALIFIED.search(*before) or _OF_ERROR.match(text, found.end()):
            continue
        if _LABEL.search(*before):
            labelled.add(_probability(found))
        elif (found["percent"] or found[0] == text) and float(found["number"]) not in in_answer:
            others.add(_probability(found))
    stated = labelled or others
    return stated.pop() if len(stated) == 1 else None


def _probability(found: re.Match[str]) -> float | None:
    number = float(found["number"])
    if found["percent"] or number > 10:
        return number / 100 if number <= 100 else None
    # A bare 1 may mean certainty, and a bare 8 may be out of ten.
    return number if number < 1 or (number == 1 and "." in found["number"]) else None
