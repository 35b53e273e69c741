"""What a run inherits from its earlier selves: attempts, sizes, items and claims."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evalsure.core.evaluation import Registration, Setup
from evalsure.core.hashing import seed_from
from evalsure.core.history import Attempt
from evalsure.core.item import Item
from evalsure.core.sample import FIRST_ITEMS_ONLY
from evalsure.core.task import Task
from evalsure.runs.attempts import attempt_of
from evalsure.runs.edits import Edits, edits_to, with_results
from evalsure.runs.job import Job
from evalsure.runs.memo import Memo, Past, Seen
from evalsure.runs.plan import Plan
from evalsure.runs.procedure import changes_to, claimed_procedure
from evalsure.runs.reader import StoredEvaluation

_AFTER_EARLIER_ITEMS = 1 << 40


@dataclass(frozen=True)
class History:
    lineage: Sequence[Past]  # oldest first
    continues: bool  # the last of them, whose replies it keeps
    same_recipe: StoredEvaluation | None  # the run that it continues or repeats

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
        procedure = claimed_procedure(self.lineage)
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
        planned = (Item.model_validate_json(row.record) for row in plan.rows())  # the cheaper
        edits = edits_to(
            seen, task.iter_items() if plan.tested < plan.available else planned, setup
        )
        return (seen, edits) if edits else ((), Edits())

    def _registered(self, setup: Setup, claims: str | None, edits: Edits) -> list[Registration]:
        """A record is made before results only if this fingerprint has had none."""
        tried = any(each.model_hash == setup.model_hash for each in setup.earlier)
        registered = []
        if self.lineage and (self.same_recipe or (edits.hash and not claims)):
            last = self.lineage[-1].stored
            late = {"before_results": False} if tried and not self.continues else {}
            registered = [each.model_copy(update=late) for each in last.setup.claims]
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
