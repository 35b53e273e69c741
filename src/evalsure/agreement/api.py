"""How well raters agree with each other, and a judge or a scorer with them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from evalsure.agreement.analysis import Concordance, concordance
from evalsure.agreement.ratings import measure_of, ratings_of, settled
from evalsure.agreement.report import agreement_blocks
from evalsure.agreement.sources import AgreeOptions, RatedTable, read_source
from evalsure.analysis.estimates import Estimate
from evalsure.core.evaluation import Notice
from evalsure.core.record import Options
from evalsure.reports.blocks import Block
from evalsure.reports.results import Result

_IN_A_TERMINAL, _IN_A_PAGE = 20, 2000  # disagreements


def agree(source: str | Path, **options: Any) -> "Agreement":
    """Measure agreement in a table, a labels file or a run.

    `options` are the flags of `evalsure agree`.
    """
    given = Options("agree", options, AgreeOptions).pick(AgreeOptions)
    opened = read_source(Path(source), given)
    given = settled(opened, given)
    ratings, notices = ratings_of(opened, given)
    found = concordance(ratings, given.confidence)
    if opened.judge and (measure := measure_of(opened, given.verdict)):
        found = replace(found, scoring=found.scoring.as_for(opened.judge, measure))
    warnings = [*opened.notices, *notices, *found.warnings]
    return Agreement(Path(source), found, warnings, _judge_identity(opened, given.verdict))


def _judge_identity(source: RatedTable, verdict: str | None) -> str | None:
    """Only of the judge whose verdicts these are: a run may have other scorers."""
    if not (judge := source.judge):
        return None
    measure = measure_of(source, verdict)
    stated = verdict in ("verdict", "state.verdict") and any(
        "verdict" in row.values["state"] for row in source.rows
    )
    judged = measure and measure.is_rate and measure.name in judge.measures
    if stated:
        return judge.identity
    return judge.identity_for(measure.name) if measure and judged else None


class Agreement(Result):
    """Agreement among raters, and a judge's with them. Made by `agree`."""

    _title = "Agreement"

    def __init__(
        self, source: Path, found: Concordance, warnings: Sequence[Notice], identity: str | None
    ) -> None:
        self.source = source
        self._found, self._notices, self._identity = found, warnings, identity

    @property
    def estimates(self) -> list[Estimate]:
        """The judge's, its biases, then the raters'. The first is kappa, or else alpha."""
        biases = (each for bias in self._found.biases for each in bias.estimates)
        return [*self._found.of_judge, *biases, *self._found.of_raters]

    @property
    def biases(self) -> list[str]:
        """The names of those that were flagged."""
        return [bias.name for bias in self._found.biases if bias.flagged]

    @property
    def disagreements(self) -> list[dict[str, Any]]:
        return [each.model_dump(mode="json") for each in self._found.disagreements]

    def to_dict(self) -> dict[str, Any]:
        found, ratings = self._found, self._found.ratings
        return {
            "source": str(self.source),
            "rows": len(ratings.ids),
            "units": ratings.units,
            "raters": [*ratings.raters],
            "reference": ratings.origin,
            "judge": ratings.judge or None,
            "judge_identity": self._identity,
            "positive": [ratings.labels[code] for code in ratings.positive],
            "estimates": [estimate.model_dump(mode="json") for estimate in self.estimates],
            "biases": self.biases,
            "detector": _fraction(found.detecting.caught),
            "false_alarms": _fraction(found.detecting.false_alarms),
            "judge_errors": {
                "caught": found.scoring.caught,
                "false_alarms": found.scoring.false_alarms,
            },
            "counts": found.counts,
            "confusion": found.confusion,
            "disagreements": self.disagreements,
            "warnings": self._warnings(),
        }

    def _warnings(self) -> list[dict[str, Any]]:
        about = {"task": self._found.ratings.task}
        return [notice.model_dump() | about for notice in self._notices]

    def _blocks(self) -> Iterator[Block]:
        return agreement_blocks(self._found, self._notices, _IN_A_TERMINAL)

    def _page_blocks(self) -> Iterator[Block]:
        return agreement_blocks(self._found, self._notices, _IN_A_PAGE)

    def _rows(self) -> list[dict[str, Any]]:
        """The disagreements, for someone to settle."""
        judged = self._found.ratings.verdict is not None
        return [
            {"item": each.item}
            | {f"rater {name}": label for name, label in each.labels.items()}
            | ({"verdict": each.verdict} if judged else {})
            for each in self._found.disagreements
        ]


def _fraction(counts: tuple[int, int] | None) -> str | None:
    return counts and "/".join(map(str, counts))
