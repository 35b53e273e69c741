"""Explanations kept with a run. Each stands only while the results that it explains do."""

import hashlib
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from pydantic import ValidationError

from evalsure.core.secrets import json_without_secrets
from evalsure.interpret.result import Explanation
from evalsure.runs.database import explained, has_table, open_for_reading
from evalsure.runs.writer import RunWriter

# Made on first use, so that most runs never hold it.
_TABLE = """
CREATE TABLE IF NOT EXISTS explanations (
    system TEXT NOT NULL,
    task TEXT NOT NULL,
    item TEXT NOT NULL,         -- its id
    results TEXT NOT NULL,      -- hash of the evaluation's recipe, items and trials
    explanation TEXT NOT NULL,  -- Explanation, as JSON
    PRIMARY KEY (system, task, item)
)
"""


def save_explanations(writer: RunWriter, explanations: Iterable[Explanation]) -> None:
    """Each replaces any earlier one of its item."""
    with writer.database() as db:
        db.execute(_TABLE)
        results = _results(db)
        for each in explanations:
            key = (each.system, each.task or "")
            db.execute(
                "INSERT OR REPLACE INTO explanations VALUES (?, ?, ?, ?, ?)",
                (*key, each.item, results[key], json_without_secrets(each.model_dump_json())),
            )


def read_explanations(folder: Path) -> list[Explanation]:
    """Those of the run's present results, in the order they were made."""
    if not has_table(folder, "explanations") or not (db := open_for_reading(folder)):
        return []
    with closing(db), explained(folder):
        results = _results(db)
        query = "SELECT system, task, results, explanation FROM explanations ORDER BY rowid"
        records = [row[3] for row in db.execute(query) if results.get(row[:2]) == row[2]]
    try:
        return [Explanation.model_validate_json(record) for record in records]
    except ValidationError:  # a newer release's: the results themselves can still be reported
        return []


def _results(db: sqlite3.Connection) -> dict[tuple[str, str], str]:
    hashes = {}
    evaluations = db.execute("SELECT id, system, task, recipe FROM evaluations").fetchall()
    for number, system, task, recipe in evaluations:
        running = hashlib.sha256(recipe.encode())
        for item, trial in db.execute(
            "SELECT items.item, trial FROM items JOIN trials ON trials.evaluation = "
            "items.evaluation AND trials.item = items.key WHERE items.evaluation = ? "
            "ORDER BY position, repeat",
            (number,),
        ):
            running.update(f"{item}{trial}".encode())
        hashes[system, task] = running.hexdigest()[:32]
    return hashes
