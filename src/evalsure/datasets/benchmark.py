"""A benchmark's folder: a card, the working items, and the frozen versions."""

from pathlib import Path

from evalsure.core.errors import InputError
from evalsure.datasets.documents import read_yaml

CARD, ITEMS = "card.yaml", "items.jsonl"


def working_items(folder: Path) -> Path:
    if not (folder / CARD).is_file():
        raise InputError(
            f"{folder} is not a benchmark: it has no {CARD}. Make one with `evalsure dataset init`."
        )
    return folder / ITEMS


def labelling_guidelines(folder: Path) -> str:
    card = read_yaml(working_items(folder).with_name(CARD))
    return str(card.get("guidelines") or "").strip() if isinstance(card, dict) else ""
