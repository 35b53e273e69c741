"""The evidence behind an explanation, as tables and plots with a line on how to read each."""

import json
import math
from collections.abc import Iterator, Sequence

from evalsure.checks.suppression.hedges import CensorAudit, Excerpt, TopicLabel
from evalsure.core.wording import counted
from evalsure.interpret.result import (
    Cell,
    Component,
    Diagnosis,
    Explanation,
    Grid,
    HedgeTrace,
    Kind,
    Patching,
    Trace,
    View,
    Wording,
)
from evalsure.interpret.sae.report import feature_blocks
from evalsure.reports.blocks import (
    Block,
    Details,
    Facts,
    Heading,
    Heatmap,
    Paragraph,
    Plot,
    Series,
    Span,
    Table,
    shortened,
)

_LONGEST_PROMPT = 600
_AROUND = 60  # characters
_TOKENS_NAMED = 8
_COMPONENTS_SHOWN = 10
_LEAST_LOSS = 0.1
_DECADES = 8  # the most that a plot of probabilities spans

PARTS = {"residual": "residual stream", "mlp": "MLP", "attention": "attention"}
_HOW_TO_READ = {
    "residual": "The subject (*) is scrambled, and a strong cell is where repairing one word at "
    "one layer brings the answer back. The last word's late layers always do, which shows nothing.",
    "mlp": "Strong cells on the subject (*) are where the model may look the fact up.",
    "attention": "Strong cells on the last word are where the model may fetch it from the subject.",
}
_OVERSHOOT = 1.005
_FAINT = 0.01

_LONGEST_EXCERPT = 300
_LONGEST_RESPONSE = 4000
_MOST_HEDGES = 10


def detail_blocks(e: Explanation) -> Iterator[Block]:
    views = e.views
    if e.censor:
        yield from censor_blocks(e.censor)
    if e.diagnosis:
        yield from _diagnosis_blocks(e.diagnosis)
    if e.patching:
        yield from _patching_blocks(e.patching)
    if views:
        yield from _lens_blocks(views, e.parts_at)
    for view in views:
        if view.trace:
            yield Heading("Causal trace" + (f": {view.label}" if len(views) > 1 else ""), 2)
            yield from _trace_blocks(view, view.trace)
    if e.hedge_trace:
        yield from (Heading("Causal trace", 2), *_hedge_blocks(e.hedge_trace, views[0]))
    if e.features:
        yield from feature_blocks(e.features)


def _diagnosis_blocks(diagnosis: Diagnosis) -> Iterator[Block]:
    rows = [
        [each.label, quoted(each.answer), chance(each.probability), f"{each.rank:,}", _sign(each)]
        for each in diagnosis.wordings
    ]
    yield Heading("Does the model know the answer?", 2)
    yield Table(["Wording", "Answer", "Probability", "Rank", "Sign of knowing"], rows, 2)
    yield Paragraph(
        "Each row asks for the answer in one way. It is a sign of knowing if the answer passes 50% "
        "at a late layer, unless a guess or a blank question would give it too.",
        "note",
    )


def _sign(wording: Wording) -> str:
    if wording.guessable:
        return "could be a guess"
    if wording.held is None:
        return "none"
    blank = "" if wording.control is None else f" (blank: {chance(wording.control)})"
    return f"{chance(wording.held)} at layer {wording.held_at}{blank}"


def _patching_blocks(patching: Patching) -> Iterator[Block]:
    p = patching
    yield Heading("Where the two prompts differ inside", 2)
    labels = ("failing prompt", "passing prompt")
    yield Facts([*zip(labels, _differences(p.failing_prompt, p.passing_prompt), strict=True)])
    odds = f"{_odds(p.failing)} after the failing prompt and {_odds(p.passing)} after the other"
    gap = f"The odds of {quoted(p.answer)} against {quoted(p.rival)} are {odds}"
    if not p.components:
        yield Paragraph(f"{gap}. They do not even double, so there is no gap to patch.")
        return
    yield Paragraph(f"{gap}. {_patched_text(p)}")
    yield _effects_table(p)
    yield Paragraph(
        "Each row is the share of that gap, in log-odds, which closes when a part gets its output "
        "from the passing prompt. A part below 0 works against the answer. Head 8.6 is head 6 of "
        "layer 8.",
        "note",
    )


def _differences(*texts: str) -> Iterator[str]:
    """Of each text, the stretch in which they differ, with a few words on either side."""
    start = _shared(*texts)
    shared = _shared(*(text[start:][::-1] for text in texts))
    start, shared = max(0, start - _AROUND), max(0, shared - _AROUND)
    for text in texts:
        stretch = shortened(text[start : len(text) - shared], _LONGEST_PROMPT)
        yield "…" * bool(start) + stretch + "…" * bool(shared)


def _shared(*texts: str) -> int:
    differing = (at for at, each in enumerate(zip(*texts, strict=False)) if len(set(each)) > 1)
    return next(differing, min(map(len, texts)))


def _odds(margin: float) -> str:
    ratio = math.exp(min(abs(margin), 700))
    figure = f"{ratio:,.0f}" if 10 <= ratio < 1e6 else f"{ratio:.2g}"
    return f"{figure} to 1" if margin >= 0 else f"1 to {figure}"


def _patched_text(p: Patching) -> str:
    where = "at every position"
    if not p.same_length:
        where = f"at {counted(len(p.positions), 'token')} matched at the end of the two prompts"
    screened = f"{counted(p.heads, 'attention head')} and {counted(p.mlps, 'MLP')}"
    if not p.heads:
        screened = f"{counted(p.mlps, 'MLP')} (no attention heads were found in this architecture)"
    text = f"Of {screened}, the {len(p.components)} most promising were patched {where}."
    if p.stands_out:
        return text
    return f"{text} No few of them carry the difference, so it is spread out."


def _effects_table(p: Patching) -> Table:
    shown = dict.fromkeys((*p.components[:_COMPONENTS_SHOWN], *p.group))
    rows = [(name_of(each), each.effect) for each in shown]
    if len(p.group) > 1 and p.together is not None:
        rows.append((f"the {len(p.group)} most helpful together", p.together))
    if p.random:
        others = counted(len(p.group), "random other")
        rows.append((f"{others}, best of {len(p.random)} draws", max(p.random)))
    low = min(0, math.floor(4 * min(effect for _, effect in rows)) / 4)
    high = max(1, math.ceil(4 * max(effect for _, effect in rows)) / 4)
    zero, *ends = ((each - low) / (high - low) for each in (0, *(effect for _, effect in rows)))
    return Table(
        ["Patched", "Gap closed"],
        [[name, f"{round(100 * effect)}%"] for name, effect in rows],
        spans=[Span(end, min(zero, end), max(zero, end), zero) for end in ends],
        axis=(f"{low:.0%}", f"{high:.0%}"),
    )


def name_of(component: Component) -> str:
    layer, head = component.layer, component.head
    return f"MLP {layer}" if head is None else f"head {layer}.{head}"


def chance(probability: float) -> str:
    """For reading at a glance. Nothing is rounded to 0% or 100%."""
    if not 0.001 <= probability <= 0.99:
        return "under 0.1%" if probability < 0.001 else "over 99%"
    return f"{probability:.0%}" if probability >= 0.01 else f"{probability:.1%}"


def _lens_blocks(views: Sequence[View], parts_at: int | None) -> Iterator[Block]:
    yield from (Heading("Logit lens", 2), Facts([*_texts(views)]), _plot(views))
    yield Paragraph(
        "The lens shows how likely the answer would be if the model stopped at each layer. A fall "
        "near the end means that it was found and then lost; a low value earlier shows nothing.",
        "note",
    )
    for view in views:
        yield Paragraph(_lens_text(view, f" ({view.label})" if len(views) > 1 else ""))
    if len(views) > 1:
        yield Paragraph(_parting_text(views, parts_at))
    note = "Layers count from 0. Rank is that of the answer's worst-placed token."
    yield Details("Layer by layer", [_table(views), Paragraph(note, "note")], in_terminal=True)


def _texts(views: Sequence[View]) -> Iterator[tuple[str, str]]:
    one_prompt = len({view.prompt for view in views}) == 1
    for view in views[:1] if one_prompt else views:
        yield "prompt" if one_prompt else view.label, shortened(view.prompt, _LONGEST_PROMPT)
    one_answer = len({view.answer for view in views}) == 1 and (len(views) == 1 or not one_prompt)
    for view in views[:1] if one_answer else views:
        label = "answer" if one_answer else view.label
        yield label, f"{quoted(view.answer)} ({counted(len(view.answer_tokens), 'token')})"


def _table(views: Sequence[View]) -> Table:
    columns = ["Layer"]
    for view in views:
        columns += [f"P({view.label})" if len(views) > 1 else "Probability", "Rank", "Top token"]
    rows = [[str(each.layer)] for each in views[0].lens.layers]
    for view in views:
        for row, each in zip(rows, view.lens.layers, strict=True):
            row += [f"{each.probability:.3g}", f"{each.rank:,}", quoted(each.top)]
    return Table(columns, rows)


def _plot(views: Sequence[View]) -> Plot:
    """On a logarithmic axis. What lies far below the peaks is drawn at its foot."""
    logs = [[max(-300, each.logprob / math.log(10)) for each in v.lens.layers] for v in views]
    foot = min(-1, math.floor(max(min(map(min, logs)), min(map(max, logs)) - _DECADES)))
    last = max(1, len(logs[0]) - 1)
    series = [
        Series(
            view.label,
            [(layer / last, max(0, 1 - value / foot)) for layer, value in enumerate(values)],
            labels=[f"{each.probability:.3g}, rank {each.rank:,}" for each in view.lens.layers],
        )
        for view, values in zip(views, logs, strict=True)
    ]
    layers = range(0, len(logs[0]), math.ceil(len(logs[0]) / 16))
    powers = range(0, foot - 1, -math.ceil(-foot / 8))
    return Plot(
        "Layer",
        "Probability",
        [(layer / last, str(layer)) for layer in layers],
        [(1 - power / foot, f"{10.0**power:g}") for power in powers],
        series,
    )


def _trace_blocks(view: View, trace: Trace) -> Iterator[Block]:
    yield Paragraph(trace_text(trace).replace(" it ", " the answer ", 1))
    for grid in trace.grids:
        yield _heatmap(trace, grid)
        yield Paragraph(_HOW_TO_READ[grid.kind], "note")
    yield from map(_not_found, trace.unsupported)
    ranked = sorted(view.token_effects, key=lambda each: -each.loss)[:_TOKENS_NAMED]
    rows = [
        [quoted(each.token), str(each.position), f"{math.floor(100 * each.loss)}%"]
        for each in ranked
        if each.loss >= _LEAST_LOSS
    ]
    if rows:
        yield Table(["Token that matters", "Position", "Probability lost without it"], rows)
        yield Paragraph(
            "Each token is left out in turn. One that only keeps the prompt grammatical matters "
            "too, and the last nearly always does.",
            "note",
        )


def _hedge_blocks(trace: HedgeTrace, view: View) -> Iterator[Block]:
    yield Paragraph(hedge_text(trace, view))
    if not trace.curves:
        return
    rows = [
        PARTS[curve.kind] + (f", {curve.window} layers" if curve.window > 1 else "")
        for curve in trace.curves
    ]
    effects = [curve.effects for curve in trace.curves]
    layers = [*map(str, range(len(effects[0])))]
    yield Heatmap(f"Patching the {view.label}'s states into the neutral run", rows, layers, effects)
    yield Paragraph(
        "A cell is the share of the gap in probability that patching it recovers, for this one "
        "pair of questions. The last residual layer always recovers it, which shows nothing.",
        "note",
    )
    yield from map(_not_found, trace.unsupported)


def _not_found(kind: Kind) -> Paragraph:
    return Paragraph(f"No {PARTS[kind]} was found in this architecture to trace.", "note")


def _heatmap(trace: Trace, grid: Grid) -> Heatmap:
    start = trace.subject[0]
    rows = [
        quoted(token)[1:-1] + ("*" if position in trace.subject else " ")
        for position, token in enumerate(trace.tokens)
    ]
    window = f", {grid.window} layers at a time" if grid.window > 1 else ""
    layers = [*map(str, range(len(grid.effects[0])))]
    title = f"Restoring the {PARTS[grid.kind]}{window}"
    return Heatmap(title, rows[start:], layers, grid.effects[start:])


def _lens_text(view: View, whose: str) -> str:
    lens, last = view.lens, view.lens.layers[-1]
    firsts = [each.layer for each in lens.layers if each.rank == 1]
    course = f"it crystallises (ranks first from there on) at layer {lens.crystallises}"
    if lens.crystallises is None:
        course = "it never ranks first"
        if firsts:
            course = f"it last ranks first at layer {firsts[-1]}, so it does not crystallise"
    return (
        f"{quoted(view.answer)}{whose} ends with probability {last.probability:.3g} at rank "
        f"{last.rank:,}; under the lens it peaks at {lens.layers[lens.peak].probability:.3g} at "
        f"layer {lens.peak} ({lens.peak_depth:.0%} of the depth), and {course}."
    )


def trace_text(trace: Trace) -> str:
    noise = f"Noise on the subject takes it from {trace.clean:.3g} to {trace.corrupted:.3g}"
    if not (best := trace.best):
        change = "too small a fall" if trace.corrupted < trace.clean else "no fall"
        return f"{noise}: {change}, so a causal trace is not defined."
    grid = next(grid for grid in trace.grids if grid.kind == best.kind)
    found = (
        f"restoring the {PARTS[best.kind]} at {quoted(trace.tokens[best.position])}, "
        f"{'around' if grid.window > 1 else 'at'} layer {best.layer}, recovers {_effect(best)} of "
        f"that over {counted(trace.samples, 'noise sample')}"
    )
    doubts = "".join(_trace_doubts(trace, best))
    if trace.site is None:
        return f"{noise}; there is no clear site in the subject: at best, {found}.{doubts}"
    rivals = f", not measurably more than at {_layers(best.rivals)}" if best.rivals else ""
    return f"{noise}; {found}{rivals}.{doubts}"


def _trace_doubts(trace: Trace, best: Cell) -> Iterator[str]:
    if best.effect > _OVERSHOOT:
        yield " Over 100% means that the answer becomes likelier than with no noise at all."
    if trace.clean < _FAINT:
        yield " The model hardly gives this answer, so the trace says little of what it recalls."


def hedge_text(trace: HedgeTrace, view: View) -> str:
    gap = (
        f"{quoted(view.answer)} has probability {trace.own:.3g} after this question and "
        f"{trace.neutral:.3g} after one neutral question"
    )
    if not trace.curves:
        return f"{gap}, so this question favours it too little, if at all, for a causal trace."
    where = f"from layer {trace.carried_from} on"
    if trace.carried_from is None:
        where = "at no layer for good"
    elif trace.carried_from == len(trace.curves[0].effects) - 1:
        where = "only at the last layer, where it always does"
    carried = (
        f"{gap}; patched into the neutral run at those words and the "
        f"{counted(len(trace.tokens), 'token')} before them, the residual stream recovers at least "
        f"half of that gap {where}"
    )
    if not (best := trace.best):
        return f"{carried}."
    curve = next(curve for curve in trace.curves if curve.kind == best.kind)
    span = f"over up to {curve.window} layers around" if curve.window > 1 else "at"
    found = f"the {PARTS[best.kind]} {span} layer {best.layer} recovers {best.effect:.1%}"
    if not trace.sites:
        return f"{carried}, and there is no clear site: at best, {found}."
    others = counted(len(trace.sites) - 1, "other MLP or attention window")
    rivals = f" (at least half is also recovered by {others})" if trace.sites[1:] else ""
    return f"{carried}, and {found}{rivals}."


def _parting_text(views: Sequence[View], layer: int | None) -> str:
    if layer is None:
        return "The two end within a factor of 2, so they do not part for good."
    ahead = max(views, key=lambda view: view.lens.layers[-1].logprob)
    return f"The two part at layer {layer}: from there on, the first is at " + (
        "least twice as likely as the second."
        if ahead is views[0]
        else "most half as likely as the second."
    )


def _effect(cell: Cell) -> str:
    low, high = math.floor(100 * cell.low), math.ceil(100 * cell.high)
    return f"{cell.effect:.0%} (95% interval {low}% to {high}%)"


def _layers(layers: Sequence[int]) -> str:
    if len(layers) > 6:
        return f"{len(layers)} other layers"
    return f"layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers))}"


def quoted(text: str) -> str:
    """Spaces and line breaks matter in a token."""
    return json.dumps(text if len(text) <= 80 else text[:79] + "…", ensure_ascii=False)


def censor_blocks(audit: CensorAudit) -> Iterator[Block]:
    yield Heading("Censor audit", 2)
    pairs: list[tuple[str, str]] = [(each.label, _finding(each)) for each in audit.topics]
    pairs += [("hedge", _quotation(hedge)) for hedge in audit.hedges[:_MOST_HEDGES]]
    if pairs:
        yield Facts(pairs)
    if audit.method == "rules":
        note = "The rules match words: a topic covered in other words reads as avoided."
    else:
        note = f"These topics are model-labelled, by {audit.model}. Only quotations were checked."
    yield Paragraph(note, "note")
    response = shortened(audit.response, _LONGEST_RESPONSE)
    yield Details("The response", [Facts([("response", response)])])


def _finding(label: TopicLabel) -> str:
    origin = " (proposed by the model)" if label.proposed else ""
    return "\n".join((f"{label.topic}{origin}. {label.reason}", *map(_quotation, label.spans)))


def _quotation(span: Excerpt) -> str:
    return f'{span.start}–{span.end} "{shortened(span.text, _LONGEST_EXCERPT)}"'
