"""Which rows of a source are not independent."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from evalsure.agreement.source import Source
from evalsure.core.labels import cluster_columns, marks_by_row
from evalsure.core.units import UnitFinder
from evalsure.files.cells import to_label
from evalsure.stats.arguments import Ints

_PROMPT_NAMES = ("instruction", "input", "prompt", "question", "context")


def units_of(source: Source, cluster: Sequence[str], texts: Sequence[str]) -> Ints:
    """Rows are linked by an id, a cluster or a prompt. `cluster` overrules a table's prompts."""
    parent = [*range(len(source.rows))]

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for keys in _links(source, cluster, texts):
        first: dict[Hashable, int] = {}
        for row, key in enumerate(keys):
            if key is not None:
                parent[root(row)] = root(first.setdefault(key, row))
    return np.unique([*map(root, range(len(parent)))], return_inverse=True)[1]


def _links(
    source: Source, cluster: Sequence[str], texts: Sequence[str]
) -> Iterator[Sequence[Hashable]]:
    yield [key[0] for key in source.keys]
    yield source.prompts
    yield _values(source, cluster or _present(source, "cluster"))
    if not cluster and not any(_values(source, _present(source, "cluster"))):
        yield _marked(source)
    if not source.prompts:
        prompt = _present(source, *_PROMPT_NAMES)
        if prompt:
            yield _values(source, [*prompt, *texts] if cluster and texts else [*prompt, *cluster])
        elif texts and not cluster:
            yield _values(source, texts)


def _marked(source: Source) -> list[int]:
    """By a column such as conversation_id, as in a report."""
    names = cluster_columns(source.table.columns)
    marks = marks_by_row({name: source.cells(name) for name in names})
    finder = UnitFinder(stated_only=bool(source.setup and source.setup.engagement))
    for key, own in zip(source.keys, marks, strict=False):
        finder.add((key[0], None, (), own, "test"))
    units: list[int] = finder.units().unit.tolist()
    return units


def _present(source: Source, *names: str) -> list[str]:
    return [column for name in names if (column := source.table.find(name))]


def _values(source: Source, names: Sequence[str]) -> list[Hashable]:
    columns = [[" ".join(to_label(cell).split()) for cell in source.cells(name)] for name in names]
    return [key if any(key) else None for key in zip(*columns, strict=True)]
