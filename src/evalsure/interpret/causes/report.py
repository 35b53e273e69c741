"""A cause in words and as blocks."""

import json
import math
from collections.abc import Iterator, Sequence

from evalsure.core.wording import counted, listed, p_text, rounded
from evalsure.interpret.causes.records import Alteration, Cause, Caution, Fix, Place, Search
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
    "order": "No order is the right one, so average over orders with `evalsure run sensitivity`.",
    "format": "Try that format, and see how much the score rests on it with `evalsure run "
    "sensitivity`.",
    "missing": "Try adding it to the prompt.",
}
_CAUTIONS: dict[Caution, str] = {
    "holds_answer": "That text states the answer, so restore it only if the system is meant to be "
    "told.",
    "same_position": "It picked the same position both times, so the order is no fix: average over "
    "orders with `evalsure run sensitivity`.",
    "refuses": "It then passes by refusing, which may be no fix: add a check of what a good reply "
    "holds.",
    "length": "Taking out as much other text does as well, so try a shorter prompt.",
    "guess": "With so few possible answers it may only be guessing without that text, so take it "
    "out only if it is wrong or beside the point.",
    "in_item": "That text is a part of the test, so take it out only if your own template or "
    "retrieval put it there, and otherwise tell the system how to handle it.",
}
_PARTS = {  # of a fingerprint
    "the model": ("model.model", "model.weights", "model.revision", "model.model_version"),
    "the function's code": ("model.source", "model.imports"),
    "the defences": ("model.defences",),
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
    if cause.caution:
        yield _CAUTIONS[cause.caution]
    elif fix and fix.gain is not None:
        yield _advice(fix)
    else:
        yield "Try undoing that change." if search.baseline else _TO_TRY[cause.places[0]]


def _advice(fix: Fix) -> str:
    tried = (
        f"on {counted(fix.items, 'item')} that the search did not see, it mended "
        f"{len(fix.mended)} and broke {len(fix.broken)}, a gain of {_gain(fix)} points (95% "
        f"interval {_interval(fix)})"
    )
    if fix.one_reply:
        return "That is no fix, since the system then gives the same reply to every item."
    if len(fix.mended) <= len(fix.broken):
        return f"That change does not help in general: {tried}."
    if fix.untested:
        return f"It helps on this task, but run {listed(fix.untested)} before you keep it: {tried}."
    if (fix.low or 0) > 0:
        return f"Make that change, and test it in a new run: {tried}."
    return f"That change may help in general, but needs a larger test: {tried}."


def _gain(fix: Fix) -> str:
    return "" if fix.gain is None else f"{100 * fix.gain:+.1f}"


def _interval(fix: Fix) -> str:
    if fix.low is None or fix.high is None:
        return ""
    ends = (rounded(100 * fix.low, 1, math.floor), rounded(100 * fix.high, 1, math.ceil))
    return " to ".join(f"{float(each):+.1f}" for each in ends)


def _not_found(search: Search) -> Iterator[str]:
    none = f"No cause found in {counted(search.calls, 'call')}"
    parts = (_part(key) for key in search.other_differences)
    others = f" The runs also differ in {listed([*dict.fromkeys(parts)])}."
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


def _part(key: str) -> str:
    named = (name for name, keys in _PARTS.items() if key in keys)
    return next(named, key.partition(".")[2].replace("_", " "))


def _again(search: Search) -> str:
    return f"{search.passed_again} of {counted(search.asked_again, 'time')}"


def _tried(search: Search) -> str:
    whose = f"taken from {search.baseline}" if search.baseline else "to the prompt"
    tried = f"{counted(search.changes, 'change')} {whose}"
    unscored = f", and {counted(search.unscored, 'trial')} had no score" * bool(search.unscored)
    if search.unconfirmed:
        return f"of {tried}, some passed at first but none held up on fresh trials{unscored}"
    return f"it did not pass after {'any of ' * (search.changes > 1)}{tried}{unscored}"


def _what_next(search: Search) -> str:
    if search.other_differences:
        return "Undo those one at a time, and compare again."
    if search.defended:
        return "Its defences were not searched, so run it without them and compare."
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
    label = "also passed" if cause else "not confirmed"
    pairs += [(label, described(each)) for each in search.unconfirmed]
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


def _row_name(cause: Cause, fix: Fix) -> str:
    text = described(cause) + " (no fix as it stands)" * bool(cause.caution or fix.one_reply)
    return text[0].upper() + text[1:]


def grouped_blocks(title: str, found: Sequence[tuple[Cause, Fix]]) -> Iterator[Block]:
    """The causes of a run, with the one that explains the most failures first."""
    ordered = sorted(found, key=lambda each: -len(each[1].alike))
    rows = [
        [
            _row_name(cause, fix),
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
    run = ordered[0][1]
    explained = sum(1 + len(fix.alike) for _, fix in ordered)
    yield Paragraph(
        f"The run has {counted(run.failures, 'failed item')}. Of the {run.looked_at} that were "
        f"looked at, {explained} got a cause. The columns "
        "after Failures are of a random sample of items that the search did not see, and the gain "
        "is in points of their pass rate.",
        "note",
    )
