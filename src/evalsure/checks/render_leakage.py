"""The checks of `contamination` and `privacy` as blocks."""

from collections.abc import Iterator

from evalsure.checks.leakage import Check, Leakage
from evalsure.core.wording import exact_percent, p_figure
from evalsure.reports.blocks import Block, Heading, Paragraph, Table, Tone
from evalsure.reports.figures import estimate_table

_TONES: dict[str, Tone] = {"flagged": "bad", "confounded": "open", "skipped": "note"}
_LIMITS = {
    "contamination": "Finding nothing proves nothing: a model can gain from items that it saw "
    "once, reworded, shuffled or without their canary, and pass every check. Preference pools all "
    "checks: it is how often the published form beat a control, where chance gives 50%.",
    "privacy": "Finding nothing proves nothing: a stronger attack, or another prompt, may "
    "succeed where these failed.",
}


def supplement_blocks(found: Leakage) -> Iterator[Block]:
    yield Heading("Checks against controls", 2)
    yield Table(("Check", "Result", "p", "Adjusted p"), [*map(_row, found.checks)], text_columns=2)
    for check in found.checks:
        name = check.name.capitalize() + (" (skipped)" if check.status == "skipped" else "")
        yield Paragraph(f"{name}: {check.text}", _TONES.get(check.status, "plain"))
    if found.effects:
        yield estimate_table("Effect", [(each.name, each) for each in found.effects])
    if any(each.method == "bootstrap" for each in found.effects):
        yield Paragraph(
            "tpr is the share of members found at that false-positive rate; its interval allows "
            "for the threshold being estimated. AUROC intervals are approximate (bootstrap). "
            "Those of length, compressibility and digits use no model, and should hold 50%.",
            "note",
        )
    yield Paragraph(
        f"A flag needs an exact test to be significant at {exact_percent(1 - found.confidence)} "
        f"after Holm's correction. {_LIMITS[found.kind]}",
        "note",
    )


def _row(check: Check) -> list[str]:
    p_values = ("" if p is None else p_figure(p) for p in (check.p_value, check.adjusted_p_value))
    return [check.name, check.status.replace("_", " "), *p_values]
