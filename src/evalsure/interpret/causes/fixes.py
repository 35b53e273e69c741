"""What a cause's change does to items that the search did not see."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from random import Random
from typing import NamedTuple

from evalsure import stats
from evalsure.analysis.scored import read
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.selection import Selection
from evalsure.core.trial import Trial
from evalsure.interpret.causes.asking import passed
from evalsure.interpret.causes.edits import Change
from evalsure.interpret.causes.records import Fix
from evalsure.interpret.causes.subject import Subject, reply_in

_TO_SEE_ONE_REPLY = 5  # items


class _Pair(NamedTuple):
    item: str
    before: bool | None
    after: bool | None
    replies: tuple[str, str] = ("", "")


def unseen_sample(
    evaluation: Evaluation,
    searched: Collection[str],
    usable: Callable[[Trial], bool],
    most: int,
    seed: int,
) -> list[tuple[Trial, int]]:
    """Items outside the searched ones' units, whether they passed or not, each with its unit."""
    table, rows, seen = read(evaluation, Selection()).table, dict[int, int](), set[int]()
    units = table.unit.tolist()
    for row, (item, trial) in enumerate(zip(table.item.tolist(), evaluation.trials(), strict=True)):
        if trial.item.id in searched:
            seen.add(units[row])
        elif trial.item.arm == "test" and usable(trial):
            rows.setdefault(item, row)
    pool = [row for row in rows.values() if units[row] not in seen]
    drawn = {*Random(seed).sample(pool, min(most, len(pool)))}
    return [(each, units[row]) for row, each in enumerate(evaluation.trials()) if row in drawn]


async def tried(
    change: Change, unseen: Sequence[Subject], units: Sequence[int], setup: Setup
) -> Fix:
    waiting = iter([(at, own) for at, each in enumerate(unseen) if (own := each.like(change))])
    pairs: dict[int, _Pair] = {}

    async def work() -> None:
        for at, own in waiting:
            pairs[at] = await _played(unseen[at], own, setup)

    workers = unseen[0].bench.run.roles[0].model.concurrency if unseen else 0
    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(workers):
                group.create_task(work())
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return _fix(dict(sorted(pairs.items())), units)


async def _played(subject: Subject, change: Change, setup: Setup) -> _Pair:
    bench, before = subject.bench, subject.trial
    if bench.run.roles[0].model.changes_unseen:  # it may have, since the run
        before = await bench.play(subject.trial, Change(), "unseen", None)
    after = await bench.play(subject.trial, change, "unseen", None)
    return _Pair(
        before.item.id,
        passed(before, setup),
        passed(after, setup),
        (reply_in(before), reply_in(after)),
    )


def _fix(pairs: Mapping[int, _Pair], units: Sequence[int]) -> Fix:
    """`pairs` are by their places in `units`, and lack the items that the change leaves alone."""
    scored = [each for each in pairs.values() if None not in each]
    said = [{each.replies[side] for each in scored} for side in (0, 1)]
    fix = Fix(
        items=len(units),
        units=len({*units}),
        applies=len(pairs),
        failing=sum(not each.before for each in scored),
        mended=tuple(each.item for each in scored if each.after and not each.before),
        broken=tuple(each.item for each in scored if each.before and not each.after),
        unscored=len(pairs) - len(scored),
        one_reply=len(scored) >= _TO_SEE_ONE_REPLY and len(said[1]) == 1 < len(said[0]),
    )
    if not scored:
        return fix

    def difference(unknown: bool) -> stats.Difference:
        """With a missing score taken as `unknown` after the change, and its opposite before."""
        whole = [pairs.get(at, _Pair("", False, False)) for at in range(len(units))]
        before = [not unknown if each.before is None else each.before for each in whole]
        after = [unknown if each.after is None else each.after for each in whole]
        return stats.difference(before, after, clusters=units)

    gain = (len(fix.mended) - len(fix.broken)) / (fix.items - fix.unscored)
    limits = {"low": difference(False).low, "high": difference(True).high}
    return fix.model_copy(update={"gain": gain, **limits})
