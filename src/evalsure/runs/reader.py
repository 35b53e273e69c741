"""Reading a run, also while it is being written."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Evaluation, Setup, with_contamination
from evalsure.core.item import Item
from evalsure.core.model import PREMISES
from evalsure.core.premises import Premise
from evalsure.core.trial import Trial
from evalsure.core.upgrade import upgraded_run
from evalsure.runs.database import explained, is_run, open_for_reading


@dataclass(frozen=True)
class StoredEvaluation(Evaluation):
    recipe: str
    played: int  # trials, under this plan or an earlier one
    identities: Callable[[], list[str]]  # of the items, in order


def read_run(folder: Path) -> list[StoredEvaluation]:
    rows = _query(
        folder,
        "SELECT id, setup, observed, recipe, finished, "
        "(SELECT count(*) FROM trials WHERE evaluation = id) FROM evaluations ORDER BY id",
    )
    try:
        stored = [
            StoredEvaluation(
                setup := _setup(record, observed),
                partial(_trials, folder, number, setup.size.samples if setup.size else 1),
                recipe,
                played,
                partial(_identities, folder, number),
                finished=bool(finished),
            )
            for number, record, observed, recipe, finished, played in rows
        ]
    except ValidationError:
        raise _unreadable(folder) from None
    return with_contamination(stored)


def _identities(folder: Path, evaluation: int) -> list[str]:
    query = "SELECT identity FROM items WHERE evaluation = ? ORDER BY position"
    return [identity for (identity,) in _query(folder, query, evaluation)]


def _query(folder: Path, query: str, *parameters: object) -> Iterator[Any]:
    if connection := open_for_reading(folder):
        with closing(connection), explained(folder):
            yield from connection.execute(query, parameters)


def recall(folder: Path, key: str) -> str | None:
    """One entry of a run's journal."""
    found = [value for (value,) in _query(folder, "SELECT value FROM journal WHERE key = ?", key)]
    return found[0] if found else None


def _setup(record: str, observed: str) -> Setup:
    setup, learnt = upgraded_run(Setup.model_validate_json(record)), json.loads(observed)
    premises = (*setup.premises, *map(Premise.model_validate, learnt.pop(PREMISES, {}).values()))
    fingerprint = {**setup.fingerprint, "observed": learnt}
    return setup.model_copy(update={"fingerprint": fingerprint, "premises": premises})


def _trials(folder: Path, evaluation: int, samples: int) -> Iterator[Trial]:
    rows = _query(
        folder,
        "SELECT position, items.item, repeat, trial FROM items LEFT JOIN trials "
        "ON trials.evaluation = items.evaluation AND trials.item = items.key "
        "WHERE items.evaluation = ? ORDER BY position",
        evaluation,
    )
    try:
        for (_, item), found in groupby(rows, key=lambda row: row[:2]):
            played = {repeat: trial for _, _, repeat, trial in found}
            for repeat in range(samples):
                yield _trial(item, repeat, played.get(repeat))
    except ValidationError:
        raise _unreadable(folder) from None


def _trial(item: str, repeat: int, played: str | None) -> Trial:
    if played is None:
        return Trial(item=Item.model_validate_json(item), repeat=repeat, status="pending")
    # Both are JSON objects, and the trial's is never empty.
    return Trial.model_validate_json(f'{{"item":{item},{played[1:]}')


def _unreadable(folder: Path) -> InputError:
    return InputError(
        f"{folder} holds a record that this evalsure cannot read. If a newer one wrote it, "
        "upgrade; otherwise restore the folder from a copy."
    )


def open_run(folder: Path) -> list[StoredEvaluation]:
    """With the contamination runs beside it, which is where they go when given no --out."""
    own, here = read_run(folder), folder.resolve()
    beside = (each for each in sorted(here.parent.glob("contamination*")) if each != here)
    checks = [check for each in beside if is_run(each) for check in read_run(each)]
    return with_contamination([*own, *checks])[: len(own)]
