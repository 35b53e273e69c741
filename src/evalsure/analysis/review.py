"""A review of the evaluation itself. What the record cannot show is unknown, never fine."""

from collections.abc import Callable, Sequence

from evalsure.analysis import review_attacks, review_items, review_scores
from evalsure.analysis.findings import Findings
from evalsure.analysis.review_deployed import Deployed, Pin, deployed_remarks
from evalsure.analysis.review_remarks import Remark, ReviewLine, line_of
from evalsure.analysis.review_scores import Claimed

__all__ = ["Claimed", "Deployed", "ReviewLine", "review_of"]


def review_of(
    findings: Sequence[Findings],
    *,
    claims: Sequence[Claimed] | None = None,
    deployed: Deployed | None = None,
    pins: Sequence[Pin] = (),
) -> list[ReviewLine]:
    """Eight lines, each over all the evaluations together.

    `claims` are what was tested, if not the evaluations' own statements. `pins` say what is
    deployed for single evaluations, where `deployed` does not say it for all.
    """
    if claims is None:
        claims = [each for found in findings for each in found.statements if each.group is None]
    setups = [found.setup for found in findings]

    def line(code: str, remark_on: Callable[[Findings], Remark]) -> ReviewLine:
        return line_of(code, [(found.setup, remark_on(found)) for found in findings])

    sizes = [(f.setup, remark) for f in findings for remark in review_scores.units(f, claims)]
    return [
        line("one_sample", review_scores.samples),
        line_of("too_few_units", sizes),
        line("test_split_reused", review_items.test_split),
        line("judge_not_validated", review_scores.judge),
        line("fixed_attacks_only", lambda found: review_attacks.attackers(found, findings)),
        line("no_utility", review_attacks.utility),
        line_of("not_deployed", deployed_remarks(setups, deployed, pins)),
        line("contamination", review_items.contamination),
    ]
