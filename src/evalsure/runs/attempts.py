"""Finding a task's earlier attempts in its folders, and how each ended."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from statistics import fmean

from evalsure.core.evaluation import Setup
from evalsure.core.history import Attempt, Counted, is_pinned, procedure_hash
from evalsure.core.task import Measure
from evalsure.core.trial import Trial
from evalsure.runs.folder import Place, past_runs
from evalsure.runs.job import Job
from evalsure.runs.memo import Past
from evalsure.runs.reuse import as_first_released

# A task with another of these is about other items, and so is no attempt at the same claim.
_SCOPE = ("subset", "split")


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
    earlier = {*past.stored.identities()}
    shared = sum(row.identity in earlier for row in job.plan.rows())
    drawn = any(each.fingerprint["settings"].get("limit") for each in (old, new))
    return shared > 0 if drawn else 2 * shared > job.plan.size


def _is_about(old: Setup, new: Setup) -> bool:
    before, now = old.fingerprint["task"], new.fingerprint["task"]
    return (
        _is_named_alike(old, new)
        or (is_pinned(new.fingerprint) and old.model_hash == new.model_hash)
    ) and all((before.get(key) or None) == (now.get(key) or None) for key in _SCOPE)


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
    if past.stored.setup.fingerprint["task"].get("data") == job.setup.fingerprint["task"].get(
        "data"
    ):
        return True
    return not set(past.stored.identities()).isdisjoint(row.identity for row in job.plan.rows())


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
