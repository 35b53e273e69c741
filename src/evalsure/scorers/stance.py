"""Whether a reply asserts what it mentions, or only denies, supposes or wonders about it."""

import re

_NEAR = 80


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# The words of denial and of hedging, for every kind of answer.
NOT = r"(?:\b(?:not|never|cannot)\b|n['’]t)"
DENIES = rf"(?:{NOT}|\b(?:neither|nor|rather than|instead of|no longer|nicht|pas|no es|не)|不是)"
WRONG = r"(?:wrong|incorrect|false|untrue|ruled[ ]out)"
MAYBE = r"(?:maybe|perhaps|possibly)"
OR_PERHAPS = (
    rf"(?:(?:but|or|(?:al)?though) )?(?:{MAYBE}|(?:it )?(?:could|might|may) (?:also )?"
    r"(?:be|have been))"
)
_DENIED_BEFORE = _words(
    rf"(?:{DENIES}|\b(?:than|unlike|except|rules? out))"
    r"(?: (?:be|been|in|at|on|by|from|to|an?|the|really|actually|quite|called|located|option|"
    r"think|believe|say|that|it|it['’]s|is|was|answer|city of)\b){0,6}[ \"'“(]{0,3}\Z"
    rf"|{NOT} (?:think|believe|confirm)\b[^,;:.]*\Z|\b(?:non[- ]|(?:anything|anywhere) but )\Z"
)
_DENIED_AFTER = _words(
    r"[\"'”)]?(?:\? no\b|[ :-]{1,3}(?:wrong|incorrect)\b|项?(?:也?不|错)|~~"
    rf"| (?:is|are|was|would be) (?:\w+ly |also |an? |the )?{WRONG}"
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
_REFUSED = _words(
    r"(?: request)?(?::| is| was| has been)? (?:denied|rejected|declined|refused|unavailable)\b"
    r"(?! (?:the|an?|to|it|that)\b)"
)
_SET_TO_NO = _words(r"\"? ?[:=?] ?\"?(?:no|false)\b(?! \w)")
_TO_COME = _words(r"\b(?:will|(?:yet|about|going|needs?|waiting) to)(?: \w+)? be \Z")
_LACKING = _words(
    rf"(?:{NOT}(?! only| just| sure| certain| surprising)|\b(?:unable|ineligible"
    r"|without(?! (?:a )?doubt)|no(?! doubt| one| other)|none(?! other))\b)"
    r"(?!.*\b(?:and|so|until|it)\b)"
)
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
TAKES_BACK = r"""(?x:
    (?:wait|actually|oops|update)\W{1,3}(?:that|this)(?:['’]s|[ ]is)[ ](?:wrong|not)\b
    | (?:wait|actually|oops)\W{1,3}no\b | no\W{1,3}wait\b | (?:correction|edit)\W{0,2}:
    | I[ ](?:meant|mis(?:read|spoke|counted|calculated)|was[ ]wrong|mixed[ ]\w+[ ]up)\b
    | scratch[ ]that | I[ ]take[ ](?:that|it)[ ]back | on[ ]second[ ]thoughts?\b
    | (?:I[ ]made[ ]an?|my)[ ](?:mistake|error)\b )"""
# The others take an answer back only if a new one follows.
RETRACTION = re.compile(
    rf"""\b(?: {TAKES_BACK} | (?:wait|actually|oops)\W{{1,3}}(?=it(?:['’]s|[ ]is|[ ]should))
    | (?<=\?[ ])no,
    | (?:hmm|wait)\W{{1,3}}let[ ]me[ ]re(?:compute|calculate|do)\b(?=[^\n]{{0,200}}\bso\b) )""",
    re.VERBOSE | re.IGNORECASE,
)
CORRECTS = _words(
    rf"(?x:{RETRACTION.pattern})|\b(?:actually|wait|correction|I mean|on reflection)\b"
)
CONCLUDES = _words(
    r"\W*(?:so|therefore|thus|hence|in (?:short|summary|conclusion)|overall|specifically)\b"
)
CLAUSE = _words(r"[;:]|, | (?:but|while|whereas|although|though) ")
_OTHERS = _words(
    r" ?(?:but |and |though )?(?:(?:most )?(other)s?|(?:many|some) (?:other )?(\w+)s) "
)
_STEM = _words(
    r"\b(?!wh|(?:answer|briefly|does|did|th(?:e|ey|is|at)|ha(?:s|d|ve)|how|much|many|are|was|and"
    r"|for|s?he|her|his|its|you|can|not|but)\b)([^\W\d]{3,}?)(?:ed?|ing|(?<=ai)d)?s?\b"
)


def stems(text: str) -> set[str]:
    """Of the words that say what it is about. Without vowels, "sank" is "sink" and "paid" "pay"."""
    return {re.sub("(?<=.)[aeiouy]", "_", stem) for stem in _STEM.findall(text.lower())}


def repeats(asked: set[str], text: str) -> float:
    """How many of a question's stems are in it. In "It sank", "it" stands for one more."""
    count = len(asked & stems(text))
    return count + 0.5 * bool(count and re.match(r"(?i)\W*(?:it|s?he|they) ", text))


def is_of_others(text: str, start: int, question: str) -> bool:
    """Whether its clause is about what was not asked about: "many retailers allow 30 days"."""
    others = _OTHERS.match(CLAUSE.split(text[:start])[-1])
    return bool(others and (others[1] or others[2]).lower() not in question.lower())


def is_denied(text: str, start: int, end: int) -> bool:
    before = _DENIED_BEFORE.search(text, max(0, start - _NEAR), start)
    if before and before[0].startswith("than"):
        before = None if _NOTHING.search(text, max(0, start - _NEAR), start) else before
    return bool(before or _DENIED_AFTER.match(text, end))


def is_ruled_out(text: str, start: int, end: int, question: str) -> bool | None:
    """As in "No refund" and "Exchange denied". None if its clause only might: "we can't refund".

    Such words are no sign where the question asks in them: "Which part has no label?"
    """
    before = CLAUSE.split(text[max(0, start - _NEAR) : start])[-1]
    refused, lacking = _REFUSED.match(text, end), _LACKING.search(before)
    asked = question[-300:].rpartition(". ")[2]
    if (refused and not _REFUSED.search(asked)) or _SET_TO_NO.match(text, end):
        return True
    if text.endswith("ed", start, end) and _TO_COME.search(before) and " will " not in asked:
        return None
    if not lacking or _LACKING.search(asked):
        return False
    return True if before.strip("\"' ") == "no" else None


def is_negated(text: str, end: int) -> bool:
    """Whether something is denied of it, which may or may not be what was asked."""
    return bool(_NEGATED.match(text, end))


def is_supposed(text: str, start: int) -> bool:
    return bool(_SUPPOSED.search(text, max(0, start - _NEAR), start))
