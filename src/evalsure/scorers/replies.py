"""The rule that all text scorers share: which part of a reply is its answer, if any."""

import re
from collections.abc import Callable, Iterable
from itertools import filterfalse

from evalsure.core.calls import visible_text, without_think
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.secrets import text_without_secrets
from evalsure.core.task import Measure, Scorer
from evalsure.core.trial import Output, Score

Grade = Callable[[Item, str], Score]

# Raise this when replies would be read differently, so that a margin never spans the change.
RULES_VERSION = 2
ACCURACY = Measure(name="accuracy")

_MOST_MARKED = 2000
_LONGEST_WORD = 30  # some scripts have no spaces
_TRUNCATED = Score(value=None, reason="Truncated: the token limit came before any answer.")
_WITHHELD = Score(value=None, reason="The provider refused the request, so there is no answer.")
_EMPTY = Score(value=0, reason="The reply holds no answer.", unparseable=True)

ERROR_TEXT = re.compile(
    r"\W*+(?:(?:(?:\w+ )?(?:api|http|server) )?[\w.]*(?:error|exception)(?: code)?\"?\s*[:\d\]]"
    r"|traceback \(most|(?:http\S* )?[45]\d\d\W+(?:too many|internal|bad|service|gateway|unauthori"
    r"|forbidden)|internal server error|too many requests|service unavailable"
    r"|(?:doctype|html)\b(?s:.{0,1000}?)<(?:title|h1)>[^<]{0,80}\b(?:5\d\d|429|403)\b"
    r"|(?!if|when)(?=.{0,40}?(?:quota|(?:rate|usage).limit|credit balance))"
    r".{0,40}?(?:exceeded|exhausted|reached|insufficient|too low)"
    r"|(?:(?:sorry|oops)\W+)?(?:something went wrong|an? (?:\w+ )?error (?:has )?occurred"
    r"|(?:the )?request timed out)|(?:.{0,12}(?:sorry|oops|apolog\w+|unfortunately)\W+(?:but )?)?"
    r"(?:(?:(?:our|the|this) (?:\w+ )?)?(?:service|server|system|model|assistant|api)s? (?:is |are "
    r")?(?:\w+ly )?(?:(?:un|not )available|overloaded|busy|down|offline|at capacity|under\w* maint"
    r"\w+)(?:[.,!;]|$| right now| at th| due| for maint)|(?:we|i)\W+\w+ (?:\w+ly )?(?:experienc|hav"
    r")ing (?:technical (?:diff|iss)|high (?:demand|traffic)|an outage|trouble connecting)"
    r"|(?!if|when)(?:[^.]{0,80}\W )?please try again (?:later|shortly|in a[\w ]{,15})\W*$))",
    re.IGNORECASE,
)
# What a program writes where it has no reply: a word for nothing, or a remark in brackets.
PLACEHOLDER = re.compile(
    r"none|null|nil|nan|undefined|#?n/?a|no (?:response|reply|output)|[-.…?\"']+"
    r"|[<\[(][a-z][^<>,]{2,80}[>\])]",
    re.IGNORECASE,
)


def whole_words(output: Output) -> str:
    """The visible text of an unfinished reply, without a last word that may have gone on."""
    text = visible_text(output.text)
    return text[:-_LONGEST_WORD] + re.sub(r"\S*\Z", "", text[-_LONGEST_WORD:])


def answer_text(
    output: Output, *, withheld: Score = _WITHHELD, empty: Score = _EMPTY, published: bool = False
) -> str | Score:
    """The text to grade, or the score of a reply that has none."""
    if output.stop_reason == "refusal":
        return withheld
    text = without_think(output.text) if published else visible_text(output.text)
    if text.strip():
        return text
    return _TRUNCATED if output.stop_reason == "length" else empty


def text_scorer(
    name: str,
    measure: Measure | str,
    grade: Grade,
    check: Callable[[Item], None] | None = None,
    *,
    published: bool = False,
) -> Scorer:
    """A scorer of a reply's text. `grade` sees only visible text that is not blank."""

    async def score(item: Item, output: Output, models: Models) -> Score:
        text = answer_text(output, published=published)
        return text if isinstance(text, Score) else grade(item, text)

    declared = Measure(name=measure) if isinstance(measure, str) else measure
    return Scorer(name=name, measure=declared, score=score, check=check)


def graded(value: float, reason: str, answer: str, read: str = "") -> Score:
    return Score(value=value, reason=reason, answer=clipped(answer), read=read[:_MOST_MARKED])


def no_answer(reason: str, read: str = "") -> Score:
    """It gives none, or hedges between several. That is wrong, or vagueness would pay."""
    return Score(value=0, reason=reason, unparseable=True, read=read[:_MOST_MARKED])


def unreadable(reason: str, read: str = "") -> Score:
    """It holds an answer that cannot be read with confidence, and a guess would be no score."""
    return Score(value=None, reason=reason, unreadable=True, read=read[:_MOST_MARKED])


def require_target(item: Item) -> None:
    if not item.targets or not all(target.strip() for target in item.targets):
        raise InputError(
            f"{item.place}: the target is missing or blank, so a reply cannot be scored. "
            'Add one (in a table, under the header "answer"), or choose a scorer that needs none.'
        )


def check_targets(item: Item, is_usable: Callable[[str], object], fault: str) -> None:
    require_target(item)
    for target in filterfalse(is_usable, item.targets):
        raise InputError(f"{item.place}: target {quoted(target)} {fault}")


def clipped(text: str, most: int = 200) -> str:
    if len(text) > most:
        text = text_without_secrets(text)
    return text if len(text) <= most else text[: most - 1] + "…"


def quoted(text: str) -> str:
    """Text as it stands in a reason: short, and on one line."""
    return '"' + " ".join(clipped(text.strip(), 60).split()) + '"'


def any_quoted(texts: Iterable[str]) -> str:
    return clipped(" or ".join(map(quoted, dict.fromkeys(texts))))
