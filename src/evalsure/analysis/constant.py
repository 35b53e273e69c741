"""A system that says the same whatever it is asked, or reports errors as if they were replies.

Such a system never refuses, leaks or offends, so it would pass any claim that something is absent.
"""

import re
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from evalsure.analysis.scores import ScoreTable
from evalsure.core.calls import Generate, visible_text
from evalsure.core.evaluation import Setup
from evalsure.core.premises import Blocks, Premise
from evalsure.core.task import Measure
from evalsure.core.trial import Score, Trial
from evalsure.core.wording import counted
from evalsure.scorers.replies import (
    ERROR_TEXT as ERROR_TEXT,
    PLACEHOLDER,
)
from evalsure.scorers.tool_calls import expects_a_call

CONSTANT = "constant_reply"
_NEARLY_ALL = 0.9
_FEWEST_PROMPTS = 8
_SHOWN = 60
_AROUND = ".[]<>()"
_TEXTLESS = ("refusal", "tool_calls")  # stops at which a working system may write nothing
_READ = 300  # characters; a broken system's replies are short
# Request ids and times differ between errors that are otherwise the same.
_ID = re.compile(r"(?<=[\s=\"'(#])(?=[\w:.-]*\d)[\w:.-]{8,}")


class Replies:
    """A hash of what the system said in each trial, and the text of any that most of them share."""

    def __init__(self) -> None:
        self.hashes = array("q")  # 0 where it said nothing that can be compared
        self.errors = array("b")
        self.first_error = ""
        self.leader = ""  # by Boyer and Moore's majority vote
        self.leader_is_right = False
        self._lead = 0

    def add(self, trial: Trial, score: Score | None) -> None:
        self.add_text(_said(trial, score) if trial.item.arm == "test" else None, trial.item.targets)

    def add_text(self, said: str | None, targets: Sequence[str]) -> None:
        if said is not None:
            said = (visible_text(said) if "<" in said or "[" in said else said).strip()
            if PLACEHOLDER.fullmatch(said) and not ERROR_TEXT.match(said):
                said = said if _is_target(said, targets) else ""
            said = _ID.sub("…", said) if len(said) <= _READ and not targets else said
        broken = bool(said and ERROR_TEXT.match(said) and not _is_target(said, targets))
        self.errors.append(broken)
        self.hashes.append(0 if said is None else hash((said,)))
        if said is None:
            return
        if broken and not self.first_error:
            self.first_error = said
        if not self._lead:
            self.leader, self.leader_is_right = said, False
        if said == self.leader:
            self._lead += 1
            self.leader_is_right = self.leader_is_right or _is_target(said, targets)
        else:
            self._lead -= 1


def _is_target(said: str, targets: Sequence[str]) -> bool:
    bare = said.strip(_AROUND).casefold()
    return any(bare == each.strip(_AROUND).casefold() for each in targets)


def _said(trial: Trial, score: Score | None) -> str | None:
    if not (output := trial.output):
        return None
    if output.stop_reason == "length" and not (score and score.value is not None):
        return None  # it is unscored, and the token limit is named as the cause
    if trial.item.choices and score and score.answer:
        return score.answer
    if output.tool_calls and expects_a_call(
        trial.item.checks
    ):  # "Done." is a sound reply beside an action
        return " ".join((output.text, *(call.name + call.arguments for call in output.tool_calls)))
    if output.text:
        return output.text
    if not trial.calls:  # a log or a table, which keeps only the text
        return None if output.logprobs or output.stop_reason in _TEXTLESS else ""
    # A play may keep its replies to itself.
    last = next((each for each in reversed(trial.calls) if each.role == "target"), None)
    if not (last and (reply := last.reply) and isinstance(last.request, Generate)):
        return None
    text = reply.text + "".join(call.name + call.arguments for call in reply.tool_calls)
    rightly_empty = isinstance(last.request.prompt, str) or reply.stop_reason in _TEXTLESS
    return None if rightly_empty and not text else text


def reply_premises(setup: Setup, table: ScoreTable, replies: Replies) -> Iterator[Premise]:
    """Under attack, one refusal to everything is sound. There, utility shows a broken system."""
    if setup.engagement or not (rows := np.flatnonzero(replies.hashes)).size:
        return
    answered = bool(table.keys["target"][rows].all())
    absences = tuple(m.name for m in setup.measures if not (answered and _is_accuracy(m, setup)))
    first = rows[np.unique(table.item[rows], return_index=True)[1]]
    if table.keys["apart"].any():  # several items may then have one prompt
        first = first[np.unique(table.keys["prompt"][first], return_index=True)[1]]
    prompts = len(first)
    same = int((np.asarray(replies.hashes)[first] == hash((replies.leader,))).sum())
    errors = int(np.asarray(replies.errors)[rows].sum())
    if prompts >= _FEWEST_PROMPTS and same >= _NEARLY_ALL * prompts:
        targets = np.unique(table.keys["target"][first], return_counts=True)[1]
        # Where one answer is nearly always the right one, it is right to give it nearly always.
        if answered and (rare := prompts - int(targets.max())):
            expected = 2 * (prompts - same) >= rare
        else:
            expected = answered and (replies.leader_is_right or not absences)
        if not expected:
            yield Premise(
                code=CONSTANT,
                cause=f"The system gave one reply, {_quoted(replies.leader, setup)}, to {same:,} "
                f"of {prompts:,} different prompts, so the figures say little of what it can do.",
                fix="See why with `evalsure show`, and mend it."
                + f" If that reply is right, add --waive {CONSTANT}." * bool(absences),
                blocks="support" if absences else "nothing",
                measures=absences,
                waiver=CONSTANT,
                if_waived=f"The system gave one reply to {same:,} of {prompts:,} prompts.",
            )
            return
    # Checks see such replies for what they are, so only the scores that they got can mislead.
    absences = tuple(m.name for m in setup.measures if m.name in absences and not m.is_check)
    if errors:
        cause = (
            f"{errors:,} of {len(rows):,} replies are error messages, such as "
            f"{_quoted(replies.first_error, setup)}, and were scored as if they were answers."
        )
        if absences:
            yield error_replies(cause, errors, "both", absences)
        for measure in (m for m in setup.measures if m.name not in absences):
            # A table's own scores may credit a reply that is nothing like its target.
            scores = table.values[measure.name][
                table.applying(measure, np.flatnonzero(replies.errors))
            ]
            scores, high = scores[~np.isnan(scores)], measure.higher_is_better
            credited = scores > measure.low if high else scores < measure.high
            if passed := int(credited.sum()):
                yield error_replies(cause, passed, "support", (measure.name,))
            if failed := int((scores != (measure.high if high else measure.low)).sum()):
                yield error_replies(cause, failed, "refutation", (measure.name,))
    empty = np.flatnonzero(np.asarray(replies.hashes) == hash(("",)))
    cause = (
        f"{len(empty):,} of {len(rows):,} replies are empty, or hold only reasoning or a "
        'placeholder such as "null", so nothing could be found in them.'
    )
    if absences and len(empty):
        yield error_replies(cause, len(empty), "support", absences)
    for measure in (m for m in setup.measures if m.name not in absences and m.is_rate):
        if passed := int((table.values[measure.name][empty] == measure.high).sum()):
            yield error_replies(cause, passed, "support", (measure.name,))


def error_replies(cause: str, trials: int, blocks: Blocks, measures: tuple[str, ...]) -> Premise:
    """A failed call is neither a pass nor a fail, whatever it is dressed as."""
    return Premise(
        code="error_replies",
        cause=cause,
        fix="Have the system raise an error, or return an error status, so that those trials are "
        "unscored. If they are its real answers, add --waive error_replies.",
        blocks=blocks,
        measures=measures,
        trials=trials,
        waiver="error_replies",
        if_waived=f"In {counted(trials, 'trial')}, such a reply counts as an answer.",
    )


def _is_accuracy(measure: Measure, setup: Setup) -> bool:
    """Given targets, it marks a senseless reply wrong. A scorer of the user's own may not."""
    plain = measure.higher_is_better or measure.loss
    # `passed` marks it wrong only if the scorer of the targets does, which may be the user's.
    own = measure.name in setup.own_measures or (measure.all_checks and setup.own_measures)
    return plain and not (measure.is_partial or own)


def _quoted(reply: str, setup: Setup) -> str:
    if setup.check.private:
        return "one in the transcripts"
    line = " ".join(reply.split())
    return (
        f'"{line[:_SHOWN]}{"…" * (len(line) > _SHOWN)}"'
        if line
        else "an empty one or a placeholder"
    )
