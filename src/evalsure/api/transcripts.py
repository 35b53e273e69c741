"""Picking trials out of a source, to read or to export."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from evalsure.analysis.judge_caveats import judge_notices
from evalsure.analysis.premises import exported_setup
from evalsure.analysis.transcripts import Outcome, outcome_of
from evalsure.api.sources import open_source
from evalsure.core.errors import InputError
from evalsure.core.evaluation import Setup
from evalsure.core.options import Options
from evalsure.core.selection import Selection
from evalsure.core.trial import Trial
from evalsure.importers.exported import SETUP_FIELDS


def select_trials(
    source: Path,
    selection: Mapping[str, Any],
    item: str | None = None,
    outcomes: Sequence[Outcome] = (),
) -> Iterator[tuple[Setup, Trial]]:
    first, found = None, item is None
    for evaluation in open_source(
        source, Options(str(source), selection, Selection).pick(Selection)
    ):
        setup = exported_setup(evaluation)
        for trial in evaluation.trials():
            first = first or trial.item.id
            if item in (None, trial.item.id):
                found, primary = True, setup.primary_for(trial.item)
                if not outcomes or outcome_of(trial, primary) in outcomes:
                    yield setup, trial
    if not found:
        raise InputError(f'There is no item "{item}". The ids look like "{first}".')


def exported(setup: Setup, trial: Trial) -> dict[str, Any]:
    record = trial.model_dump(mode="json")
    record["item"]["hash"] = trial.item.content_hash
    if codes := [notice.code for notice in judge_notices(setup)]:
        record["judge_warnings"] = codes
    return {**setup.model_dump(mode="json", include=SETUP_FIELDS), **record}
