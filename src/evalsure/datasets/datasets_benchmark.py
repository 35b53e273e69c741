"""A benchmark's folder: its card, its working items and its labels."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.datasets.benchmark_card import read_card
from evalsure.files.files import write_whole

CARD, ITEMS, LABELS, VERSIONS = "card.yaml", "items.jsonl", "labels.jsonl", "versions"


def is_version(path: Path) -> bool:
    return path.parent.name == VERSIONS and path.name.isdecimal()


def working_items(folder: Path) -> Path:
    for path in (folder, folder.resolve()):  # "." and links can be versions too
        if is_version(path):
            raise InputError(
                f"{path} is a frozen version, which never changes. Name {path.parent.parent}."
            )
    if not (folder / CARD).is_file():
        raise InputError(
            f"{folder} is not a benchmark: it has no {CARD}. Make one with `evalsure dataset init`."
        )
    return folder / ITEMS


def labelling_guidelines(folder: Path) -> str:
    return read_card(working_items(folder).with_name(CARD)).texts["guidelines"]


def name_of(item_id: object, variant: object) -> str:
    return f"{item_id} ({variant})" if variant else str(item_id)


def row_of(item: Item) -> dict[str, Any]:
    return item.model_dump(mode="json", exclude={"origin"}, exclude_defaults=True)


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_whole(path, (json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
