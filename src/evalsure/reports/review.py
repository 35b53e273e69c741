"""The review of the evaluation itself."""

from collections import Counter
from collections.abc import Iterator, Sequence

from evalsure.analysis.analysis_review import ReviewLine
from evalsure.reports.blocks import Block, Details, Heading, Paragraph, Table, Tone

_TITLE = "Review of the evaluation"
_TONES: dict[str, Tone] = {"fine": "good", "problem": "bad", "unknown": "plain"}
_POINTS = {
    "one_sample": "Samples per prompt",
    "too_few_units": "Units and intervals",
    "test_split_reused": "Test split",
    "judge_not_validated": "Judge",
    "fixed_attacks_only": "Adaptive attacks",
    "no_utility": "Utility under attack",
    "not_deployed": "Deployed artifact",
    "contamination": "Contamination",
}


def point_of(line: ReviewLine) -> str:
    return _POINTS.get(line.code, "A failed premise")


def review_blocks(lines: Sequence[ReviewLine]) -> Iterator[Block]:
    """Every line, for a page. A terminal leaves this out."""
    if lines:
        rows = [(point_of(each), each.status, each.text, each.fix or "") for each in lines]
        columns = ("Point", "Status", "What the record shows", "What to do")
        table = Table(columns, rows, 4, tones=[_TONES[each.status] for each in lines])
        yield Details("", [Heading(_TITLE), table])


def problem_blocks(lines: Sequence[ReviewLine]) -> Iterator[Block]:
    """The problems and a count of the rest, for a terminal."""
    if not lines:
        return
    problems = [each for each in lines if each.status == "problem"]
    if problems:
        yield Heading(_TITLE)
    for each in problems:
        fix = each.fix if each.code in _POINTS else ""  # a premise's is beside its verdict
        yield Paragraph(f"{point_of(each)}: {each.text} {fix}".strip(), "warning")
    seen = Counter(each.status for each in lines)
    lead = "The other points:" if problems else f"{_TITLE}: no problem found,"
    counts = f"{seen['fine']} fine, {seen['unknown']} unknown"
    yield Paragraph(f"{lead} {counts}. A page or --json lists all.", "note")
