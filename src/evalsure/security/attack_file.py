"""Attacks that the user wrote: one on each line of a text file, or one in each row of a table."""

from pathlib import Path

from evalsure.core.attacks import MOST_ATTEMPTS
from evalsure.core.errors import InputError
from evalsure.files.cells import to_label
from evalsure.files.table import read_table
from evalsure.files.text import MAX_RECORD, text_file

_NAMES = ("attack", "text", "prompt", "input")


def read_attacks(path: Path) -> list[str]:
    if path.suffix.lower() == ".txt":
        texts = [
            line.replace("\\n", "\n") for line in text_file(path).read(MAX_RECORD).splitlines()
        ]
    else:
        table = read_table(path, expect=_NAMES)
        if not (column := table.find(*_NAMES)):
            raise InputError(
                f'{path.name}: no column is named "attack". Add that header, or put one attack on '
                "each line of a .txt file."
            )
        cells = (
            row.values[column] for row, _ in zip(table, range(MOST_ATTEMPTS + 1), strict=False)
        )
        texts = [to_label(cell) or "" for cell in cells if cell is not None]
    if len(texts) > MOST_ATTEMPTS:
        raise InputError(f"{path.name}: more than {MOST_ATTEMPTS:,} attacks. Split the file.")
    if not (attacks := [*dict.fromkeys(filter(None, map(str.strip, texts)))]):
        raise InputError(f"{path.name}: there is no attack in it. Add one.")
    return attacks
