"""One split of a frozen benchmark as a task."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from evalsure.core.calls import Sampling
from evalsure.core.dataset import Dataset, Split
from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.core.task import Task
from evalsure.core.wording import listed
from evalsure.datasets.benchmark import Version, frozen_versions
from evalsure.datasets.benchmark_card import read_card
from evalsure.datasets.datasets_benchmark import CARD, is_version
from evalsure.tasks.frozen import settings_of, unfrozen_changes
from evalsure.tasks.judged import with_judge
from evalsure.tasks.options import TaskOptions
from evalsure.tasks.questions import Asking, ask
from evalsure.tasks.scripted import relative_to


def dataset_of(path: Path, split: Split | None) -> Dataset:
    """The development split unless the test split is asked for, since a look at that is spent."""
    version = frozen_versions(path)[-1]
    return Dataset(
        name=read_card(version.path / CARD).name,
        folder=str(version.folder),
        version=version.number,
        hash=version.manifest().hash,
        split=split or "dev",
    )


def frozen_task(path: Path, options: TaskOptions) -> Task:
    options.refuse("data", because=f"{path} holds its own items")
    version = frozen_versions(path)[-1]
    version.require_intact()
    manifest, dataset = version.manifest(), dataset_of(path, options.split)
    spec, verbatim = settings_of(read_card(version.path / CARD))
    items = partial(_in_split, version, dataset.split)
    if next(items(), None) is None:
        other = "test" if dataset.split == "dev" else "dev"
        raise InputError(f"{version.path} has no {dataset.split} items. Use --split {other}.")

    warnings = dict(manifest.warnings)
    if not is_version(path) and (changes := unfrozen_changes(path, manifest)):
        warnings["unfrozen_changes"] = (
            f"Version {version.number} ran, without these later edits: {listed(changes)}. "
            "Freeze again to use them."
        )
    own = [relative_to(version.folder, scorer) for scorer in spec.scorer or spec.scorers]
    scorers = options.scorer or own
    task = Task(
        name=f"{dataset.name}-{dataset.split}",
        version=str(version.number),
        items=items,
        scorers=scorers,
        details={"hash": dataset.hash, "split": dataset.split, "canary": manifest.canary},
        max_cluster_size=spec.max_cluster_size,
        warnings=warnings,
        _dataset=dataset,
    )
    sampling = spec.model_dump(include=set(Sampling.model_fields), exclude_none=True)
    asking = Asking(
        system=spec.system,
        sampling=Sampling(**sampling),
        shots=spec.shots if options.shots is None else options.shots,
        examples=partial(_in_split, version, "dev"),
        subset=options.subset,
        verbatim=verbatim,
    )
    stated = spec.model_dump(include={"rubric", "against"}, exclude_none=True)
    judging = {key: value for key, value in stated.items() if getattr(options, key) is None}
    return with_judge(ask(task, items, asking), options.model_copy(update=judging))


def _in_split(version: Version, split: Split) -> Iterator[Item]:
    return (item for item in version.items() if item.split == split)
