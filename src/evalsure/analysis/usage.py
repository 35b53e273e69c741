"""What happened in an evaluation apart from its scores: failures, tokens, time and cost."""

from array import array
from collections import Counter
from collections.abc import Iterable

import numpy as np

from evalsure.analysis.constant import Replies
from evalsure.analysis.limits import Cuts
from evalsure.analysis.prompt_format import prompt_format
from evalsure.analysis.scores import Sheet
from evalsure.analysis.transcripts import TranscriptSample
from evalsure.core.calls import Generate, Sampling
from evalsure.core.evaluation import Prices, Setup
from evalsure.core.judges import JUDGE
from evalsure.core.record import Record
from evalsure.core.trial import Trial

_MOST_BUILDS = 10


class Counts(Record):
    """Tokens, latency and cost cover the answered calls; None where no call reported them."""

    trials: int  # all that were planned
    pending: int
    failed: dict[str, int]  # by cause
    ungraded: int  # answered, but with a measure that could not be scored
    truncated: int
    unparseable: int
    calls: int
    calls_without_usage: int
    input_tokens: int | None
    output_tokens: int | None
    latency_p50: float | None
    latency_p95: float | None
    cost: float | None
    # A judge's calls are in none of the above.
    judge_calls: int = 0
    judge_input_tokens: int | None = None
    judge_output_tokens: int | None = None


class Tally:
    """Sees each trial once, and keeps a bounded sample of them to read."""

    def __init__(self, setup: Setup, transcripts: TranscriptSample) -> None:
        self._primary_for = setup.primary_for
        self._counts: Counter[str] = Counter()
        self._failed: Counter[str] = Counter()
        self._latencies = array("f")
        self._first_reply: tuple[str, str | None] | None = None
        self.transcripts = transcripts
        self.replies = Replies()
        self.first_failures: dict[str, str] = {}
        self.first_ungraded = ""
        self.unreadable = 0  # trials whose primary measure could not read the answer
        self.retryable = 0
        self.cuts = Cuts(setup)
        self.chances = array("d")  # of guessing each trial's answer; 0 where it has no choices
        self.served_by: set[str] = set()
        self.sampling: Sampling | None = None
        self.hottest: float | None = None  # of the temperatures asked of the system
        self.asked_likelihoods = False
        self.prompt_format: str | None = None
        self.repeats = 0
        self.varied_repeats = 0

    def add(self, trial: Trial) -> None:
        self._counts["trials"] += 1
        self._counts["pending"] += trial.status == "pending"
        if failure := trial.failure:
            self._failed[failure.code] += 1
            self.first_failures.setdefault(failure.code, failure.message)
            self.retryable += failure.transient
        ungraded = [score for score in trial.scores.values() if score.value is None]
        if ungraded:
            self._counts["ungraded"] += 1
            self.first_ungraded = self.first_ungraded or ungraded[0].reason
        primary = trial.scores.get(self._primary_for(trial.item).name)
        self._counts["unparseable"] += bool(primary and primary.unparseable)
        self.unreadable += bool(primary and primary.unreadable)
        self.replies.add(trial, primary)
        self._counts["truncated"] += self.cuts.add(trial)
        item = trial.item
        self.chances.append(len(item.targets) / len(item.choices) if item.choices else 0)
        self.prompt_format = self.prompt_format or prompt_format(trial)
        self._add_calls(trial)
        self._compare_repeats(trial)
        self.transcripts.add(trial)

    def add_scores(self, sheet: Sheet, sample: Iterable[Trial]) -> None:
        """In place of `add`, for a source that holds only scores."""
        self._counts["trials"] = len(sheet.item)
        self._counts["ungraded"] = int(np.isnan([*sheet.values.values()]).any(axis=0).sum())
        for trial in sample:
            self.transcripts.add(trial)

    def _add_calls(self, trial: Trial) -> None:
        for call in trial.calls:
            if call.role == "target" and isinstance(call.request, Generate):
                sampling = call.request.sampling
                self.sampling = self.sampling or sampling.model_copy(update={"seed": None})
                self.hottest = max(self.hottest or 0, sampling.temperature or 0)
            elif call.role == "target":
                self.asked_likelihoods = True
            if not (reply := call.reply):
                continue
            if call.role == JUDGE:
                self._counts["judge_calls"] += 1
                if usage := reply.usage:
                    self._counts.update(judge_in=usage.input_tokens, judge_out=usage.output_tokens)
                continue
            self._counts["calls"] += 1
            if reply.usage:
                self._counts["metered"] += 1
                self._counts["input"] += reply.usage.input_tokens
                self._counts["output"] += reply.usage.output_tokens
            if reply.latency is not None:
                self._latencies.append(reply.latency)
            if reply.served_by and call.role == "target" and len(self.served_by) < _MOST_BUILDS:
                self.served_by.add(reply.served_by)

    def _compare_repeats(self, trial: Trial) -> None:
        if not trial.output:
            return
        reply = (trial.item.id, trial.output.text)
        if not trial.repeat or not self._first_reply or self._first_reply[0] != trial.item.id:
            self._first_reply = reply
        else:
            self.repeats += 1
            self.varied_repeats += reply != self._first_reply

    def counts(self, prices: Prices | None) -> Counts:
        seen = self._counts
        metered = seen["metered"] > 0
        p50, p95 = np.percentile(self._latencies, (50, 95)) if self._latencies else (None, None)
        cost = None
        if prices and metered:
            cost = (seen["input"] * prices.input + seen["output"] * prices.output) / 1e6
        return Counts(
            trials=seen["trials"],
            pending=seen["pending"],
            failed=dict(self._failed.most_common()),
            ungraded=seen["ungraded"],
            truncated=seen["truncated"],
            unparseable=seen["unparseable"],
            calls=seen["calls"],
            calls_without_usage=seen["calls"] - seen["metered"],
            input_tokens=seen["input"] if metered else None,
            output_tokens=seen["output"] if metered else None,
            latency_p50=p50,
            latency_p95=p95,
            cost=cost,
            judge_calls=seen["judge_calls"],
            judge_input_tokens=seen.get("judge_in"),
            judge_output_tokens=seen.get("judge_out"),
        )
