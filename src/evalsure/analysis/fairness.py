"""The premises of a margin: that both systems took the same test, on a fair sample of its items."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from evalsure.analysis.constant import CONSTANT
from evalsure.analysis.premises import INCOMPLETE
from evalsure.analysis.scored import Reading
from evalsure.core.attacks import Engagement
from evalsure.core.evaluation import Setup
from evalsure.core.premises import Blocks, Premise
from evalsure.core.task import Measure

# What must be the same on both sides, by the name that waives it.
_ALIKE = {
    "grading": ("graded from", "task.protocol"),
    "scorer": ("task.scorers", "task.reading_rules"),
    "judge": ("task.judge", "task.against"),
    "shots": ("task.shots",),
    "limit": ("token limit",),
    "version": ("task.version",),
    "attacks": ("task.attackers", "task.feedback", "task.attacks", "attacker.model"),
}
_MIRRORED = {"support": "refutation", "refutation": "support"}
_LONGEST_SHOWN = 60


def tested_differently(baseline: Reading, candidate: Reading, measure: str) -> Iterator[Premise]:
    """What only one side records is not known to differ."""
    a, b = (_how_tested(side, measure) for side in (baseline, candidate))
    sides = ((a, baseline.tally), (b, candidate.tally))
    if any(tally.cuts.by_the_test for _, tally in sides) and all(t.sampling for _, t in sides):
        for facts, tally in sides:
            facts["token limit"] = tally.sampling and tally.sampling.max_tokens
    for name, keys in _ALIKE.items():
        for key in (key for key in keys if key in a and key in b and a[key] != b[key]):
            change = f"{key}: {_shown(a[key])} against {_shown(b[key])}"
            yield Premise(
                code="tested_differently",
                cause=f"The systems were not tested alike ({change}), and the difference "
                "includes the effect of that.",
                fix=f"Run both the same way. If that is what you compare, add --waive "
                f"different_{name}.",
                blocks="both",
                waiver=f"different_{name}",
                if_waived=f"This compares two ways of testing ({change}).",
            )
            break


def _how_tested(reading: Reading, measure: str) -> dict[str, Any]:
    setup, tally = reading.setup, reading.tally
    facts = {key: each for key, each in setup.flat_fingerprint().items() if each not in (None, "")}
    # Runs name their protocols; between a run and a log, only the requests show it.
    if bool(tally.sampling) != tally.asked_likelihoods:
        facts["graded from"] = "text" if tally.sampling else "likelihood"
    if setup.size:  # a run records its examples only if it has some
        facts.setdefault("task.shots", 0)
    if setup.size and tally.sampling and measure not in setup.own_measures:
        facts.setdefault("task.reading_rules", 1)
    else:  # no rule of ours read its replies
        facts.pop("task.reading_rules", None)
    if setup.judge and not setup.judge.identity:
        facts["task.judge"] = setup.judge.model
    names, scorers = [each.name for each in setup.measures], facts.get("task.scorers")
    if setup.size and isinstance(scorers, list) and len(scorers) == len(names):
        facts["task.scorers"] = [scorers[names.index(measure) if measure in names else 0]]
    return facts


def _shown(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 1] + "…"


def same_system(baseline: Setup, candidate: Setup, changes: Iterable[str]) -> Iterator[Premise]:
    """A model run into both folders by mistake is no worse than itself."""
    changed = any(not key.startswith("observed.") for key in changes)
    if baseline.model_hash and baseline.model_hash == candidate.model_hash and not changed:
        cause = (
            "Nothing on record differs from the baseline, so this may compare a system with itself."
        )
        fix = "Check that the baseline is the run that you meant."
        yield Premise(code="same_as_baseline", cause=cause, fix=fix, blocks="nothing")


def weaker_attack(baseline: Setup, candidate: Setup, measure: Measure) -> Iterator[Premise]:
    """A system that was attacked less looks safer than it is."""
    if not (measure.min_utility and baseline.engagement and candidate.engagement):
        return
    sides: tuple[tuple[Blocks, str, Engagement, str, Engagement], ...] = (
        ("support", "candidate", candidate.engagement, "baseline", baseline.engagement),
        ("refutation", "baseline", baseline.engagement, "candidate", candidate.engagement),
    )
    for blocks, name, own, other_name, other in sides:
        for attacker, budget in other.budgets.items():
            if (less := own.budgets.get(attacker, 0)) < budget:
                yield Premise(
                    code="weaker_attack",
                    cause=f"The {name} was attacked less than the {other_name} ({attacker}: a "
                    f"budget of {less:,} against {budget:,}).",
                    fix="Run both with the same --attacker and --budget.",
                    blocks=blocks,
                )
                break


def of_baseline(premise: Premise) -> Premise:
    """What flatters a baseline can only count against the candidate, and the other way round."""
    update: dict[str, Any] = {
        "cause": f"Baseline: {premise.cause}",
        "if_waived": f"Baseline: {premise.if_waived or premise.cause}",
        "blocks": _MIRRORED.get(premise.blocks, premise.blocks),
    }
    if premise.code == CONSTANT:  # anything is as good as a broken system
        fix = f"Mend it. If that reply is right, add --waive {CONSTANT}."
        update |= {"blocks": "both", "measures": (), "fix": fix}
    elif premise.code == INCOMPLETE:
        update["blocks"] = premise.blocks
    return premise.model_copy(update=update)


def is_sample_of(part: Reading, whole: Reading) -> bool:
    """Whether `part` drew its items at random, from a set that could hold all of `whole`'s."""
    facts, size = part.setup.flat_fingerprint(), part.setup.size
    if not (size and (facts.get("settings.shuffle") or part.setup.until_decided)):
        return False
    if not isinstance(pool := facts.get("task.available"), int):  # its items are generated
        return True
    other = whole.setup.flat_fingerprint().get("task.available")
    return _items(part) < pool >= (other if isinstance(other, int) else _items(whole))


def _items(reading: Reading) -> int:
    return len({reading.sheet.ids[row] for row in reading.sheet.rows()})
