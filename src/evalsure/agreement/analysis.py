"""How well raters agree with each other, and a judge with them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from evalsure import stats
from evalsure.analysis.estimates import Estimate, from_interval
from evalsure.analysis.judges import ScorerErrors
from evalsure.core.evaluation import Notice
from evalsure.core.record import Record, Text
from evalsure.core.wording import counted
from evalsure.stats.agreement import clustered_kappa
from evalsure.stats.arguments import Floats, Ints

LOW_KAPPA = 0.6  # where Landis and Koch's "substantial" begins
MOST_PAIRED = 8  # raters; more have too many pairs to read

Mask = NDArray[np.bool_]
Origin = Literal["person", "model", "unknown"]
NONE = -1  # in place of a label's number
SIGNED = (-1.0, 1.0)


class Disagreement(Record):
    item: Text
    labels: dict[Text, Text | None]  # by rater
    verdict: Text | None


@dataclass(frozen=True, kw_only=True)
class Ratings:
    """Each array has an entry for every row. Labels are their positions in `labels`."""

    task: str
    ids: tuple[str, ...]
    unit: Ints
    labels: tuple[str, ...]
    raters: Mapping[str, Ints]
    origin: Origin = "unknown"  # of the raters' labels
    judge: str = ""
    verdict: Ints | None = None
    swapped: Ints | None = None  # the verdict in the other order, mapped back
    unreadable: int | None = None  # the label of unreadable verdicts, if they are kept
    positive: tuple[int, ...] = ()
    failure: int | None = None  # the label that is known to mean a failed output
    pair: tuple[int, int] | None = None  # the labels that prefer the first and the second output
    # By the name of a bias: +1 where the (first) output has the trait, −1 where it lacks it (or
    # the second has it), and 0 where the row does not tell.
    traits: Mapping[str, Ints] = field(default_factory=dict)

    @property
    def units(self) -> int:
        return len(np.unique(self.unit))

    def readable(self, verdicts: Ints) -> Ints:
        """Kept or not, an unreadable verdict neither flags a row nor prefers an output."""
        return np.where(verdicts == self.unreadable, NONE, verdicts)

    @cached_property
    def votes(self) -> Ints:
        """As [rows, labels]."""
        votes = np.zeros((len(self.ids), max(len(self.labels), 2)), np.int64)
        for given in self.raters.values():
            rows = np.flatnonzero(given != NONE)
            votes[rows, given[rows]] += 1
        return votes

    @cached_property
    def labelled(self) -> Mask:
        return np.asarray(self.votes.any(1))

    @cached_property
    def majority(self) -> Ints:
        """The label given most often, or none if two share the lead."""
        leaders = (self.votes == self.votes.max(1, keepdims=True)).sum(1)
        return np.where(leaders == 1, self.votes.argmax(1), NONE)


class Bias(Record):
    name: str
    estimates: tuple[Estimate, ...]  # the effect, then any measure that has to confirm it
    flagged: bool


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


@dataclass(frozen=True)
class Estimator:
    """Makes the estimates about one rater or set of raters."""

    ratings: Ratings
    system: str
    confidence: float
    group: str | None = None

    def mean(
        self, name: str, scores: Floats, rows: Mask, span: tuple[float, float] = (0, 1)
    ) -> Estimate:
        """The guaranteed interval holds whatever the unscored (NaN) rows would have been."""
        values, unit = scores[rows], self.ratings.unit[rows]
        missing = np.isnan(values)
        largest = int(np.bincount(unit).max(initial=1))
        interval = partial(stats.interval, clusters=unit, range=span, confidence=self.confidence)
        lowest, highest = (np.where(missing, end, values) for end in span)
        lower = interval(lowest)
        upper = interval(highest) if missing.any() else lower
        value = None if missing.all() else float(values[~missing].mean())
        found = stats.Interval(value, lower.low, upper.high, self.confidence, "guaranteed", 0)
        extremes = (float(lowest.mean()), float(highest.mean())) if missing.any() else None
        return self.of(name, found, rows & ~np.isnan(scores), rows, span).model_copy(
            update={
                "unscored_range": extremes,
                "max_cluster_size": largest if largest > 1 else None,
            }
        )

    def kappa(self, first: Ints, second: Ints, rows: Mask) -> Estimate:
        both = rows & (first != NONE) & (second != NONE)
        unit = self.ratings.unit[both]
        if len(np.unique(unit)) < len(unit):
            found = clustered_kappa(first[both], second[both], unit, self.confidence)
        else:
            table = np.zeros((self.ratings.votes.shape[1],) * 2, np.int64)
            np.add.at(table, (first[both], second[both]), 1)
            found = stats.cohens_kappa(table, confidence=self.confidence)
        return self.of("kappa", found, both, rows, SIGNED)

    def agreement(self, name: str, first: Ints, second: Ints, rows: Mask) -> Estimate:
        scores = np.where((first == NONE) | (second == NONE), np.nan, first == second)
        return self.mean(name, scores, rows)

    def of(
        self, name: str, found: stats.Interval, scored: Mask, rows: Mask, span: tuple[float, float]
    ) -> Estimate:
        return from_interval(
            found,
            system=self.system,
            task=self.ratings.task,
            name=name,
            group=self.group,
            confidence=self.confidence,
            trials=int(scored.sum()),
            items=int(scored.sum()),
            units=len(np.unique(self.ratings.unit[scored])),
            unscored=int((rows & ~scored).sum()),
            range=span,
            higher_is_better=True,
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


def neutral(estimate: Estimate) -> Estimate:
    return estimate.model_copy(update={"neutral": True})


# Neither of the two usual measures of a lean is safe alone. Where longer outputs really are better,
# a judge that errs at random picks them less often than the raters do; and where the raters err
# too, a fair judge overrules their picks of the shorter one more often. A flag therefore needs
# both.
Test = Callable[[Estimator], Sequence[Estimate]]


def find_biases(estimator: Estimator) -> list[Bias]:
    """Holm's procedure asks each test that is left again, at a looser level."""
    tests = dict(_tests(estimator.ratings))
    left = set(tests)
    while left:
        strict = replace(estimator, confidence=1 - (1 - estimator.confidence) / len(left))
        shown = {name for name in left if _one_sign(tests[name](strict))}
        if not shown:
            break
        left -= shown
    return [
        Bias(name=name, estimates=(*map(neutral, test(estimator)),), flagged=name not in left)
        for name, test in tests.items()
    ]


def _tests(ratings: Ratings) -> Iterator[tuple[str, Test]]:
    if ratings.verdict is None:
        return
    if ratings.pair and ratings.swapped is not None:
        orders = (_side(ratings, ratings.verdict), _side(ratings, ratings.swapped))
        yield "position_bias", partial(_position, *orders)
    if ratings.raters and (ratings.pair or ratings.failure is not None):
        orders_given = [each for each in (ratings.verdict, ratings.swapped) if each is not None]
        judge = np.mean([_side(ratings, each) for each in orders_given], axis=0)
        test = _in_pairs if ratings.pair else _in_single_outputs
        for name, trait in ratings.traits.items():
            yield name, partial(test, name, trait, judge, _side(ratings, ratings.majority))


def _side(ratings: Ratings, labels: Ints) -> Floats:
    """+1 for the first output or a pass, −1 for the second or a failure, 0 for a tie."""
    if ratings.pair:
        side = (labels == ratings.pair[0]).astype(float) - (labels == ratings.pair[1])
    else:
        side = np.where(labels == ratings.failure, -1.0, 1.0)
    return np.where(ratings.readable(labels) == NONE, np.nan, side)


def _position(original: Floats, swapped: Floats, estimator: Estimator) -> list[Estimate]:
    """Each output is shown first once, so its merit cancels out."""
    every = np.ones(len(original), bool)
    return [estimator.mean("position_bias", (original - swapped) / 2, every, SIGNED)]


def _in_pairs(
    name: str, trait: Ints, judge: Floats, raters: Floats, estimator: Estimator
) -> list[Estimate]:
    rows = (trait != 0) & ~np.isnan(raters)
    overruled = (1 - judge * raters) / 2
    against, along = rows & (raters == -trait), rows & (raters == trait)
    return [
        estimator.mean(name, trait * (judge - raters) / 2, rows, SIGNED),
        _gap(estimator, f"{name}_in_errors", overruled, against, along),
    ]


def _in_single_outputs(
    name: str, trait: Ints, judge: Floats, raters: Floats, estimator: Estimator
) -> list[Estimate]:
    having, lacking = ((trait == sign) & ~np.isnan(raters) for sign in (1, -1))
    failed = raters == -1
    return [
        _gap(estimator, name, (judge - raters) / 2, having, lacking, SIGNED),
        _gap(estimator, f"{name}_in_errors", (judge + 1) / 2, having & failed, lacking & failed),
    ]


def _gap(
    estimator: Estimator,
    name: str,
    scores: Floats,
    first: Mask,
    second: Mask,
    span: tuple[float, float] = (0, 1),
) -> Estimate:
    """The difference of two means. A union bound allows for units that have rows in both."""
    halved = replace(estimator, confidence=(1 + estimator.confidence) / 2)
    a, b = (halved.mean(name, scores, rows, span) for rows in (first, second))
    value = None if a.value is None or b.value is None else a.value - b.value
    found = stats.Interval(value, a.low - b.high, a.high - b.low, estimator.confidence, a.method, 0)
    rows, width = first | second, span[1] - span[0]
    return estimator.of(name, found, rows & ~np.isnan(scores), rows, (-width, width))


def _one_sign(estimates: Sequence[Estimate]) -> bool:
    return all(each.low > 0 for each in estimates) or all(each.high < 0 for each in estimates)


def error_estimates(estimator: Estimator, verdict: Ints) -> Iterator[Estimate]:
    ratings = estimator.ratings
    flagged = np.where(verdict == NONE, np.nan, np.isin(verdict, ratings.positive))
    truly, tied = _reference(ratings)
    known = np.where(tied, np.nan, flagged)
    yield estimator.mean("sensitivity", known, truly | tied)
    yield estimator.mean("specificity", 1 - known, ratings.labelled & ~truly)
    yield neutral(estimator.mean("judged_rate", flagged, np.ones(len(verdict), bool)))
    yield neutral(_corrected(estimator, verdict))


def positive_errors(ratings: Ratings, verdict: Ints) -> ScorerErrors:
    """Those of the judge as a detector of the positive labels."""
    (truly, tied), flagged = _reference(ratings), np.isin(verdict, ratings.positive)
    judged = np.where(ratings.readable(verdict) == NONE, np.nan, flagged)
    return _errors(ratings, truly.astype(float), (truly | tied).astype(float), judged)


def failure_errors(ratings: Ratings, verdict: Ints) -> ScorerErrors:
    """Those of the judge as a scorer: of failed outputs, or of the first output's losses."""
    if not ratings.pair:
        if ratings.failure is None:
            return ScorerErrors()
        return positive_errors(replace(ratings, positive=(ratings.failure,)), verdict)
    won, lost = ratings.pair

    def loss(labels: Ints) -> Floats:
        known = np.select([labels == won, labels == lost], [0, 1], 0.5)
        return np.where(ratings.readable(labels) == NONE, np.nan, known)

    orders = [verdict] if ratings.swapped is None else [verdict, ratings.swapped]
    truth = loss(ratings.majority)
    least, most = (np.nan_to_num(truth, nan=end) for end in (0, 1))
    return _errors(ratings, least, most, np.mean([*map(loss, orders)], axis=0))


def _errors(ratings: Ratings, least: Floats, most: Floats, judged: Floats) -> ScorerErrors:
    """`least` and `most` bound each row's true failure, and `judged` is NaN with no verdict.

    A row in doubt counts only if it goes against the judge, and a unit only once.
    """

    def right_of(certain: Mask, possible: Mask, right: Mask) -> tuple[int, int]:
        rows = np.flatnonzero(ratings.labelled & (certain | (possible & ~right)))
        rows = rows[np.unique(ratings.unit[rows], return_index=True)[1]]
        return int(right[rows].sum()), len(rows)

    caught, failures = right_of(least == 1, most > 0, judged >= most)
    cleared, passes = right_of(most == 0, least < 1, judged <= least)
    return ScorerErrors(
        (caught, failures) if failures else None, (passes - cleared, passes) if passes else None
    )


def labels_follow_verdicts(ratings: Ratings, verdict: Ints) -> bool:
    """Whether flagged rows were plainly more, or less, likely to be labelled than the others."""
    flagged = np.isin(verdict, ratings.positive)
    first, second = (
        stats.interval(ratings.labelled[rows], clusters=ratings.unit[rows])
        for rows in (flagged, ~flagged & (verdict != NONE))
    )
    return first.low > second.high or second.low > first.high


def _reference(ratings: Ratings) -> tuple[Mask, Mask]:
    """The rows that most raters call positive, and those on which they split evenly."""
    lead = 2 * ratings.votes[:, [*{*ratings.positive}]].sum(1) - ratings.votes.sum(1)
    return lead > 0, ratings.labelled & (lead == 0)


def _corrected(estimator: Estimator, verdict: Ints) -> Estimate:
    """Rows with no verdict, or on which the raters tie, are taken both ways in the limits."""
    ratings, judged = estimator.ratings, verdict != NONE
    (truly, tied), flagged = _reference(ratings), np.isin(verdict, ratings.positive)

    def rate(positive: Mask, labelled: Mask, shrink: bool) -> stats.Interval:
        def counts(part: Mask, whole: Mask) -> tuple[int, int]:
            share = _independent_share(ratings.unit[whole]) if shrink else 1
            return round(int((part & whole).sum()) * share), round(int(whole.sum()) * share)

        flags, total = counts(flagged, judged)
        strata = []
        for rows, size in ((flagged, flags), (judged & ~flagged, total - flags)):
            k, n = counts(positive, rows & labelled)
            strata.append((k, n) if n <= size else (round(k * size / n), size))
        return stats.corrected_rate(
            flags,
            total,
            among_flagged=strata[0],
            among_unflagged=strata[1],
            confidence=estimator.confidence,
        )

    point, share = rate(truly, ratings.labelled & ~tied, False), float(judged.mean())
    low = share * rate(truly, ratings.labelled, True).low
    high = share * rate(truly | tied, ratings.labelled, True).high + 1 - share
    if point.value is not None:
        low, high = min(low, point.value), max(high, point.value)
    found = stats.Interval(point.value, low, high, point.confidence, point.method, point.units)
    return estimator.of("corrected_rate", found, judged, np.ones_like(judged), (0, 1))


def _independent_share(unit: Ints) -> float:
    """What a row is worth if the rows of a unit always come out alike (Kish)."""
    return len(unit) / float((np.bincount(unit) ** 2).sum()) if len(unit) else 1.0
