"""The `math` scorer: a reply's answer is right if it equals the target as mathematics.

1. A box, a tag or a field is one expression, unless it holds prose.
2. In prose, an expression stands between LaTeX's delimiters, or between words. One that is denied
   is set aside. Those joined by commas, "and" or "or" are one list, so a hedge equals no one value.
3. Of several, the answer is the one that a marker or a verb such as "is" leads to. Failing that,
   the reply is wrong if none equals the target, and otherwise unreadable.
"""

import asyncio
import atexit
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Literal, cast

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.model import Models
from evalsure.core.task import Scorer
from evalsure.core.trial import Output, Score
from evalsure.scorers.finding import Passage, is_long, passages, unless_withdrawn, with_english_or
from evalsure.scorers.replies import (
    ACCURACY,
    answer_text,
    any_quoted,
    check_targets,
    clipped,
    graded,
    no_answer,
    quoted,
    unreadable,
)
from evalsure.scorers.stance import DENIES, DOES_NOT_KNOW, MAYBE

_MOST = 8  # expressions of a passage that are compared
_FUNCTIONS = r"sqrt|pi|(?:arc)?(?:sin|cos|tan)h?|cot|sec|csc|log|ln|exp"
_DELIMITED = re.compile(r"\$\$.+?\$\$|(?<!\\)\$.+?(?<!\\)\$(?!\d)|\\\(.+?\\\)|\\\[.+?\\\]", re.S)
_DELIMITER = re.compile(r"(?<!\\)(?:\$|\\[()\[\]])")
_EMPHASIS = re.compile(r"`|(?<![\w)}^*])[*_]+(?=[^\s*])|(?<=[^\s^*])[*_]+(?![\w({\\*-])")
# A word of prose. Letters that touch a digit, an operator or a brace are variables.
_WORD = re.compile(
    rf"(?<![\w\\^*/+={{])(?!(?:{_FUNCTIONS})\b)(?:[^\W\d_]['’]?){{2,}}+(?![\w^*/+=({{}}])"
    r"|\b(?:I|a)(?=[ ][a-z]{2})|[\u3000-\u9fff\uac00-\ud7af]+"
)
_TEXT = re.compile(r"\\(?:text[a-z]{0,6}|mbox|mathrm)\s*\{([^{}]*)\}")
_STYLE = re.compile(
    r"\\(?:boxed|fbox|mathbf|boldsymbol|bm)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}"
)
_BULLET = re.compile(r"\A\s*(?:[-*•>]|#+|\d+[.)])[ ]+(?=\S)")
_HOLDS_MATH = re.compile(r"[\d\\π∞√]|\w\s*[+^=<>]\s*\w|^\W*[b-zB-HJ-Z]\W*$")
_JOINS = re.compile(rf"[\s,;(]*+(?:(?:and|or)[\s,]*+{MAYBE}?)?\s*", re.I)
_DENIES = re.compile(rf"(?i)(?:{DENIES}|\bthan|at least|at most)(?: be| equal(?: to)?)?\W*\Z")
_LEADS = re.compile(r"\b(?:is|are|be|equals?|(?:equal|simplifies) to|get|gives|obtain)\W*\Z", re.I)
_GOES_ON = re.compile(r"[,;] (?:so|but|thus|hence|therefore)\b", re.I)
_UNABLE = re.compile(r"\bI (?:cannot|can['’]t)\b", re.I)
_ITEM = re.compile(r"\s*[-*•][ ]+[*$\\( ]*([a-z])(?:_\{?\d\}?|[₁₂₃₄])? ?=[^=]+")
_ALIGNED = re.compile(
    r"\\begin\{(align|aligned|gather|equation)\*?\}(.{1,2000}?)\\end\{\1\*?\}", re.S
)
_NAMED = re.compile(r"\A[a-z](?:['′]{1,3}(?:\([a-z]\))?)\s*=")
# Words that change a value, and so must not be dropped as prose or as a unit.
_SPOKEN = {
    "hundred": "*10^2",
    "thousand": "*10^3",
    "million": "*10^6",
    "billion": "*10^9",
    "trillion": "*10^{12}",
    "squared": "^2",
    "cubed": "^3",
    "factorial": "!",
    "percent": r"\%",
    "plus": "+",
    "minus": "-",
    "divided by": "/",
    "or more": r", \infty",
    "or less": r", -\infty",
    "negative": "-",
    "square root of": "√",
    "infinity": "∞",
}
_SPOKEN_AT = re.compile(
    r"(?<=[\d$)}])\s?(?:\\text\{\s?)?\b(hundred|thousand|[mb]illion|trillion|squared|cubed|factorial"
    r"|percent|plus|minus|divided by|or more|or less)\b\}?"
    r"|\b(negative|minus|square root of)[ ](?=[\d$\\])|(?<![\\{])\b(infinity)\b"
)
_UNIT = re.compile(
    r"(?:(?<=[\d})])|(?<=\\pi))(?:\s|\\[ ,;]|~)*+\\(?:text|mbox|mathrm)\{(?![ie]\}|\s*[ap]\.?m\b)"
    r"(?![^{}]*\b(?:is|not|or|if)\b)[a-zA-Z ./]+\}(?:\^\{?\d\}?)?\Z"
)
_SPELLINGS = (
    (r"\*\*", "^"),
    (rf"(?<![\\a-zA-Z])({_FUNCTIONS})(?![a-zA-Z])", r"\\\1 "),
    (r"\\sqrt\s*\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}"),
    (r"\\sqrt\s+(\d+)", r"\\sqrt{\1}"),
    (r"\^(-?\d+)", r"^{\1}"),
    (r"(?<=\d)(?:\\,|[ \u202f])(?=\d{3}\b)", ""),  # 1 000
    (r"(?<=\d)e(?=-?\d+\Z)(?!-\d\Z)", "E"),  # 1e3, but 2e-1 may hold Euler's number
    (r"\A(-?\d+) (\d+)/(\d+)\Z", r"\1\\frac{\2}{\3}"),  # 1 1/2
    (r"(?<!\\)\\[,;:]|\\q?quad|~", " "),
)
_SIGNS = str.maketrans(
    {"−": "-", "–": "-", "×": r"\times ", "·": r"\cdot ", "÷": "/", "π": r"\pi ", "√": r"\sqrt "}
    | {"∞": r"\infty ", "±": r"\pm ", "≤": r"\le ", "≥": r"\ge ", "∪": r"\cup ", "°": r"^\circ"}
    | {"≈": r"\approx "}
)
_RAISED = str.maketrans(
    {"²": "^2", "³": "^3", "½": r"\frac{1}{2}", "¼": r"\frac{1}{4}", "¾": r"\frac{3}{4}"}
)
# What JSON makes of \frac, \times, \binom and \right, written with one backslash.
_ESCAPED = re.compile("\f|\b|\t(?=imes|ext|frac|heta|an)|\r(?=ight)")
_BASE = re.compile(r"(?<=\d)_\{?(\d+)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]*")
_NOTATION = re.compile(
    r"\\(?:[dt]?frac|sqrt|pi|infty|pm|cdot|times|circ|cup|le|ge|begin|left|binom|text|log|ln|sin"
    r"|cos|tan|cot|sec|csc|in)q?(?![a-zA-Z])|[\w)}]\^[-\w({]|\d\s*[π√]|[√∞]|\bsqrt\("
)
_ALGEBRA = re.compile(r"(?:[-+*/=<>(),.\[\]\d\s]|(?<![a-zA-Z])[a-z](?![a-zA-Z\d]))+")
_OPERATION = re.compile(
    r"[\w)]\s*[+*=<>]\s*[-\w(]|\d[a-z]\s*-|-\s*\d*i$|\b[a-z] - |^[(\[].+,.+[)\]]$"
)

Comparison = Literal["equal", "different", "unparsed", "hard"]

SECONDS = 5.0  # of processor time, for one comparison

_SCRIPT = Path(__file__).with_name("maths_worker.py")


def looks_like_math(target: str) -> bool:
    """Whether it is in notation that words and plain numbers do not use. Loads nothing."""
    text = _bare(target)
    if len(text) > 500 or _WORD.search(_TEXT.sub("", text)) or _TEXT.fullmatch(text):
        return False
    algebra = _ALGEBRA.fullmatch(text) and _OPERATION.search(text)
    return bool(algebra or _NOTATION.search(text))


def is_math(target: str) -> bool:
    """Whether the parser takes it. Waits for math-verify, except for an integer."""
    latex = _latex(target)
    # The parser would take a sentence for a product of its letters.
    if any(len(word) > 3 for word in _WORD.findall(_TEXT.sub("", latex))):
        return False
    return bool(_INTEGER.fullmatch(latex)) or compare(latex).result() == "equal"


def check_math(item: Item) -> None:
    advice = r"Write it in LaTeX, such as \frac{1}{2}, with any words in \text{...}, or choose"
    check_targets(item, is_math, f"cannot be read as mathematics. {advice} another scorer.")


async def grade_math(item: Item, text: str) -> Score:
    """The score of a reply's visible text."""
    own, marked = _own_words(item.targets), False
    for passage in passages(text):
        # Working is no answer, once a reply has said something else where its answer belongs.
        if _gives_up(passage.written) or (marked and passage.kind == "sentence"):
            break
        passage = _with_its_list(passage, text)
        if answers := _answers(passage, own):
            return unless_withdrawn(await _grade(item, passage, answers), text)
        if passage.kind == "whole":
            break
        marked = marked or passage.kind == "marked"
    else:
        if is_long(text) and re.search(r"[\d\\]", text):
            return unreadable("Its mathematics is too far from its end to read.")
    return no_answer("Found no answer in mathematics.")


def _gives_up(text: str) -> bool:
    """Before any mathematics, and without going on to a result."""
    opening = re.split(r"[\d\\$]", text, maxsplit=1)[0]
    doubt = DOES_NOT_KNOW.search(opening) or _UNABLE.search(opening)
    goes_on = doubt and _GOES_ON.search(text, doubt.end())
    return bool(doubt and (not goes_on or _UNABLE.search(text, goes_on.end())))


def _with_its_list(passage: Passage, reply: str) -> Passage:
    """Bullets that each give a value of one variable are one answer."""
    if passage.kind == "whole" or (at := reply.rfind(passage.written)) < 0:
        return passage
    above, below = reply[:at].split("\n")[-_MOST:], reply[at:].split("\n", _MOST)[:_MOST]
    lines = [*above[:-1], above[-1] + below[0], *below[1:]]
    names = [item[1] if (item := _ITEM.fullmatch(line[:200])) else None for line in lines]
    start = end = len(above) - 1
    while names[end] and start and names[start - 1] == names[end]:
        start -= 1
    while names[end] and names[end + 1 : end + 2] == [names[end]]:
        end += 1
    if start == end:
        return passage
    return Passage("\n".join(lines[start : end + 1]).strip(), passage.kind, passage.how)


async def _grade(item: Item, passage: Passage, answers: list[list[str]]) -> Score:
    found = {await _compare_list(target, parts) for target in item.targets for parts in answers}
    answer = clipped(", ".join(answers[0]))
    read = f"Read {quoted(answer)} {passage.how}"
    if "equal" in found and len(answers) > 1:
        several = any_quoted(", ".join(parts) for parts in answers)
        return unreadable(f"The answer could be {several}.", passage.written)
    if "equal" in found or found == {"different"}:
        relation = "equals" if "equal" in found else "does not equal"
        reason = f"{read}, which {relation} {any_quoted(item.targets)}."
        return graded("equal" in found, reason, answer, passage.written)
    if "hard" in found:
        reason = f"{read}, and timed out comparing it with the target."
        return Score(value=None, reason=reason, answer=answer, read=passage.written)
    return unreadable(f"{read}, which cannot be parsed as mathematics.", passage.written)


async def _compare_list(target: str, parts: list[str]) -> Comparison:
    whole = await _compare(target, ", ".join(parts))
    # "1/2, or 0.5" says one thing twice.
    if whole == "different" and 1 < len(parts) <= _MOST:
        each = {await _compare(target, part) for part in parts}
        return "equal" if each == {"equal"} else whole
    return whole


async def _compare(target: str, answer: str) -> Comparison:
    target, answer = _latex(target), _latex(answer)
    if _TEXT.sub(r"\1", target).split() == _TEXT.sub(r"\1", answer).split():
        return "equal"
    if _INTEGER.fullmatch(target) and _INTEGER.fullmatch(answer):
        return "different"
    if re.fullmatch(r"[-\d., ]+", target) and re.search(r"[<>]|\\[lg]eq?\b", answer):
        return "different"  # the parser takes the roots 2, 3 for the interval 2 < x < 3
    if len({*_BASE.findall(target)} ^ {*_BASE.findall(answer)}) > 1:
        return "different"  # the parser ignores the base of 52_8
    return await asyncio.wrap_future(compare(target, answer))


def _own_words(targets: Iterable[str]) -> re.Pattern[str]:
    """What looks like prose but is not, given these targets: their names, and their variables."""
    latex = " ".join(map(_latex, targets))
    names = [re.escape(name.strip()) for name in _TEXT.findall(latex) if name.strip()]
    letters = "".join(
        sorted({*re.sub(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|[^a-zA-Z]", "", _TEXT.sub("", latex))})
    )
    products = [rf"(?-i:(?!(?:or|is|as|at|an|and|be|by|in|it|so|to)\b)[{letters}]{{2,4}})"]
    return re.compile(
        rf"(?<![\w\\])(?:{'|'.join(names + products * bool(letters)) or '(?!)'})(?!\w)", re.I
    )


def _answers(passage: Passage, own: re.Pattern[str]) -> list[list[str]]:
    """What the passage may give as its answer. Each is a list, most often of one expression."""
    text = _ESCAPED.sub(lambda found: json.dumps(found[0])[1:-1], passage.written)
    text = _ALIGNED.sub(
        _last_row, re.sub(r"\n[ ]*[-*•][ ]+(?=[*$\\( ]*[a-z]\S{0,5} ?=)", ", ", text)
    )
    text = _spelled_out(with_english_or(_EMPHASIS.sub("", text)))
    if passage.kind != "whole":
        text = _BULLET.sub("", text).removesuffix("!")  # a factorial would be in delimiters
    lists: list[tuple[str, list[str]]] = []  # each with the words before it
    for before, expression in _expressions(text, own):
        if lists and _JOINS.fullmatch(before):
            lists[-1][1].append(expression)
        else:
            lists.append((before, [expression]))
    if not lists and passage.kind == "whole" and _bare(text):
        return [[_bare(text)]]  # a name, or letters such as xy
    lists = [(before, parts) for before, parts in lists if not _DENIES.search(before[-40:])]
    led = [parts for before, parts in lists if _LEADS.search(before[-40:])]
    if lists and passage.kind != "sentence" and not lists[0][0].strip():
        led = [lists[0][1]]
    return (led or [parts for _, parts in lists])[-_MOST:]


def _last_row(block: re.Match[str]) -> str:
    """Of aligned working, where its result is."""
    return block[2].strip().removesuffix("\\\\").rpartition("\\\\")[2].replace("&", "")


def _expressions(text: str, own: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Each expression, after the words that part it from the one before."""
    masked = text
    for no_prose in (_TEXT, _DELIMITED, own):  # filled in, so that positions hold
        masked = no_prose.sub(lambda found: "0" * len(found[0]), masked)
    edges = [0, *(at for word in _WORD.finditer(masked) for at in word.span()), len(text)]
    last = 0
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if _HOLDS_MATH.search(masked[start:end]) and (expression := _bare(text[start:end])):
            yield text[last:start], expression
            last = end


def _bare(text: str) -> str:
    """Without delimiters, and the punctuation of the sentence around it."""
    text = _DELIMITER.sub("", text).strip().lstrip(":,;= ").rstrip(".,;:?([ \n")
    unopened = text.count(")") + text.count("]") > text.count("(") + text.count("[")
    return text.removesuffix(")") if unopened else text


def _spelled_out(text: str) -> str:
    text = _STYLE.sub(r"\1", _STYLE.sub(r"\1", text)).translate(_RAISED)
    return _SPOKEN_AT.sub(lambda found: _SPOKEN[found[1] or found[2] or found[3]], text)


def _latex(text: str) -> str:
    """An expression as the parser takes it, whether it came in LaTeX or as typed."""
    text = _UNIT.sub("", _NAMED.sub("", _bare(_spelled_out(text)))).translate(_SIGNS)
    if re.fullmatch("[a-zA-Z][a-z]{3,}", text):
        return rf"\text{{{text}}}"  # a name, and no product that an anagram would equal
    for pattern, spelling in _SPELLINGS:
        text = re.sub(pattern, spelling, text)
    return text.strip()


async def _score(item: Item, output: Output, models: Models) -> Score:
    text = answer_text(output)
    return text if isinstance(text, Score) else await grade_math(item, text)


MATH = Scorer(name="math", measure=ACCURACY, score=_score, check=check_math)


def compare(target: str, answer: str | None = None) -> Future[Comparison]:
    """Both in LaTeX. With no answer, "equal" says that the target can be parsed."""
    worker = _worker(os.getpid())
    return worker.thread.submit(worker.ask, target, answer)


class _Worker:
    def __init__(self) -> None:
        # One thread does all the talking, so callers on any thread or event loop take turns.
        self.thread = ThreadPoolExecutor(1, "evalsure-math")
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._stop)

    def ask(self, target: str, answer: str | None) -> Comparison:
        if not self._process or self._process.poll() is not None:
            self._start()
        assert self._process
        assert self._process.stdin
        self._process.stdin.write(json.dumps([target, answer]).encode() + b"\n")
        self._process.stdin.flush()
        if not (word := self._read()):
            self._stop()
        return cast(Comparison, word or "hard")

    def _start(self) -> None:
        self._stop()
        self._process = subprocess.Popen(
            [sys.executable, "-P", _SCRIPT, str(SECONDS)],  # -P: our numbers.py is not Python's
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # Each of OpenBLAS's threads would take a share of the memory limit.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONHASHSEED": "0"},
            start_new_session=True,  # Ctrl-C is for the run; this ends when its input does
        )
        if self._read() != "ready":
            self._stop()
            raise InputError(
                "Mathematics cannot be compared, since math-verify did not load. "
                f"Install it: {sys.executable} -m pip install math-verify"
            )

    def _read(self) -> str:
        assert self._process
        assert self._process.stdout
        return self._process.stdout.readline().decode().strip()

    def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.kill()
            process.communicate()


@cache
def _worker(pid: int) -> _Worker:
    """One for each process, since a forked child must not share its parent's pipes."""
    return _Worker()
