"""A sensitivity run as blocks, and the ranking of two systems under its variants."""

import json
import math
from collections.abc import Iterator, Sequence

from evalsure.analysis.comparison import CompareOptions
from evalsure.analysis.differences import Difference
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.scored import ScoredEvaluation
from evalsure.checks.sensitivity.analysis import Position, Sensitivity, Spread, VariantScore
from evalsure.checks.sensitivity.ranking import RankingStability, ranking_stability
from evalsure.core.wording import counted, exact_percent, p_figure
from evalsure.reports.blocks import (
    Block,
    Details,
    Facts,
    Heading,
    Link,
    Paragraph,
    Section,
    Table,
    Tone,
)
from evalsure.reports.comparison import change_cells, difference_table, signed
from evalsure.reports.figures import between, estimate_table, figure

_END_SHOWN = 240  # characters of an example, outside the folded part of a page
_TONES: dict[str, Tone] = {"survives": "good", "reversed": "bad", "unresolved": "open"}


def result_blocks(found: Sensitivity) -> Iterator[Block]:
    if not found.variants:
        return
    yield Heading(f"{found.variants[0].score.name} by variant of the prompt", 2)
    yield Paragraph("The figures above pool the variants. The task's own score is the original's.")
    yield _table(found.variants)
    for flag in found.flags:
        yield Paragraph(flag.text, "open", Link(item=flag.item))
    if found.spreads:
        yield from _summary(found)
    if left_out := [*_left_out(found)]:
        yield Heading("Not tested", 2)
        yield Facts(left_out, prose=True)
    yield Heading("The variants", 2)
    yield Facts([(each.name, f"{each.form}\n{_ending(each)}".strip()) for each in found.variants])
    examples = [(each.name, each.example.prompt) for each in found.variants if each.example]
    yield Details("A whole prompt of each variant", [Facts(examples)])


def _table(variants: Sequence[VariantScore]) -> Table:
    scores = estimate_table("Variant", [(each.name, each.score) for each in variants])
    columns = [*scores.columns[:3], "Items", "Unscored", "Difference", scores.columns[2]]
    rows = [
        [*row[:3], f"{each.score.items:,}", f"{each.score.unscored:,}", *_paired(each.difference)]
        for row, each in zip(scores.rows, variants, strict=True)
    ]
    return Table([*columns, "Holm's p", "Changed"], rows, spans=scores.spans, axis=scores.axis)


def _paired(d: Difference | None) -> list[str]:
    if d is None:
        return [""] * 4
    return [
        *change_cells(d),
        p_figure(d.adjusted_p_value),
        figure((d.improved + d.regressed) / d.pairs if d.pairs else None, (0, 1)),
    ]


def _summary(found: Sensitivity) -> Iterator[Block]:
    if not any(each.flagged for each in found.variants):
        yield Paragraph("No drop is significant, which does not show that there is none.")
    facts = [(_title(each), _spread(each)) for each in found.spreads]
    facts += _changes(found)
    if found.positions:
        facts.append(("Position bias", _positions(found.positions)))
    yield Facts(facts, prose=True)
    yield Paragraph(
        "A row covers the items whose prompt the variant changed, and its difference is from the "
        "original on those items. A drop is flagged if it is significant at "
        f"{exact_percent(1 - found.spreads[0].confidence)} after Holm's correction. A spread "
        "covers all items, the unchanged ones as they were. Picking the best and the worst "
        "inflates it; its interval allows for that.",
        "note",
    )


def _changes(found: Sensitivity) -> Iterator[tuple[str, str]]:
    changes, chance = found.outcome_changes, found.against_repeat
    if changes and changes.value is not None:
        text = f"{_share(changes)} of {counted(changes.items, 'item')}, under some variant"
        yield "Outcome changes", text + ("" if chance else ", including any by chance")
    if chance and chance.excess_changes.value is not None:
        text = (
            f"{_share(chance.excess_changes)} of outcomes: a variant changes "
            f"{_share(chance.variant_changes)} on average, and a repeat of the original "
            f"{_share(chance.repeat_changes)}"
        )
        yield "Changes beyond chance", text


def _positions(places: Sequence[Position]) -> str:
    favoured = max(places, key=lambda each: (each.flagged, each.bias.value or 0))
    verdict = "Flagged" if favoured.flagged else "None shown"
    return f"{verdict}. An option gains most when listed {favoured.name}: {_points(favoured.bias)}"


def _share(share: Estimate) -> str:
    unsure = share.unscored_range
    size = between(*unsure, (0, 1)) if unsure else figure(share.value, (0, 1))
    return f"{size} ({between(share.low, share.high, (0, 1))})"


def _points(gap: Estimate) -> str:
    low, high = signed(gap.low, 1, True, math.floor), signed(gap.high, 1, True, math.ceil)
    return f"{signed(gap.value or 0, 1, True, round)} points ({low} to {high})"


def _title(spread: Spread) -> str:
    return f"Spread of {spread.variants} {'variants' if spread.name == 'spread' else 'formats'}"


def _spread(spread: Spread) -> str:
    width = spread.range[1]
    points = width == 1 and not spread.loss
    low = signed(spread.low, width, points, math.floor)[1:]
    high = signed(spread.high, width, points, math.ceil)[1:]
    if spread.value is None:
        return f"no data ({low} to {high})"
    if spread.unscored_range:  # neither end of the ranking is then known
        least, most = (signed(end, width, points, round)[1:] for end in spread.unscored_range)
        return f"{least} to {most}{' points' * points}, as unscored trials fall ({low} to {high})"
    size = signed(spread.value, width, points, round)[1:] + " points" * points
    ends = f", from {spread.worst} to {spread.best}" if spread.value else ""
    return f"{size} ({low} to {high}){ends}"


def _left_out(found: Sensitivity) -> Iterator[tuple[str, str]]:
    for skipped in found.skipped:
        yield skipped.name, f"Skipped: {'; '.join(skipped.left_out)}."
    for each in found.variants:
        if each.left_out:
            parts = (f"{counted(n, 'item')}, where {why}" for why, n in each.left_out.items())
            yield each.name, f"Left out {'; '.join(parts)}."


def _ending(variant: VariantScore) -> str:
    """As JSON, so that every space and line break shows."""
    if not (example := variant.example):
        return ""
    cut = "…" * (len(example.prompt) > _END_SHOWN)
    text = cut + json.dumps(example.prompt[-_END_SHOWN:], ensure_ascii=False)
    endings = [json.dumps(each[:20], ensure_ascii=False) for each in example.continuations[:2]]
    return (
        f"{text} + {', '.join(endings)}" + ", …" * (len(example.continuations) > 2)
        if endings
        else text
    )


def stability_sections(
    tasks: Sequence[Sequence[ScoredEvaluation]], options: CompareOptions
) -> Iterator[Section]:
    for each in ranking_stability(tasks, options):
        data = {**each.model_dump(mode="json"), "text": _stability_text(each)}
        yield Section(data, [*_stability_blocks(each)])


def _stability_blocks(found: RankingStability) -> Iterator[Block]:
    yield Heading(f"{found.system} against {found.baseline}, under each variant of the prompt")
    yield Paragraph(_stability_text(found), _TONES[found.outcome])
    table = difference_table(
        "Variant", [(each.variant, each.difference) for each in found.variants]
    )
    rows = [
        [row[0], each.outcome.replace("_", " "), *row[1:]]
        for row, each in zip(table.rows, found.variants, strict=True)
    ]
    yield Table(["Variant", "Lead", *table.columns[1:]], rows, 2, table.spans, table.axis)


def _stability_text(found: RankingStability) -> str:
    def under(*outcomes: str) -> str:
        return ", ".join(each.variant for each in found.variants if each.outcome in outcomes)

    other = found.baseline if found.leader == found.system else found.system
    if len(found.variants) == 1:
        text = "The ranking is untested: the runs share no variant but the original."
    elif found.outcome == "survives":
        text = f"The ranking survives: {found.leader} is better under every variant."
    elif found.outcome == "reversed":
        text = (
            f"The ranking does not survive: {found.leader} is better under {under('holds')}, "
            f"but {other} under {under('reversed')}, both beyond chance."
        )
    elif found.leader:
        text = (
            f"The ranking is unresolved: {found.leader} is better under {under('holds')}, and no "
            "reversal is shown, but under the rest the gap could go either way."
        )
    else:
        text = "The ranking is unresolved: under no variant is either system shown to be better."
    if noise := under("reversed_within_noise"):
        text += f" The order flips, but within chance, under {noise}."
    if found.not_shared:
        text += f" Only one system has {', '.join(found.not_shared)}."
    return text
