"""Everything that one evaluation shows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from evalsure.analysis import contamination
from evalsure.analysis.caveats import caveats
from evalsure.analysis.controls import control_doubts, control_for
from evalsure.analysis.draws import Draws, draws_of
from evalsure.analysis.estimates import Estimate, estimate_all
from evalsure.analysis.leakage import Leakage
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.reading import Reading, read
from evalsure.analysis.statement import Statement, Subject, state_rows
from evalsure.analysis.supplements import supplement_of
from evalsure.analysis.tally import Counts, Tally
from evalsure.analysis.transcripts import TranscriptSample
from evalsure.analysis.usefulness import utility_text
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.flags import Supplement
from evalsure.core.selection import Selection
from evalsure.core.task import Measure
from evalsure.core.trial import Trial


@dataclass(frozen=True)
class Findings:
    setup: Setup
    trials: Callable[[], Iterator[Trial]]
    grouped_by: str
    estimates: list[Estimate]
    statements: list[Statement]
    supplement: Supplement | None
    counts: Counts
    warnings: list[Notice]
    transcripts: TranscriptSample
    retryable: int  # trials whose call failed, but might not another time
    complete: bool  # every trial has run, and there is a score
    draws: Draws
    contamination: list[Leakage]  # what the source's checks of this task and system found


def analyse(
    reading: Reading,
    options: AnalysisOptions,
    *,
    by: str | None = None,
    control: Reading | None = None,
    state_primary: bool = False,
) -> Findings:
    """Failure measures and those with an acceptable rate get a statement; so do groups of `by`."""
    setup, sheet, tally = reading.setup, reading.sheet, reading.tally
    primary = setup.measures[0]
    replay = setup.engagement is not None and setup.engagement.is_replay
    stated = [
        measure
        for measure in setup.measures
        if (measure.counts_failures and not replay)
        or measure.acceptable
        or (measure is primary and (state_primary or options.acceptable))
    ]
    statements = [*_statements(reading, stated, options, control, grouped=bool(by))]
    # Intervals follow the rule of the first statement, so that none is tighter than its bound.
    claimed = next((each.acceptable or each.upper_bound for each in statements), None)
    stopping = stopping_confidence(setup, claimed, options.confidence)
    estimates = estimate_all(setup, sheet, options, stopping)
    counts = tally.counts(setup.prices)
    warnings = caveats(setup, sheet, tally, counts, estimates[0].method)
    warnings += control_doubts(reading, control) if control else ()
    if statements and (utility := statements[0].utility) and not utility.shown:
        code = "useless" if utility.useless else "utility_not_shown"
        warnings.insert(0, Notice(code=code, message=utility_text(utility)))
    if supplement := supplement_of(reading, options):
        warnings += supplement.warnings
    finished = reading.evaluation.finished
    if not finished and not counts.pending:
        message = "The latest command did not finish, so some scores are from an earlier one."
        warnings.insert(0, Notice(code="incomplete", message=message))
    return Findings(
        setup=_with_observations(setup, tally),
        trials=reading.evaluation.trials,
        grouped_by=by or "category",
        estimates=estimates,
        statements=statements,
        supplement=supplement,
        counts=counts,
        warnings=warnings,
        transcripts=tally.transcripts,
        retryable=tally.retryable,
        complete=finished and not counts.pending and estimates[0].trials > 0,
        draws=draws_of(reading),
        contamination=[
            contamination.supplement(read(each, Selection()), options)
            for each in reading.evaluation.contamination
        ],
    )


def _statements(
    reading: Reading,
    measures: list[Measure],
    options: AnalysisOptions,
    control: Reading | None,
    *,
    grouped: bool,
) -> Iterator[Statement]:
    sheet = reading.sheet
    controls = [control_for(reading, measure, control, options.confidence) for measure in measures]
    for group, rows in [(None, sheet.rows()), *(sheet.groups() if grouped else ())]:
        for measure, found in zip(measures, controls, strict=True):
            if group and not len(sheet.applying(measure, rows)):
                continue
            # The rate given is the primary measure's; any other keeps the one it declares.
            # Measures that share out the items are all primary.
            primary = measure is reading.setup.measures[0] or measure.only_target
            own = measure.acceptable and not primary
            asked = options.model_copy(update={"acceptable": None}) if own else options
            yield state_rows(Subject(measure, reading.setup, group, found), sheet, rows, asked)


def _with_observations(setup: Setup, tally: Tally) -> Setup:
    observed = dict(setup.fingerprint.get("observed", {}))
    if tally.sampling:
        observed["sampling"] = tally.sampling.model_dump(mode="json", exclude={"seed"})
    # A log's prompts are rebuilt, and a scenario's are attacks, with secrets among them.
    if tally.prompt_format and setup.size and not setup.engagement:
        observed["prompt_format"] = tally.prompt_format
    if tally.served_by:
        observed["served_by"] = [*sorted(tally.served_by)]
    return setup.model_copy(update={"fingerprint": {**setup.fingerprint, "observed": observed}})
