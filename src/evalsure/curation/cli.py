"""`evalsure dataset`: building a benchmark, and testing one."""

from pathlib import Path
from typing import Any

import click

from evalsure.cli.command import PATH, Command, Exit, deliver, print_result
from evalsure.cli.flags import flags, json_flag, result_flags
from evalsure.curation.cli_labelling import collect, label, sample
from evalsure.curation.cli_overlap import overlap
from evalsure.curation.cli_saturation import saturation

_folder = click.argument("folder", type=PATH)


@click.command(cls=Command)
@click.argument("items", type=PATH)
@flags(_folder, json_flag)
def init(items: Path, folder: Path, as_json: bool) -> None:
    """Start a benchmark, with a card to fill in.

    ITEMS is a table of items, or a YAML task.
    """
    from evalsure.curation.building.dataset_items import init_dataset

    print_result(init_dataset(items, folder), as_json=as_json)


@click.command(cls=Command)
@flags(_folder, result_flags)
def card(folder: Path, outputs: tuple[Path, ...], as_json: bool) -> None:
    """Show a benchmark's card, with its counts, labels, version and uses."""
    from evalsure.curation.building.dataset_card import dataset_card

    deliver(lambda: dataset_card(folder), outputs, as_json)


@click.command(cls=Command)
@click.option("--dev", metavar="RATE", help="The development share.  [25%, or as so far]")
@click.option("--seed", metavar="N", type=int, help="Seeds the draw.  [0]")
@click.option("--similarity", metavar="RATE", help="Near-duplicates overlap this much.  [60%]")
@click.option("--fresh", is_flag=True, help="Draw again the items that already have a split.")
@flags(_folder, json_flag)
def split(folder: Path, as_json: bool, **options: Any) -> None:
    """Split items into development and test, keeping related ones together."""
    from evalsure.curation.building.dataset_items import split_dataset

    print_result(split_dataset(folder, **options), as_json=as_json)


@click.command(cls=Command)
@flags(_folder, json_flag)
def freeze(folder: Path, as_json: bool) -> None:
    """Store the items, card and labels as a numbered version."""
    from evalsure.curation.building.api import freeze_dataset

    print_result(freeze_dataset(folder), as_json=as_json)


@click.command(cls=Command)
@flags(_folder, json_flag)
def verify(folder: Path, as_json: bool) -> Exit:
    """Name whatever has changed in a frozen version, and then exit with 1."""
    from evalsure.curation.building.api import verify_dataset

    print_result(result := verify_dataset(folder), as_json=as_json)
    return Exit.DONE if result.to_dict()["intact"] else Exit.REFUTED


@click.command(cls=Command)
@_folder
@click.argument("saturated", metavar="FILE", type=PATH)
@json_flag
def retire(folder: Path, saturated: Path, as_json: bool) -> None:
    """Freeze a new version without the saturated items.

    FILE is what `dataset saturation -o FILE.json` wrote.
    """
    from evalsure.curation.building.api import retire_items

    print_result(retire_items(folder, saturated), as_json=as_json)


@click.group(
    commands=[
        *(init, card, split, freeze, verify, retire),
        *(sample, label, collect, saturation, overlap),
    ]
)
def dataset() -> None:
    """Build a benchmark that can be trusted, or test one."""
