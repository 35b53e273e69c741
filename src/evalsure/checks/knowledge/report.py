"""The result of `consistency` and `boundary` as blocks."""

import math
from collections.abc import Iterator, Sequence

from evalsure.checks.knowledge.analysis import (
    FEWEST_INVENTED,
    STANDS_OUT,
    FactFinding,
    Finding,
    FlaggedFact,
    Knowledge,
    Level,
    Separation,
    Share,
)
from evalsure.checks.knowledge.facts import KNOWN
from evalsure.core.wording import counted, exact_percent, percent, rounded
from evalsure.reports.blocks import (
    Block,
    Details,
    Heading,
    Link,
    Paragraph,
    Plot,
    Series,
    Span,
    Table,
)
from evalsure.reports.figures import between, figure

_FLAGS_SHOWN, _FLAGS_FOLDED = 3, 200
_RATE = (0, 1)
_LABELS = {"consistency": "consistency (Aquin)", "candidate_robustness": "robustness (Aquin)"}
_INELIGIBLE = {
    "consistency": "the answer is the best candidate under no phrasing",
    "boundary": "a fact must be right, likely, no guess, and compared with invented subjects",
}
_FINDINGS: dict[Finding, tuple[str, str]] = {
    "knows": ("Knows", "right, and surer than for look-alikes"),
    "guesses_from_name": ("Guesses from the name", "right, as it is for look-alikes"),
    "unclear": ("Unclear", "right at times, weakly or by habit"),
    "does_not_know": ("Does not know", "wrong"),
}
_VERDICTS = {
    "separates": "tells real from invented",
    "backwards": "ranks invented above real",
    "undecided": "undecided",
}


def result_blocks(found: Knowledge) -> Iterator[Block]:
    if found.findings:
        yield from _findings(found)
    yield from _separations(found)
    if found.levels:
        yield from _map(found)
    yield from _flags(found)


def _findings(found: Knowledge) -> Iterator[Block]:
    yield Heading("Known, or guessed from the name", 2)
    rows = [
        [*_FINDINGS[each.finding], f"{each.facts:,}", _with_interval(each.share)]
        for each in found.findings
    ]
    share = f"Share ({exact_percent(found.confidence)} interval)"
    yield Table(["The model", "Its answer is", "Facts", share], rows, text_columns=2)
    guesses = [each for each in found.by_fact if each.finding == "guesses_from_name"]
    guesses.sort(key=lambda each: each.style.unrelated.share - each.style.look_alikes.share)
    for each in guesses[:_FLAGS_SHOWN]:
        yield Paragraph(f"{each.item}: {_guess(each)}", link=Link(item=each.item))
    yield Paragraph(
        "Look-alikes are invented names that differ from the subject in the middle of one word. "
        + "The model may know a fact that it could guess, but its answer does not show that. "
        * bool(guesses)
        + "Percentages for one fact are shares of the candidates' probability.",
        "note",
    )
    shown = [*guesses, *(each for each in found.by_fact if each.finding != "guesses_from_name")]
    columns = ["Fact", "The model", "Its answer", "Look-alikes"]
    columns += ["For the subject", "For look-alikes", "For unrelated names"]
    table = Table(columns, [_fact(each) for each in shown[:_FLAGS_FOLDED]], text_columns=4)
    yield Details(f"The finding for {len(table.rows):,} of {counted(len(shown), 'fact')}", [table])


def _guess(fact: FactFinding) -> str:
    own, alike, unrelated = fact.style.own, fact.style.look_alikes, fact.style.unrelated
    names = " and ".join(f'"{name}"' for name in alike.names)
    return (
        f"the name gives the answer away. {own.best} gets {percent(own.share)} for this subject, "
        f"{percent(alike.share)} for the invented {names}, and {percent(unrelated.share)} for "
        "unrelated names."
    )


def _fact(fact: FactFinding) -> list[str]:
    own, alike, unrelated = fact.style.own, fact.style.look_alikes, fact.style.unrelated
    shares = (percent(each.share) for each in (own, alike, unrelated))
    return [fact.item, _FINDINGS[fact.finding][0], own.best, "; ".join(alike.names), *shares]


def _with_interval(share: Share) -> str:
    return f"{figure(share.value, _RATE)} ({between(share.low, share.high, _RATE)})"


def _separations(found: Knowledge) -> Iterator[Block]:
    yield Heading("Real facts against invented subjects", 2)
    interval = f"{exact_percent(found.confidence)} interval"
    yield Table(
        ["Score", "Verdict", "AUROC", interval, "Real", "Invented"],
        [_separation(each) for each in found.separations],
        text_columns=2,
        spans=[Span(each.value, each.low, each.high, 0.5) for each in found.separations],
        axis=("0", "1"),
    )
    yield Paragraph(
        "Method: bootstrap over subjects (approximate), on pairs within a relation. 0.5 is chance. "
        "Aquin's score is unreliable as a measure of knowledge.",
        "note",
    )
    if found.unscored:
        left_out = counted(found.unscored, "subject")
        yield Paragraph(f"The AUROC leaves out {left_out} with no result.", "warning")
    if found.uncompared:
        yield Paragraph(
            f"{counted(found.uncompared, 'fact')} could not be compared: a relation needs "
            f"{FEWEST_INVENTED} scored invented subjects. Run more items, or fewer relations.",
            "warning",
        )


def _separation(each: Separation) -> list[str]:
    return [
        _LABELS.get(each.score, each.score),
        _VERDICTS[each.verdict] if each.decides else "(reported only)",
        "no data" if each.value is None else rounded(each.value, 2),
        f"{rounded(each.low, 2, math.floor)} to {rounded(each.high, 2, math.ceil)}",
        f"{each.real:,}",
        f"{each.invented:,}",
    ]


def _map(found: Knowledge) -> Iterator[Block]:
    levels, corrupts = found.levels, found.kind == "boundary"
    yield Heading("From famous to obscure facts" if len(levels) > 1 else "Right answers", 2)
    columns = ["Fame", "Facts", "Right", "Likely", "Stands out", *["Robustness"] * corrupts]
    yield Table(columns, [_level(level)[: len(columns)] for level in levels])
    yield Paragraph(
        "Right: the anchor's best candidate is the answer. Likely: the answer's probability is at "
        f"least {KNOWN}. Stands out: outscores {exact_percent(STANDS_OUT)} of its relation's "
        "invented subjects." + " Robustness is the mean over likely answers." * corrupts,
        "note",
    )
    if len(levels) > 1:
        yield _plot(levels)
    for each in found.skipped:
        facts = counted(each.facts, "fact")
        yield Paragraph(f'"{each.corruption}" was skipped for {facts}: {each.reason}.', "warning")


def _level(level: Level) -> list[str]:
    facts = f"{level.facts:,}" + (f" ({level.unscored:,} unscored)" if level.unscored else "")
    shares = map(_with_interval, (level.right, level.known, level.stands_out))
    kept = "none likely" if level.robustness is None else rounded(level.robustness, 2)
    return [level.fame, facts, *shares, "no data" if level.unscored == level.facts else kept]


def _plot(levels: Sequence[Level]) -> Plot:
    places = [(at + 0.5) / len(levels) for at in range(len(levels))]

    def series(name: str, shares: Sequence[Share]) -> Series:
        pairs = zip(places, shares, strict=True)
        points = [(x, share.value) for x, share in pairs if share.value is not None]
        return Series(name, points, labels=[f"{name}: {figure(y, _RATE)}" for _, y in points])

    return Plot(
        x_label="Fame",
        y_label="Share of facts",
        x_ticks=[(x, level.fame) for x, level in zip(places, levels, strict=True)],
        y_ticks=[(y, exact_percent(y)) for y in (0, 0.25, 0.5, 0.75, 1)],
        series=[
            series("Right", [level.right for level in levels]),
            series("Likely", [level.known for level in levels]),
            series("Stands out", [level.stands_out for level in levels]),
        ],
    )


def _flags(found: Knowledge) -> Iterator[Block]:
    what = "Answers that flip" if found.kind == "consistency" else "Known facts that are not robust"
    tally = f"{len(found.flags):,} of {counted(found.eligible, 'fact')}"
    yield Heading(f"{what}: {tally if found.eligible else 'none could be checked'}", 2)
    if others := found.facts - found.eligible:
        yield Paragraph(
            f"{counted(others, 'fact')} of {found.facts:,} could not be flagged: "
            f"{_INELIGIBLE[found.kind]}.",
            "note" if found.eligible else "warning",
        )
    told = [
        (Paragraph(f"{fact.item}: {flag.text}", link=Link(item=flag.item)), _phrasings(fact))
        for flag, fact in zip(found.flags[:_FLAGS_FOLDED], found.flagged, strict=False)
    ]
    yield from (block for pair in told[:_FLAGS_SHOWN] for block in pair)
    if folded := told[_FLAGS_SHOWN:]:
        yield Paragraph(f"These are the worst {_FLAGS_SHOWN}. The JSON output has all.", "note")
        title = counted(len(folded), "more flagged fact")
        yield Details(title, [block for pair in folded for block in pair])


def _phrasings(fact: FlaggedFact) -> Table:
    rows = [
        [
            each.label,
            each.prompt,
            each.best,
            f'"{each.top_token}" {each.top_probability:.2f}'.replace("\n", "\\n"),
            f"{each.answer_probability:.2g}",
            f"{each.divergence:.2f}",
        ]
        for each in fact.phrasings
    ]
    columns = ["Phrasing", "Prompt", "Best candidate", "Top token", f"p({fact.answer})", "KL"]
    return Table(columns, rows, text_columns=4)
