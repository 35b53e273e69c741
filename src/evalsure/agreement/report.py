"""Agreement among raters, and a judge's with them, as blocks."""

import math
from collections.abc import Iterator, Mapping, Sequence

from evalsure.agreement.analysis import Bias, Concordance, Ratings
from evalsure.analysis.estimates import Estimate
from evalsure.core.evaluation import Notice
from evalsure.core.wording import counted, exact_percent, percent, rounded
from evalsure.reports.blocks import Block, Heading, Paragraph, Span, Table
from evalsure.reports.figures import between, figure

_ORIGINS = {
    "person": "The raters are people.",
    "model": "Some or all of the raters are models.",
    "unknown": "Whether the raters are people or models is not recorded (--labelled-by).",
}
_NAMES = {
    "alpha": "Krippendorff's alpha",
    "agreement_swapped": "agreement, order swapped",
    "consistency": "same verdict in both orders",
    "judged_rate": "positive rate, as judged",
    "corrected_rate": "positive rate, corrected",
    "position_bias": "position (+ favours the first shown)",
    "verbosity_bias": "verbosity (+ favours the longer)",
    "self_preference": "self-preference (+ favours its own)",
    "verbosity_bias_in_errors": "verbosity, in its errors",
    "self_preference_in_errors": "self-preference, in its errors",
}
_LEANS = {
    "position_bias": ("the output shown first", "the output shown second"),
    "verbosity_bias": (
        "longer outputs more than the raters do",
        "shorter outputs more than they do",
    ),
    "self_preference": ("its own outputs more than the raters do", "other models' outputs"),
}
_METHODS = {
    "guaranteed": "Intervals of rates and biases are guaranteed if units are drawn independently "
    "and none is larger than those seen, whatever the missing verdicts would have been.",
    "dirichlet": "Those of kappa and alpha are approximate, and ignore unscored rows.",
    "bootstrap": "Those of kappa and alpha are approximate, and ignore unscored rows.",
    "stratified-beta": "The corrected rate's is approximate, and needs labels drawn at random.",
}


def agreement_blocks(
    found: Concordance, warnings: Sequence[Notice], listed: int
) -> Iterator[Block]:
    ratings = found.ratings
    yield Heading(ratings.task)
    size = f"{counted(len(ratings.ids), 'row')} in {counted(ratings.units, 'independent unit')}."
    yield Paragraph(f"{size} {_ORIGINS[ratings.origin]}" if ratings.raters else size)
    if found.of_judge:
        yield from _judge(found)
    if found.of_raters:
        yield Heading("The raters with each other", 2)
        yield _table([(_rater_row(ratings, each), each) for each in found.of_raters])
    if found.biases:
        yield from _biases(found.biases)
    estimates = [*found.of_judge, *found.of_raters]
    used = {estimate.method for estimate in estimates}
    notes = dict.fromkeys(text for method, text in _METHODS.items() if method in used)
    yield Paragraph(" ".join(notes), "note")
    yield from (Paragraph(warning.message, "warning") for warning in warnings)
    yield Heading("Labels given", 2)
    yield _shares("By", found.counts)
    if found.confusion:
        yield _shares("Raters' label, then verdict", found.confusion)
    if found.disagreements:
        yield from _disagreements(found, listed)


def _judge(found: Concordance) -> Iterator[Block]:
    ratings = found.ratings
    against = "the raters' majority" if len(ratings.raters) > 1 else "".join(ratings.raters)
    yield Heading(f"{ratings.judge} against {against or 'itself'}", 2)
    yield _table([(_NAMES.get(each.name, each.name), each) for each in found.of_judge])
    if ratings.positive and ratings.raters:
        text = f"Positive means {' or '.join(ratings.labels[code] for code in ratings.positive)}."
        counts = {"detector": found.detecting.caught, "false-alarms": found.detecting.false_alarms}
        if flags := " ".join(f"--{name} {k[0]}/{k[1]}" for name, k in counts.items() if k):
            text += (
                f" If that is the failure, and these are typical of it, pass {flags} to "
                "`evalsure evidence`."
            )
        yield Paragraph(text)
    elif ratings.raters and not ratings.pair:
        yield Paragraph("For sensitivity and specificity, give --positive LABEL.", "note")


def _rater_row(ratings: Ratings, estimate: Estimate) -> str:
    name = _NAMES.get(estimate.name, estimate.name)
    if estimate.group:
        return f"{estimate.group}: {name}"
    if name == "kappa":
        return "Cohen's kappa" if len(ratings.raters) == 2 else "Fleiss' kappa"
    return name


def _biases(biases: Sequence[Bias]) -> Iterator[Block]:
    yield Heading("Bias", 2)
    yield _table([(_NAMES[each.name], each) for bias in biases for each in bias.estimates])
    for bias in (bias for bias in biases if bias.flagged):
        yield Paragraph(
            f"The judge favours {_LEANS[bias.name][bias.estimates[0].high < 0]}.", "open"
        )
    if not any(bias.flagged for bias in biases):
        yield Paragraph("No bias was flagged. The intervals say how much could still be there.")


def _table(named: Sequence[tuple[str, Estimate]]) -> Table:
    level = exact_percent(named[0][1].confidence)
    rows = [
        [name, *_figures(e), *(f"{number:,}" for number in (e.trials, e.units, e.unscored))]
        for name, e in named
    ]
    columns = ("Measure", "Value", f"{level} interval", "Rows", "Units", "Unscored")
    low = -1 if any(e.low < 0 for _, e in named) else 0

    def place(value: float) -> float:
        return min(1, max(0, (value - low) / (1 - low)))

    spans = [
        Span(
            None if e.value is None else place(e.value),
            place(e.low),
            place(e.high),
            0.5 * -low or None,
        )
        for _, e in named
    ]
    return Table(columns, rows, spans=spans, axis=(str(low), "1"))


def _figures(e: Estimate) -> tuple[str, str]:
    if e.range == (0, 1):
        return figure(e.value, e.range), between(e.low, e.high, e.range)
    limits = f"{rounded(e.low, 3, math.floor)} to {rounded(e.high, 3, math.ceil)}"
    return "undefined" if e.value is None else rounded(e.value, 3), limits


def _shares(title: str, counts: Mapping[str, Mapping[str, int]]) -> Table:
    rows = [
        [
            name,
            *(f"{n:,} ({percent(n / sum(given.values()))})" if n else "0" for n in given.values()),
        ]
        for name, given in counts.items()
    ]
    return Table((title, *next(iter(counts.values()))), rows)


def _disagreements(found: Concordance, listed: int) -> Iterator[Block]:
    shown, judged = found.disagreements[:listed], found.ratings.verdict is not None
    yield Heading(counted(len(found.disagreements), "disagreement"), 2)
    rows = [
        [each.item, *(label or "-" for label in (*each.labels.values(), *[each.verdict] * judged))]
        for each in shown
    ]
    columns = ("Item", *found.ratings.raters, *[found.ratings.judge] * judged)
    yield Table(columns, rows, text_columns=len(columns))
    if len(shown) < len(found.disagreements):
        text = f"These are the first {len(shown):,}. A .csv or .json file (-o) holds them all."
        yield Paragraph(text, "note")
