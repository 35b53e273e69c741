"""Everything that one evaluation shows."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from evalsure.analysis.caveats import caveats
from evalsure.analysis.checks import supplement_of
from evalsure.analysis.controls import control_doubts, control_for
from evalsure.analysis.draws import Draws, draws_of
from evalsure.analysis.estimates import Estimate, estimate_all
from evalsure.analysis.judges import validated_errors
from evalsure.analysis.looks import stopping_confidence
from evalsure.analysis.notes import with_notes
from evalsure.analysis.options import AnalysisOptions
from evalsure.analysis.premises import premises_of, waived
from evalsure.analysis.scored import Reading
from evalsure.analysis.statement import Statement, Subject, state_rows
from evalsure.analysis.transcripts import TranscriptSample
from evalsure.analysis.usage import Counts, Tally
from evalsure.checks.contamination import analysis as contamination
from evalsure.checks.leakage import Leakage
from evalsure.core.evaluation import Notice, Setup
from evalsure.core.flags import Supplement
from evalsure.core.premises import Premise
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
    premises: list[Premise]  # that were seen to fail, the gravest first
    caveats: list[Notice]  # these change no verdict
    transcripts: TranscriptSample
    retryable: int  # trials whose call failed, but might not another time
    complete: bool  # every trial has run, and there is a score
    draws: Draws
    contamination: list[Leakage]  # what the source's checks of this task and system found

    @property
    def warnings(self) -> list[Notice]:
        return [*map(Notice.of, self.premises), *self.caveats]


def analyse(
    reading: Reading,
    options: AnalysisOptions,
    *,
    by: str | None = None,
    control: Reading | None = None,
    state_primary: bool = False,
    premises: Sequence[Premise] | None = None,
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
    # What a run's own claim waived holds for that claim, and for no other.
    waivers = options.waivers + (
        setup.waived if options.acceptable in (None, primary.acceptable) else ()
    )
    premises = waived(premises_of(reading) if premises is None else premises, waivers)
    subjects = [
        subject_of(reading, measure, premises, waivers, control, options.confidence)
        for measure in stated
    ]
    statements = [*_statements(reading, subjects, options, grouped=bool(by))]
    # Intervals follow the rule of the first statement, so that none is tighter than its bound.
    claimed = next((each.acceptable or each.upper_bound for each in statements), None)
    stopping = stopping_confidence(setup, claimed, options.confidence)
    estimates = [*with_notes(estimate_all(setup, sheet, options, stopping), reading, premises)]
    counts = tally.counts(setup.prices)
    warnings = caveats(setup, sheet, tally, counts, estimates[0].method)
    warnings += control_doubts(reading, control) if control else ()
    if supplement := supplement_of(reading, options):
        warnings += supplement.warnings
    return Findings(
        setup=_with_observations(setup, tally),
        trials=reading.evaluation.trials,
        grouped_by=by or "category",
        estimates=estimates,
        statements=statements,
        supplement=supplement,
        counts=counts,
        premises=_as_stated(premises, statements),
        caveats=warnings,
        transcripts=tally.transcripts,
        retryable=tally.retryable,
        complete=reading.evaluation.finished and not counts.pending and estimates[0].trials > 0,
        draws=draws_of(reading),
        contamination=contamination.checks_of(reading.evaluation),
    )


def subject_of(
    reading: Reading,
    measure: Measure,
    premises: Sequence[Premise],
    waivers: Collection[str],
    control: Reading | None,
    confidence: float,
) -> Subject:
    return Subject(
        measure,
        reading.setup,
        control=control_for(reading, measure, control, confidence),
        premises=premises,
        errors=validated_errors(reading.setup, measure, waivers),
    )


def _as_stated(premises: Sequence[Premise], statements: Sequence[Statement]) -> list[Premise]:
    """A statement settles some premises, and finds others."""
    overall = [each for each in statements if each.group is None]
    stated = {each.name for each in overall}
    unstated = (each for each in premises if not (each.measures and stated >= {*each.measures}))
    found = [*(premise for each in overall for premise in each.premises), *unstated]
    return sorted(dict.fromkeys(found), key=lambda each: each.blocks == "nothing")


def _statements(
    reading: Reading, subjects: Sequence[Subject], options: AnalysisOptions, *, grouped: bool
) -> Iterator[Statement]:
    sheet = reading.sheet
    for group, rows in [(None, sheet.rows()), *(sheet.groups() if grouped else ())]:
        for subject in subjects:
            measure = subject.measure
            if group and not len(sheet.applying(measure, rows)):
                continue
            # The rate given is the primary measure's; any other keeps the one it declares.
            # Measures that share out the items are all primary.
            primary = measure is reading.setup.measures[0] or measure.only_target
            own = measure.acceptable and not primary
            asked = options.model_copy(update={"acceptable": None}) if own else options
            yield state_rows(replace(subject, group=group), sheet, rows, asked)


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
