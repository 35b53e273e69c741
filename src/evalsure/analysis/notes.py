"""What must stand beside a figure: the level of chance, and any source of it but the system."""

from collections.abc import Iterator, Sequence

import numpy as np

from evalsure.analysis.constant import CONSTANT
from evalsure.analysis.estimates import Estimate
from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Codes
from evalsure.core.premises import Premise
from evalsure.scorers.replies import clipped

_OF_CHOICES = ("accuracy", "accuracy_norm")
_REPLY_SHOWN = 12


def with_notes(
    estimates: Sequence[Estimate], reading: Reading, premises: Sequence[Premise]
) -> Iterator[Estimate]:
    sheet, tally = reading.sheet, reading.tally
    chances = np.asarray(tally.chances)
    choosing = bool(chances.any())
    constant = any(each.code == CONSTANT for each in premises)
    if not (choosing or constant or tally.cuts.rows):
        yield from estimates
        return
    groups: dict[str | None, Codes] = dict([(None, sheet.rows()), *sheet.groups()])
    reply = clipped(" ".join(tally.replies.leader.split()), _REPLY_SHOWN)
    for estimate in estimates:
        rows, name = groups[estimate.group], estimate.name
        guessed = choosing and name in _OF_CHOICES and len(rows) and chances[rows].all()
        cut = int(np.isin(tally.cuts.rows.get(name, []), rows).sum())
        notes = [f'nearly always "{reply}"'] * constant + [f"{cut:,} cut off"] * bool(cut)
        chance = float(chances[rows].mean()) if guessed else None
        yield estimate.model_copy(update={"chance": chance, "note": "; ".join(notes)})
