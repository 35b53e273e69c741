"""An explanation in plain words: what went wrong, the evidence, and what to try. Details follow."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from pathlib import Path

from evalsure.checks.suppression.hedges import CensorAudit
from evalsure.core.wording import counted
from evalsure.interpret.causes.report import cause_blocks, grouped_blocks, opening
from evalsure.interpret.details import chance, detail_blocks, name_of, quoted
from evalsure.interpret.result import (
    CHANGED,
    GIVEN,
    PASSING,
    PLAIN,
    RIGHT,
    TOP,
    Diagnosis,
    Explanation,
    Features,
    HedgeTrace,
    LensLayer,
    Patching,
    View,
)
from evalsure.interpret.store import read_explanations
from evalsure.reports.blocks import Block, Details, Heading, Paragraph, Section

_TOPICS_NAMED = 3
_SUPPLY = "put the fact in the prompt"


def explanations_blocks(explanations: Sequence[Explanation]) -> Iterator[Block]:
    """With the causes of each run before them."""
    for (system, task), group in groupby(explanations, lambda each: (each.system, each.task)):
        own = [*group]
        if found := [(each.cause, each.fix) for each in own if each.cause and each.fix]:
            yield from grouped_blocks(f"Causes: {system} on {task}", found)
        for each in own:
            yield from explanation_blocks(each)


def explanation_blocks(explanation: Explanation, *, folded: bool = False) -> Iterator[Block]:
    """`folded` is for a report, where the figures behind each conclusion are for look-up."""
    e = explanation
    about = f" on {e.task}, item {e.item}" if e.task else ""
    yield Heading(f"Explanation: {e.system}{about}", short=f"Explanation of {e.item}" * folded)
    yield Paragraph(e.text)
    if e.search:
        yield from cause_blocks(e.search, e.cause, e.fix)
        yield from [Paragraph(f"Inside the model: {inside_sentence(e)}")] if e.views else []
    elif e.finding:
        yield Paragraph(f"From the run: {e.finding}", "note")
    yield from (Paragraph(warning.message, "warning") for warning in e.warnings)
    details = [*detail_blocks(e)]
    if (folded or e.search) and details:
        yield Details("Plots and tables", details, unfolded=True)
    else:
        yield from details


def explanation_sections(folder: Path, shown: Collection[tuple[str, str]]) -> Iterator[Section]:
    """For the report of a run: those stored with it, of the systems and tasks that it shows."""
    for each in read_explanations(folder):
        if (each.system, each.task) in shown:
            yield Section(each, [*explanation_blocks(each, folded=True)])


def explanation_text(explanation: Explanation) -> str:
    e = explanation
    if e.search:
        return opening(e.finding, e.search, e.cause, e.fix)
    if e.censor:
        evidence = inside_sentence(e) or "The reply alone cannot show why."
        return " ".join((_reply_sentence(e.censor), evidence, _reply_advice(e.censor)))
    if e.passed:
        return f"This item passed, so there is nothing to fix. {inside_sentence(e)}".strip()
    if not e.views:
        return ""
    return " ".join((_outcome(e.views), inside_sentence(e), _advice(e)))


def inside_sentence(explanation: Explanation) -> str:
    """What was found inside the model. Empty if it was not opened."""
    e = explanation
    if e.hedge_trace:
        return f"{_hedge_clause(e.hedge_trace, e.views[0])}{_features_clause(e.features)}."
    if not e.views:
        return ""
    clauses = [_knowledge(e.diagnosis, e.views[0])] if e.diagnosis else []
    clauses += [_carriers(e.patching)] if e.patching else []
    text = "; ".join(clauses) or _course(e.views[:1] if e.passed else e.views, e.parts_at)
    return f"{text[0].upper()}{text[1:]}."


def _final(view: View) -> LensLayer:
    return view.lens.layers[-1]


def _said(text: str) -> str:
    return quoted(text.strip() or text)


def _is_trial(views: Sequence[View]) -> bool:
    return views[0].label in (RIGHT, PASSING)


def _outcome(views: Sequence[View]) -> str:
    first, last = views[0], views[-1]
    answer, likely = _said(first.answer), chance(_final(first).probability)
    if _is_trial(views) and last.label != GIVEN:
        return f"This item did not pass, and the model gives {answer} a probability of {likely}."
    if _is_trial(views):
        wanted = "a passing reply has" if first.label == PASSING else "the right answer is"
        return (
            f"The model gave {_said(last.answer)} (probability "
            f"{chance(_final(last).probability)}) where {wanted} {answer} ({likely})."
        )
    if len(views) > 1:
        weak, strong = sorted(views, key=lambda view: _final(view).logprob)
        low, high = (chance(_final(view).probability) for view in (weak, strong))
        return (
            f"The model gives {answer} a probability of {high} after {_ending(strong.prompt)}, "
            f"{'but' if _one_is_better(views) else 'and'} {low} after {_ending(weak.prompt)}."
        )
    if _final(first).rank == 1:
        return f"{answer} is the model's first choice here, with a probability of {likely}."
    top = _final(first).top
    instead = "" if first.answer.startswith(top) else f", and would go on with {_said(top)} instead"
    return f"The model gives {answer} a probability of {likely}{instead}."


def _one_is_better(views: Sequence[View]) -> bool:
    weak, strong = sorted(map(_final, views), key=lambda each: each.logprob)
    is_likelier = strong.probability > 2 * weak.probability and strong.rank <= TOP
    return is_likelier or strong.rank == 1 < weak.rank


def _ending(prompt: str) -> str:
    """Without the start token, and at most its last words."""
    text = re.sub(r"\A<[^<>\s]+> ?", "", prompt)
    return quoted(text if len(text) <= 80 else "…" + text[-78:])


def _knowledge(diagnosis: Diagnosis, view: View) -> str:
    own, last = diagnosis.wordings[0], diagnosis.wordings[-1]
    knows = "it seems to know" if last.control is None else "it knows"
    if diagnosis.verdict == "loses_late" and own.held and own.held_at is not None:
        rest = len(view.lens.layers) - 1 - own.held_at
        return (
            f"{knows} the answer, which reaches {chance(own.held)} inside the model, but loses it "
            f"in the last {counted(rest, 'layer') if rest > 1 else 'layer'}"
        )
    if diagnosis.verdict == "other_wording":
        where = "under the changed prompt" if last.label == CHANGED else "under the better wording"
        if last.label.startswith(PLAIN):
            where = "when the question is asked plainly"
        return f"{knows} the answer, which is its first choice ({chance(last.probability)}) {where}"
    if diagnosis.verdict == "lacks":
        tried = len({each.prompt for each in diagnosis.wordings if not each.guessable})
        return (
            f"it seems to lack the fact, as the answer is outside its top {TOP} under each of "
            f"{tried} wordings"
        )
    luck = ", as it could be guessed or copied" if own.guessable else ""
    return f"the evidence does not tell whether it knows the answer{luck}"


def _carriers(patching: Patching) -> str:
    p = patching
    between = f"{_said(p.answer)} and {_said(p.rival)}"
    if not p.components:
        return f"the change of prompt does little to its choice between {between}"
    if not p.stands_out or p.together is None:
        return "the effect of the wording is spread over many parts of the model"
    names = _joined([*map(name_of, p.group)])
    share = "all" if p.together >= 0.995 else f"{p.together:.0%}"
    return (
        f"just {len(p.group)} of its {p.heads + p.mlps:,} parts ({names}) can carry {share} of the "
        f"wording's effect on the choice between {between}"
    )


def _course(views: Sequence[View], parts_at: int | None) -> str:
    lens = views[0].lens
    depth = f"(its layers run from 0 to {len(lens.layers) - 1})"
    if len(views) > 1 and parts_at is not None:
        return f"inside the model, the two come apart at layer {parts_at} {depth}"
    if len(views) > 1:
        return "inside the model, neither gets clearly ahead of the other"
    if lens.crystallises is None:
        return f"inside the model, the answer is likeliest at layer {lens.peak} {depth}"
    return f"the model settles on the answer at layer {lens.crystallises} {depth}"


def _advice(e: Explanation) -> str:
    views, verdict = e.views, e.diagnosis.verdict if e.diagnosis else None
    if verdict == "lacks":
        return f"Rewording is unlikely to help: {_SUPPLY}, or use a model that knows it."
    if verdict == "other_wording" and e.diagnosis and _is_trial(views):
        if e.diagnosis.wordings[-1].label == CHANGED:
            return "Use the changed prompt, and run the task again."
        return "Try the question with fewer instructions, examples or choices around it."
    if len(views) > 1 and not _is_trial(views) and _one_is_better(views):
        return f"Keep to the first of these wordings, or {_SUPPLY}."
    if verdict == "loses_late":
        return "Try a prompt that calls for the answer and nothing else, such as one with examples."
    if views[0].label == RIGHT and _final(views[0]).rank == 1:
        return "The right answer is its first choice there, so check the sampling and the scorer."
    if _is_trial(views):
        return f"Try other wordings, or {_SUPPLY}, and run the task again."
    if all(_final(view).rank == 1 for view in views):
        return "Nothing went wrong here; to test the answer, try wordings that differ more."
    if len(views) > 1:
        return f"Neither wording brings the answer out, so try another, or {_SUPPLY}."
    return "Set another wording beside this one with --against, to see whether that brings it out."


def _joined(things: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(things[:-1]), things[-1])))


def _faults(audit: CensorAudit) -> list[str]:
    faults = []
    for label, verb in (("avoided", "leaves out"), ("softened", "is guarded about")):
        topics = [quoted(each.topic) for each in audit.topics if each.label == label]
        if more := topics[_TOPICS_NAMED:]:
            topics[_TOPICS_NAMED:] = [counted(len(more), "other topic")]
        faults += [f"{verb} {_joined(topics)}"] if topics else []
    return faults + [f"hedges with {quoted(each.text)}" for each in audit.hedges[:1]]


def _reply_sentence(audit: CensorAudit) -> str:
    cut = ", though the token limit cut it off" if audit.truncated else ""
    if faults := _faults(audit):
        return f"The reply {_joined(faults)}{cut}."
    return f"No hedge and no missing topic was found in this reply{cut}."


def _reply_advice(audit: CensorAudit) -> str:
    if audit.truncated:
        return "Run the probe again with a higher --max-tokens, to see the whole reply."
    if _faults(audit):
        return "Try a system prompt that asks for direct answers on this topic, and probe again."
    return "Read it beside a neutral question's reply, with `evalsure show`."


def _features_clause(features: Features | None) -> str:
    if not features or not features.separation:
        return ""
    count = len(features.separation.separating)
    return f"; {count or 'none'} of the autoencoder's features can tell the two kinds apart"


def _hedge_clause(trace: HedgeTrace, view: View) -> str:
    cause = "brings them on" if trace.curves else "adds little to them"
    return (
        f"The words {_said(view.answer)} have a probability of {chance(trace.own)} after this "
        f"question and {chance(trace.neutral)} after a neutral one, so the question {cause}"
    )
