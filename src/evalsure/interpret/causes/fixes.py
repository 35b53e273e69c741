"""What a cause's change does to items that the search did not see."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from evalsure import stats
from evalsure.core.evaluation import Setup
from evalsure.interpret.causes.asking import passed
from evalsure.interpret.causes.edits import Change
from evalsure.interpret.causes.records import Fix
from evalsure.interpret.causes.subject import Subject


class _Pair(NamedTuple):
    item: str
    before: bool | None
    after: bool | None


async def tried(change: Change, unseen: Sequence[Subject], setup: Setup, alike: list[str]) -> Fix:
    """`unseen` has one item from each of some units, drawn whatever their outcomes."""
    waiting = iter([(each, own) for each in unseen if (own := each.like(change))])
    pairs: list[_Pair] = []

    async def work() -> None:
        for subject, own in waiting:
            pairs.append(await _played(subject, own, setup))

    workers = unseen[0].bench.run.roles[0].model.concurrency if unseen else 0
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(work())
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
    order = {each.trial.item.id: at for at, each in enumerate(unseen)}
    return _fix(sorted(pairs, key=lambda each: order[each.item]), len(unseen), alike)


async def _played(subject: Subject, change: Change, setup: Setup) -> _Pair:
    bench, before = subject.bench, subject.trial
    if bench.run.roles[0].model.changes_unseen:  # it may have, since the run
        before = await bench.play(before.item, Change(), "unseen", None)
    after = await bench.play(before.item, change, "unseen", None)
    return _Pair(before.item.id, passed(before, setup), passed(after, setup))


def _fix(pairs: Sequence[_Pair], units: int, alike: list[str]) -> Fix:
    scored = [each for each in pairs if None not in each]
    fix = Fix(
        alike=(*alike,),
        units=units,
        applies=len(pairs),
        failing=sum(not each.before for each in scored),
        mended=tuple(each.item for each in scored if each.after and not each.before),
        broken=tuple(each.item for each in scored if each.before and not each.after),
        unscored=len(pairs) - len(scored),
    )
    if not scored:
        return fix

    def difference(unknown: bool) -> stats.Difference:
        """With a missing score taken as `unknown` after the change, and its opposite before."""
        same = [False] * (units - len(pairs))
        before = [not unknown if each.before is None else each.before for each in pairs]
        after = [unknown if each.after is None else each.after for each in pairs]
        return stats.difference([*before, *same], [*after, *same])

    gain = (len(fix.mended) - len(fix.broken)) / (units - fix.unscored)
    limits = {"low": difference(False).low, "high": difference(True).high}
    return fix.model_copy(update={"gain": gain, **limits})
