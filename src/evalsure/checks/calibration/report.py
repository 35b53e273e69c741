"""The calibration check's figures as blocks."""

from collections.abc import Iterator, Sequence

from evalsure.checks.calibration.analysis import Bin, Calibration, ConfidenceSource
from evalsure.core.wording import exact_percent, p_figure, percent
from evalsure.reports.blocks import Block, Heading, Link, Paragraph, Plot, Series, Span, Table
from evalsure.reports.figures import between

_SOURCES: dict[ConfidenceSource, str] = {
    "choices": "the probability of the chosen answer, among the item's choices",
    "self_check": 'the probability of "Yes" against "No" when the model is asked whether its '
    "own answer is correct",
    "stated": "the percentage that the model stated when asked, after it had answered",
}
_TICKS = [(fifth / 5, f"{20 * fifth}") for fifth in range(6)]


def result_blocks(found: Calibration) -> Iterator[Block]:
    yield Heading("Confidence against accuracy", 2)
    if found.source:
        yield Paragraph(f"Confidence is {_SOURCES[found.source]}.")
    if not (error := found.error):
        return
    level = exact_percent(found.confidence)
    part = f" on the {found.trials:,} of {found.trials + found.left_out:,} trials with a confidence"
    yield Paragraph(
        f"The calibration error is {percent(error.value)}{part * bool(found.left_out)}, with an "
        f"approximate {level} interval "
        f"of {between(error.low, error.high, (0, 1))}. Sampling noise alone gives a calibrated "
        f"model about {percent(error.noise)} at this size; the interval allows for that."
    )
    yield Table(
        ("Confidence", "Trials", "Units", "Mean", "Accuracy", f"{level} interval", "Adjusted p"),
        [_row(each) for each in found.bins],
        spans=[Span(b.accuracy, b.low, b.high, mark=b.confidence) for b in found.bins],
        axis=("0", "100%"),
    )
    yield _diagram(found.bins)
    for flag in found.flags:
        yield Paragraph(flag.text, "open", Link(item=flag.item))
    if not found.flags:
        yield Paragraph("Nothing was flagged, which does not show that the model is calibrated.")
    yield Paragraph(
        "Overconfidence is confidence minus accuracy, and brier is the mean square of that. Each "
        "bin's interval is guaranteed on its own. A flag needs an exact test, overall or of a "
        f"bin, to be significant at {exact_percent(1 - found.confidence)} after Holm's correction.",
        "note",
    )


def _row(each: Bin) -> list[str]:
    return [
        f"{each.start:.0%} to {each.end:.0%}",
        f"{each.trials:,}",
        f"{each.units:,}",
        percent(each.confidence),
        percent(each.accuracy) if each.accuracy else "none seen",
        between(each.low, each.high, (0, 1)),
        p_figure(each.adjusted_p_value),
    ]


def _diagram(bins: Sequence[Bin]) -> Plot:
    observed = Series(
        "Observed, with each bin's interval",
        [(each.confidence, each.accuracy) for each in bins],
        labels=[f"{row[0]}: {row[4]} right of {row[1]} ({row[5]})" for row in map(_row, bins)],
        band=[(each.confidence, each.low, each.high) for each in bins],
    )
    diagonal = Series("Perfectly calibrated", [(0, 0), (1, 1)])
    return Plot("Mean confidence (%)", "Accuracy (%)", _TICKS, _TICKS, [observed, diagonal])
