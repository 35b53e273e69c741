"""Where in a reply its answer stands. Every scorer of answers reads the passages in this order.

1. A field of a reply in JSON, since a program would read it there.
2. What follows a marker such as "Answer:", the last first, since a later answer corrects an
   earlier one. Working after it is set aside, and so is a marker that is supposed or quoted.
   Where the marker opens the working, or its answer is taken back, what follows is read first.
3. The sentences, the last first, since working leads up to its result. Checks, courtesies and
   asides after it are set aside, and an answer that stands before its explanation comes first.

A scorer takes the first passage that holds an answer of its kind.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import regex

from evalsure.core.trial import Score
from evalsure.scorers.replies import quoted, unreadable
from evalsure.scorers.stance import NOT, RETRACTION, TAKES_BACK, WRONG

# A box, a tag or a field holds the answer and nothing else. A marker's line may hold more.
Kind = Literal["whole", "marked", "sentence"]

_MOST = 40  # markers, and sentences: an answer is not further from the end
_LONGEST = 2000  # characters of a passage
_OPENING = 1000
_ANSWER = (
    "answer|antwort|r[ée]ponse|respuesta|resposta|risposta|antwoord|jawaban|ответ|cevap|odpowiedź"
)
_BOX = re.compile(r"\\(?:boxed|fbox)[ ]?\{")
_MARKER = re.compile(
    rf"""(?P<box> {_BOX.pattern} ) | (?P<tag> <(?:final_)?answer> | <\|begin_of_box\|> )
    | \#\#\#\#(?![ *]*(?:\d{{1,3}}[.)][ *]+)?[^\W\d]{{2}})  # not a heading
    | (?-i:^[ ]?A:)(?![^\n]*\n\W{{0,9}}B:)  # not a list
    | ^[#* ]*+(?:final[ ])?(?:{_ANSWER})[* ]*+\r?$
    | \b(?:final_)?(?:{_ANSWER})(?:[ ](?:finale?|correcta|here|to[ ]\w+[ ]question))?[*_"]{{0,2}}
        (?: [ ]?[:=：] | [ ](?:is|(?:would|should|must)[ ]be|ist|lautet|est|es|é|è|adalah)\b
            (?![ ](?:based|rounded|obtained|derived|consistent|reasonable|helpful)\b) )
    | (?:答案|正解|答え|정답)[是为は은]?[:：]?""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_NOT_ASSERTED = re.compile(
    r"(?:\b(?:if|unless|suppose|(?:might|may|could) (?:think|say|expect|guess)|wrong|incorrect"
    rf"|tempting)|{NOT} (?:think|believe))\b"
    r"(?:(?!\b(?:so|but|then|thus|therefore)\b)[^,;.!?\n]){0,80}\Z",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:if|unless|had|were|otherwise)\b[^.!?\n]*\Z", re.IGNORECASE)
# It opens a clause, unlike "unless I misread" and "sorry for my mistake".
_WITHDRAWAL = re.compile(rf"(?i)\b(?<!\w )(?:but )?{TAKES_BACK}")
_UPHELD = re.compile(r"(?i)\b(?:stands|unchanged|typo|spelling)\b")
_OF_LAST_TURN = re.compile(r"(?i)[^:.]*\b(?:earlier|previous)")
# Another's answer: a marker that is quoted and rejected, or reported and not agreed with.
_MARKS = r"""(?:answer(?:[ ]is|\**:)|\\boxed) [^"'”’`\n]{1,80}+"""
_QUOTE = rf"""(?<!\w)["'“‘`] [^"'”’`\n]{{0,40}}? {_MARKS} ["'”’`]"""
_REPORTED = re.compile(
    rf"""(?imx) (?: {_QUOTE} | ^>[ *]*+(?:the[ ])?{_MARKS} )
        (?= (?:[ ]\w+){{0,4}}? \W{{1,4}} (?:but[ ]|however,[ ])?
          (?: I[ ](?:disagree|(?<=but[ ]I[ ])(?:pick|choose|get))
          | (?:that|this|which)?[ ]?(?:is|['’]s|would[ ]be)[ ]?(?:{WRONG}|{NOT}|a[ ]mistake) ) )
    | \b(?<!\bI[ ])(?:says|said|states|reads|shows|gives|wrote|claims|such[ ]as|like)[:,]?\s{_QUOTE}
        (?!.{{0,80}}\b(?:I[ ]agree|(?:that|this|which|it|s?he)(?:[ ]is|['’]s)[ ](?:right|correct)))
    | \b(?:says|said|claims|thinks)[ ](?:that[ ])?the[ ]answer[ ]is[^,;\n]{{1,80}}+(?=.[ ]but\b)"""
)
# "Or" in other languages. Alone, "soit" is "that is", and in Portuguese "o" is "the".
_OR = regex.compile(
    r"""[ ](?: oder|ou|oppure|ofwel|eller|albo|lub|veya|atau|или|либо|أو|या|또는|혹은|아니면
        | soit(?<=\b[Ss]oit[ ].{1,60}soit) | o(?<=\b(?i:es|è)[ ].{1,60}o)
        | o(?<=\b(?:\d+|[A-Z])[ ]o)(?=[ ](?:\d|[A-Z]\b)) )[ ]
    | [ ]?(?:或者|或是|或(?![许許])|または|もしくは)[ ]?""",
    regex.VERBOSE,
)
_CONCLUSION = re.compile(
    r"[\W\d]{0,9}(?:so|therefore|thus|hence|finally|total|altogether"
    r"|in (?:all|total|conclusion))\b",
    re.IGNORECASE,
)
_STEPS = re.compile(
    r"""[\s*_:#]*+ (?: 1[.)][ *].*\n(?s:.*?)^[ *#]*+2[.)] | -[ ][^\n:]*+:[^\n\d]*+\d.*\n[ ]*-[ ]
                     | step[ ]1\b | first, | let['’]s | to[ ](?:find|solve) )""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_EXPLANATION = re.compile(
    r"\W*+(?:here(?:['’]s| is) why|(?:this is|that['’]s) because|explanation\W*:)", re.IGNORECASE
)
_BOLD_FIGURE = re.compile(r"(?<![^\s(])\*\*[^\w\s*]{0,2}\d(?!\d?[.)][ *])[^*:]{0,40}\*\*(?!:)")
_DISPLAY = re.compile(r"(\\\[\s*+(?:(?!\\\[).){1,2000}?\\\]|\$\$\n[^$]{1,2000}\$\$)", re.DOTALL)
_LONE_BACKSLASH = re.compile(r"""(\\(?:["\\/n]|u[0-9a-fA-F]{4}|[bfrt](?![a-z])))|\\""")
_SUM = re.compile(r"[-+*/×÷x] ?\$?\d[^=\n]{0,40}=")
_NEXT_BOX = re.compile(r"(?:\\[()]|\\quad|\\text\{|[\s$*,}]|or|and|[a-z](?:_\d)? ?=){1,24}")
_TAG_END = re.compile(r"</(?:final_)?answer>|<\|end_of_box\|>", re.IGNORECASE)
_SENTENCE_END = re.compile(
    r"""(?<=[.!?]) (?<!\b(?:Mr|Ms|Dr|St|Mt|Rs|vs|ca)\.) (?<!\bMrs\.) (?<!\b(?:e\.g|i\.e)\.)
        (?<!\bapprox\.) (?<![ ][A-Z]\.[ ][A-Z]\.) (?![ ][A-Z]\.[ ](?<=[A-Z]\.[ ][A-Z]\.[ ]))
        [*_]*+[ \t]++(?=[^a-z\s])(?!Or\b)
    | [。！？\n]""",
    re.VERBOSE,
)
_LIST_LABEL = re.compile(r"[\s#*]*+(\d{1,3})[.)]\**[ \t]+(?=\S)")
_CHECK = re.compile(
    r"\W*+(?:(?:to|let['’]s|let me|we can|as a|quick|sanity|double)[ -]){0,3}"
    r"(?:check|verif|confirm)",
    re.IGNORECASE,
)
_COURTESY = re.compile(
    r"\W*+(?:let me know|i hope|hope th|feel free|would you|if you (?:have|need|want|would)"
    r" (?:any|more|further|like|me)|(?:note|sources?|confidence)\**:|\[\d{1,3}\]:? \w)",
    re.IGNORECASE,
)
# After the answer only: an offer, a remark, a what-if, a legend, or a word on the working.
_AFTERTHOUGHT = re.compile(
    r"""\W*+(?: (?:want|need|shall|should|do|does|did|can|may|how[ ]about)\b.{0,200}\?\W*\Z
      | I[ ](?:can|could)[ ](?:also|show|explain|walk)\b | (?:I['’]m[ ]|I['’]d[ ]be[ ])?happy[ ]to
      | if[ ]you(?:['’]d)?[ ](?:like|want)\b | (?:please[ ])?note[ ]that\b(?!.*=) | keep[ ]in[ ]mind
      | (?:for|by|in)[ ](?:comparison|reference|context|contrast)\b | by[ ]the[ ]way | incidentally
      | (?:fun[ ]fact|side[ ]note|tip|bonus|p\.?s\.?)\**[:, ] | (?-i:where)[ ]
      | (?:if[ ]\w+(?:['’]d|[ ]had)|had[ ](?:s?he|they|it|we|you))\b(?!.*=).{0,200}(?:would|['’]d)\b
      | (?:that|this)[ ](?:only[ ])?took[ ](?:\w+[ ]){1,2}steps\b )""",
    re.VERBOSE | re.IGNORECASE,
)
_FIGURE_OR_BOLD = re.compile(r"[\d$\\]|\*\*")
_SOURCES = re.compile(r"\W*+(?:sources?|references?)\W*\Z", re.IGNORECASE)
_FIELDS = ("final_answer", "answer", "result", "choice", "option", "label")
_FENCED = re.compile(r"```\w{0,9}\s*+(\{[^`]*)```")
_LATEX_TEXT = re.compile(r"\\(?:text|math|operatorname|mbox)[a-z]{0,4}\{([^{}]{0,200})\}")
_WRAPPING = re.compile(
    r"(?<!\d)\*\*|\*\*(?!\d)|`|\\[()\[\]]|^#{1,6}[ ]"
    r"|(?<![\w*)])[*_]{1,2}(?=[^\s*_])|(?<=[^\s*_])[*_]{1,2}(?![\w*(])",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Passage:
    written: str  # exactly as in the reply, so that a transcript can mark it
    kind: Kind
    how: str  # as it goes after "Read 35"

    @cached_property
    def text(self) -> str:
        return unwrapped(self.written)


def unwrapped(text: str) -> str:
    """Without Markdown's emphasis, and LaTeX's delimiters, boxes and fonts, and with one "or"."""
    for _ in range(_MOST):
        if not (box := _BOX.search(text)):
            break
        inside = _in_braces(text[box.end() :])
        text = text[: box.start()] + inside + text[box.end() + len(inside) + 1 :]
    return with_english_or(_WRAPPING.sub("", _LATEX_TEXT.sub(r"\1", text)).strip())


def with_english_or(text: str) -> str:
    return _OR.sub(" or ", text)


def passages(reply: str) -> Iterator[Passage]:
    """Of a reply's visible text, the likeliest place first."""
    yield from marked_passages(reply)
    yield from sentences(reply)


def is_long(reply: str) -> bool:
    """Whether it has sentences too far from its end to be read."""
    return len(reply) > _MOST * _LONGEST or sum(map(bool, _split(reply))) > _MOST


def unless_withdrawn(score: Score, reply: str) -> Score:
    """An answer that is taken back is not right, even where no other can be read in its place."""
    back = _WITHDRAWAL.search(reply) if score.value == 1 else None
    if not back or _UPHELD.search(reply, back.end()) or _OF_LAST_TURN.match(reply, back.start()):
        return score
    at = reply.rfind(score.read)
    if at >= back.start() or (score.answer or "") in reply[back.end() : at + len(score.read)]:
        return score
    return unreadable(f"The reply may take back {quoted(score.read)}.", score.read)


def sentences(reply: str) -> Iterator[Passage]:
    return iter(_sentences(reply))


@lru_cache(maxsize=2)  # a scorer goes over one reply several times
def _sentences(reply: str) -> tuple[Passage, ...]:
    found = list(_split(reply[-_MOST * _LONGEST :]))
    kept: list[str] = []
    checking = False
    for sentence in found:
        # "Let's check:" heads a check, which runs to a blank line or a new conclusion.
        checking = checking and bool(sentence) and not _CONCLUSION.match(sentence)
        if _CHECK.match(sentence) or _SOURCES.match(sentence):
            checking = bool(kept) and sentence.rstrip("*").endswith(":")
        elif sentence and not checking and not _COURTESY.match(sentence):
            kept.append(sentence)
    while len(kept) > 1 and _is_afterthought(kept):
        kept.pop()
    if len(kept) > 1 and (at := _stated_early(kept)) is not None:
        kept.append(kept.pop(at))
    last = reversed((kept or [*filter(None, found)])[-_MOST:])
    return tuple(Passage(each[-_LONGEST:], "sentence", "in its conclusion") for each in last)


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


def _is_afterthought(kept: list[str]) -> bool:
    """Of the last sentence. A remark may be the answer, if nothing like one came before it."""
    last = kept[-1]
    if not _AFTERTHOUGHT.match(last) or RETRACTION.search(last):
        return False
    return last.endswith("?") or any(map(_FIGURE_OR_BOLD.search, kept[-6:-1]))


def _stated_early(kept: list[str]) -> int | None:
    """The sentence that gives the answer before its reasons, unless the reply concludes later."""
    stressed = [at for at, sentence in enumerate(kept) if _BOLD_FIGURE.search(sentence)]
    if len(stressed) == 1 and not _SUM.search(kept[-1]):
        at = stressed[0]
    elif _EXPLANATION.match(kept[1]):
        at = 0
    else:
        return None
    later = kept[at + 1 :]
    return None if any(_CONCLUSION.match(it) or RETRACTION.search(it) for it in later) else at


def _split(text: str) -> Iterator[str]:
    """Sentences without the numbers of a list, and "" for a blank line."""
    labels = {0}
    for line in _lines(_own(text)):
        if "\n" in line:
            yield line.strip()
            continue
        if (label := _LIST_LABEL.match(line)) and int(label[1]) - 1 in labels and "\n" in text:
            labels.add(int(label[1]))
            line = line[label.end() :]
        yield from [*filter(None, map(str.strip, _SENTENCE_END.split(line)))] or [""]


def _own(text: str) -> str:
    """With line breaks in place of what it only reports, so that positions hold."""
    return _REPORTED.sub(lambda reported: "\n" * len(reported[0]), text)


def _lines(text: str) -> list[str]:
    """Displayed mathematics is one line, however it is broken."""
    hidden = _DISPLAY.sub(lambda block: block[0].replace("\n", " "), text)
    return [text[line.start() : line.end()] for line in re.finditer(r"(?m)^.*", hidden)]


def _field(reply: str) -> Iterator[Passage]:
    text = (_FENCED.findall(reply) or [reply])[-1].strip()
    if not text.startswith("{"):
        return
    text = _LONE_BACKSLASH.sub(lambda escape: escape[1] or r"\\", text)  # LaTeX's, not JSON's
    with suppress(ValueError, RecursionError):
        fields, _ = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).raw_decode(text)
        named = {key.lower().replace(" ", "_"): value for key, value in fields.items()}
        if name := next((key for key in _FIELDS if isinstance(named.get(key), str)), None):
            yield Passage(named[name][:_LONGEST], "whole", f'in the field "{name}"')


def marked_passages(reply: str) -> Iterator[Passage]:
    yield from _field(reply)
    markers, last = [*_MARKER.finditer(_own(reply))][-_MOST:], True
    while markers:
        marker = markers.pop()
        rest = reply[marker.end() : marker.end() + _LONGEST]
        how = f"after {quoted(marker[0].strip('#* ') or marker[0])}"
        if marker["box"]:
            found = Passage(_boxed(marker, markers), "whole", "in a box")
        elif marker["tag"]:
            found = Passage(_TAG_END.split(rest)[0].strip(), "whole", how)
        elif _is_supposed(marker, has_earlier=bool(markers)):
            continue
        else:
            found = Passage(_first_sentence(rest), "marked", how)
        if not found.written.strip("#*_.… "):
            continue
        if last:
            yield from _overriding(found, reply[marker.end() :])
        last = False
        yield found


def _is_supposed(marker: re.Match[str], *, has_earlier: bool) -> bool:
    """A what-if ("Were it red, the answer would be C") takes nothing back."""
    before = marker.string[max(0, marker.start() - 200) : marker.start()]
    is_what_if = has_earlier and "would" in marker[0] and _CONDITION.search(before)
    return bool(is_what_if or _NOT_ASSERTED.search(before))


def _first_sentence(text: str) -> str:
    text = text.lstrip("*_: \t\r\n")
    if display := re.match(r"(?:\\\[|\$\$|```\w*\n)(.*?)(?:\\\]|\$\$|```)", text, re.DOTALL):
        return display[1].strip()
    return _SENTENCE_END.split(text, maxsplit=1)[0].strip()


def _overriding(marked: Passage, rest: str) -> Iterator[Passage]:
    """What counts for more than the last marked answer: a correction, or the end of its working."""
    if retractions := [*RETRACTION.finditer(rest)]:
        yield from sentences(rest[retractions[-1].end() :])
    elif marked.kind == "marked" and len(later := [*sentences(rest)]) > 1:
        line, end = marked.text, later[0].written
        is_prose = len(line.split()) > 4 and not marked.how.endswith('is"')
        is_working = _SUM.search(line) or (is_prose and len(later) > 2)
        if _STEPS.match(rest):
            yield from later
        elif (is_prose and _CONCLUSION.match(end)) or (is_working and _SUM.search(end)):
            yield later[0]


def _boxed(box: re.Match[str], earlier: list[re.Match[str]]) -> str:
    """A box's contents. Boxes side by side are one answer: a list, or a hedge."""
    reply, start = box.string, box.start()
    inside = _in_braces(reply[box.end() : box.end() + _LONGEST])
    while earlier and earlier[-1]["box"]:
        other = _in_braces(reply[earlier[-1].end() : earlier[-1].end() + _LONGEST])
        gap = with_english_or(reply[earlier[-1].end() + len(other) + 1 : start])
        if other == inside or "\n" in gap or not gap.strip() or not _NEXT_BOX.fullmatch(gap):
            break
        start = earlier.pop().start()
    return inside if start == box.start() else reply[start : box.end() + len(inside) + 1]


def _in_braces(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return text
