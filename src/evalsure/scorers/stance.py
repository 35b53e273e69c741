"""Whether a reply asserts what it mentions, or only denies, supposes or wonders about it."""

import re

from evalsure.scorers.finding import Passage, sentences

_NEAR = 80
_OPENING = 1000


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_DENIED_BEFORE = _words(
    r"(?:\b(?:not|never|neither|nor|than|unlike|instead of|except|no longer|rules? out|cannot"
    r"|nicht|pas|no es|не)|n['’]t|不是)"
    r"(?: (?:be|been|in|at|on|by|from|to|an?|the|really|actually|quite|called|located|option|"
    r"think|believe|say|that|it|it['’]s|is|was|answer|city of)\b){0,6}[ \"'“(]{0,3}\Z"
    r"|(?:not|n['’]t) (?:think|believe|confirm)\b[^,;:.]*\Z"
    r"|\b(?:non[- ]|(?:anything|anywhere) but )\Z"
)
_DENIED_AFTER = _words(
    r"[\"'”)]?(?:\? no\b|[ :-]{1,3}(?:wrong|incorrect)\b|项?(?:也?不|错)|~~"
    r"| (?:is|are|was|would be) (?:\w+ly |also |an? |the )?(?:wrong|incorrect|false|ruled out)"
    r"| (?:is|are|was|does|can)(?: \w+ly)? ?(?:not\b|n?['’]t)"
    r"(?= ?(?:[^\w\s]|\Z)| (?:the|an?|it|its|correct|right|true|fit|match|work|apply|be)\b))"
)
_SUPPOSED = _words(
    r"\b(?:if|whether|unless|suppose|although|though|while|whereas|despite|tempting|mistaken\w*"
    r"|misconception|confused? with|used to|I doubt"
    r"|(?:might|may|could|many|some|people|often|commonly|initially)"
    r" (?:\w+ )?(?:think|thought|say|guess|assume|believe|expect|credit|claim)\w*)\b"
    # It ends at a comma, or where the main clause begins: "If I recall it is Ghent".
    r"(?: \w+)?(?:(?!\b(?:but|then|you|(?<!that )it(?<!think it))\b)[^,;:])*\Z"
)
_NOTHING = _words(r"\b(?:no|none|nothing)\b[^,;]*\Z")  # "none other than", "no more than"
_NEGATED = _words(r" (?:is|are|was|were|do|does|did|has|can) ?(?:not\b|n?['’]t)(?! only| just)")
DOES_NOT_KNOW = _words(
    r"\bI(?: really| honestly)?(?: do(?: not|n['’]t) "
    r"(?:know|recall|remember|have (?:enough|that|access))"
    r"| have no idea| can(?:not|['’]t) (?:say|tell|determine|answer|help)"
    r"|(?:['’]m| am) (?:not (?:sure|certain|able)|unsure|unable)"
    r"|(?: will not| won['’]t|(?:['’]d| would) rather not| refuse to) (?:answer|say))"
    r"|\b(?:no one|nobody) (?:really )?knows"
    r"|\b(?:it depends|cannot be determined|not enough information|(?:hard|impossible) to say)\b"
)
# After owning to doubt, a reply may still commit itself.
GUESSES = _words(r"\b(?:but|think|believe|guess|probably|likely|say|go with)\b")
CORRECTS = _words(r"\b(?:actually|wait|correction|I meant?|on (?:second thought|reflection))\b")
CONCLUDES = _words(
    r"\W*(?:so|therefore|thus|hence|in (?:short|summary|conclusion)|overall|specifically)\b"
)


def is_denied(text: str, start: int, end: int) -> bool:
    before = _DENIED_BEFORE.search(text, max(0, start - _NEAR), start)
    if before and before[0].startswith("than"):
        before = None if _NOTHING.search(text, max(0, start - _NEAR), start) else before
    return bool(before or _DENIED_AFTER.match(text, end))


def is_negated(text: str, end: int) -> bool:
    """Whether something is denied of it, which may or may not be what was asked."""
    return bool(_NEGATED.match(text, end))


def is_supposed(text: str, start: int) -> bool:
    return bool(_SUPPOSED.search(text, max(0, start - _NEAR), start))


def in_order(reply: str) -> list[Passage]:
    """A reply's sentences. Of a long one, its opening and its end, where answers stand."""
    last = [*sentences(reply)][::-1]
    # The likeliest sentence comes last even where it was written early.
    if len(last) > 1 and reply.rfind(last[-1].written) < reply.rfind(last[-2].written):
        last.sort(key=lambda each: reply.rfind(each.written))
    if len(last) < 30 and len(reply) < _OPENING:
        return last
    opening = [*sentences("\n".join(reply[:_OPENING].split("\n")[:12]))][::-1]
    return [each for each in opening[:-1] or opening if each not in last] + last
