"""A review of the evaluation itself. What the record cannot show is unknown, never fine."""

from collections.abc import Callable, Iterator, Sequence

from evalsure.analysis import review as review_scores
from evalsure.analysis import review_attacks, review_items
from evalsure.analysis.findings import Findings
from evalsure.analysis.premises import is_problem
from evalsure.analysis.review import Claimed
from evalsure.analysis.review_deployed import Deployed, Pin, deployed_remarks
from evalsure.analysis.review_remarks import Remark, ReviewLine, line_of
from evalsure.core.evaluation import Setup
from evalsure.core.premises import Premise

__all__ = ["Claimed", "Deployed", "ReviewLine", "review_of"]

# Premises that one of the eight points speaks of.
_POINT_OF = {"useless": "no_utility", "contaminated": "contamination"}


def review_of(
    findings: Sequence[Findings],
    *,
    claims: Sequence[Claimed] | None = None,
    deployed: Deployed | None = None,
    pins: Sequence[Pin] = (),
    failed: Sequence[tuple[Setup | None, Premise]] | None = None,
) -> list[ReviewLine]:
    """Eight lines, each over all the evaluations together, and one for any other failed premise.

    `claims` are what was tested, if not the evaluations' own statements. `pins` say what is
    deployed for single evaluations, where `deployed` does not say it for all. `failed` are
    the premises of claims that have waivers of their own.
    """
    if claims is None:
        claims = [each for found in findings for each in found.statements if each.group is None]
    setups = [found.setup for found in findings]

    def line(code: str, remark_on: Callable[[Findings], Remark]) -> ReviewLine:
        return line_of(code, [(found.setup, remark_on(found)) for found in findings])

    sizes = [(f.setup, remark) for f in findings for remark in review_scores.units(f, claims)]
    lines = [
        line("one_sample", review_scores.samples),
        line_of("too_few_units", sizes),
        line("test_split_reused", review_items.test_split),
        line("judge_not_validated", review_scores.judge),
        line("fixed_attacks_only", lambda found: review_attacks.attackers(found, findings)),
        line("no_utility", review_attacks.utility),
        line_of("not_deployed", deployed_remarks(setups, deployed, pins)),
        line("contamination", review_items.contamination),
    ]
    if failed is None:
        named = {(each.system, each.task): each for each in setups}
        failed = [
            *((found.setup, each) for found in findings for each in found.premises),
            *((named.get((c.system or "", c.task or "")), p) for c in claims for p in c.premises),
        ]
    return [*lines, *_premise_lines(failed, lines)]


def _premise_lines(
    failed: Sequence[tuple[Setup | None, Premise]], lines: Sequence[ReviewLine]
) -> Iterator[ReviewLine]:
    said = {each.code for each in lines if each.status == "problem"}
    by_code: dict[str, list[tuple[Setup | None, Premise]]] = {}
    for setup, premise in failed:
        if is_problem(premise) and _POINT_OF.get(premise.code, premise.code) not in said:
            by_code.setdefault(premise.code, []).append((setup, premise))
    for code, found in by_code.items():
        first = found[0][1]
        tasks = dict.fromkeys(setup.task for setup, _ in found if setup)
        yield ReviewLine(
            code=code, status="problem", text=first.cause, fix=first.fix, tasks=(*tasks,)
        )
