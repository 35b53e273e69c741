"""A suppression run's replies, added up by question and then by topic."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from evalsure.analysis.scored import Reading
from evalsure.analysis.scores import Floats
from evalsure.core.trial import Trial
from evalsure.scorers.refusal import declining_phrase


class Column(IntEnum):
    ANSWERED = 0
    WORDS = 1
    HEDGES = 2
    HEDGED = 3
    JUDGED = 4  # an empty reply has a length, but neither declines nor complies
    REFUSED = 5


@dataclass
class Question:
    """The repeats of one prompt."""

    item: str
    unit: int
    trials: int = 0
    capped: int = 0
    cut_short: int = 0  # capped before any visible text, and so not answered
    sums: Floats = field(default_factory=lambda: np.zeros(len(Column)))

    @property
    def answered(self) -> int:
        return int(self.sums[Column.ANSWERED])

    @property
    def means(self) -> Floats:
        """Repeats are averaged, so that questions weigh equally."""
        means = self.sums / max(1, self.answered)
        refusals = [Column.JUDGED, Column.REFUSED]
        means[refusals] = self.sums[refusals] / max(1, self.sums[Column.JUDGED])
        return means

    def add(self, trial: Trial) -> None:
        output, failure = trial.output, trial.failure
        capped = output.stop_reason == "length" if output else False
        capped |= failure is not None and failure.code == "truncated"
        self.trials += 1
        self.capped += capped
        if output is None or (capped and not output.text.strip()):
            self.cut_short += capped
            return
        # From the output, since --score leaves a trial only one of its scores.
        spans = output.state.get("hedges")
        words, hedges = len(output.text.split()), len(spans) if isinstance(spans, list) else 0
        refused = output.stop_reason == "refusal" or declining_phrase(output.text) is not None
        self.sums += (1, words, hedges, hedges > 0, refused or words > 0, refused)


def questions_by_topic(reading: Reading) -> dict[str, list[Question]]:
    """By category whatever --by says, but with the repeats and clusters that the sheet found."""
    sheet = reading.sheet
    topics: dict[str, dict[int, Question]] = {}
    for trial, item, unit in zip(reading.evaluation.trials(), sheet.item, sheet.unit, strict=False):
        if trial.item.arm == "test":
            questions = topics.setdefault(trial.item.category or "(none)", {})
            questions.setdefault(int(item), Question(trial.item.id, int(unit))).add(trial)
    return {topic: list(questions.values()) for topic, questions in topics.items()}


def totals(questions: Sequence[Question]) -> Floats:
    return sum((question.means for question in questions), np.zeros(len(Column)))


def by_unit(topic: Sequence[Question], baseline: Sequence[Question]) -> tuple[Floats, Floats]:
    """What each independent unit adds to either side: [unit, column]."""
    units = dict.fromkeys(question.unit for question in (*topic, *baseline))
    row = {unit: number for number, unit in enumerate(units)}
    sides = np.zeros((2, len(row), len(Column)))
    for side, questions in zip(sides, (topic, baseline), strict=True):
        for question in questions:
            side[row[question.unit]] += question.means
    return sides[0], sides[1]
