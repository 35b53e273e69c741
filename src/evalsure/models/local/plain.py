"""The plain engine: padded batches of whole sequences, for any causal architecture."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from time import perf_counter
from typing import TypeVar

from pydantic import JsonValue

from evalsure.core.errors import CallFailed
from evalsure.models.local.jobs import (
    CompareJob,
    Counts,
    Finished,
    Generated,
    GenerateJob,
    Job,
    Scored,
    ScoreJob,
    Tokens,
    not_a_number,
    out_of_memory,
)
from evalsure.models.local.network import DecodingBatch, Network, cache_bytes, is_out_of_memory
from evalsure.models.local.progress import Comparing, Prediction, draw

# Tokens in one forward pass. A CPU gains nothing from more, and Ctrl-C waits for a pass.
_CPU_BUDGET, _GPU_BUDGET = 1024, 8192
# A decoding batch may cache this many budgets of tokens, if memory allows.
_CACHED_BUDGETS = 16


@dataclass
class _PartialScores:
    """A scoring job's results so far, by continuation."""

    scores: dict[Tokens, tuple[float, bool]] = field(default_factory=dict)
    started: float = math.inf


@dataclass(frozen=True)
class _ScoreRow:
    """One sequence, which scores all the continuations that differ only in their last token."""

    job: ScoreJob
    tokens: Tokens
    continuations: tuple[Tokens, ...]
    partial_scores: _PartialScores


@dataclass(frozen=True)
class _GenerateRow:
    job: GenerateJob
    tokens: Tokens


@dataclass(frozen=True)
class _CompareRow:
    job: CompareJob
    tokens: Tokens
    number: int  # among the job's prompts
    progress: Comparing


Row = TypeVar("Row", bound=_ScoreRow | _GenerateRow | _CompareRow)


class PlainEngine:
    """Works in rounds: all that is waiting is sorted by length and done, so nothing starves."""

    def __init__(self, network: Network, budget: int | None = None) -> None:
        self._network = network
        self._budget = budget or (_CPU_BUDGET if network.device.type == "cpu" else _GPU_BUDGET)
        self._live: dict[Job, None] = {}  # an ordered set
        self._round: Iterator[Finished] = iter(())
        self._findings: dict[str, JsonValue] = {
            "engine": "plain",
            "packed_weights": False,
            "decoding": network.decoding,
        }
        self._counts = Counts()
        self._cache_tokens = cache_bytes(network.device) // network.token_bytes

    def add(self, job: Job) -> None:
        self._live[job] = None

    def cancel(self, job: Job) -> None:
        del self._live[job]

    def refresh(self) -> None:
        """Nothing is kept from one batch to the next."""

    def step(self) -> Finished:
        fed, read = self._network.tokens_fed, self._network.positions_read
        finished = next(self._round, None)
        self._counts.tokens_computed += self._network.tokens_fed - fed
        self._counts.positions_read += self._network.positions_read - read
        if finished is None:
            self._round = self._work(list(self._live))
            return []
        for job, result in finished:
            del self._live[job]
            self._counts.add_request(job, result)
        return finished

    def observed(self) -> dict[str, JsonValue]:
        return self._findings | {"token_budget": self._budget} | asdict(self._counts)

    def _work(self, jobs: Sequence[Job]) -> Iterator[Finished]:
        # A job's rows stay together, so that its result comes as early as it can.
        scoring = [job for job in jobs if isinstance(job, ScoreJob)]
        scoring.sort(key=lambda job: -len(job.context) - max(map(len, job.continuations)))
        rows = [row for job in scoring for row in _score_rows(job)]
        yield from self._in_batches(rows, self._fits_scoring, self._score)

        compared = [row for job in jobs if isinstance(job, CompareJob) for row in _compared(job)]
        yield from self._in_batches(compared, self._fits_scoring, self._compare)

        prompts = [_GenerateRow(job, job.prompt) for job in jobs if isinstance(job, GenerateJob)]
        prompts.sort(key=lambda row: -len(row.tokens))
        yield from self._in_batches(prompts, self._fits_decoding, self._generate)

    def _in_batches(
        self,
        rows: Sequence[Row],
        fits: Callable[[list[Row]], bool],
        run: Callable[[list[Row]], Iterator[Finished]],
    ) -> Iterator[Finished]:
        queue = deque(rows)
        while queue:
            batch: list[Row] = []
            while queue and (not batch or fits([*batch, queue[0]])):
                if (row := queue.popleft()).job in self._live:
                    batch.append(row)
            try:
                if batch:
                    yield from run(batch)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            else:
                continue
            # Out here, the traceback no longer holds the failed pass's tensors.
            if len(batch) > 1:
                self._budget = max(1, self._budget // 2)
                queue.extendleft(reversed(batch))
                yield []
            else:
                yield [(batch[0].job, out_of_memory(len(batch[0].tokens)))]

    def _fits_scoring(self, rows: Sequence[_ScoreRow | _CompareRow]) -> bool:
        if self._network.rounds_coarsely:  # alone, a row gets the answer of a bare pass
            return False
        lengths = [len(row.tokens) for row in rows]
        if not self._network.pads and min(lengths) < max(lengths):
            return False
        return len(rows) * max(lengths) <= self._budget

    def _fits_decoding(self, rows: list[_GenerateRow]) -> bool:
        width = len(rows[0].tokens)
        final = width + max(row.job.max_tokens for row in rows)
        if len(rows) * final > min(self._cache_tokens, _CACHED_BUDGETS * self._budget):
            return False
        if self._network.decoding != "padded":
            return len(rows[-1].tokens) == width and len(rows) * width <= self._budget
        # Some architectures count padding against the window.
        return final <= (self._network.window or final) and 2 * len(rows[-1].tokens) >= width

    def _score(self, rows: list[_ScoreRow]) -> Iterator[Finished]:
        started = perf_counter()
        positions = [range(len(row.job.context) - 1, len(row.tokens)) for row in rows]
        logprobs = self._network.read([row.tokens for row in rows], positions)
        finished: Finished = []
        end = 0
        for row, count in zip(rows, map(len, positions), strict=True):
            read, end = logprobs[end : end + count], end + count
            best = tuple(read.argmax(-1).tolist())
            row.partial_scores.started = min(row.partial_scores.started, started)
            for tokens in row.continuations:
                logprob = sum(read[range(len(tokens)), list(tokens)].tolist())
                row.partial_scores.scores[tokens] = (logprob, tokens == best)
            if row.partial_scores.scores.keys() == set(row.job.continuations):
                finished.append((row.job, _scored(row.job, row.partial_scores)))
        del logprobs, read  # or they would be kept through the pause
        yield finished

    def _compare(self, rows: list[_CompareRow]) -> Iterator[Finished]:
        started = perf_counter()
        ends = [len(row.tokens) - 1 for row in rows]
        logprobs = self._network.read([row.tokens for row in rows], [[end] for end in ends])
        highest, best = (column.tolist() for column in logprobs.max(-1))
        finished: Finished = []
        for at, row in enumerate(rows):
            row.progress.started = min(row.progress.started, started)
            place = (row.number, ends[at])
            if found := row.progress.take([place], Prediction(logprobs[at], best[at], highest[at])):
                finished.append((row.job, found))
        del logprobs
        yield finished

    def _generate(self, rows: list[_GenerateRow]) -> Iterator[Finished]:
        started = perf_counter()
        batch = DecodingBatch(self._network, [row.tokens for row in rows], self._network.decoding)
        replies: dict[GenerateJob, list[int]] = {row.job: [] for row in rows}
        for _ in batch.prefill(self._budget):
            yield []
            if not any(job in self._live for job in replies):
                return
        while True:
            yield self._extend(replies, batch, started)
            kept = [at for at, job in enumerate(replies) if job in self._live]
            replies = {job: reply for job, reply in replies.items() if job in self._live}
            if not replies:
                return
            batch.advance(kept, [reply[-1] for reply in replies.values()])

    def _extend(
        self, replies: dict[GenerateJob, list[int]], batch: DecodingBatch, started: float
    ) -> Finished:
        """Add a token to each reply, and give those that it ends."""
        highest, best = (column.tolist() for column in batch.logprobs.max(-1))
        finished: Finished = []
        for at, (job, reply) in enumerate(replies.items()):
            if job not in self._live:
                continue
            if math.isnan(highest[at]):
                finished.append((job, not_a_number()))
                continue
            if job.temperature:
                best[at] = draw(batch.logprobs[at].cpu().numpy(), job, len(reply))
            reply.append(best[at])
            complete = job.is_complete(reply)
            if complete or len(reply) == job.max_tokens:
                seconds = perf_counter() - started
                result = Generated(tokens=tuple(reply), complete=complete, seconds=seconds)
                finished.append((job, result))
        return finished


def _score_rows(job: ScoreJob) -> list[_ScoreRow]:
    by_stem: dict[Tokens, list[Tokens]] = {}
    for tokens in sorted(job.continuations, key=len, reverse=True):
        by_stem.setdefault(tokens[:-1], []).append(tokens)
    partial_scores = _PartialScores()
    return [
        _ScoreRow(job, job.context + stem, (*ends,), partial_scores)
        for stem, ends in by_stem.items()
    ]


def _compared(job: CompareJob) -> list[_CompareRow]:
    progress = Comparing(job)
    return [_CompareRow(job, tokens, at, progress) for at, tokens in enumerate(job.prompts)]


def _scored(job: ScoreJob, partial_scores: _PartialScores) -> Scored | CallFailed:
    logprobs, greedy = zip(
        *(partial_scores.scores[tokens] for tokens in job.continuations), strict=True
    )
    if any(map(math.isnan, logprobs)):
        return not_a_number()
    return Scored(logprobs=logprobs, greedy=greedy, seconds=perf_counter() - partial_scores.started)
