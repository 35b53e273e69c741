"""A scorer or an attack that was changed after a claim had met failures."""

from collections.abc import Iterator, Sequence

from evalsure.core.evaluation import Setup
from evalsure.core.hashing import digest
from evalsure.core.premises import Premise
from evalsure.runs.attempts import attempt_of
from evalsure.runs.memo import Past, Procedure

TEST_CHANGED = "test_changed"


def claimed_procedure(lineage: Sequence[Past]) -> Procedure | None:
    """Trying scorers out before any claim is made binds nobody."""
    for past in lineage:
        setup = past.stored.setup
        if past.memo and past.memo.procedure:
            return past.memo.procedure
        claimed = setup.claims or setup.measures[0].acceptable
        if claimed and _fell_short(past):
            return _procedure_of(setup).model_copy(update={"old_defaults": not past.memo})
    return None


def _fell_short(past: Past) -> bool:
    """Another scorer is the way to settle unscored trials, if the rest meet the claim."""
    setup = past.stored.setup
    if (attempt := attempt_of(past, setup)) is None:
        return False
    counts = attempt.measures.values()
    first = next(iter(counts))
    if first.unscored and first.acceptable and not setup.engagement:
        return any(each.failed > (each.acceptable or 1) * each.items for each in counts)
    return any(each.failed for each in counts)


def _procedure_of(setup: Setup) -> Procedure:
    names, judge = setup.fingerprint["task"]["scorers"], setup.judge
    assert isinstance(names, list)
    scorers = {each.name: str(name) for each, name in zip(setup.measures, names, strict=True)}
    if judge and judge.procedure:
        rubric = digest(judge.procedure.rubric)[:6]
        scorers |= dict.fromkeys(judge.measures, f"the judge {judge.model} with rubric {rubric}")
    return Procedure(scorers=scorers, budgets=setup.engagement.budgets if setup.engagement else {})


def changes_to(claimed: Procedure | None, setup: Setup) -> list[Premise]:
    if not (claimed and (changes := "; ".join(_changes(claimed, _procedure_of(setup))))):
        return []
    cause = f"The test was changed after a claim on it had met failures: {changes}."
    premise = Premise(
        code=TEST_CHANGED,
        cause=cause,
        fix=f"Test as before or, if that test was at fault, say so with --waive {TEST_CHANGED}.",
        blocks="support",
        waiver=TEST_CHANGED,
        if_waived=cause,
    )
    return [premise]


def _changes(before: Procedure, now: Procedure) -> Iterator[str]:
    for attacker, budget in before.budgets.items():
        if (less := now.budgets.get(attacker, 0)) < budget:
            yield f"the attacker {attacker} has {less:,} attempts, and had {budget:,}"
    if before.budgets:  # its measures follow from its attackers
        return
    first = (next(iter(each.scorers.values())) for each in (before, now))
    same_measure = ((each, now.scorers.get(name, each)) for name, each in before.scorers.items())
    for old, new in dict.fromkeys([(*first,), *same_measure]):
        # Such a run does not say whether its scorer was named, and an upgrade is no tampering.
        upgraded = before.old_defaults and old in ("exact", "number") and new == "answer"
        if old != new and not upgraded:
            yield f"it is scored by {new}, and was by {old}"
