"""The `number` scorer: which of the numbers in a reply is its answer.

The first passage that asserts a number is read. Where it asserts several, `_narrowed` says which.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from evalsure.core.calls import as_text
from evalsure.core.item import Item
from evalsure.core.trial import Score
from evalsure.scorers.finding import Passage, is_long, passages, sentences, unless_withdrawn
from evalsure.scorers.forms import TIMES, UNIT, ratio
from evalsure.scorers.numerals import (
    CURRENCY,
    NUMERAL,
    Number,
    in_digits,
    other_values,
    plain,
    unscaled,
    value_of,
)
from evalsure.scorers.replies import (
    ACCURACY,
    check_targets,
    clipped,
    graded,
    no_answer,
    quoted,
    text_scorer,
    unreadable,
)
from evalsure.scorers.stance import (
    CLAUSE,
    CONCLUDES,
    CORRECTS,
    DENIES,
    DOES_NOT_KNOW,
    GUESSES,
    MAYBE,
    OR_PERHAPS,
    RETRACTION,
    WRONG,
    is_of_others,
    repeats,
    stems,
)


def _pattern(source: str) -> re.Pattern[str]:
    """With ¤ for an optional currency sign."""
    return re.compile(source.replace("¤", f"(?:{CURRENCY} ?)?"), re.IGNORECASE)


_WHOLE = re.compile(r"-?[0-9]{1,30}")  # the common cases, for speed
_PLAIN = _pattern(
    r"(?:(?:the )?(?:final )?(answer(?: is|:)) |it is )?(-?[0-9]{1,30}(?:\.[0-9]{1,2})?)\.?"
)
_NEAR = 60  # characters of context that are searched before a number
_MOST = 60  # numbers in a passage
_TARGET_DRESS = re.compile(rf"\A\+?(?:{CURRENCY}[ ]?)?|(?:[ ]?{CURRENCY})?\.?\Z")
# Figures that are about the answer: citations, addresses, a calculator's notes, confidence.
_NOISE = _pattern(
    r"(?:(?<=[\w.\]])|(?<=[\w.] )(?<!\bis ))\[\^?\d\d?(?:, ?\d\d?)*\]|【[^】]{0,80}】|https?://\S+"
    r"|<<[^<>]{0,80}>>|\((?-i:[A-Z])[^()\d]{1,40}, \d{4}\)|\d{1,3}% (?:sure|confident|certain)"
    r"|\b(?:january|february|march|april|may|june|july|august|\w{3,6}ber) \d\d?,(?= \d{4})"
)
_GIVES_UP = _pattern(
    r"(?:not|n['’]t) (?:know|tell|be (?:determined|solved|answered)|enough information)"
    r"|\bno (?:real )?(?:solution|idea)|impossible to|insufficient information"
    r"|\A(?:unknown|undefined|none|unclear|n/a)\W*\Z"
)
_SPELLED_ABROAD = _pattern(r"[是为は][零一二两三四五六七八九十百千万]")
_STOP_WORD = _pattern(r"\b(?:the|these|those|each|every|all|both|this|that|which|no|any) \Z")
_OPENING = _pattern(r"(?:\W|about|approximately|exactly|therefore|[a-z] ?=)*")
_BARE = _pattern(
    r"\s*+(?:\*\*¤-?[\d.,/]{1,30}%?\*\*(?=[.\n])"
    r"|[*`$]{0,3}-?[\d.,/]{1,30}%?(?: [a-z]{1,20})?[*`$.]{0,3}(?=[ \r]*+\n[ \r]*+\n))"
)

# What stands before a number.
_DENIED = _pattern(
    rf"(?:{DENIES}|\b(?:might|may|could) (?:think|say|expect|guess)[^,;\d]{{0,30}}|\bstep)"
    r" (?:be |equal )?¤\Z"
)
_RESULT = _pattern(
    r"(?:[=≈]|\b(?:equals|gives(?: us)?|we get|to get|(?:result\w* in|rounds(?: up| down)? to)"
    r"|(?:(?<=\d )|which )is(?: equal to)?|leaving|totall?ing)(?: a total of)?) ?¤\Z"
)
_BOUND = _pattern(
    r"(?:\bat (?:least|most)|(?<!\d )\b(?:more|less|greater|fewer) than"
    r"|(?:\A|\b(?:is|are|be) )(?:just |well )?(?:up to|over|under|above|below)) ¤\Z"
)
_OPERATOR = _pattern(r"(?:[-+×÷*/]|\bx|\bby) ?¤\Z")
_CIRCUMSTANCE = _pattern(
    r"\b(?:in|for|after|over|at|from|with|by|on|per|across|than|of|within|during|among)"
    r" (?:(?:the|all|an?|his|her|their|those|these|first|next|last) ){0,2}¤\Z|\A(?:of|in) \Z"
)
_SYMBOL_BEFORE = _pattern(
    r"(?:(?:[\d)}%] ?[+×÷^*]|[\d)}%] [-x/]|\d[:.,]|\}\{|[±√<>≤≥]|\\(?:pm|[lg]eq?)"
    r"|\b(?:is|be|are) (?:more|less|greater|fewer) than) ?[({]?¤"
    r"|\\(?:sqrt|[dt]?frac|overline)[{\[]|sqrt\()(?<!\d[:.,] )\Z"
)
# What stands after it.
_SYMBOL_AFTER = _pattern(
    r"(?: ?[+×÷^*±] ?| [-x/] |[:.,])[({]?¤-?\d| ?[-+] ?\\| ?(?:\\(?:sqrt|pi|pm|overline)|[√π])"
    r"|(?-i:[xyz])\b(?! ?\d)| [-+] [b-z]\b"
    r"| (?:hours?|minutes?|feet|dollars?),?(?: and)? \d+ (?:minutes?|seconds?|inch|cents?)"
)
_WRONG = _pattern(rf" (?:is|was|would be) (?:{WRONG}|unfounded|baseless|(?:a )?(?:guess|specul))")
_MODIFIER = _pattern(r"(?:st|nd|rd|th)\b|-[a-z]{2}| ?[ap]\.?m\b")
_UNIT = _pattern(r" ?(?:(?:more|additional|extra|fewer|total) )?(?!(?:or|and|to)\b)([^\W\d]+)")
# A reason or a comparison: "(3 a day)", "since 3 left", ", which is 4 more than before".
_ASIDE = _pattern(
    r"\(|\b(?:because|since)\b|, (?:as|with)\b"
    r"|, which (?![^,]{0,60}=)(?!(?:is|equals|gives|rounds|results|means)\b"
    r"(?![^=,]{0,40}\b(?:than|enough|each|(?<=% )of|before|after)\b[^=]*\Z))"
)
_ASIDE_END = _pattern(r"\)|, (?!\d|which)")
# What stands between two.
_EITHER = _pattern(rf"(?: ?[a-z]{{1,20}})?[,.?]? \(?(?:(?:and/)?or(?: {MAYBE})?,?|{OR_PERHAPS}) ¤")
# "From 5 to 8" is no range.
_CHANGED = _pattern(r"(?<!where )(?<!ranges )\b(?:from|add|adding|rounds?|rounding) ¤\Z")
_LISTED = _pattern(r"-¤|(?: up)? to ¤|,? and ¤|[,;] ¤")
_SAME = _pattern(
    r"(?: ?[a-z]{1,20})?,? ?(?:\(?or |\(|[=≈] ?|which is (?:equal to )?)"
    r"(?:about |approximately |[≈~] ?)?¤"
)
_CONVERSIONS = {7, 12, 24, 60, 100, 1000}
# A box may hold one number with its name and its unit: "x = 8 cm^2".
_ALGEBRA = _pattern(
    r"\\[a-z]|[<>≤≥±π√]|\d!|\d(?-i:[abcinprtxyz])\b|[-+] ?[a-z]\b|\b[a-z] ?[-+]|\d/[a-z]\b"
    r"|[(\[]-?\d+,|\d [a-z]+ and \d"
)
_MEASURE = _pattern(rf" ?{UNIT}")
_NAMED_MEASURE = _pattern(rf"(?<![^\W\d])(?<!['’]){UNIT}")
_ASKED_MEASURE = _pattern(
    rf"\b(?:how many(?: more)?|in|what(?= [°cdf])) (?!(?:{TIMES})\b){UNIT}(?![²³^\d])(?=[^.]*\.?\Z)"
)
_SIGN = _pattern(r"[$€£] ?\Z")
_SHARE = _pattern(  # "1 in 6", but not "25 in 2020"
    r"(?<![\d.,])(?!\d\d+ in (?:19|20)\d\d\b)(\d{1,9})(?: chances?)?[ -](?:in|out of)[ -](?=\d)"
)
_PART = _pattern(r"\b(?:half|twice|double)(?: of)? (?:the|its|his|her) (\w+) (?:is(?: \w+)?|=) ¤\Z")
_ASKS_FOR = _pattern(r"\b(?:is|was|find|length of) (?:the|its|his|her) (\w+)")
_ASKS_WHEN = _pattern(r"\bwhen (?:did|was|were)\b|\b(?:what|which) year\b")
_HOURS_AND_MINUTES = _pattern(r"(?<![\d.])(\d{1,4}) hours?,?(?: and)? ([1-5]?\d) minutes?")
_ASKS_BOUND = _pattern(r"\b(?:least|most|minimum|maximum|\w{2,5}est|needs?|must|enough|than)\b")
_WORKING = _pattern(
    r"[=+×]|\b(?:makes|together|combined|total|in all|so)\b"
    r"|\A(?:that|the result) (?:is|gives) \S+\.(?!\S)"
)
_REMAINDER = _pattern(r"\b(?:leaves|left)\b")
_ALONE = _pattern(r"(?:in )?¤-?[\d.,/]{1,30}(?: ?[%°]| [a-z]{1,20})?[CF]? ?[.!]")
_ASKED_UNIT = _pattern(r"how many ((?:[\w-]+ ?){1,3})|\bin ([a-z]+s)\b[,?]")


@dataclass(frozen=True)
class ParsedNumber:
    text: str
    how: str  # as it goes after "Read 35"
    number: Number | None  # None if the text is not one usable number
    forms: tuple[Number, ...] = ()  # each way that it gives the answer: "0.5 hours, or 30 minutes"
    doubts: tuple[Number, ...] = ()  # what else the answer may be
    written: str = ""


@dataclass(frozen=True)
class _Mention:
    numeral: re.Match[str]
    number: Number | None  # None for part of an expression, a range, a list or a hedge
    is_result: bool
    restated: tuple[Number, ...] = ()

    def follows(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        start = self.numeral.start()
        return pattern.search(self.numeral.string, max(0, start - _NEAR), start)

    def precedes(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.numeral.string, self.numeral.end())

    def is_of_others(self, question: str) -> bool:
        return not self.is_result and is_of_others(
            self.numeral.string, self.numeral.start(), question
        )

    @property
    def unit(self) -> str:
        return unit[1].lower().removesuffix("s") if (unit := self.precedes(_UNIT)) else ""

    @property
    def measure(self) -> str:
        """Its unit's standard name, if it has one. The signs in "$8$" are LaTeX's."""
        sign = self.follows(_SIGN)
        if sign and self.numeral.string.startswith("$", self.numeral.end()):
            return ""
        return _name(_MEASURE.match(sign[0]) if sign else self.precedes(_MEASURE))

    @property
    def is_aside(self) -> bool:
        text, start = self.numeral.string, self.numeral.start()
        opened = [aside.end() for aside in _ASIDE.finditer(text) if aside.end() <= start]
        return bool(opened) and not _ASIDE_END.search(text, opened[-1], start)


@dataclass
class _Context:
    reply: str
    question: str
    target: str

    @cached_property
    def asked(self) -> set[Number | None]:
        return {value_of(each) for each in NUMERAL.finditer(in_digits(plain(self.question)))}

    @cached_property
    def amounts(self) -> set[tuple[Number | None, str]]:
        return {(each.number, each.measure) for each in _mentions(in_digits(plain(self.question)))}

    @cached_property
    def has_figures(self) -> bool:
        return bool(re.search(r"\d", self.reply))

    @cached_property
    def units(self) -> set[str]:
        named = " ".join(map("".join, _ASKED_UNIT.findall(self.question)[-1:]))
        if "how long" in self.question.lower():
            named += " seconds minutes hours days weeks months years"
        return {word.removesuffix("s") for word in named.lower().split() if len(word) > 3}

    @cached_property
    def measure(self) -> str:
        """The unit of the answer, if the target or the question names it."""
        return _name(_MEASURE.search(self.target) or _ASKED_MEASURE.search(self.question[-300:]))

    @cached_property
    def ask(self) -> str:
        """The question, without the sentences that lead up to it."""
        return re.split(r"[.!] ", self.question[-2000:].strip())[-1]

    @cached_property
    def is_recall(self) -> bool:
        """Whether the question gives no figures to work from. The 11 of "Apollo 11" is none."""
        return len(self.asked) <= bool(_ASKS_WHEN.search(self.ask))

    @cached_property
    def topic(self) -> set[str]:
        """Its stems. Every step of some working may repeat its names and its unit."""
        common = [] if self.is_recall else [*self.units, *re.findall(r" [A-Z]\w+", self.ask)]
        return stems(self.ask) - stems(" ".join(common))

    @cached_property
    def computed(self) -> Number | None:
        """The result of the last sum in the working."""
        for sentence in sentences(self.reply):
            if "=" in sentence.written or "≈" in sentence.written:
                found = _mentions(_prepared(sentence))
                if results := [each.number for each in found if each.is_result]:
                    return results[-1]
        return None


def _name(unit: re.Match[str] | None) -> str:
    return (unit and unit.lastgroup) or ""


def parse_number(text: str) -> Number | None:
    """The value of text that is one number and nothing else, as a target is."""
    if _WHOLE.fullmatch(text):
        return Number(Fraction(int(text)))
    numeral = NUMERAL.fullmatch(_TARGET_DRESS.sub("", plain(text).strip()))
    # "1,5" may be a list, and "5k" a name. A target can be written plainly, so it must be.
    if not numeral or numeral["continental"] or numeral["scale"] == "k":
        return None
    return value_of(numeral)


def read_number(reply: str, question: str = "", target: str = "") -> ParsedNumber | None:
    """The number that a reply gives as its answer, or None if it gives none."""
    if short := _PLAIN.fullmatch(reply):
        how = f'after "{short[1]}"' if short[1] else "in its conclusion"
        value = Fraction(short[2] if "." in short[2] else int(short[2]))
        return ParsedNumber(short[2], how, Number(value), written=short[2])
    context = _Context(reply, question, target)
    restating = None
    for passage in _places(reply):
        text = _prepared(passage)
        found = _found(text, context)
        if passage.kind == "whole" and (not found or _ALGEBRA.search(text.rpartition("=")[2])):
            return ParsedNumber(text, passage.how, None, written=passage.written)
        gives_up = _GIVES_UP.search(text)
        if gives_up and all(each.number in context.asked for each in found):
            return None
        if found:
            reading = _reading(_narrowed(found, passage, context), passage, context)
            if passage.kind != "sentence":
                return reading
            if not all(_restates(each, context) for each in found):
                return _given_the_rest(reading, passage, context)
            restating = restating or reading
    return restating


def _found(text: str, context: _Context) -> list[_Mention]:
    """As asked for. To "How many hours?", 150 minutes is 2.5. To "in Celsius", 100°F is nothing."""
    if context.measure == "minute" or ratio("minute", context.measure):
        text = _HOURS_AND_MINUTES.sub(lambda t: f"{int(t[1]) * 60 + int(t[2])} minutes", text)
    if re.search(r"[/%]|\b0\.\d|frac", context.target) and _SHARE.search(in_digits(text)):
        text = _SHARE.sub(r"\1/", in_digits(text))
    found, converted = _asserted(text, context), []
    for each in found:
        factor, part = ratio(each.measure, context.measure), each.follows(_PART)
        if factor == 1 or (part and part[1] in _ASKS_FOR.findall(context.ask)):
            continue
        is_alone = factor and all(other.measure != context.measure for other in found)
        is_echo = is_alone and (each.number, each.measure) in context.amounts
        if factor and each.number and is_alone and not is_echo:
            each = replace(each, number=Number(each.number.value * factor), restated=())
        converted.append(each)
    return converted


def _given_the_rest(reading: ParsedNumber, last: Passage, context: _Context) -> ParsedNumber:
    """A reply may answer, or give up, and then go on to something else with no more working."""
    said, own = [*sentences(context.reply)], (reading.number,) if reading.number else reading.doubts
    best, least = reading, repeats(context.topic, last.text)
    for at, earlier in enumerate(said[1:], 1):
        rest, text = " ".join(each.text for each in said[:at]), _prepared(earlier)
        if CONCLUDES.match(last.text) or CORRECTS.search(rest) or _WORKING.search(rest):
            break
        found, opens = _found(text, context), earlier is said[-1] and not _REMAINDER.search(rest)
        if opens and not found and DOES_NOT_KNOW.search(text) and not GUESSES.search(text + rest):
            return replace(reading, number=None, doubts=own)
        other = _reading(_narrowed(found, earlier, context), earlier, context) if found else reading
        if not other.number or other.number in (reading.number, *context.asked):
            continue
        fit = repeats(context.topic, text)
        # With figures to work from, the result comes last, unless it is of something else.
        is_rival = not least and fit >= max(1, len(context.topic) / 2)
        if (opens and _ALONE.fullmatch(in_digits(text))) or (context.is_recall and fit > least):
            best, least = other, fit
        elif (opens and fit and fit == least) if context.is_recall else is_rival:
            best = replace(reading, number=None, doubts=(other.number, *own))
    return best


def _restates(mention: _Mention, context: _Context) -> bool:
    """As in "That covers all 16 glasses": the answer stands earlier, if anywhere."""
    in_passing = mention.follows(_STOP_WORD) or mention.precedes(_MODIFIER)
    is_known = in_passing and not mention.is_result and mention.number in context.asked
    return bool(is_known) or mention.is_of_others(context.question)


def _places(reply: str) -> Iterator[Passage]:
    """A number alone in the first paragraph is the answer, and the rest is its explanation."""
    bare = not RETRACTION.search(reply) and _BARE.match(reply)
    for passage in passages(reply):
        if bare and passage.kind == "sentence":
            yield Passage(bare[0].strip(), "marked", "in its first line")
        yield passage


def _prepared(passage: Passage) -> str:
    text = _NOISE.sub("", plain(passage.text))
    # In a sentence, a dash and a space open an item of a list.
    return re.sub(r"\A- (?=\d)", "-", text) if passage.kind == "whole" else text


def _asserted(text: str, context: _Context) -> list[_Mention]:
    """Words count where no figure does, since prose is full of "the two trains" and "one of"."""
    found = _mentions(text)
    if found and not all(each.number in context.asked for each in found):
        return found
    if (spelled := in_digits(text)) == text:
        return found
    figures = {each.number for each in found}
    words = [
        each
        for each in _mentions(spelled)
        if each.number in figures
        or not (
            each.follows(_STOP_WORD)
            or (each.numeral[0] == "1" and len(text.split()) > 3 and context.has_figures)
            or (each.number in context.asked and context.has_figures)
        )
    ]
    return words or found


def _mentions(text: str) -> list[_Mention]:
    """The numbers that a passage asserts, with each equal form joined to the first."""
    found: list[_Mention] = []
    end = 0
    for numeral in [*NUMERAL.finditer(text)][-_MOST:]:
        start = numeral.start()
        is_result = bool(_RESULT.search(text, max(0, start - _NEAR), start))
        mention = _Mention(numeral, value_of(numeral), is_result)
        if mention.follows(_DENIED) or mention.precedes(_WRONG):
            continue
        if mention.follows(_SYMBOL_BEFORE) or mention.precedes(_SYMBOL_AFTER):
            mention = replace(mention, number=None)
        gap, end = text[end : numeral.start()], numeral.end()
        if found and mention.number and _SAME.fullmatch(gap) and _same(found[-1], mention):
            restated = (*found[-1].restated, mention.number)
            is_result = is_result or found[-1].is_result
            found[-1] = replace(found[-1], restated=restated, is_result=is_result)
        elif found and _is_hedge(found[-1], gap, mention):
            found[-1:] = [replace(each, number=None) for each in (found[-1], mention)]
        else:
            found.append(mention)
    return found


def _same(first: _Mention, second: _Mention) -> bool:
    """The same amount as a share, in another unit, or as a fraction and its rounding."""
    if not first.number or not second.number or first.follows(_OPERATOR):
        return False
    small, large = sorted([abs(first.number.value), abs(second.number.value)])
    if first.number.equals(second.number) or not small:
        return first.number.equals(second.number)
    if first.unit != second.unit and large / small in _CONVERSIONS:
        return bool(second.unit and first.unit) or "cent" in (first.unit, second.unit)
    shares = [each.value / (100 if each.percent else 1) for each in (first.number, second.number)]
    is_fraction = bool(first.numeral["bottom"]) != bool(second.numeral["bottom"])
    return is_fraction and abs(shares[0] - shares[1]) <= abs(shares[0]) / 50


def _is_hedge(first: _Mention, gap: str, second: _Mention) -> bool:
    if _EITHER.fullmatch(gap):
        return True
    if not _LISTED.fullmatch(gap) or second.precedes(_MODIFIER):
        return False
    if gap.startswith((" to", " up to")):
        return not first.follows(_CHANGED)
    # "In 2020, 15 left" and "4 × 3 = 12 and 5 more" are two clauses.
    return gap[0] == "-" or not (first.follows(_CIRCUMSTANCE) or first.is_result)


def _narrowed(found: list[_Mention], passage: Passage, context: _Context) -> list[_Mention]:
    """Each rule in turn keeps the numbers that it favours, if there are any."""
    if len(found) == 1:
        return found
    found = [each for each in found if not each.is_aside] or found  # "8, since 3 and 5 make 8"
    found = [each for each in found if not each.is_of_others(context.question)] or found
    text, first = found[0].numeral.string, found[0].numeral
    results = [at for at, each in enumerate(found) if each.is_result]
    if passage.kind != "sentence" and _OPENING.fullmatch(text, 0, first.start()):
        clause = first.end() + len(re.split("[,;] ", text[first.end() :])[0])
        if not any(at and found[at].number and found[at].numeral.end() <= clause for at in results):
            return found[:1]  # "Answer: 8 of the 20"
    if results:  # "3 + 5 = 8", unless it is "8 = 3 + 5"
        found = [each for each in found[results[-1] :] if each.number] or found
    bold = " ; ".join(re.findall(r"\*\*(.*?)\*\*", plain(passage.written)))
    stressed = {value_of(numeral) for numeral in NUMERAL.finditer(bold)} - {None}
    found = [each for each in found if each.number in stressed] or found
    if len(found) == 1:
        return found
    weights = [_evidence(each, context) for each in found]
    return [each for each, weight in zip(found, weights, strict=True) if weight == max(weights)]


def _evidence(mention: _Mention, context: _Context) -> int:
    """No one sign is enough: an answer may happen to equal a figure in the question."""
    strong = [
        mention.number not in context.asked,
        mention.unit in context.units,  # "How many weeks?"
        mention.number is not None and mention.number == context.computed,
        not mention.precedes(_MODIFIER),  # "a 30-day month", "her 10th birthday"
    ]
    text, start = mention.numeral.string, mention.numeral.start()
    clause = CLAUSE.split(text[:start])[-1] + CLAUSE.split(text[start:])[0]
    if context.is_recall and _ASKS_WHEN.search(context.ask):  # "It sank in 1912, and was found in"
        strong.append(repeats(context.topic - stems(mention.unit), clause) > 0)
    return 2 * sum(strong) + (not mention.follows(_CIRCUMSTANCE))  # "in 3 hours"


def _reading(kept: list[_Mention], passage: Passage, context: _Context) -> ParsedNumber:
    numbers = [each.number for each in kept if each.number]
    numeral, number = kept[-1].numeral, kept[-1].number
    if (
        not number
        or len({it.value for it in numbers}) > 1
        or kept[-1].is_of_others(context.question)
    ):
        doubts = tuple(numbers)
        return ParsedNumber(
            numeral.string, passage.how, None, doubts=doubts, written=passage.written
        )
    is_bound = kept[-1].follows(_BOUND) and not _ASKS_BOUND.search(context.question)
    if is_bound and number != context.computed:
        return ParsedNumber(numeral.string, passage.how, None, written=passage.written)
    if passage.how == "in a box" and re.fullmatch(r"\d+,\d\d?", passage.written):  # or a list
        return ParsedNumber(
            numeral[0], passage.how, None, doubts=(number,), written=passage.written
        )
    forms = (*kept[-1].restated, *unscaled(numeral, number, context.question))
    doubts = tuple(other_values(numeral, number))
    shown = numeral[0] if number == value_of(numeral) else f"{numeral[0]} ({kept[-1].measure})"
    reading = ParsedNumber(shown, passage.how, number, forms, doubts, passage.written)
    return _in_unasked_unit(reading, number, kept[-1].measure, context)


def _in_unasked_unit(
    reading: ParsedNumber, number: Number, unit: str, context: _Context
) -> ParsedNumber:
    """To a question in dollars, "8 cents" is 0.08, and may not be the 8 that a target means."""
    factors = [it for _, given in context.amounts if (it := ratio(unit, given))] if unit else []
    named = map(_name, _NAMED_MEASURE.finditer(context.question))
    if not factors or unit in named or ratio(unit, context.measure) or unit == context.measure:
        return reading
    values = [Number(number.value * factor) for factor in factors if factor != 1]
    if any(factor > 1 and factor.denominator == 1 for factor in factors):
        return reading  # minutes add up to hours
    if {*values} & {value_of(each) for each in NUMERAL.finditer(plain(context.reply))}:
        return reading  # it shows the conversion
    return replace(
        reading, number=min(values, key=lambda it: it.value, default=None), doubts=(number,)
    )


def _gives_up(reply: str) -> bool:
    return any(_GIVES_UP.search(each.text) for each in sentences(reply))


def grade_number(item: Item, text: str) -> Score:
    expected = clipped(" or ".join(target.strip() for target in item.targets), 60)
    reading = read_number(text, as_text(item.input), " ".join(item.targets))
    if reading is None and _SPELLED_ABROAD.search(text):
        return unreadable(f"Its number is not in figures or in English; expected {expected}.")
    if reading is None and is_long(text) and re.search(r"\d", text) and not _gives_up(text):
        return unreadable(f"Its numbers are too far from its end to read; expected {expected}.")
    if reading is None:
        return no_answer(f"Found no number; expected {expected}.")
    targets = [*filter(None, map(parse_number, item.targets))]
    given = [reading.number, *reading.forms] if reading.number else []
    right = any(number.equals(target) for number in given for target in targets)
    # Where no reading is right, the reply is wrong whichever was meant.
    if not right and any(doubt.equals(target) for doubt in reading.doubts for target in targets):
        reason = f"Cannot tell which number {quoted(reading.written)} gives; expected {expected}."
        return unreadable(reason, reading.written)
    if reading.number is None:
        reason = f"{quoted(reading.text)} is not one usable number; expected {expected}."
        return no_answer(reason, reading.written)
    reason = f"Read {clipped(reading.text, 60)} {reading.how}; expected {expected}."
    return unless_withdrawn(graded(right, reason, reading.text, reading.written), text)


def _check(item: Item) -> None:
    advice = "Write it like 1234.5, -3/4 or 35%, or use the exact or includes scorer."
    check_targets(item, parse_number, f"is not a number. {advice}")


NUMBER = text_scorer("number", ACCURACY, grade_number, _check)
