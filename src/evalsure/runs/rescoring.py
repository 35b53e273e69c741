"""What replies that are graded again inherit, so that grading them is no fresh start."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.judges import JUDGE
from evalsure.core.premises import ITEMS_CHANGED, Premise
from evalsure.core.record import digest
from evalsure.core.task import Task
from evalsure.core.trial import Trial
from evalsure.core.wording import counted
from evalsure.runs.changes import shortfall
from evalsure.runs.database import StoredEvaluation
from evalsure.runs.folder import Memo, Past, Place, past_runs
from evalsure.runs.history import History
from evalsure.runs.job import Job
from evalsure.runs.recorded import Recording

_NOWHERE = Path(os.devnull)
_Replies = dict[str, Counter[str]]  # by prompt, the hash of each reply that it got


class _Exported(Past):
    @cached_property
    def memo(self) -> Memo:
        """An export has none. What its run's memo had found is among its premises."""
        return Memo()


def past_of(evaluation: Evaluation, path: Path) -> Past:
    """`path` is a run's folder, or its export."""
    if isinstance(evaluation, StoredEvaluation) and path.is_dir():
        return Past(path, evaluation)
    played = sum(each.status != "pending" for each in evaluation.trials())
    return _Exported(path, StoredEvaluation(evaluation.setup, evaluation.trials, "", played, list))


@dataclass(frozen=True)
class AfterRun:
    """The scoring continues the run that gave the replies, and is no new attempt."""

    origin: Past
    recording: Recording
    systems: Collection[str]  # all that its source has

    def __call__(
        self, history: History, job: Job, task: Task, claims: str | None
    ) -> tuple[Setup, Memo]:
        old = self.origin.stored.setup
        if old.is_of_a_log:
            history, _ = _of_the_same_log(history, self.recording, job.setup, self.systems)
        own = [each for each in history.lineage if each.folder != self.origin.folder]
        continued = History([*own, self.origin], True, self.origin.stored, history.place)
        setup, memo = continued.applied(job, task, claims)
        if own:  # other samples of it, or other verdicts of a judge, are attempts of its own
            tried = replace(history, lineage=own).applied(job, task, claims)[0].earlier
            setup = setup.model_copy(update={"earlier": max(tried, old.earlier, key=len)})
        return _as_asked(setup, old), memo


def _as_asked(setup: Setup, old: Setup) -> Setup:
    """With how the run chose its items and asked its models."""
    whole = setup.fingerprint["task"]["items"] == old.fingerprint["task"].get("items")
    task = {key: each for key, each in setup.fingerprint["task"].items() if key != "available"}
    task |= {key: each for key, each in old.fingerprint["task"].items() if key == "available"}
    others = {k: v for k, v in old.fingerprint.items() if "backend" in v and k != JUDGE}
    sections = setup.fingerprint | others | {"task": task}
    kept: dict[str, object] = {"date": old.date, "prices": setup.prices or old.prices}
    if whole and not setup.fingerprint["settings"].get("limit"):
        sections["settings"] = old.fingerprint["settings"]
    if old.until_decided:
        kept |= {"until_decided": True, "stop": old.stop, "drawn_order": old.drawn_order}
    return setup.model_copy(update={**kept, "fingerprint": sections})


@dataclass(frozen=True)
class AfterLog:
    """A log is held to earlier scorings of the same questions. Another day's are other ones."""

    recording: Recording
    systems: Collection[str]  # all that its source has
    date: datetime | None

    def __call__(
        self, history: History, job: Job, task: Task, claims: str | None
    ) -> tuple[Setup, Memo]:
        history, dropped = _of_the_same_log(history, self.recording, job.setup, self.systems)
        setup, memo = history.applied(job, task, claims)
        premises = (*setup.premises, *([_dropped(dropped)] if dropped else ()))
        date = self.date or setup.date
        return setup.model_copy(update={"date": date, "premises": premises}), memo


def _of_the_same_log(
    history: History, recording: Recording, new: Setup, systems: Collection[str]
) -> tuple[History, int]:
    """The history without other logs, and how many failing repeats have left this one."""
    now, place = _replies(recording.trials()), history.place
    near = [*past_runs(place.folder, *place.nearby)]
    unrelated, dropped = list[Past](), 0
    for past in {_key(each): each for each in (*near, *history.lineage)}.values():
        if not past.stored.setup.is_of_a_log:
            continue
        before = _replies(past.stored.trials())
        shared = 2 * len(before.keys() & now.keys()) > min(len(before), len(now))
        # Two systems in one log were each asked their own questions.
        if shared and past.stored.setup.system not in {*systems} - {new.system}:
            dropped = max(dropped, _repeats_dropped(past, before, now))
        else:
            unrelated.append(past)
    lineage = [each for each in history.lineage if _key(each) not in map(_key, unrelated)]
    # `History` takes any run of the same task's name for the same test.
    apart = {each.folder for each in unrelated if each.stored.setup.task == new.task}
    nearby = [*dict.fromkeys(each.folder for each in near if each.folder not in apart)]
    return replace(history, lineage=lineage, place=Place(_NOWHERE, None, nearby=nearby)), dropped


def _key(past: Past) -> object:
    return past.folder, past.stored.setup.name


def _replies(trials: Iterable[Trial]) -> _Replies:
    found: _Replies = defaultdict(Counter)
    for trial in (each for each in trials if each.item.arm == "test"):
        found[trial.item.prompt_hash][_said(trial)] += 1
    return {**found}


def _said(trial: Trial) -> str:
    return digest(trial.output and trial.output.text)


def _repeats_dropped(past: Past, before: _Replies, now: _Replies) -> int:
    """Failures that are gone although their prompts are not, which hides them from `History`."""
    shared = before.keys() & now.keys()
    kept = sum((before[each] & now[each]).total() for each in shared)
    if 2 * kept <= sum(now[each].total() for each in shared):  # the replies are new ones
        return 0
    thinned = {each for each in shared if now[each].total() < before[each].total()}
    setup, trials = past.stored.setup, past.stored.trials() if thinned else ()
    lost = (t for t in trials if t.item.prompt_hash in thinned and t.status != "pending")
    failed = _replies(t for t in lost if shortfall(t.scores, setup.primary_for(t.item)) != 0)
    return sum((replies - now[prompt]).total() for prompt, replies in failed.items())


def _dropped(rows: int) -> Premise:
    cause = (
        f"After results were seen, {counted(rows, 'row')} that had not passed left the log, "
        "while others with the same prompt stayed."
    )
    return Premise(
        code=ITEMS_CHANGED,
        cause=cause,
        fix=f"Put them back or, if they were wrong, say so with --waive {ITEMS_CHANGED}.",
        blocks="support",
        waiver=ITEMS_CHANGED,
        if_waived=f"The claim is about the items as corrected. {cause}",
    )
