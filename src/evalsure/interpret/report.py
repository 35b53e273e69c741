"""An explanation as blocks."""

import math
from collections.abc import Iterator, Sequence

from evalsure.core.wording import counted
from evalsure.interpret.censor import censor_blocks
from evalsure.interpret.explanation_text import PARTS, hedge_text, quoted, trace_text
from evalsure.interpret.records import Explanation, Grid, HedgeTrace, Kind, Trace, View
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
    Table,
)
from evalsure.reports.visible import shortened

_LONGEST_PROMPT = 600
_TOKENS_NAMED = 8
_LEAST_LOSS = 0.1
_DECADES = 8  # the most that a plot of probabilities spans


def explanation_blocks(explanation: Explanation, *, folded: bool = False) -> Iterator[Block]:
    """`folded` is for a report, where the figures behind each conclusion are for look-up."""
    e = explanation
    about = f" on {e.task}, item {e.item}" if e.task else ""
    yield Heading(f"Explanation: {e.system}{about}", short=f"Explanation of {e.item}" * folded)
    if e.finding:
        yield Paragraph(e.finding)
    yield from (Paragraph(warning.message, "warning") for warning in e.warnings)
    if folded:
        yield from (Paragraph(e.text), Details("Plots and tables", [*_figures(e)], unfolded=True))
    else:
        yield from (*_figures(e), Heading("What was measured", 2), Paragraph(e.text))


def _figures(e: Explanation) -> Iterator[Block]:
    views = e.views
    if e.censor:
        yield from censor_blocks(e.censor)
    if views:
        yield from (Heading("Logit lens", 2), Facts([*_texts(views)]), _plot(views))
        note = "Layers count from 0. Rank is that of the answer's worst-placed token."
        yield Details("Layer by layer", [_table(views), Paragraph(note, "note")], in_terminal=True)
    for view in views:
        if view.trace:
            yield Heading("Causal trace" + (f": {view.label}" if len(views) > 1 else ""), 2)
            yield from _trace_blocks(view, view.trace)
    if e.hedge_trace:
        yield from (Heading("Causal trace", 2), *_hedge_blocks(e.hedge_trace, views[0]))
    if e.features:
        yield from feature_blocks(e.features)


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
    yield from (_heatmap(trace, grid) for grid in trace.grids)
    if trace.grids:
        yield Paragraph(
            "A cell is the share of the lost probability that restoring it recovers; * marks the "
            "subject. The last token's late layers always recover it, which shows nothing.",
            "note",
        )
    else:
        yield Paragraph(trace_text(trace).replace(" it ", " the answer ", 1))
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
    if not trace.curves:
        yield Paragraph(hedge_text(trace, view))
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
