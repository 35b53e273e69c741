"""The frozen benchmark behind a result."""

from collections.abc import Iterator

from evalsure.core.dataset import Dataset
from evalsure.core.wording import counted
from evalsure.reports.blocks import Block, Paragraph


def dataset_text(dataset: Dataset) -> str:
    side = "test split" if dataset.split == "test" else "development split, which is not held out"
    own = ", counting this one" if dataset.split == "test" else ""
    return (
        f"{dataset.name} version {dataset.version} ({dataset.hash[:12]}), {side}. When this last "
        f"ran, the test split had had {counted(dataset.test_uses, 'use')}{own}."
    )


def dataset_blocks(dataset: Dataset | None, system: str = "") -> Iterator[Block]:
    if dataset:
        yield Paragraph((system and f"{system}: ") + dataset_text(dataset), "note")
