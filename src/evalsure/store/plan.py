"""The items of a run, staged on disk so that memory stays flat and bad input creates no run."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator

from evalsure.core.errors import InputError
from evalsure.core.hashing import digest, seed_from
from evalsure.core.item import Item
from evalsure.store.database import explained

_PLACE = "the temporary folder"


class Plan:
    """The first `limit` items: as given, or with whole clusters in an order drawn from a seed."""

    def __init__(self, items: Iterable[Item], limit: int | None, shuffle_seed: int | None) -> None:
        self._limit = limit or -1
        self._db = sqlite3.connect("")  # an unnamed file, deleted on closing
        self._db.execute(
            "CREATE TABLE staged (rank, id, variant, place, prompt, rest, item, "
            "UNIQUE (id, variant))"
        )
        self.available = 0  # counts no further than one past the limit, unless shuffled
        with explained(_PLACE):
            for item in items:
                self.available += 1
                if shuffle_seed is None and limit and self.available > limit:
                    break
                self._stage(item, shuffle_seed)
        self.size = min(self.available, limit or self.available)

    def _stage(self, item: Item, shuffle_seed: int | None) -> None:
        prompt = item.prompt_hash
        rank = 0 if shuffle_seed is None else seed_from(shuffle_seed, item.cluster or prompt)
        rest = digest(item.targets, item.metadata, item.arm)
        record = item.model_dump_json(exclude_defaults=True)
        name = (item.id, item.variant or "")
        try:
            self._db.execute(
                "INSERT INTO staged VALUES (?, ?, ?, ?, ?, ?, ?)",
                (rank, *name, item.place, prompt, rest, record),
            )
        except sqlite3.IntegrityError:
            query = "SELECT place FROM staged WHERE id = ? AND variant = ?"
            (first,) = self._db.execute(query, name).fetchone()
            raise InputError(
                f'{item.place}: the id "{item.id}" is already used by {first}. Give each item its '
                "own id; use --samples to repeat items, and a cluster to relate them."
            ) from None

    def rows(self) -> Iterator[tuple[str, str, str, str]]:
        """Each item's id, identity, key and record, in order.

        The identity names an item by what it asks, so adding or reordering rows costs no calls.
        """
        with explained(_PLACE):
            for name, prompt, copy, rest, record in self._db.execute(
                "SELECT id, prompt, copy, rest, item FROM staged JOIN ("
                "  SELECT rowid AS row, row_number() OVER (PARTITION BY prompt ORDER BY rowid)"
                "  AS copy FROM staged"
                ") ON staged.rowid = row ORDER BY rank, row LIMIT ?",
                (self._limit,),
            ):
                yield name, f"{prompt}.{copy}", f"{prompt}.{copy}.{rest[:16]}", record

    def items_hash(self) -> str:
        """Covers what the items ask and expect, and their order."""
        running = hashlib.sha256()
        for _, _, key, _ in self.rows():
            running.update(key.encode())
        return running.hexdigest()[:32]

    def close(self) -> None:
        self._db.close()
