"""Reading a run, also while it is being written."""

import json
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from pydantic import ValidationError

from evalsure.core.errors import InputError
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.item import Item
from evalsure.core.trial import Trial
from evalsure.store.database import explained, look_up, open_for_reading


@dataclass(frozen=True)
class StoredEvaluation(Evaluation):
    recipe: str
    finished: bool


def read_run(folder: Path) -> list[StoredEvaluation]:
    connection = open_for_reading(folder)
    if connection is None:
        return []
    with closing(connection), explained(folder):
        rows = connection.execute(
            "SELECT id, samples, setup, observed, recipe, finished FROM evaluations ORDER BY id"
        ).fetchall()
    try:
        return [
            StoredEvaluation(
                _setup(setup, observed),
                partial(_trials, folder, number, samples),
                recipe,
                bool(finished),
            )
            for number, samples, setup, observed, recipe, finished in rows
        ]
    except ValidationError:
        raise _unreadable(folder) from None


def recall(folder: Path, key: str) -> str | None:
    """One entry of a run's journal."""
    connection = open_for_reading(folder)
    if connection is None:
        return None
    with closing(connection):
        return look_up(connection, folder, key)


def _setup(record: str, observed: str) -> Setup:
    setup = Setup.model_validate_json(record)
    fingerprint = {**setup.fingerprint, "observed": json.loads(observed)}
    return setup.model_copy(update={"fingerprint": fingerprint})


def _trials(folder: Path, evaluation: int, samples: int) -> Iterator[Trial]:
    connection = open_for_reading(folder)
    assert connection is not None
    with closing(connection), explained(folder):
        rows = connection.execute(
            "SELECT position, items.item, repeat, trial FROM items LEFT JOIN trials "
            "ON trials.evaluation = items.evaluation AND trials.item = items.key "
            "WHERE items.evaluation = ? ORDER BY position",
            (evaluation,),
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
