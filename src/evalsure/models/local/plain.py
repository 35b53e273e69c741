"""The plain engine: padded batches of whole sequences, for any causal architecture."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from time import perf_counter

from pydantic import JsonValue
from torch import Tensor

from evalsure.core.errors import CallFailed
from evalsure.models.local.jobs import (
    Answer,
    CompareJob,
    Counts,
    Finished,
    GenerateJob,
    Job,
    ScoreJob,
    Tokens,
    out_of_memory,
)
from evalsure.models.local.network import DecodingBatch, Network, cache_bytes, is_out_of_memory
from evalsure.models.local.predictions import predict
from evalsure.models.local.progress import Branch, Generating, Place, Progress, progress_of

# Tokens in one forward pass. A CPU gains nothing from more, and Ctrl-C waits for a pass.
_CPU_BUDGET, _GPU_BUDGET = 1024, 8192
# A decoding batch may cache this many budgets of tokens, if memory allows.
_CACHED_BUDGETS = 16


@dataclass(frozen=True)
class _Row:
    """One sequence. It scores all of a job's continuations that differ only in their last token."""

    job: Job
    progress: Progress
    tokens: Tokens
    read: range
    numbers: list[int]  # of the job's branches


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
        for kind in (scoring, [job for job in jobs if isinstance(job, CompareJob)]):
            rows = [row for job in kind for row in _rows(job)]
            yield from self._in_batches(rows, self._fits_scoring, self._score)

        prompts = [row for job in jobs if isinstance(job, GenerateJob) for row in _rows(job)]
        prompts.sort(key=lambda row: -len(row.tokens))
        yield from self._in_batches(prompts, self._fits_decoding, self._generate)

    def _in_batches(
        self,
        rows: Sequence[_Row],
        fits: Callable[[list[_Row]], bool],
        run: Callable[[list[_Row]], Iterator[Finished]],
    ) -> Iterator[Finished]:
        queue = deque(rows)
        while queue:
            batch: list[_Row] = []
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

    def _fits_scoring(self, rows: list[_Row]) -> bool:
        if self._network.rounds_coarsely:  # alone, a row gets the answer of a bare pass
            return False
        lengths = [len(row.tokens) for row in rows]
        if not self._network.pads and min(lengths) < max(lengths):
            return False
        return len(rows) * max(lengths) <= self._budget

    def _fits_decoding(self, rows: list[_Row]) -> bool:
        width = len(rows[0].tokens)
        final = width + 1 + max(row.progress.growth for row in rows)
        if len(rows) * final > min(self._cache_tokens, _CACHED_BUDGETS * self._budget):
            return False
        if self._network.decoding != "padded":
            return len(rows[-1].tokens) == width and len(rows) * width <= self._budget
        # Some architectures count padding against the window.
        return final <= (self._network.window or final) and 2 * len(rows[-1].tokens) >= width

    def _score(self, rows: list[_Row]) -> Iterator[Finished]:
        _start(rows)
        tokens, read = [row.tokens for row in rows], [row.read for row in rows]
        readers = [(row, [(n, at) for n in row.numbers]) for row in rows for at in row.read]
        yield self._deliver(readers, self._network.read(tokens, read))

    def _generate(self, rows: list[_Row]) -> Iterator[Finished]:
        _start(rows)
        replies = [row.progress for row in rows if isinstance(row.progress, Generating)]
        for each in replies:
            each.reply = ()  # the batch may be a retry
        batch = DecodingBatch(self._network, [row.tokens for row in rows], self._network.decoding)
        for _ in batch.prefill(self._budget):
            yield []
            if not any(row.job in self._live for row in rows):
                return
        while True:
            yield self._deliver([(row, []) for row in rows], batch.logits)
            kept = [at for at, row in enumerate(rows) if row.job in self._live]
            rows, replies = [rows[at] for at in kept], [replies[at] for at in kept]
            if not rows:
                return
            batch.advance(kept, [each.reply[-1] for each in replies])

    def _deliver(self, readers: list[tuple[_Row, list[Place]]], logits: Tensor) -> Finished:
        """Each row of the logits has one reader."""
        needs = [row.progress.need(at, places) for at, (row, places) in enumerate(readers)]
        finished: dict[Job, Answer | CallFailed] = {}
        for (row, places), prediction in zip(readers, predict(logits, needs), strict=True):
            is_due = row.job in self._live and row.job not in finished
            if is_due and (result := row.progress.take(places, prediction)) is not None:
                finished[row.job] = result
        return [*finished.items()]


def _rows(job: Job) -> list[_Row]:
    progress = progress_of(job)
    numbers: dict[Branch, list[int]] = {}
    for number, branch in enumerate(progress.begin()):
        numbers.setdefault(branch, []).append(number)
    return [
        _Row(job, progress, each.tokens, range(each.first_read, len(each.tokens)), numbers[each])
        for each in sorted(numbers, key=lambda branch: -len(branch.tokens))
    ]


def _start(rows: list[_Row]) -> None:
    now = perf_counter()
    for row in rows:
        row.progress.started = min(row.progress.started, now)
