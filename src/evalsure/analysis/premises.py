"""The premises of an evaluation that are seen to fail, from all that can contribute one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from evalsure.analysis import (
    adapters,
    constant,
    dependence,
    history,
    item_wear,
    judge_caveats,
    refusal_rule,
)
from evalsure.analysis import checks as supplements
from evalsure.analysis.scored import Reading
from evalsure.core.evaluation import Evaluation, Setup
from evalsure.core.premises import Premise
from evalsure.core.wording import counted

INCOMPLETE = "incomplete"
UNFINISHED = Premise(
    code=INCOMPLETE,
    cause="The run is unfinished.",
    fix="Run the same command again, to resume it.",
    blocks="support",
)


def premises_of(reading: Reading) -> list[Premise]:
    found = (each for source in _SOURCES for each in source(reading))
    return [*dict.fromkeys(found)]  # an export repeats some


def waived(premises: Iterable[Premise], waivers: Collection[str]) -> list[Premise]:
    """The gravest first. Those that `waivers` name are left as limits on the verdict."""
    kept = [each.waived() if each.waiver in waivers else each for each in premises]
    return sorted(kept, key=lambda each: each.blocks == "nothing")


def with_findings(premises: Sequence[Premise], found: Iterable[Premise]) -> list[Premise]:
    """`found` come from the scores so far. What a run has yet to show is no finding about it."""
    unfinished = any(each.code == INCOMPLETE for each in premises)
    return [*premises, *(() if unfinished else found)]


def is_problem(premise: Premise) -> bool:
    """Any other only says what a verdict is limited to. One that was waived has no waiver left."""
    return premise.blocks != "nothing" or premise.waiver == constant.CONSTANT


def exported_setup(evaluation: Evaluation) -> Setup:
    """With the premises that its trials alone cannot show."""
    setup = item_wear.exported_setup(evaluation)
    unfinished = () if evaluation.finished else (UNFINISHED,)
    return setup.model_copy(update={"premises": (*unfinished, *setup.premises)})


def _stored(reading: Reading) -> Iterator[Premise]:
    counts, stored = reading.tally.counts(None), reading.setup.premises
    if counts.pending:
        cause = (
            f"The run is unfinished: {counts.pending:,} of {counts.trials:,} trials have not run."
        )
        yield UNFINISHED.model_copy(update={"cause": cause})
    elif not reading.evaluation.finished:  # its scores may be from an earlier command
        yield UNFINISHED
    yield from (each for each in stored if not (counts.pending and each == UNFINISHED))


def _unreadable(reading: Reading) -> Iterator[Premise]:
    if unread := reading.tally.unreadable:
        setup = reading.setup
        fix = 'Ask for a marked answer, such as a last line "Answer: ...", or name a judge with '
        fix += "--scorer judge --judge MODEL."
        if setup.supplement == "refusals" or setup.measures[0].name == "refusal":
            fix = "Name a judge to read them."
        yield Premise(
            code="unreadable_replies",
            cause=f"{counted(unread, 'reply', 'replies')} could not be read with confidence, and "
            "as unscored trials widen the bounds.",
            fix=fix,
            blocks="nothing",  # the bounds hold whatever they would have scored
        )


_SOURCES: tuple[Callable[[Reading], Iterable[Premise]], ...] = (
    _stored,
    _unreadable,
    lambda reading: constant.reply_premises(reading.setup, reading.sheet, reading.tally.replies),
    lambda reading: judge_caveats.judge_premises(reading.setup),
    lambda reading: reading.tally.cuts.premises(),
    adapters.premises,
    history.premises,
    dependence.premises,
    item_wear.premises,
    supplements.premises,
    refusal_rule.premises,
)
