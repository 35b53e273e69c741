"""A cause in words and as blocks."""

import json
import math
from collections.abc import Iterator, Sequence

from evalsure.core.wording import counted, listed, p_text, rounded
from evalsure.interpret.causes.records import Alteration, Cause, Fix, Place, Search
from evalsure.reports.blocks import Block, Facts, Heading, Paragraph, Table, shortened

_QUOTED, _SHOWN, _ITEMS_NAMED = 120, 1500, 8
_PLACES: dict[Place, str] = {
    "system_prompt": "the system prompt",
    "example": "the examples",
    "earlier_turn": "the earlier turns",
    "passage": "the passages",
    "question": "the question",
    "order": "the order of the choices",
    "format": "the format",
    "missing": "the instructions",
}
_TO_TRY: dict[Place, str] = {
    "system_prompt": "Try the system prompt without it, or reword it.",
    "example": "Check that example, and correct or replace it.",
    "earlier_turn": "Try telling the system when an earlier turn no longer applies.",
    "passage": "Check whether that text is wrong or beside the point, and if so keep it out.",
    "question": "If the question means the same without it, the system is misled by wording: try "
    "an instruction or an example that covers it.",
    "order": "No order is the right one, so average over orders with `evalsure run sensitivity`.",
    "format": "Try that format, and see how much the score rests on it with `evalsure run "
    "sensitivity`.",
    "missing": "Try adding it to the prompt.",
}


def opening(finding: str, search: Search, cause: Cause | None, fix: Fix | None) -> str:
    """What went wrong, the evidence, and what to try."""
    rest = _found(search, cause, fix) if cause else _not_found(search)
    return " ".join((_what_went_wrong(finding, search), *rest))


def _quote(text: str) -> str:
    text = " ".join(text.split())
    return json.dumps(
        text if len(text) <= _QUOTED else f"{text[: _QUOTED - 1]}…", ensure_ascii=False
    )


def _quotes(texts: Sequence[str]) -> str:
    more = f" and {counted(len(texts) - 2, 'more piece')}" if texts[2:] else ""
    return (", " if more else " and ").join(map(_quote, texts[:2])) + more


def _what_went_wrong(finding: str, search: Search) -> str:
    said = f"answered {_quote(search.answered)}" if search.answered.strip() else "gave no answer"
    cut = " before the token limit cut it off" * search.cut_off
    if search.expected is None:
        return f"It {said}{cut}, and failed: {finding.rstrip('.')}."
    return f"It {said}{cut}, where {_quote(search.expected)} was expected."


def described(change: Alteration) -> str:
    """As something that one does to the prompt."""
    where = " and ".join(_PLACES[each] for each in change.places)
    if change.places == ("order",):
        return "reordering the choices"
    if change.format:
        return f"reformatting so that {change.format[0].lower()}{change.format[1:].rstrip('.')}"
    if not change.added:
        return f"taking {_quotes(change.removed)} out of {where}"
    if not change.removed:
        return f"adding {_quotes(change.added)} to {where}"
    if " ".join(change.added).split() == " ".join(change.removed).split():
        return "changing only the spacing"
    return f"putting {_quotes(change.added)} for {_quotes(change.removed)} in {where}"


def _found(search: Search, cause: Cause, fix: Fix | None) -> Iterator[str]:
    where = " and ".join(_PLACES[each] for each in cause.places)
    lead = f"The cause is in {where}"
    if search.baseline:
        lead = f"The regression from {search.baseline} comes from a change to {where}"
    change = described(cause).removesuffix(f" of {where}").removesuffix(f" in {where}")
    yield (
        f"{lead}: after {change.removesuffix(f' to {where}')}, it passed {cause.passed} of "
        f"{cause.pairs} fresh trials, against {cause.passed_unchanged} of {cause.pairs} as it was."
    )
    if cause.holds_answer:
        yield "That text states the answer, so restore it only if the system is meant to be told."
    elif cause.same_position:
        yield f"It picked the same position both times. {_TO_TRY['order']}"
    elif fix and fix.gain is not None:
        yield _advice(fix)
    elif cause.may_be_guess:
        yield (
            "With so few possible answers it may only be guessing without that text, so take it "
            "out only if it is wrong or beside the point."
        )
    else:
        yield "Try undoing that change." if search.baseline else _TO_TRY[cause.places[0]]


def _advice(fix: Fix) -> str:
    assert fix.low is not None and fix.high is not None  # noqa: PT018
    tried = (
        f"on {counted(fix.items, 'item')} that the search did not see, it mended "
        f"{len(fix.mended)} and broke {len(fix.broken)}, a gain of {_gain(fix)} points (95% "
        f"interval {_interval(fix)})"
    )
    if fix.low > 0:
        return f"Make that change, and test it in a new run: {tried}."
    if len(fix.mended) > len(fix.broken):
        return f"That change may help in general, but needs a larger test: {tried}."
    return f"Do not make that change everywhere: {tried}."


def _gain(fix: Fix) -> str:
    return "" if fix.gain is None else f"{100 * fix.gain:+.1f}"


def _interval(fix: Fix) -> str:
    if fix.low is None or fix.high is None:
        return ""
    ends = (rounded(100 * fix.low, 1, math.floor), rounded(100 * fix.high, 1, math.ceil))
    return " to ".join(f"{float(each):+.1f}" for each in ends)


def _not_found(search: Search) -> Iterator[str]:
    none = f"No cause found in {counted(search.calls, 'call')}"
    others = f" The runs also differ in {listed(search.other_differences)}."
    others *= bool(search.other_differences)
    match search.ending:
        case "same_prompts":
            yield f"{search.baseline} was sent the same prompt, so the cause is not there.{others}"
        case "passes_again":
            yield f"{none}: asked again unchanged, it passed {_again(search)}."
            yield "Measure how often it fails with `evalsure run --samples`."
        case "unscored":
            yield f"{none}: it got no score when it was asked again."
            yield "Check that the system and any judge still answer, and explain it again."
        case "other_prompt":
            yield f"{none}: the task now sends another prompt than the run did."
            yield "Run it again, and explain the new run."
        case _:
            yield f"{none}: {_tried(search)}.{others}"
            yield _what_next(search)


def _again(search: Search) -> str:
    return f"{search.passed_again} of {counted(search.asked_again, 'time')}"


def _tried(search: Search) -> str:
    whose = f"taken from {search.baseline}" if search.baseline else "to the prompt"
    tried = f"{counted(search.changes, 'change')} {whose}"
    unscored = f", and {counted(search.unscored, 'trial')} had no score" * bool(search.unscored)
    if search.unconfirmed:
        return f"of {tried}, some passed at first but none held up on fresh trials{unscored}"
    return f"it still failed after {'each of ' * (search.changes > 1)}{tried}{unscored}"


def _what_next(search: Search) -> str:
    if search.cut_off:
        return "Try a larger --max-tokens."
    if search.passed_again:
        return f"Unchanged, it passed {_again(search)}, so this may be chance: use --samples."
    if search.ending == "out_of_trials":
        return f"To search further, give a --budget above {search.budget}."
    if search.hidden:
        return "Check the expected answer, and then the application's own prompt and retrieval."
    return "Check the expected answer, and then try giving the model the facts that it needs."


def cause_blocks(search: Search, cause: Cause | None, fix: Fix | None) -> Iterator[Block]:
    pairs = [*_change(cause), ("reply then", shortened(cause.reply, _SHOWN))] if cause else []
    pairs += [("not confirmed", described(each)) for each in search.unconfirmed]
    if fix:
        lists = {"same cause": fix.alike, "mends": fix.mended, "breaks": fix.broken}
        pairs += [(label, listed(ids, _ITEMS_NAMED)) for label, ids in lists.items() if ids]
    if pairs:
        yield Facts(pairs, prose=True)
    if cause:
        yield Paragraph(
            f"The search tried {counted(search.changes, 'change')} in "
            f"{counted(search.calls, 'call')}, and confirmed this one at {p_text(cause.p_value)}.",
            "note",
        )


def _change(change: Alteration) -> Iterator[tuple[str, str]]:
    for label, texts in (("removed", change.removed), ("added", change.added)):
        if texts:
            yield label, shortened("\n".join(texts), _SHOWN)


def grouped_blocks(title: str, found: Sequence[tuple[Cause, Fix]]) -> Iterator[Block]:
    """The causes of a run, with the one that explains the most failures first."""
    ordered = sorted(found, key=lambda each: -len(each[1].alike))
    rows = [
        [
            described(cause).capitalize()[:1] + described(cause)[1:],
            f"{1 + len(fix.alike)} of {fix.looked_at}",
            f"{fix.applies} of {fix.items}",
            f"{len(fix.mended)} of {fix.failing}",
            str(len(fix.broken)),
            _gain(fix),
            _interval(fix),
        ]
        for cause, fix in ordered
    ]
    columns = ["Change", "Failures", "Applies to", "Mends", "Breaks", "Gain", "95% interval"]
    yield from (Heading(title), Table(columns, rows))
    yield Paragraph(
        "Failures are those with this cause, of the ones that were looked at. The other columns "
        "are of a random sample of items that the search did not see, and the gain is in points of "
        "their pass rate.",
        "note",
    )
