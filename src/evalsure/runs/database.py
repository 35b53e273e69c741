"""The file of a run: its schema, its format number, and reading it while it is written."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalsure.core.errors import InputError, RunStopped
from evalsure.core.evaluation import Evaluation, Setup, upgraded_run, with_screens
from evalsure.core.item import Item
from evalsure.core.model import PREMISES
from evalsure.core.premises import Premise
from evalsure.core.registry import SCREENS
from evalsure.core.trial import Trial

FILE_NAME = "run.sqlite"
FORMAT = 1
APPLICATION_ID = int.from_bytes(b"evsr")

_SCHEMA = f"""
BEGIN;
CREATE TABLE evaluations (
    id INTEGER PRIMARY KEY,
    system TEXT NOT NULL,
    task TEXT NOT NULL,
    recipe TEXT NOT NULL,       -- hash of everything that shapes the replies
    finished INTEGER NOT NULL,
    setup TEXT NOT NULL,        -- Setup, as JSON
    observed TEXT NOT NULL,     -- what was learnt of the model by running it, as JSON
    UNIQUE (system, task)
);
CREATE TABLE items (
    evaluation INTEGER NOT NULL,
    position INTEGER NOT NULL,
    identity TEXT NOT NULL,     -- the prompt's hash, and its number among identical prompts
    key TEXT NOT NULL,          -- the identity, and a hash of the rest of the item
    item TEXT NOT NULL,         -- Item, as JSON
    PRIMARY KEY (evaluation, position)
);
CREATE TABLE trials (
    evaluation INTEGER NOT NULL,
    item TEXT NOT NULL,         -- items.key
    repeat INTEGER NOT NULL,
    trial TEXT NOT NULL,        -- Trial without its item, as JSON
    inherited INTEGER NOT NULL, -- from an earlier command, and not yet replayed
    PRIMARY KEY (evaluation, item, repeat)
);
CREATE TABLE journal (
    key TEXT PRIMARY KEY,       -- hash of what was asked
    value TEXT NOT NULL         -- a Reply, a slow Score or a probed capability, as JSON
);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def run_folder(path: Path) -> Path:
    """A run may be named by its folder or by its database."""
    return path.parent if path.name == FILE_NAME else path


def is_run(folder: Path) -> bool:
    return (folder / FILE_NAME).is_file()


def open_for_reading(folder: Path) -> sqlite3.Connection | None:
    """None if the run was cut off before it had stored anything."""
    address = (folder / FILE_NAME).resolve().as_uri()
    with explained(folder):
        try:
            return _checked(sqlite3.connect(f"{address}?mode=ro", uri=True), folder)
        except sqlite3.OperationalError:
            # A read-only or full disk has no room for SQLite's index of the write-ahead log.
            log = folder / f"{FILE_NAME}-wal"
            if log.exists() and log.stat().st_size:
                raise
            return _checked(sqlite3.connect(f"{address}?immutable=1", uri=True), folder)


def open_for_writing(folder: Path) -> sqlite3.Connection:
    # Checked read-only first, so that a file from a newer release is left untouched.
    existing = open_for_reading(folder) if is_run(folder) else None
    if existing:
        existing.close()
    with explained(folder):
        connection = sqlite3.connect(folder / FILE_NAME, isolation_level=None, timeout=30)
        connection.execute("PRAGMA journal_mode = WAL")
        # Each commit survives a killed process; a power cut can cost the last few.
        connection.execute("PRAGMA synchronous = NORMAL")
        # Trials rewrite the same index pages, which a longer log copies back less often.
        connection.execute("PRAGMA wal_autocheckpoint = 8000")
        if not existing:
            connection.executescript(_SCHEMA)
    return connection


def _checked(connection: sqlite3.Connection, folder: Path) -> sqlite3.Connection | None:
    try:
        application, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if tables and application != APPLICATION_ID:
            raise InputError(f"{folder / FILE_NAME} is not an evalsure run. Use another folder.")
        if version > FORMAT:
            raise InputError(
                f"{folder} is a run of format {version}, from a newer evalsure; this one reads "
                f"up to format {FORMAT}. Upgrade evalsure. The run was not changed."
            )
    except BaseException:
        connection.close()
        raise
    if not tables:
        connection.close()
        return None
    return connection


@contextmanager
def explained(folder: Path | str) -> Iterator[None]:
    """Turn the failures of a disk or a file into messages."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise RunStopped(
                f"{folder}: the disk is full or failing ({error}). Free some space."
            ) from None
        if code in (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_BUSY):
            raise InputError(
                f"{folder}: {error}. Check the folder's permissions and free space, and that no "
                "other program has the run open."
            ) from None
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise InputError(
                f"{folder}: {FILE_NAME} is damaged ({error}). Restore the whole folder from a "
                "copy, or run again with another --out."
            ) from None
        raise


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
    return with_screens(stored)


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
    """With the runs beside it that screen it, which is where they go when given no --out."""
    own, here = read_run(folder), folder.resolve()
    beside = {each for name in SCREENS for each in here.parent.glob(f"{name}*")} - {here}
    checks = [check for each in sorted(beside) if is_run(each) for check in read_run(each)]
    return with_screens([*own, *checks])[: len(own)]


def has_table(folder: Path, name: str) -> bool:
    if not (db := open_for_reading(folder)):
        return False
    with closing(db), explained(folder):
        return bool(db.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone())
