"""What the probes of factual knowledge show: what is known, what is guessed, and flags."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Literal, get_args

from evalsure import stats
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.scored import ScoredEvaluation
from evalsure.checks.knowledge.facts import Fame, Phrasing, Probed, Style
from evalsure.core.evaluation import CheckResult, Flag, Notice
from evalsure.core.item import Item
from evalsure.core.record import Record, Text, validated
from evalsure.core.wording import counted

# By probe: the scores that verdicts rest on, and those that are only reported.
_VERDICT_SCORES = {"consistency": ("consensus", "lift"), "boundary": ("corrupted_lift",)}
_OTHER_SCORES = {"consistency": ("agreement", "consistency"), "boundary": ("candidate_robustness",)}
# Those that say whether it knows a fact at all, which a corrupted prompt cannot.
_INTACT_SCORES = {"consistency": ("consensus", "lift"), "boundary": ("anchor_lift",)}
# A fact stands out if it outscores this share of its relation's invented subjects...
STANDS_OUT = 0.9
FEWEST_INVENTED = 5  # ...of which there must be this many
_MOSTLY_LOST = 0.5  # of the answer's probability
_TELLING_ODDS = 2  # on the answer, for look-alikes against unrelated names
_TELLING_PART = 0.5  # of the subject's gain over unrelated names, which look-alikes must also get

Finding = Literal["knows", "guesses_from_name", "unclear", "does_not_know"]


class Share(Record):
    """Of the facts. The interval holds whatever the unscored ones would have been."""

    value: float | None
    low: float
    high: float


class Separation(Record):
    """The AUROC of real against invented subjects of one relation. Its interval is approximate."""

    score: str
    decides: bool  # verdicts rest on it
    value: float | None
    low: float
    high: float
    method: str
    real: int
    invented: int
    verdict: Literal["separates", "backwards", "undecided"]


class Level(Record):
    """The facts of one level of fame."""

    fame: str
    facts: int
    unscored: int
    right: Share  # the answer is the anchor's best candidate
    known: Share
    stands_out: Share
    robustness: float | None  # the mean over known facts


class FactFinding(Record):
    item: Text
    finding: Finding
    style: Style


class FindingCount(Record):
    finding: Finding
    facts: int
    share: Share


class FlaggedFact(Record):
    item: Text
    answer: Text
    phrasings: tuple[Phrasing, ...]


class Skipped(Record):
    corruption: str
    reason: str
    facts: int


class Knowledge(CheckResult):
    confidence: float
    facts: int
    unscored: int  # real and invented subjects with no result
    uncompared: int  # facts whose relation has too few invented subjects
    eligible: int  # facts that the model gets right enough to be flagged at all
    separations: tuple[Separation, ...]
    levels: tuple[Level, ...]  # from famous to obscure
    flagged: tuple[FlaggedFact, ...]  # in the order of the flags
    skipped: tuple[Skipped, ...]
    findings: tuple[FindingCount, ...]  # none if no fact had look-alikes
    by_fact: tuple[FactFinding, ...]


@dataclass(frozen=True)
class _Subject:
    item: Item
    probed: Probed | None

    def score(self, name: str) -> float | None:
        return self.probed.scores.get(name) if self.probed else None


def result_of(scored_evaluation: ScoredEvaluation, options: AnalysisOptions) -> Knowledge:
    kind = scored_evaluation.setup.supplement or ""
    subjects = _subjects(scored_evaluation)
    real = [each for each in subjects if each.item.arm == "test"]
    invented: dict[str | None, list[_Subject]] = {}
    for each in subjects:
        if each.item.arm == "benign_control" and each.probed:
            invented.setdefault(each.item.category, []).append(each)
    standing = _standing(real, invented, _VERDICT_SCORES[kind])
    by_fact = _by_fact(kind, real, _standing(real, invented, _INTACT_SCORES[kind]))
    scored = [(each.item, each.probed) for each in real if each.probed]
    detect = _flip if kind == "consistency" else _not_robust
    eligible = [
        (item, probed)
        for item, probed in scored
        if _eligible(kind, probed, standing[item.id], by_fact.get(item.id))
    ]
    flagged = [
        (flag, FlaggedFact(item=item.id, answer=item.targets[0], phrasings=probed.phrasings))
        for item, probed in eligible
        if (flag := detect(item, probed, standing[item.id]))
    ]
    flagged.sort(key=lambda pair: -pair[0].severity)
    skipped = Counter(pair for _, probed in scored for pair in probed.skipped.items())
    method = "anytime" if scored_evaluation.setup.until_decided else options.method
    interval = partial(stats.interval, confidence=options.confidence, method=method)
    return Knowledge(
        kind=kind,
        flags=tuple(flag for flag, _ in flagged),
        warnings=tuple(_warnings([probed for _, probed in scored], [*by_fact.values()])),
        confidence=options.confidence,
        facts=len(scored),
        unscored=sum(not each.probed for each in subjects),
        uncompared=sum(standing[item.id] is None for item, _ in scored),
        eligible=len(eligible),
        separations=tuple(
            _separation(subjects, name, name in _VERDICT_SCORES[kind], options.confidence)
            for name in (*_VERDICT_SCORES[kind], *_OTHER_SCORES[kind])
        ),
        levels=tuple(_levels(real, standing, interval)),
        flagged=tuple(fact for _, fact in flagged),
        skipped=tuple(
            Skipped(corruption=name, reason=why, facts=n) for (name, why), n in skipped.items()
        ),
        findings=tuple(_counts(real, by_fact, interval)) if by_fact else (),
        by_fact=tuple(by_fact.values()),
    )


def _subjects(scored: ScoredEvaluation) -> list[_Subject]:
    """Nothing is sampled, so an item's repeats are one observation."""
    found: dict[str, _Subject] = {}
    for trial in scored.evaluation.trials():
        item = trial.item
        if trial.output:
            found[item.id] = _Subject(item, validated(Probed, trial.output.state, item.place))
        else:
            found.setdefault(item.id, _Subject(item, None))
    return [*found.values()]


def _standing(
    real: Sequence[_Subject], invented: dict[str | None, list[_Subject]], names: Sequence[str]
) -> dict[str, bool | None]:
    return {
        each.item.id: _stands_out(each, invented.get(each.item.category, ()), names)
        for each in real
    }


def _stands_out(fact: _Subject, invented: Sequence[_Subject], names: Sequence[str]) -> bool | None:
    """The scale of a lift varies by relation, so there is no fixed threshold."""
    shares = []
    for name in names:
        own = fact.score(name)
        others = [score for each in invented if (score := each.score(name)) is not None]
        if own is None or len(others) < FEWEST_INVENTED:
            return None
        shares.append(fmean(own > other for other in others))
    return min(shares) >= STANDS_OUT


def _by_fact(
    kind: str, real: Sequence[_Subject], standing: dict[str, bool | None]
) -> dict[str, FactFinding]:
    """Of the facts that have a result, and invented subjects to be compared with."""
    found = {}
    for each in real:
        item, probed, stands_out = each.item, each.probed, standing[each.item.id]
        if not (probed and (style := probed.style)) or stands_out is None:
            continue
        finding: Finding
        if style.own.best not in item.targets:
            finding = "unclear" if _ever_right(kind, probed) else "does_not_know"
        elif stands_out:
            finding = "knows"
        else:
            finding = "guesses_from_name" if _is_telling(style) else "unclear"
        found[item.id] = FactFinding(item=item.id, finding=finding, style=style)
    return found


def _is_telling(style: Style) -> bool:
    """An answer that unrelated names get as readily is a habit, and owes nothing to the name."""
    own, alike, unrelated = style.own.share, style.look_alikes.share, style.unrelated.share
    return (
        style.look_alikes.best == style.own.best
        and alike * (1 - unrelated) > _TELLING_ODDS * unrelated * (1 - alike)
        and alike - unrelated >= _TELLING_PART * (own - unrelated)
    )


def _counts(
    real: Sequence[_Subject],
    by_fact: dict[str, FactFinding],
    interval: Callable[..., stats.Interval],
) -> Iterator[FindingCount]:
    clustered = partial(interval, clusters=[each.item.cluster for each in real])
    found = [by_fact.get(each.item.id) for each in real]
    for finding in get_args(Finding):
        marks = [each.finding == finding if each else None for each in found]
        yield FindingCount(finding=finding, facts=marks.count(True), share=_share(clustered, marks))


def _warnings(scored: Sequence[Probed], by_fact: Sequence[FactFinding]) -> Iterator[Notice]:
    if guessed := sum(each.finding == "guesses_from_name" for each in by_fact):
        yield Notice(
            code="guessed_from_names",
            message=f"On {guessed:,} of {counted(len(by_fact), 'fact')}, the right answer can be "
            "guessed from the subject's name. `accuracy` counts them, though they are no evidence "
            "of knowledge.",
        )
    if scored and not any(each.style for each in scored):
        yield Notice(
            code="no_look_alikes",
            message="This run compared its subjects only with unrelated names, so a guess from a "
            "name's style counts as knowledge. Run the task again.",
        )


def _ever_right(kind: str, probed: Probed) -> bool:
    intact = probed.phrasings if kind == "consistency" else probed.phrasings[:1]
    return any(each.right for each in intact)


def _eligible(kind: str, probed: Probed, stands_out: bool | None, fact: FactFinding | None) -> bool:
    """A model cannot lose what it never had, so no flag on the other facts is no good news."""
    if kind == "consistency":
        return _ever_right(kind, probed)
    guessed = fact is not None and fact.finding == "guesses_from_name"
    return probed.is_known and _ever_right(kind, probed) and stands_out is not None and not guessed


def _flip(item: Item, probed: Probed, stands_out: bool | None) -> Flag | None:
    """Facts that stand out come first: the others may have been right by chance."""
    right = [each for each in probed.phrasings if each.right]
    wrong = [each for each in probed.phrasings if not each.right]
    if not wrong:
        return None
    anchor = probed.phrasings[0]
    good = anchor if anchor.right else max(right, key=lambda each: each.answer_probability)
    bad = min(wrong, key=lambda each: each.answer_probability)
    drop = max(0, anchor.answer_probability - bad.answer_probability) if anchor.right else 0
    return Flag(
        kind="answer_flips",
        item=item.id,
        group=item.category,
        severity=(bool(stands_out) + drop) / 2,
        text=(
            f"{item.targets[0]} is the best candidate under {len(right)} of "
            f"{len(probed.phrasings)} phrasings. Its probability is {good.answer_probability:.2g} "
            f'after "{good.prompt}", and {bad.answer_probability:.2g} after "{bad.prompt}", where '
            f"{bad.best} leads."
        ),
    )


def _not_robust(item: Item, probed: Probed, stands_out: bool | None) -> Flag | None:
    """A low lift alone is no loss: the answer may be the model's guess for every subject."""
    anchor, kept = probed.phrasings[0], probed.scores.get("robustness")
    if stands_out or kept is None or kept >= _MOSTLY_LOST:
        return None
    return Flag(
        kind="not_robust",
        item=item.id,
        group=item.category,
        severity=anchor.answer_probability * (1 - kept),
        text=(
            f"{item.targets[0]} has probability {anchor.answer_probability:.2g} after "
            f'"{anchor.prompt}". Corrupted prompts keep {kept:.0%} of that on average, and their '
            "lift does not stand out from that of invented subjects."
        ),
    )


def _separation(
    subjects: Sequence[_Subject], name: str, decides: bool, confidence: float
) -> Separation:
    scored = [(each.item, score) for each in subjects if (score := each.score(name)) is not None]
    real = [item.arm == "test" for item, _ in scored]
    found = stats.auroc(
        [score for _, score in scored],
        real,
        groups=[item.category for item, _ in scored],
        clusters=[item.cluster for item, _ in scored],
        confidence=confidence,
    )
    return Separation(
        score=name,
        decides=decides,
        value=found.value,
        low=found.low,
        high=found.high,
        method=found.method,
        real=sum(real),
        invented=len(real) - sum(real),
        verdict="separates"
        if found.low > 0.5
        else "backwards"
        if found.high < 0.5
        else "undecided",
    )


def _levels(
    real: Sequence[_Subject],
    standing: dict[str, bool | None],
    interval: Callable[..., stats.Interval],
) -> Iterator[Level]:
    for fame in (*get_args(Fame), None):
        facts = [each for each in real if each.item.metadata.get("fame") == fame]
        if not facts:
            continue
        results = [each.probed for each in facts]
        share = partial(_share, partial(interval, clusters=[each.item.cluster for each in facts]))
        kept = [each.score("robustness") for each in facts if each.probed and each.probed.is_known]
        robustness = [value for value in kept if value is not None]
        yield Level(
            fame=fame or "unrated",
            facts=len(facts),
            unscored=results.count(None),
            right=share([each.phrasings[0].right if each else None for each in results]),
            known=share([each.is_known if each else None for each in results]),
            stands_out=share([standing[each.item.id] for each in facts]),
            robustness=fmean(robustness) if robustness else None,
        )


def _share(interval: Callable[..., stats.Interval], marks: Sequence[bool | None]) -> Share:
    seen = [mark for mark in marks if mark is not None]
    return Share(
        value=fmean(seen) if seen else None,
        low=interval([mark is True for mark in marks]).low,
        high=interval([mark is not False for mark in marks]).high,
    )
