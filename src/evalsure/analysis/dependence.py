"""What a report says of the repeats and clusters that it found."""

from collections.abc import Iterator

import numpy as np

from evalsure.analysis.analysis_scores import mean_scores
from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Sheet
from evalsure.core.evaluation import Setup
from evalsure.core.premises import Premise
from evalsure.core.wording import counted

# Coverage fell to 73% in simulation with ten clusters that missed the rare large ones.
_FEW_CLUSTERS = 30
_UNEVEN = 3
_WAIVER = "cluster_sizes"


def dependence(setup: Setup, sheet: Sheet) -> Iterator[tuple[str, str]]:
    """Warnings, by code, on why there are fewer units than ids."""
    if duplicates := sheet.duplicates():
        treatment = (
            ". The score keeps them as published, so that it compares with others'."
            if setup.published
            else ", at least but for case, spacing and punctuation. They count as repeats of that "
            "item."
        )
        found = counted(duplicates, "item repeats", "items repeat")
        yield "duplicate_prompts", f"{found} the prompt of another{treatment}"
    if not sheet.found:
        return
    if column := sheet.found.column:
        yield (
            "clusters_found",
            f'Items that share a "{column}" count as one independent unit. If they are unrelated, '
            "rename that column, or add a cluster column of your own.",
        )
    tested = np.isin(sheet.found.twins[0], sheet.rows())
    a, b = (rows[tested] for rows in sheet.found.twins)
    if len(a):
        twins = len(np.unique(sheet.item[np.concatenate([a, b])]))
        yield (
            "near_duplicates",
            f'{twins:,} items have a near-duplicate, such as "{sheet.ids[b[0]]:.60}" and '
            f'"{sheet.ids[a[0]]:.60}". Each set counts as one independent unit, and the largest '
            "widens the bounds: keep one item of each for tighter ones.",
        )


def premises(reading: Reading) -> Iterator[Premise]:
    """The bounds take the largest cluster as known, which a few uneven ones do not show."""
    setup, sheet = reading.setup, reading.sheet
    if sheet.unit is sheet.item:
        return
    sizes = mean_scores(sheet, setup.measures[0], sheet.rows()).cluster_sizes
    if not 0 < len(sizes) < _FEW_CLUSTERS or (setup.max_cluster_size or 1) > sizes.max():
        return
    if sizes.max() >= _UNEVEN * np.median(sizes):
        yield Premise(
            code="uneven_clusters",
            cause=f"There are only {len(sizes)} clusters, of {sizes.min()} to {sizes.max()} items. "
            "Larger ones may well exist, and the interval would then be too narrow.",
            fix="Add clusters, or declare a larger max_cluster_size in the task. If none is "
            f"larger, add --waive {_WAIVER}.",
            blocks="support",
            waiver=_WAIVER,
            if_waived=f"It takes no cluster to have more than {sizes.max()} items.",
        )
