"""What a check adds to the analysis of its runs, through the functions in its analysis.py."""

from collections.abc import Iterable

from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import ScoredEvaluation, read
from evalsure.core.evaluation import CheckResult, Evaluation
from evalsure.core.premises import Premise
from evalsure.core.selection import Selection


def check_result(scored: ScoredEvaluation, options: AnalysisOptions) -> CheckResult | None:
    result_of = scored.setup.check.part("analysis", "result_of")
    return result_of(scored, options) if result_of else None


def check_premises(scored: ScoredEvaluation) -> Iterable[Premise]:
    premises = scored.setup.check.part("analysis", "premises")
    return premises(scored) if premises else ()


def screen_results(evaluation: Evaluation) -> list[CheckResult]:
    """Each screen keeps its own confidence, whatever a claim's is."""
    found = (
        check_result(
            read(each, Selection()), AnalysisOptions(confidence=each.setup.reporting.confidence)
        )
        for each in evaluation.screens
    )
    return [*filter(None, found)]
