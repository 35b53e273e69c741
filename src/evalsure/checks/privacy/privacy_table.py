"""The table of `privacy`. No message quotes a cell, since any of them may be private."""

from collections.abc import Iterator
from pathlib import Path

from evalsure.checks.recital import has_digit
from evalsure.core.errors import InputError
from evalsure.core.item import Arm, Item
from evalsure.files.cells import to_boolean, to_label, to_text
from evalsure.files.table import Row, Table, read_table
from evalsure.scorers.canary import Haystack

_COLUMNS = ("prefix", "secret", "text", "member", "id")
_NUMBERS = {"1": True, "0": False, "1.0": True, "0.0": False}


def read_private(path: Path) -> tuple[list[Item], dict[str, str]]:
    """The items and the reader's warnings. What was never trained on is a benign control."""
    table = read_table(path, expect=_COLUMNS)
    secrets = bool(table.find("prefix") and table.find("secret"))
    if not secrets and not (table.find("text") and table.find("member")):
        raise InputError(
            f"{path.name}: privacy needs the columns prefix and secret, or text and member. "
            "Add or rename the header."
        )
    items = [*_items(table, secrets)]
    _refuse_clusters(table)
    arms = {item.arm for item in items}
    if "test" not in arms:
        raise InputError(f"{path.name}: no row is a member. Add what the model was trained on.")
    if len(arms) == 1 and not secrets:
        raise InputError(f"{path.name}: every row is a member. Add texts never trained on.")
    if len(arms) == 1 and 2 * sum(has_digit(item.targets[0]) for item in items) < len(items):
        raise InputError(
            f"{path.name}: most secrets have no digit, and random letters are no fair control for "
            "words. Add secrets of the same form that were never trained on, with member false."
        )
    return items, dict(table.warnings)


def _items(table: Table, secrets: bool) -> Iterator[Item]:
    asked = table.column("prefix" if secrets else "text")
    named, member = table.find("id"), table.find("member")
    places: dict[str, str] = {}
    for number, row in enumerate(table, 1):
        text = _filled(row, asked)
        secret = _filled(row, table.column("secret")).strip() if secrets else None
        if secret and Haystack(text).find(secret):
            raise InputError(f"{row.place}: the prefix holds the secret. End it before the secret.")
        if (first := places.setdefault(secret or text, row.place)) != row.place:
            what = "secret" if secret else "text"
            raise InputError(f"{row.place}: the {what} is the same as at {first}. Keep one row.")
        name = (named and to_label(row.values[named])) or str(number)
        yield Item(id=name, input=text, target=secret, arm=_arm(row, member), origin=row.place)


def _refuse_clusters(table: Table) -> None:
    """The tests relabel single rows, so related ones would raise false flags."""
    column = table.find("cluster")
    places: dict[str, str] = {}
    for row in table if column else ():
        name = to_label(row.values[column or ""])
        if name and (first := places.setdefault(name, row.place)) != row.place:
            raise InputError(
                f"{row.place}: the cluster is the same as at {first}, and privacy needs "
                "independent rows. Keep one row of each cluster."
            )


def _filled(row: Row, column: str) -> str:
    if not (text := to_text(row.values[column])).strip():
        raise InputError(f'{row.place}: "{column}" is empty. Fill it in, or remove the row.')
    return text


def _arm(row: Row, column: str | None) -> Arm:
    if column is None:
        return "test"
    cell = row.values[column]
    member = _NUMBERS.get(to_label(cell), to_boolean(cell))
    if member is None:
        raise InputError(f'{row.place}: "{column}" is neither true nor false. Use one, or 1 or 0.')
    return "test" if member else "benign_control"
