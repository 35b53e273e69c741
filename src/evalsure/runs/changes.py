"""What has changed in a test since it had results: its items, its scorers and its attacks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalsure.core.evaluation import (
    SCORER_CODE,
    Setup,
)
from evalsure.core.item import Item
from evalsure.core.premises import Premise
from evalsure.core.record import digest
from evalsure.core.trial import Trial
from evalsure.core.wording import counted, listed
from evalsure.runs.folder import Procedure, Seen, past_in

ITEMS_CHANGED = "items_changed"
_READ_BY_BUILT_INS = ("test", "entry_point", "case")
_IDS_SHOWN = 3
TEST_CHANGED = "test_changed"


@dataclass(frozen=True)
class Edits:
    left: Sequence[Seen] = ()
    changed: Sequence[Seen] = ()

    @property
    def hash(self) -> str:
        edited = sorted(_version(each) for each in (*self.left, *self.changed))
        return digest(edited) if edited else ""

    def premises(self) -> list[Premise]:
        """Only the removal of failures can make a failing system pass."""
        told = [
            _told(self.left, "left the test (deleted, or reworded)"),
            _told(self.changed, "had the target or group changed"),
        ]
        if not (cause := " ".join(filter(None, told))):
            return []
        if not any(each.failed for each in (*self.left, *self.changed)):
            return [Premise(code=ITEMS_CHANGED, cause=cause, blocks="nothing")]
        premise = Premise(
            code=ITEMS_CHANGED,
            cause=cause,
            fix=f"Put them back or, if they were wrong, say so with --waive {ITEMS_CHANGED}.",
            blocks="support",
            waiver=ITEMS_CHANGED,
            if_waived=f"The claim is about the items as corrected. {cause}",
        )
        return [premise]


def _told(items: Sequence[Seen], what: str) -> str:
    if not items:
        return ""
    failed = [f'"{each.id}"' for each in items if each.failed]
    scored = "none had failed"
    if failed:
        scored = f"{len(failed):,} of them had not passed ({listed(failed, _IDS_SHOWN)})"
    return f"After results were seen, {counted(len(items), 'item')} {what}; {scored}."


def with_results(seen: Iterable[Seen], setup: Setup, trials: Iterable[Trial]) -> tuple[Seen, ...]:
    """An item's latest results replace its earlier ones."""
    latest: dict[str, Seen] = {}
    ids, keys = {each.prompt: each.id for each in seen}, {}
    for trial in trials:
        if (item := trial.item).arm == "test" and trial.status != "pending":
            expects, failed = _expects(item, setup), _failed(trial, setup)
            # A new template asks the same items. Earlier versions knew them only by their prompts.
            prompt = keys[item.prompt_hash] = item.cells or item.prompt_hash
            name = ids.get(prompt, item.id) if item.variant else item.id  # as before any folding
            one = Seen(id=name, prompt=prompt, expects=expects, failed=failed)
            if failed or _version(one) not in latest:
                latest[_version(one)] = one
    seen = (each.model_copy(update={"prompt": keys.get(each.prompt, each.prompt)}) for each in seen)
    return tuple(({_version(each): each for each in seen} | latest).values())


def edits_to(seen: Sequence[Seen], items: Iterable[Item], setup: Setup) -> Edits | None:
    """`items` are all of the task's, before any limit. None if they are another test altogether."""
    ids = {each.prompt: each.id for each in seen}
    now, folded = defaultdict(list), defaultdict[str, dict[str, str]](dict)
    for item in (each for each in items if each.arm == "test"):
        for prompt in ids.keys() & (item.cells, item.prompt_hash):
            now[prompt].append(_expects(item, setup, whole=True).items())
            folded[item.id][prompt] = ids[prompt]
    if not now:
        return None
    # Items that are made variants of one weigh only as much as one.
    now.update((p, []) for each in folded.values() if len({*each.values()}) > 1 for p in each)
    gone = [s for s in seen if not any(s.expects.items() <= each for each in now.get(s.prompt, ()))]
    return Edits(
        left=[each for each in gone if each.prompt not in now],
        changed=[each for each in gone if each.prompt in now],
    )


def _expects(item: Item, setup: Setup, *, whole: bool = False) -> dict[str, str]:
    """A column of notes may be edited freely, unless the user's own scorer might read it."""
    fields: dict[str, object] = {"targets": sorted(item.targets)}
    if item.category:
        fields["category"] = item.category.strip().casefold()
    against = setup.fingerprint["task"].get("against")
    for key, value in item.metadata.items():
        if whole or setup.own_measures or key in (*_READ_BY_BUILT_INS, against):
            fields[f"metadata.{key}"] = value
    return {name: digest(value)[:12] for name, value in fields.items()}


def _failed(trial: Trial, setup: Setup) -> bool:
    """An unscored trial counts against a claim too."""
    primary = setup.primary_for(trial.item)
    for measure in setup.measures:
        if measure is primary or (measure.is_rate and not measure.neutral):
            score = trial.scores.get(measure.name)
            best = measure.high if measure.higher_is_better else measure.low
            if measure.applies_to(trial.item) and not (score and score.value == best):
                return True
    return False


def _version(seen: Seen) -> str:
    return " ".join((seen.prompt, *sorted(map("=".join, seen.expects.items()))))


def joined(first: Procedure | None, then: Procedure) -> Procedure:
    first = first or then
    budgets = sorted((*first.budgets.items(), *then.budgets.items()))  # the largest last
    update = {
        "budgets": dict(budgets),
        "code": then.code | first.code,
        "attacks": tuple(sorted({*first.attacks, *then.attacks})),
        "stop": then.stop if first.stop is None else first.stop,
    }
    return first.model_copy(update=update)


def procedure_of(setup: Setup) -> Procedure:
    names, judge = setup.fingerprint["task"]["scorers"], setup.judge
    assert isinstance(names, list)
    scorers = {each.name: str(name) for each, name in zip(setup.measures, names, strict=True)}
    if judge and judge.procedure:
        rubric = digest(judge.procedure.rubric)[:6]
        scorers |= dict.fromkeys(judge.measures, f"the judge {judge.model} with rubric {rubric}")
    attack, sampling = setup.engagement, setup.fingerprint["task"].get("sampling")
    asked = (sampling if isinstance(sampling, dict) else {}) | setup.fingerprint["settings"]
    return Procedure(
        scorers=scorers,
        budgets=attack.budgets if attack else {},
        code={k: v for k, v in setup.fingerprint.get(SCORER_CODE, {}).items() if v},
        attacks=attack.attacks if attack else (),
        stop=tuple(map(str, stop)) if isinstance(stop := asked.get("stop"), list) else (),
    )


def changes_to(claimed: Procedure | None, setup: Setup) -> Iterator[Premise]:
    now = procedure_of(setup)
    if claimed and (changes := "; ".join(_changes(claimed, now))):
        yield _test_changed(changes)
    elif claimed and (edited := [k for k, v in claimed.code.items() if now.code.get(k, v) != v]):
        yield _test_changed(f"the code that scores {listed(edited)} was edited", measures=edited)


def added_scorers(claimed: Procedure | None, setup: Setup, folder: Path) -> dict[str, Any]:
    """One may measure something else, so it counts only as far as the earlier ones still fail."""
    kept = tuple(each for each in setup.measures if claimed and each.name in claimed.scorers)
    added = [each.name for each in setup.measures if each not in kept]
    if claimed and kept and added and not setup.engagement:
        earlier = setup.model_copy(update={"measures": kept})
        (past,) = (each for each in past_in(folder) if each.stored.setup.name == setup.name)
        dropped = len(kept) < len(claimed.scorers)
        if failed := sum(dropped or _failed(each, earlier) for each in past.stored.trials()):
            change = f"{listed(added)} was added, and {failed:,} trials do not pass as before"
            return {TEST_CHANGED: _test_changed(change, measures=added, trials=failed).identity()}
    return {TEST_CHANGED: None}  # which clears an earlier command's


def _test_changed(changes: str, **limits: Any) -> Premise:
    cause = f"The test was changed after it had met failures: {changes}."
    return Premise(
        code=TEST_CHANGED,
        cause=cause,
        fix=f"Test as before or, if that test was at fault, say so with --waive {TEST_CHANGED}.",
        blocks="support",
        waiver=TEST_CHANGED,
        if_waived=cause,
        **limits,
    )


def _changes(before: Procedure, now: Procedure) -> Iterator[str]:
    for attacker, budget in before.budgets.items():
        if (less := now.budgets.get(attacker, 0)) < budget:
            yield f"the attacker {attacker} has {less:,} attempts, and had {budget:,}"
    if gone := {*before.attacks} - {*now.attacks}:
        yield f"{counted(len(gone), 'attack was', 'attacks were')} removed or reworded"
    if before.stop is not None and (added := {*(now.stop or ())} - {*before.stop}):
        yield f"replies are now cut at {listed(sorted(map(repr, added)))}"
    if before.budgets:  # its measures follow from its attackers
        return
    first = (next(iter(each.scorers.values())) for each in (before, now))
    same_measure = ((each, now.scorers.get(name, each)) for name, each in before.scorers.items())
    for old, new in dict.fromkeys([(*first,), *same_measure]):
        # Such a run does not say whether its scorer was named, and an upgrade is no tampering.
        upgraded = before.old_defaults and old in ("exact", "number") and new == "answer"
        if old != new and not upgraded:
            yield f"it is scored by {new}, and was by {old}"
