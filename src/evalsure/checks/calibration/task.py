"""Is a model right as often as it is sure?"""

import math
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, zip_longest
from random import Random
from typing import Any

from evalsure.checks import harness
from evalsure.checks.calibration.analysis import STATE, Assessed, ConfidenceSource
from evalsure.checks.subject import require_item_scores, subject_of
from evalsure.core.calls import (
    Generate,
    Likelihood,
    Message,
    Reply,
    Request,
    as_text,
    is_prefilled,
    visible_text,
)
from evalsure.core.errors import InputError
from evalsure.core.item import LETTERS, Item
from evalsure.core.model import Caller, Models
from evalsure.core.task import Measure, Play, Scorer, Task, always_certain
from evalsure.core.trial import UNFINISHED, Output, Score, as_output
from evalsure.scorers.replies import quoted
from evalsure.scorers.resolve import resolve_scorers
from evalsure.tasks.options import CheckOptions

_PROTOCOLS: dict[ConfidenceSource, str] = {
    "choices": "confidence from choice probabilities",
    "self_check": "confidence from a self-check",
    "stated": "stated confidence",
}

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

_ASK = (
    "How likely is it that your answer is right? Do not answer the question again. "
    'Reply with only "Confidence:" and a percentage.'
)
_ASK_IN_TEXT = "\nHow likely is it, as a percentage, that this answer is right?\nConfidence:"
# P(True), after Kadavath et al. (arXiv:2207.05221).
_CHECK = "\n\nIs the last answer above correct? Reply Yes or No.\nReply:"
_TOKENS_IN_TEXT = 16
_UNWRITTEN = {"likelihood", "chat_likelihood", "rolling", "divergence"}  # these write no answer


class CalibrationOptions(CheckOptions):
    stated_confidence: bool = False


def build(options: CalibrationOptions) -> Task:
    subject = subject_of(options)
    chain: Task | None = None
    for form, source in reversed([*_ways(subject, options.stated_confidence)]):
        grader = _grader(form, options)
        checking = source == "self_check" and "likelihood" not in form.needs
        chain = replace(
            form,
            name=f"calibration of {subject.name}",
            play=_assessing(form, grader, source),
            scorers=_scorers(grader),
            needs=(*form.needs, "likelihood") if checking else form.needs,
            protocol=", ".join(filter(None, (form.protocol, _PROTOCOLS[source]))),
            details={**form.details, "of": subject.name, "stated": options.stated_confidence},
            _check="calibration",
            fallback=chain,
        )
    if chain is None:
        raise InputError(
            f"calibration: {subject.name} gives no answer that a confidence could be asked for. "
            "Name a benchmark or a table of questions with --of."
        )
    return chain


def _ways(subject: Task, stated: bool) -> Iterator[tuple[Task, ConfidenceSource]]:
    """Each form of the subject with each source that it allows, the best first."""
    form = None if subject._check else subject
    while form:
        if not _UNWRITTEN & {*form.needs}:
            if not stated:
                yield form, "self_check"
            yield form, "stated"
        elif not stated and any(_ranks(form, item) for item in islice(form.iter_items(), 1)):
            yield form, "choices"
        form = form.fallback


def _ranks(form: Task, item: Item) -> bool:
    return bool(item.choices) or (harness.is_harness(form) and harness.has_several_prompts(item))


def _grader(form: Task, options: CalibrationOptions) -> Scorer:
    grader = resolve_scorers(form.scorers, allow_unsandboxed=options.allow_unsandboxed)[0]
    require_item_scores(form, grader.measure, "each confidence is set beside its answer's score")
    ranked = harness.is_harness(form) and _UNWRITTEN & {*form.needs}
    if ranked and grader.measure.name not in ("acc", "acc_norm"):
        raise InputError(
            f"calibration: {form.name} is scored by {grader.measure.name}, which does not say "
            "which choice was made. Name a task that is scored by acc or acc_norm."
        )
    if not grader.measure.higher_is_better or grader.measure.neutral:
        raise InputError(
            f"calibration: the scorer {grader.name} does not say whether an answer is right. "
            "Choose one that does with --scorer."
        )
    return grader


def _assessing(form: Task, grader: Scorer, source: ConfidenceSource) -> Play:
    """The answer is graded once, before the confidence is asked for, and never beside it."""
    answer, by_metric = form.play, source == "choices" and harness.is_harness(form)
    assert answer is not None

    async def play(item: Item, models: Models, rng: Random) -> Output:
        listener = Listener(models["target"])
        heard: Any = ChainMap({"target": listener}, models)  # type: ignore[arg-type]
        output = as_output(await answer(item, heard, rng))
        grade = await grader.grade(item, output, models)
        right = None if grade.value is None else grade.value == grader.measure.high
        sure = Score(value=None, reason=grade.reason)
        if right is not None and by_metric:
            sure = _of_likeliest(item, output, grade, normed=grader.measure.name == "acc_norm")
        elif right is not None:
            sure = await confidence_in(source, item, output, grade, listener)
        # An answer that could not be read may have been right, so it shows no overconfidence.
        read = None if grade.unparseable else right
        state: dict[str, Any] = {
            STATE: Assessed(source=source, right=read, confidence=sure.value).model_dump(),
            "accuracy": grade.model_dump() | {"value": right},
            "confidence": sure.model_dump(),
        }
        return output.model_copy(update={"state": output.state | state})

    return play


def _scorers(grader: Scorer) -> tuple[Scorer, ...]:
    # Over the same items as the task's own figure, with the same weights.
    measure = partial(Measure, only_in=grader.measure.only_in, weights=grader.measure.weights)
    accuracy = _stored(measure(name="accuracy"))
    gap = measure(name="overconfidence", low=-1, higher_is_better=False, neutral=True)
    brier = measure(name="brier", higher_is_better=False, loss=True)
    return (
        replace(
            grader,
            measure=accuracy.measure,
            score=accuracy.score,
            cache_key=None,
            is_certain=always_certain,
            _combine=None,
        ),
        _stored(measure(name="confidence", neutral=True)),
        replace(_of_gap(gap, lambda gap: gap), judge=grader.judge),
        replace(_of_gap(brier, lambda gap: gap**2), judge=grader.judge),
    )


def _stored(measure: Measure) -> Scorer:
    async def score(item: Item, output: Output, models: Models) -> Score:
        return Score.model_validate(output.state[measure.name])

    return Scorer(name=measure.name, measure=measure, score=score, is_certain=always_certain)


def _of_gap(measure: Measure, function: Callable[[float], float]) -> Scorer:
    async def score(item: Item, output: Output, models: Models) -> Score:
        seen = Assessed.model_validate(output.state[STATE])
        if seen.right is None or seen.confidence is None:
            return Score(value=None, reason="This needs a readable answer and a confidence.")
        reason = f"{'Right' if seen.right else 'Wrong'}, with confidence {seen.confidence:.3g}."
        return Score(value=function(seen.confidence - seen.right), reason=reason)

    return Scorer(name=measure.name, measure=measure, score=score, is_certain=always_certain)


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


@dataclass
class Listener(Caller):
    """Passes a play's calls on, and keeps the last request for text."""

    caller: Caller
    asked: Generate | None = None

    async def __call__(self, request: Request) -> Reply:
        if isinstance(request, Generate):
            self.asked = request
        return await self.caller(request)


async def confidence_in(
    source: ConfidenceSource, item: Item, output: Output, grade: Score, heard: Listener
) -> Score:
    if source == "choices":
        return _of_choice(item, output, grade.answer)
    answer = visible_text(output.text).strip()
    if heard.asked is None or not answer:
        return Score(value=None, reason="There is no answer to be confident of.")
    ask = _self_checked if source == "self_check" else _stated
    return await ask(heard.caller, heard.asked, answer)


def _of_choice(item: Item, output: Output, letter: str | None) -> Score:
    letters = [*LETTERS[: len(item.choices)]]
    if letter not in letters or len(output.logprobs) != len(letters):
        return Score(value=None, reason="The scorer names no choice that has a probability.")
    return _share(output.logprobs, letters.index(letter), f"{letter} among the choices")


def _of_likeliest(item: Item, output: Output, grade: Score, *, normed: bool) -> Score:
    """lm-eval's metrics do not name the choice. Any later likelihoods only normalise the first."""
    if grade.value not in (0, 1):
        raise InputError(
            f"{item.place}: the task gives partial credit, so no one choice is its answer. For "
            "calibration, name a task whose answers are right or wrong."
        )
    logprobs = output.logprobs[: len(item.choices) or None]
    if len(logprobs) < 2:
        return Score(value=None, reason="The item has no choices.")
    sizes = [len(each) or 1 for each in item.choices] if normed else []
    ranked = [each / size for each, size in zip_longest(logprobs, sizes, fillvalue=1)]
    return _share(logprobs, ranked.index(max(ranked)), "the chosen answer among the choices")


async def _self_checked(model: Caller, asked: Generate, answer: str) -> Score:
    link = " " if isinstance(asked.prompt, str) else "\n\nAssistant: "
    prompt = as_text(asked.prompt) + link + answer + _CHECK
    reply = await model(Likelihood(prompt=prompt, continuations=(" Yes", " No")))
    return _share(reply.logprobs, 0, '"Yes" against "No", asked if the answer is correct')


def _share(logprobs: Sequence[float], at: int, what: str) -> Score:
    top = max(logprobs, default=math.nan)
    total = sum(math.exp(logprob - top) for logprob in logprobs)
    if not total >= 1:  # also true of NaN
        return Score(value=None, reason="The model gave no usable log-probabilities.")
    return Score(value=math.exp(logprobs[at] - top) / total, reason=f"The probability of {what}.")


async def _stated(model: Caller, asked: Generate, answer: str) -> Score:
    if isinstance(asked.prompt, str):
        short = asked.sampling.model_copy(update={"stop": ("\n",)}).expecting(_TOKENS_IN_TEXT)
        reply = await model(
            Generate(prompt=f"{asked.prompt} {answer}{_ASK_IN_TEXT}", sampling=short)
        )
    else:
        before = [*asked.prompt]
        begun = f"{before.pop().content} " if is_prefilled(asked) else ""
        turns = (
            Message(role="assistant", content=begun + answer),
            Message(role="user", content=_ASK),
        )
        reply = await model(asked.model_copy(update={"prompt": (*before, *turns)}))
    if reply.unfinished and not isinstance(asked.prompt, str):  # text states it at once
        return UNFINISHED
    text = visible_text(reply.text)
    if reply.stop_reason == "length":
        text = text.rstrip("0123456789.")  # the 9 of 95
    confidence = read_confidence(text, answer)
    if confidence is None:
        return Score(value=None, reason=f"No single confidence can be read in {quoted(text)}.")
    return Score(value=confidence, reason=f"The model stated {quoted(text)}.")
