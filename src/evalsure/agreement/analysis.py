"""How well raters agree with each other, and a judge with them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from evalsure import stats
from evalsure.agreement.agreement_bias import Bias, find_biases
from evalsure.agreement.agreement_errors import (
    error_estimates,
    failure_errors,
    labels_follow_verdicts,
    positive_errors,
)
from evalsure.agreement.agreement_ratings import NONE, SIGNED, Estimator, Ratings
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.judges import ScorerErrors
from evalsure.core.evaluation import Notice
from evalsure.core.record import Record, Text
from evalsure.core.wording import counted
from evalsure.stats.arguments import Ints

LOW_KAPPA = 0.6  # where Landis and Koch's "substantial" begins
MOST_PAIRED = 8  # raters; more have too many pairs to read


class Disagreement(Record):
    item: Text
    labels: dict[Text, Text | None]  # by rater
    verdict: Text | None


@dataclass(frozen=True)
class Concordance:
    ratings: Ratings
    of_judge: list[Estimate]
    of_raters: list[Estimate]  # of all together, then of each pair
    biases: list[Bias]
    counts: dict[str, dict[str, int]]  # by who gave them, then by label
    confusion: dict[str, dict[str, int]]  # by the raters' label, then by the judge's
    detecting: ScorerErrors  # of the positive labels, for `evidence`
    scoring: ScorerErrors  # of failures, for a run that this validates
    disagreements: list[Disagreement]
    warnings: list[Notice]


def concordance(ratings: Ratings, confidence: float) -> Concordance:
    judge, verdict = Estimator(ratings, ratings.judge, confidence), ratings.verdict
    of_raters = [*_among_raters(Estimator(ratings, "raters", confidence))]
    of_judge, confusion, warnings = [], {}, [*_rater_warnings(ratings, of_raters)]
    detecting = scoring = ScorerErrors()
    if verdict is not None:
        of_judge = [*_of_judge(judge, verdict)]
    if verdict is not None and ratings.raters:
        confusion = {
            label: _counts(ratings, verdict[ratings.majority == code])
            for code, label in enumerate(ratings.labels)
            if code in ratings.majority
        }
        selected = bool(ratings.positive) and labels_follow_verdicts(ratings, verdict)
        if not selected:
            detecting = positive_errors(ratings, verdict) if ratings.positive else detecting
            scoring = failure_errors(ratings, verdict)
        warnings += _judge_warnings(ratings, of_judge[0], selected)
    counts = {name: _counts(ratings, given) for name, given in _columns(ratings)}
    return Concordance(
        *(ratings, of_judge, of_raters, find_biases(judge), counts, confusion),
        *(detecting, scoring, [*_disagreements(ratings)], warnings),
    )


def _among_raters(estimator: Estimator) -> Iterator[Estimate]:
    """The first is the coefficient that suits the raters: Cohen's, Fleiss' or Krippendorff's."""
    ratings, confidence = estimator.ratings, estimator.confidence
    if len(ratings.raters) < 2:
        return
    votes, rows, unit = ratings.votes, ratings.labelled, ratings.unit
    given = votes.sum(1)
    gaps = bool((given[rows] < len(ratings.raters)).any())
    if len(ratings.raters) == 2:
        first, second = ratings.raters.values()
        yield estimator.kappa(first, second, rows)
    elif not gaps:
        found = stats.fleiss_kappa(votes[rows], clusters=unit[rows], confidence=confidence)
        yield estimator.of("kappa", found, rows, rows, SIGNED)
    if gaps:
        found = stats.krippendorff_alpha(votes, clusters=unit, confidence=confidence)
        yield estimator.of("alpha", found, given >= 2, rows, SIGNED)
    alike = (votes * (votes - 1)).sum(1) / np.maximum(given * (given - 1), 1)
    yield estimator.mean("agreement", alike, given >= 2)
    if 2 < len(ratings.raters) <= MOST_PAIRED:
        for (a, first), (b, second) in combinations(ratings.raters.items(), 2):
            if (both := (first != NONE) & (second != NONE)).any():
                pair = replace(estimator, group=f"{a} and {b}")
                yield pair.kappa(first, second, both)
                yield pair.agreement("agreement", first, second, both)


def _of_judge(estimator: Estimator, verdict: Ints) -> Iterator[Estimate]:
    ratings = estimator.ratings
    if ratings.raters:
        yield estimator.kappa(verdict, ratings.majority, ratings.labelled)
        yield estimator.agreement("agreement", verdict, ratings.majority, ratings.labelled)
        if ratings.positive:
            yield from error_estimates(estimator, ratings.readable(verdict))
    if (swapped := ratings.swapped) is not None:
        if ratings.raters:
            rows = ratings.labelled
            yield estimator.agreement("agreement_swapped", swapped, ratings.majority, rows)
        yield estimator.agreement("consistency", verdict, swapped, np.ones(len(verdict), bool))


def _columns(ratings: Ratings) -> Iterator[tuple[str, Ints]]:
    yield from ratings.raters.items()
    others = {
        "majority": ratings.majority if len(ratings.raters) > 1 else None,
        "verdict": ratings.verdict,
        "swapped": ratings.swapped,
    }
    for name, given in others.items():
        if given is not None:
            yield f"({name})" if name in ratings.raters else name, given


def _counts(ratings: Ratings, given: Ints) -> dict[str, int]:
    return {label: int((given == code).sum()) for code, label in enumerate(ratings.labels)}


def _disagreements(ratings: Ratings) -> Iterator[Disagreement]:
    def label(given: Ints | None, row: int) -> str | None:
        return None if given is None or given[row] == NONE else ratings.labels[given[row]]

    differ = (ratings.votes > 0).sum(1) > 1
    if ratings.verdict is not None:
        judged = ratings.labelled & (ratings.verdict != NONE)
        differ |= judged & (ratings.verdict != ratings.majority)
    for row in np.flatnonzero(differ).tolist():
        labels = {name: label(given, row) for name, given in ratings.raters.items()}
        yield Disagreement(
            item=ratings.ids[row], labels=labels, verdict=label(ratings.verdict, row)
        )


def _rater_warnings(ratings: Ratings, estimates: list[Estimate]) -> Iterator[Notice]:
    if estimates:
        advice = "Read the disagreements, sharpen the guidelines and label again."
        yield from _if_low("low_agreement", "The raters' agreement", estimates[0], advice)
    if ratings.origin == "model":
        message = "A model gave some or all of the labels, so this is not agreement with people."
        yield Notice(code="model_labels", message=message)


def _judge_warnings(ratings: Ratings, kappa: Estimate, selected: bool) -> Iterator[Notice]:
    advice = "Do not rely on its verdicts uncorrected."
    yield from _if_low("low_judge_agreement", "The judge's agreement", kappa, advice)
    if ties := int((ratings.labelled & (ratings.majority == NONE)).sum()):
        message = (
            f"The raters tie on {counted(ties, 'row')}, left unscored for the judge. Such rows "
            "tend to be the hard ones, so settle them with another rater."
        )
        yield Notice(code="raters_tied", message=message)
    if selected:
        message = (
            "Whether a row was labelled depends on its verdict. That distorts agreement, kappa, "
            "sensitivity and specificity, but not the corrected rate. For those, label a random "
            "sample of all rows."
        )
        yield Notice(code="labels_follow_verdicts", message=message)


def _if_low(code: str, subject: str, estimate: Estimate, advice: str) -> Iterator[Notice]:
    if estimate.value is None:
        cause = "only one label was given" if estimate.trials else "no row has two labels"
        message = f"{subject} beyond chance cannot be measured: {cause}."
        yield Notice(code="kappa_undefined", message=message)
    elif estimate.value < LOW_KAPPA:
        figure = f"{estimate.name} is {estimate.value:.3f}, under {LOW_KAPPA}"
        yield Notice(code=code, message=f"{subject} is low: {figure}. {advice}")
