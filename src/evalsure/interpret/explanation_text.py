"""The sentences that say what an explanation found."""

import json
import math
from collections.abc import Iterator, Sequence

from evalsure.core.wording import counted
from evalsure.interpret.records import Cell, Explanation, HedgeTrace, Trace, View

PARTS = {"residual": "residual stream", "mlp": "MLP", "attention": "attention"}
_OVERSHOOT = 1.005
_FAINT = 0.01


def explanation_text(explanation: Explanation) -> str:
    views, sentences = explanation.views, []
    if explanation.censor:
        sentences.append(explanation.censor.text)
    for view in views:
        whose = f" ({view.label})" if len(views) > 1 else ""
        sentences.append(_lens_text(view, whose))
        if view.trace:
            sentences.append(trace_text(view.trace))
    if len(views) > 1:
        sentences.append(_parting_text(views, explanation.parts_at))
    if explanation.hedge_trace:
        sentences.append(hedge_text(explanation.hedge_trace, views[0]))
    if explanation.features:
        sentences.append(explanation.features.text)
    return " ".join(sentences)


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
