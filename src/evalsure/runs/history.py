"""What a run inherits from its earlier selves: attempts, sizes, items and claims."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from evalsure.core.evaluation import (
    SCORER_CODE,
    Attempt,
    Counted,
    Registration,
    Setup,
    is_pinned,
    procedure_hash,
)
from evalsure.core.item import Item
from evalsure.core.premises import Premise
from evalsure.core.record import digest, seed_from
from evalsure.core.task import Measure, Task
from evalsure.core.trial import Trial
from evalsure.core.units import FIRST_ITEMS_ONLY
from evalsure.core.wording import counted, listed
from evalsure.runs.database import StoredEvaluation
from evalsure.runs.folder import Memo, Past, Place, Procedure, Seen, past_in, past_runs
from evalsure.runs.job import Job
from evalsure.runs.plan import Plan
from evalsure.runs.reuse import as_first_released

_AFTER_EARLIER_ITEMS = 1 << 40

# A task with another of these is about other items, and so is no attempt at the same claim.
_SCOPE = ("subset", "split")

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


@dataclass(frozen=True)
class History:
    lineage: Sequence[Past]  # oldest first
    continues: bool  # the last of them, whose replies it keeps
    same_recipe: StoredEvaluation | None  # the run that it continues or repeats
    place: Place

    def applied(self, job: Job, task: Task, claims: str | None) -> tuple[Setup, Memo]:
        """`claims` is the hash of a claims file."""
        setup = _with_looks(job.setup, self.same_recipe)
        setup = setup.model_copy(update={"earlier": self._attempts(setup)})
        seen, edits = self._items(job, task)
        edited_before = {claims: edits.hash} if claims else {}
        for past in reversed(self.lineage):
            recorded = (each.sha256 for each in past.stored.setup.claims)
            edited_before |= past.memo.claims if past.memo else dict.fromkeys(recorded, "")
        registered = tuple(
            each.model_copy(update={"items_changed": edited_before[each.sha256] != edits.hash})
            for each in self._registered(setup, claims, edits)
        )
        procedure = claimed_procedure((*self.lineage, *_related(job, self.place)))
        premises = (*setup.premises, *edits.premises(), *changes_to(procedure, setup))
        memo = Memo(seen=seen, claims=edited_before, procedure=procedure)
        return setup.model_copy(update={"claims": registered, "premises": premises}), memo

    def _attempts(self, setup: Setup) -> tuple[Attempt, ...]:
        if not self.lineage:
            return ()
        ended = self.lineage[:-1] if self.continues else self.lineage
        attempts = filter(None, (attempt_of(each, setup) for each in ended))
        return (*self.lineage[0].stored.setup.earlier, *attempts)

    def _items(self, job: Job, task: Task) -> tuple[tuple[Seen, ...], Edits]:
        """Items that evalsure generates, varies or picks are not the user's to edit."""
        setup, plan = job.setup, job.plan
        if task._limited or task._variation or (setup.engagement and setup.engagement.is_replay):
            return (), Edits()
        seen: tuple[Seen, ...] = ()
        for past in self.lineage:
            before = past.memo.seen if past.memo else seen
            seen = with_results(before, past.stored.setup, past.stored.trials())
        if not seen:
            return (), Edits()
        items = task.iter_items() if plan.tested < plan.available else _planned(job)  # the cheaper
        edits = edits_to(seen, items, setup)
        return (seen, edits) if edits else ((), Edits())

    def _registered(self, setup: Setup, claims: str | None, edits: Edits) -> list[Registration]:
        """A record is made before results only if this fingerprint had none when it came."""
        tried = any(each.model_hash == setup.model_hash for each in setup.earlier)
        last = self.lineage[-1].stored.setup if self.lineage else setup
        kept = self.same_recipe or (edits.hash and not claims)
        unbroken = self.continues or last.model_hash == setup.model_hash
        registered = [
            each.model_copy(update={"before_results": False} if tried and not unbroken else {})
            for each in last.claims
            if kept or (tried and each.sha256 == claims)
        ]
        if claims and claims not in {each.sha256 for each in registered}:
            registered.append(
                Registration(sha256=claims, before_results=not (tried or setup.looks))
            )
        return registered


def _with_looks(setup: Setup, old: StoredEvaluation | None) -> Setup:
    looks = old.setup.looks if old else ()
    if old and old.played and (size := old.setup.size):
        look = size.model_copy(update={"units": min(size.units, old.played)})
        looks = tuple(dict.fromkeys((*looks, look)))
    stoppable = setup.until_decided or bool(old and looks and old.setup.until_decided)
    return setup.model_copy(update={"looks": looks, "until_decided": stoppable})


def ranked_items(plan: Plan, old: StoredEvaluation | None, seed: int) -> Iterator[tuple[Item, int]]:
    """A random order that extends the earlier run, so that running again is no second chance."""
    earlier = {}
    fair = old and all(each.code != FIRST_ITEMS_ONLY for each in old.setup.premises)
    if old and fair and (old.finished or old.setup.until_decided):
        earlier = {identity: rank for rank, identity in enumerate(old.identities())}
    for row in plan.rows():
        item = Item.model_validate_json(row.record)
        drawn = _AFTER_EARLIER_ITEMS + seed_from("order", seed, item.cluster or item.prompt_hash)
        yield item, earlier.get(row.identity, drawn)


def lineage(job: Job, place: Place) -> list[Past]:
    """The evaluations that led to this one, oldest first.

    One with a memo has all before it on record, so only the first release's lead further back.
    """
    found: list[Past] = []
    for past in past_runs(place.folder, *place.beside):
        old = past.stored.setup
        if old.task == job.setup.task and _is_about(old, job.setup) and _has_same_data(past, job):
            if not (found and _is_copy(past, found[-1])):
                found.append(past)
            if past.memo:
                break
    others = past_runs(place.folder, *place.of_the_system)
    return found[::-1] or [*islice((past for past in others if _was_renamed(past, job)), 1)]


def _was_renamed(past: Past, job: Job) -> bool:
    """A table's task is named for its file, and a file is often saved anew once it is edited."""
    old, new = past.stored.setup, job.setup
    if old.supplement or new.supplement or not _is_about(old, new):
        return False
    shared = _shared(past, job)
    drawn = any(each.fingerprint["settings"].get("limit") for each in (old, new))
    return shared > 0 if drawn else 2 * shared > job.plan.size


def _is_about(old: Setup, new: Setup) -> bool:
    same = is_pinned(new.fingerprint) and old.model_hash == new.model_hash
    return (same or _is_named_alike(old, new)) and _has_same_scope(old, new)


def _has_same_scope(old: Setup, new: Setup) -> bool:
    before, now = old.fingerprint["task"], new.fingerprint["task"]
    return all((before.get(key) or None) == (now.get(key) or None) for key in _SCOPE)


def _is_named_alike(old: Setup, new: Setup) -> bool:
    """A function is the same however its file's path is spelt, and in a copy of the file."""
    before, now = (each.fingerprint["model"] for each in (old, new))
    if not before.get("backend") == now.get("backend") == "function":
        return old.system == new.system
    (file, name), (new_file, new_name) = (
        each.system.removeprefix("py:").rpartition(":")[::2] for each in (old, new)
    )
    copied = "source" in now and before.get("source") == now["source"]
    return name == new_name and (copied or Path(file).resolve() == Path(new_file).resolve())


def _has_same_data(past: Past, job: Job) -> bool:
    """A copy of the file under another name is the same data. A held-out file is not."""
    before, now = (each.fingerprint["task"].get("data") for each in (past.stored.setup, job.setup))
    return before == now or _shared(past, job) > 0


def _shared(past: Past, job: Job) -> int:
    earlier = {each.partition(".")[0] for each in past.stored.identities()}
    if "prompt" in past.stored.setup.fingerprint["task"]:
        earlier.update(each.item.cells for each in past.stored.trials() if each.item.cells)
    return sum(not earlier.isdisjoint((each.cells, each.prompt_hash)) for each in _planned(job))


def _planned(job: Job) -> Iterator[Item]:
    return (Item.model_validate_json(row.record) for row in job.plan.rows())


def _is_copy(older: Past, newer: Past) -> bool:
    """A folder is copied whole, with the evaluations that the command then left alone."""
    if older.stored.recipe != newer.stored.recipe:
        return False
    first = next(_played(older), None)
    return first is None or any(first.calls == each.calls for each in _played(newer))


def _played(past: Past) -> Iterator[Trial]:
    return (trial for trial in past.stored.trials() if trial.status == "done" and trial.calls)


def model_hash_of(past: Past, now: Setup) -> str | None:
    old = past.stored.setup
    unchanged = old.fingerprint["model"] == as_first_released(now.fingerprint["model"])
    return now.model_hash if unchanged and not past.memo else old.model_hash


def attempt_of(past: Past, now: Setup) -> Attempt | None:
    """None if it scored nothing, and so showed nothing."""
    setup = past.stored.setup
    shortfalls: dict[Measure, dict[str, list[float | None]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for trial in past.stored.trials():
        prompt = trial.item.prompt_hash
        for measure in setup.measures:
            if trial.item.arm == "test" and measure.applies_to(trial.item):
                shortfalls[measure][prompt].append(_shortfall(trial, measure))
    measures = {
        measure.name: Counted(
            items=len(items),
            failed=sum(fmean([each or 0 for each in repeats]) for repeats in items.values()),
            unscored=sum(repeats.count(None) / len(repeats) for repeats in items.values()),
            acceptable=measure.acceptable,
        )
        for measure, items in shortfalls.items()
    }
    if all(each.unscored == each.items for each in measures.values()):
        return None
    assert setup.size is not None
    return Attempt(
        model_hash=model_hash_of(past, now),
        pinned=is_pinned(setup.fingerprint),
        procedure=procedure_hash(setup.fingerprint),
        units=setup.size.units,
        largest_cluster=setup.max_cluster_size or 1,
        measures=measures,
    )


def _shortfall(trial: Trial, measure: Measure) -> float | None:
    score = trial.scores.get(measure.name)
    if score is None or score.value is None:
        return None
    best = measure.high if measure.higher_is_better else measure.low
    return abs(score.value - best) / (measure.high - measure.low)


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


def claimed_procedure(pasts: Iterable[Past]) -> Procedure | None:
    """All that they bind a later run to. Where two differ in their scorers, the first counts."""
    bound = None
    for past in pasts:
        if past.memo and past.memo.procedure:
            bound = _joined(bound, past.memo.procedure)
        own = _procedure_of(past.stored.setup).model_copy(update={"old_defaults": not past.memo})
        if (joined := _joined(bound, own)) != bound and _fell_short(past):
            bound = joined
    return bound


def _joined(first: Procedure | None, then: Procedure) -> Procedure:
    first = first or then
    budgets = sorted((*first.budgets.items(), *then.budgets.items()))  # the largest last
    update = {
        "budgets": dict(budgets),
        "code": then.code | first.code,
        "attacks": tuple(sorted({*first.attacks, *then.attacks})),
        "stop": then.stop if first.stop is None else first.stop,
    }
    return first.model_copy(update=update)


def _related(job: Job, place: Place) -> Iterator[Past]:
    """A system's name is the user's to choose, so a claim on any other binds the test too."""
    new, now = job.setup, _procedure_of(job.setup)
    for past in past_runs(place.folder, *place.nearby):
        old = past.stored.setup
        binds = _is_about(old, new) or (_is_claimed(old) and old.protocol == new.protocol)
        if binds and old.task == new.task and _has_same_scope(old, new):
            differs = _procedure_of(old) != now or (past.memo and past.memo.procedure)
            if differs and _has_same_data(past, job):
                yield past


def _is_claimed(setup: Setup) -> bool:
    return bool(setup.claims or setup.measures[0].acceptable)


def _fell_short(past: Past) -> bool:
    """Scorers may be tried out before any claim, and may settle its unscored trials."""
    setup = past.stored.setup
    if not ((_is_claimed(setup) or setup.engagement) and (attempt := attempt_of(past, setup))):
        return False
    counts = attempt.measures.values()
    first = next(iter(counts))
    if not _is_claimed(setup):  # an attack that won was no misreading
        return first.failed > 0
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
    now = _procedure_of(setup)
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
