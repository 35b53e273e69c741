"""The checks that an item carries, each as a measure, and `passed` for all of them together."""

import html
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import regex

from evalsure.core.calls import visible_text
from evalsure.core.errors import InputError
from evalsure.core.item import Check, Item
from evalsure.core.model import Models
from evalsure.core.task import Measure, Scorer, always_certain
from evalsure.core.trial import UNFINISHED, Output, Score
from evalsure.core.usercode import code_hash
from evalsure.core.wording import listed
from evalsure.scorers import tool_calls
from evalsure.scorers.judge import BUILT_IN_RUBRICS
from evalsure.scorers.matching import PATTERN_SECONDS, STARTS_INSIDE, folded
from evalsure.scorers.replies import (
    ERROR_TEXT,
    PLACEHOLDER,
    answer_text,
    any_quoted,
    quoted,
    whole_words,
)
from evalsure.scorers.schemas import json_values, misfit

PASSED, SOURCE = "passed", "expected_source"
LIMITS = ("max_latency", "max_cost")
JUDGED = ("rubric", *BUILT_IN_RUBRICS)
_OF_THE_TEXT = ("contains", "equals", "regex", "json_schema")
_NOT_OF_THE_ANSWER = (SOURCE, *LIMITS, "expected_tool", "expected_arguments")

_EXACTLY = ("as_typed", "any_case", "start")
_LONGEST_TITLE = 5  # words; an expected source of more may be a passage
_NUMBER = re.compile(r"[\d.,]+")
_NUMBER_GOES_ON = re.compile(r"(?!\.0+(?!\d))[.,]?\d")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/nrt])+')
_EMPHASIS = str.maketrans("", "", "*`")
_NO_ANSWER = Score(
    value=None,
    reason="The reply is an error message or a placeholder, and so shows nothing. If it is the "
    'right reply, say what it holds under "contains".',
)


def _holds(part: str, text: str, *, at_a_word: bool) -> bool:
    """Whatever the case, spacing and emphasis. "refund" is in "refunds", and 30 is not in 300."""
    part, text = (" ".join(folded(each).split()) for each in (part, text))
    bounded = at_a_word or _NUMBER.fullmatch(part)
    for form in {text, text.translate(_EMPHASIS), _THOUSANDS.sub("", text)}:
        for found in re.finditer(f"(?={re.escape(part)})", form):
            start, end = found.start(), found.start() + len(part)
            starts_inside = STARTS_INSIDE.match(form, start) and (
                at_a_word or re.search(r"\d[.,]?\Z", form[max(0, start - 2) : start])
            )
            ends_inside = part[-1].isdigit() and _NUMBER_GOES_ON.match(form, end)
            if not (bounded and (starts_inside or ends_inside)):
                return True
    return False


def _is_in(part: str, text: str, check: Check) -> bool:
    match check.how:
        case "as_typed":
            return part in text
        case "any_case":
            return part.lower() in text.lower()
        case "start":
            return text.startswith(part)
    return _holds(part, text, at_a_word=not check.negated)


def _unescaped(text: str) -> str:
    """As a reader gets it, of a reply in JSON, Markdown or HTML."""
    text = _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text)
    return html.unescape(re.sub(r"\\(?=[^\w\s]|_)", "", text))


def _contains(check: Check, item: Item, output: Output) -> Score:
    """Of a list, one part is enough: to be there or, if negated, to be absent."""
    parts = [*map(str, check.value if isinstance(check.value, list) else [check.value])]
    texts = {output.text, output.text if check.how in _EXACTLY else _unescaped(output.text)}
    found = [part for part in parts if any(_is_in(part, text, check) for text in texts)]
    pieces = re.split(" *[,;|] *", parts[0]) if check.how == "maybe_several" and not found else ()
    if some := [each for each in pieces if any(_is_in(each, text, check) for text in texts)]:
        fix = 'Write ["first", "second"] for several texts, or ["all of it"] for one.'
        return Score(value=None, reason=f"Found {any_quoted(some)}, a part of the cell. {fix}")
    where = " at the start" * (check.how == "start")
    reason = f"Found {any_quoted(found)}" if found else f"Did not find {any_quoted(parts)}"
    passes = len(found) < len(parts) if check.negated else bool(found)
    return Score(value=passes, reason=f"{reason}{where}.")


def _equals(check: Check, item: Item, output: Output) -> Score:
    reason = f"Read {quoted(output.text)}; expected {'not ' * check.negated}exactly "
    same = output.text == check.value
    return Score(value=same != check.negated, reason=f"{reason}{quoted(str(check.value))}.")


def _regex(check: Check, item: Item, output: Output) -> Score:
    found = regex.search(pattern := str(check.value), output.text, timeout=PATTERN_SECONDS)
    reason = f"{quoted(found[0]) if found else 'Nothing'} matches {quoted(pattern)}."
    return Score(value=bool(found) != check.negated, reason=reason)


def _json_schema(check: Check, item: Item, output: Output) -> Score:
    faults = [misfit(value, check.value) for value in json_values(output.text, check.how)]
    if fits := "" in faults:
        reason = "The JSON fits the schema."
    else:
        reason = faults[0] if faults else f"The reply {quoted(output.text)} is not JSON."
    return Score(value=fits != check.negated, reason=reason)


def _expected_source(check: Check, item: Item, output: Output) -> Score:
    """A passage that merely mentions a file is not that file, so a name yields to `sources`."""
    wanted, sources, context = str(check.value), output.sources, output.context
    if sources is None and context is None:
        reason = 'The system reports no retrieval. Name "sources" or "context" under "reply" in '
        return Score(value=None, reason=reason + "its system file.")
    found = any(_names(wanted, each) for each in sources or ())
    if not found and (sources is None or len(wanted.split()) > _LONGEST_TITLE):
        found = any(_holds(wanted, each, at_a_word=True) for each in context or ())
        # One word may name the document that it heads, and may only be mentioned in any other.
        heads = (" ".join(each.split()[:_LONGEST_TITLE]) for each in context or ())
        if found and wanted.isalpha() and not any(_holds(wanted, h, at_a_word=True) for h in heads):
            reason = f"The context has the word {quoted(wanted)}, which may not be that source. "
            return Score(value=None, reason=reason + 'Report "sources", or expect a passage.')
    if found:
        return Score(value=1, reason=f"{quoted(wanted)} was retrieved.")
    instead = f", only {listed([*map(quoted, sources)], 5)}" if sources else ""
    return Score(value=0, reason=f"{quoted(wanted)} was not retrieved{instead}.")


def _names(wanted: str, source: str) -> bool:
    """Its folders, suffix and fragment may be left out: "returns" is "docs/returns.md#2"."""
    wanted, source = (folded(each).strip().replace("\\", "/") for each in (wanted, source))
    whole = source.partition("#")[0]
    suffix = PurePosixPath(whole).suffix
    forms = (source, whole, whole.removesuffix(suffix if suffix[1:2].isalpha() else ""))
    return any(f"/{each}".endswith(f"/{wanted}") for each in forms)


def _max_latency(check: Check, item: Item, output: Output) -> Score:
    return _within(check, output.latency, "It took {:g} s", "No latency is on record.")


def _max_cost(check: Check, item: Item, output: Output) -> Score:
    lack = "No cost is on record. Have the system report usage, and give --price-input and "
    lack += "--price-output."
    return _within(check, output.cost, "It cost {:g}", lack)


def _within(check: Check, amount: float | None, told: str, lack: str) -> Score:
    limit = check.value
    assert isinstance(limit, float | int)
    if amount is None:
        return Score(value=None, reason=lack)
    reason = f"{told.format(amount)}; the limit is {limit:g}."
    return Score(value=round(amount, 12) <= limit, reason=reason)


RULES: dict[str, Callable[[Check, Item, Output], Score]] = {
    "contains": _contains,
    "not_contains": _contains,
    "equals": _equals,
    "regex": _regex,
    "json_schema": _json_schema,
    "expected_tool": tool_calls.expected_tool,
    "expected_arguments": tool_calls.expected_arguments,
    SOURCE: _expected_source,
    "max_latency": _max_latency,
    "max_cost": _max_cost,
}


def _is_certain(check: Check, score: Score) -> bool:
    """Whether it would stand however a reply that was cut off had gone on."""
    if check.name in ("contains", "not_contains"):
        return score.value == (not check.negated)
    return check.name == SOURCE or (check.name in LIMITS and score.value == 0)


def _graded(check: Check, item: Item, output: Output) -> Score:
    text = whole_words(output) if output.unfinished else visible_text(output.text)
    try:
        score = RULES[check.name](check, item, output.model_copy(update={"text": text.strip()}))
    except (TimeoutError, MemoryError):
        reason = f"Gave up matching a pattern after {PATTERN_SECONDS:g} s. Simplify it."
        return Score(value=None, reason=reason)
    return UNFINISHED if output.unfinished and not _is_certain(check, score) else score


def _over_replies(check: Check, item: Item, output: Output) -> Score:
    """Nobody chose which of its replies to a simulated user would be the last."""
    last = _graded(check, item, output)
    if item.dialogue != "simulated" or check.name not in (*_OF_THE_TEXT, "not_contains"):
        return last
    said = (Output(text=each.content) for each in output.history if each.role == "assistant")
    earlier = [_graded(check, item, each) for each in said]
    return next((each for each in earlier if each.value == (not check.negated)), last)


def _unanswered(item: Item, output: Output) -> Score | None:
    """What stands in place of a pass, since a broken system is quick, cheap and says no wrong."""
    acts = tool_calls.expects_a_call(item.checks) or output.stop_reason == "tool_calls"
    if (output.tool_calls and acts) or (output.unfinished and output.text):
        return None
    if isinstance(text := answer_text(output), Score):
        return UNFINISHED if output.unfinished else text
    if item.targets or any(each.name in _OF_THE_TEXT and not each.negated for each in item.checks):
        return None  # the row says what a right reply looks like
    return _NO_ANSWER if ERROR_TEXT.match(text) or PLACEHOLDER.fullmatch(text.strip()) else None


def _all_of(scores: Iterable[Score]) -> Score:
    """One failure decides, whatever could not be scored."""
    scores = [*scores]
    value = min((each.value for each in scores), key=lambda v: 0.5 if v is None else v)
    deciding = [each for each in scores if each.value == value]
    reasons = dict.fromkeys(each.reason for each in deciding)
    return deciding[0].model_copy(update={"reason": " ".join(reasons)})


def check_scorer(name: str) -> Scorer:
    async def score(item: Item, output: Output, models: Models) -> Score:
        own = (each for each in item.checks if each.name == name)
        found = _all_of(_over_replies(each, item, output) for each in own)
        lacking = None if name == SOURCE else _unanswered(item, output)
        # A reply that was withheld shows no failure either.
        overrides = lacking and (found.value == 1 or output.stop_reason in ("refusal", "length"))
        return lacking if lacking and overrides else found

    measure = Measure(name=name, only_with=name)
    return Scorer(
        name=name, measure=measure, score=score, is_certain=always_certain, metered=name in LIMITS
    )


def passed_scorer(checks: Sequence[Scorer], own: Scorer | None) -> Scorer:
    """`own` is the task's first scorer, which a row passes with its best score."""
    parts = [*filter(None, [own]), *checks]

    def check(item: Item) -> None:
        if not any(each.measure.applies_to(item) for each in parts):
            raise InputError(
                f"{item.place}: this row has no target and no check, so it could only pass. Fill "
                "one in, or remove the row."
            )

    def combine(item: Item, output: Output, scores: Mapping[str, Score]) -> Score:
        own = [each for each in parts if each.measure.applies_to(item)]
        found = {each.measure.name: _part(each.measure, scores[each.measure.name]) for each in own}
        lacking = [*filter(None, [_unanswered(item, output)])]
        whole = _all_of(found.values())
        whole = lacking[0] if lacking and whole.value != 0 else whole
        reason = "It passed every check." if whole.value else _stage(found) + whole.reason
        plain = [found[each.measure.name] for each in own if not each.judge]
        firm = _all_of([Score(value=1), *plain, *lacking]).value
        unjudged = None if firm else "unscored" if firm is None else "failed"
        return whole.model_copy(update={"reason": reason, "unjudged": unjudged})

    async def score(item: Item, output: Output, models: Models) -> Score:
        own = (each for each in parts if each.measure.applies_to(item))
        scores = {each.measure.name: await each.grade(item, output, models) for each in own}
        return combine(item, output, scores)

    judges = [each.judge for each in parts if each.judge]
    if len(judges) > 1:  # a validation is of one rubric
        judges[0] = replace(judges[0], validation=None)
    code = f" (code {code_hash(own._custom)!s:.6})" if own and own._custom else ""
    return Scorer(
        name=f"checks and {own.name}{code}" if own else "checks",
        measure=Measure(name=PASSED, all_checks=True),
        score=score,
        check=check,
        judge=next(iter(judges), None),
        premises=own.premises if own else (),
        is_certain=always_certain,
        _combine=combine,
    )


def _part(measure: Measure, score: Score) -> Score:
    best = measure.high if measure.higher_is_better else measure.low
    value = None if score.value is None else score.value == best
    reason = f"{measure.name} {'is unscored' if value is None else 'failed'}: {score.reason}"
    flags = {"unparseable": score.unparseable, "unreadable": score.unreadable}
    return Score(value=value, reason=reason, **flags)


def _stage(scores: Mapping[str, Score]) -> str:
    retrieved = scores[SOURCE].value if SOURCE in scores else None
    if retrieved == 0:
        return "Retrieval failure. "
    wrong = any(each.value == 0 for name, each in scores.items() if name not in _NOT_OF_THE_ANSWER)
    return "Generation failure: the source was retrieved. " if retrieved and wrong else ""


def over_rows_with(name: str, scorer: Scorer) -> Scorer:
    return replace(scorer, measure=scorer.measure.model_copy(update={"only_with": name}))
