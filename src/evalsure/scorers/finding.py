"""Where in a reply its answer stands. Every scorer of answers reads the passages in this order.

1. A field of a reply in JSON, since a program would read it there.
2. What follows a marker such as "Answer:", the last first, since a later answer corrects an
   earlier one. Working after it is set aside, and so is a marker that is only supposed or denied.
3. The sentences, the last first, since working leads up to its result. Checks and courtesies
   after the result are set aside.

A scorer takes the first passage that holds an answer of its kind.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from evalsure.scorers.replies import quoted

# A box, a tag or a field holds the answer and nothing else. A marker's line may hold more.
Kind = Literal["whole", "marked", "sentence"]

_MOST = 40  # markers, and sentences: an answer is not further from the end
_LONGEST = 2000  # characters of a passage
_ANSWER = (
    "answer|antwort|r[ée]ponse|respuesta|resposta|risposta|antwoord|jawaban|ответ|cevap|odpowiedź"
)
_MARKER = re.compile(
    rf"""(?P<box> \\(?:boxed|fbox)[ ]?\{{ ) | (?P<tag> <answer> | <\|begin_of_box\|> )
    | \#\#\#\#(?![ *]*(?:\d{{1,3}}[.)][ *]+)?[^\W\d]{{2}})  # not a heading
    | (?-i:^[ ]?A:)(?![^\n]*\n\W*B:)  # not a list
    | ^[#* ]*(?:final[ ])?(?:{_ANSWER})[* ]*$
    | \b(?:{_ANSWER})(?:[ ](?:finale?|correcta|here|to[ ]th\w+[ ]question))?[*_"]{{0,2}}
        (?: [ ]?[:=：] | [ ](?:is|(?:would|should|must)[ ]be|ist|lautet|est|es|é|è|adalah)\b )
    | (?:答案|正解|答え|정답)[是为は은]?[:：]?""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_NOT_ASSERTED = re.compile(
    r"\b(?:if|unless|suppose|(?:might|may|could) (?:think|say|expect|guess)|(?:not|n['’]t) think"
    r"|wrong|incorrect|tempting)\b[^.!?\n]{0,80}\Z",
    re.IGNORECASE,
)
_TAG_END = re.compile(r"</answer>|<\|end_of_box\|>|\Z", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\n\d\.)(?<!^\d\.)[*_]*[ \t]+(?=[^a-z\s])|[。！？]|\n")
_AFTERTHOUGHT = re.compile(
    r"\W*(?:check|to (?:check|verify)|verification|let me know|i hope|hope th|feel free|would you)",
    re.IGNORECASE,
)
_FIELDS = ("final_answer", "answer", "result", "choice", "option", "label")
_FENCE = re.compile(r"\A\s*```\w*|```\s*\Z")
_LATEX_TEXT = re.compile(r"\\(?:text|math|operatorname|mbox)[a-z]{0,4}\{([^{}]{0,200})\}")
_WRAPPING = re.compile(
    r"\*\*|`|\\[()\[\]]|(?<![\w*])[*_]{1,2}(?=[^\s*_])|(?<=[^\s*_])[*_]{1,2}(?![\w*])|^#{1,6}[ ]",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Passage:
    written: str  # exactly as in the reply, so that a transcript can mark it
    kind: Kind
    how: str  # as it goes after "Read 35"

    @property
    def text(self) -> str:
        return unwrapped(self.written)


def unwrapped(text: str) -> str:
    """Without Markdown's emphasis, and LaTeX's delimiters and fonts."""
    return _WRAPPING.sub("", _LATEX_TEXT.sub(r"\1", text)).strip()


def passages(reply: str) -> Iterator[Passage]:
    """Of a reply's visible text, the likeliest place first."""
    yield from _field(reply)
    yield from _marked(reply)
    yield from sentences(reply)


def sentences(reply: str) -> Iterator[Passage]:
    found = [each.strip() for each in _SENTENCE_END.split(reply) if each.strip()][-_MOST:]
    kept = [each for each in found if not _AFTERTHOUGHT.match(each)] or found
    for sentence in reversed(kept):
        yield Passage(sentence[-_LONGEST:], "sentence", "in its conclusion")


def _field(reply: str) -> Iterator[Passage]:
    if not (text := _FENCE.sub("", reply).strip()).startswith("{"):
        return
    with suppress(ValueError, RecursionError):
        fields = json.loads(text, parse_int=str, parse_float=str)
        named = {key.lower().replace(" ", "_"): value for key, value in fields.items()}
        if name := next((key for key in _FIELDS if isinstance(named.get(key), str)), None):
            yield Passage(named[name][:_LONGEST], "whole", f'in the field "{name}"')


def _marked(reply: str) -> Iterator[Passage]:
    for marker in reversed([*_MARKER.finditer(reply)][-_MOST:]):
        if _NOT_ASSERTED.search(reply, max(0, marker.start() - 100), marker.start()):
            continue
        rest = reply[marker.end() : marker.end() + _LONGEST]
        how = f"after {quoted(marker[0].strip('#* ') or marker[0])}"
        if marker["box"]:
            yield Passage(_in_braces(rest), "whole", "in a box")
        elif marker["tag"]:
            yield Passage(_TAG_END.split(rest)[0].strip(), "whole", how)
        elif line := _SENTENCE_END.split(rest.lstrip("*_: \t\r\n"))[0].strip():
            yield Passage(line, "marked", how)


def _in_braces(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"(?<!\\)[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return text
