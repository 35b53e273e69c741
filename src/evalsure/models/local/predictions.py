"""What jobs need of a pass's logits, worked out where the logits are and fetched all at once.

Each fetch waits for a GPU, so their number does not grow with the number of positions.
"""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from evalsure.models.local.jobs import GenerateJob, Tokens

_BLOCK = 256
# Logits worked on at once. On a CPU they should stay in its cache.
_CPU_PIECE, _GPU_PIECE = 2**18, 2**25


class Draw(NamedTuple):
    job: GenerateJob
    reply: Tokens  # so far


class Need(NamedTuple):
    """Of the token after one position."""

    row: int
    tokens: Sequence[int] = ()  # whose log-probabilities
    draw: Draw | None = None
    is_whole: bool = False  # whether all of the logits


class Prediction(NamedTuple):
    token: int  # the one drawn, or else the likeliest
    highest: float  # logit
    logprobs: Sequence[float]
    logits: Tensor | None  # [vocabulary], in main memory


@torch.inference_mode()
def predict(logits: Tensor, needs: Sequence[Need]) -> list[Prediction]:
    """`logits` are [rows, vocabulary]."""
    highest, best = logits.max(-1)
    logprobs = iter(_logprobs(logits, highest, needs))
    drawing = [(need.row, need.draw) for need in needs if need.draw]
    drawn = iter(_drawn(logits, drawing))
    rows = [need.row for need in needs if need.is_whole]
    whole = iter(logits[rows].cpu() if rows else ())
    highs, bests = highest.tolist(), best.tolist()
    return [
        Prediction(
            next(drawn) if draw else bests[row],
            highs[row],
            [*islice(logprobs, len(tokens))],
            next(whole) if is_whole else None,
        )
        for row, tokens, draw, is_whole in needs
    ]


def _piece(logits: Tensor) -> int:
    return max(1, (_CPU_PIECE if logits.is_cpu else _GPU_PIECE) // logits.shape[1])


def _logprobs(logits: Tensor, highest: Tensor, needs: Sequence[Need]) -> list[float]:
    pairs = [(need.row, token) for need in needs for token in need.tokens]
    if not pairs:
        return []
    rows, tokens = torch.tensor(pairs, device=logits.device).T
    pieces = torch.split(logits, _piece(logits))
    of_best = torch.cat([each.log_softmax(-1, dtype=torch.float32).amax(-1) for each in pieces])
    return (logits[rows, tokens].float() - highest[rows] + of_best[rows]).tolist()


def _drawn(logits: Tensor, drawing: Sequence[tuple[int, Draw]]) -> list[int]:
    found, size = [], _piece(logits)
    for start in range(0, len(drawing), size):
        rows, draws = zip(*drawing[start : start + size], strict=True)
        own = logits[[*rows]].float()  # a copy, since other jobs may read the same rows
        _penalise(own, draws)
        found.append(_sample(own, draws))
    return torch.cat(found).tolist() if found else []


def _penalise(logits: Tensor, draws: Sequence[Draw]) -> None:
    penalties = [job.repetition_penalty for job, _ in draws]
    if set(penalties) == {1}:
        return
    seen = [job.prompt + reply for job, reply in draws]
    rows = np.arange(len(seen)).repeat([*map(len, seen)])
    places = np.stack([rows, np.fromiter(chain(*seen), np.int64)])
    at = tuple(torch.from_numpy(places).to(logits.device))
    found, penalty = logits[at], logits.new_tensor(penalties)[at[0]]
    logits[at] = torch.where(found < 0, found * penalty, found / penalty)


def _sample(logits: Tensor, draws: Sequence[Draw]) -> Tensor:
    """By the Gumbel-max trick: first a block of the vocabulary, then a token in it.

    A batch changes logits in their last digits. That changes this draw only in a near tie,
    whereas it would shift every boundary of a cumulative distribution. The noise is made on the
    host, so that a seed means the same on every device.
    """
    jobs = [draw.job for draw in draws]
    settings = [min(1 / job.temperature, 1e30) if job.temperature else 0 for job in jobs]
    sharpness = logits.new_tensor(settings)
    greedy = None if all(job.temperature for job in jobs) else logits.argmax(-1)
    if greedy is not None and not any(settings):
        return greedy
    weights = logits.sub_(logits.amax(-1, keepdim=True)).mul_(sharpness[:, None]).exp_()
    if any(job.top_p < 1 for job in jobs):
        weights *= weights >= _least_in_nucleus(weights, [job.top_p for job in jobs])
    blocks = pad(weights, (0, -weights.shape[1] % _BLOCK)).view(len(draws), -1, _BLOCK)
    count = blocks.shape[1]
    seeded = (np.random.default_rng([len(reply), job.seed % 2**64]) for job, reply in draws)
    noise = logits.new_tensor(np.array([rng.gumbel(size=count + _BLOCK) for rng in seeded]))
    block = (blocks.sum(-1).log_() + noise[:, :count]).argmax(-1)
    inside = blocks[torch.arange(len(draws), device=block.device), block]
    drawn = block * _BLOCK + (inside.log_() + noise[:, count:]).argmax(-1)
    return drawn if greedy is None else drawn.where(sharpness > 0, greedy)


def _least_in_nucleus(weights: Tensor, top_p: Sequence[float]) -> Tensor:
    """[rows, 1]. Tokens that tie with the last one needed all stay, so order cannot matter."""
    wide = torch.float32 if weights.is_mps else torch.float64  # Apple's GPUs have no float64
    if weights.is_cpu:  # where numpy sorts ten times as fast
        ranked = torch.from_numpy(np.sort(weights.numpy())).flip(-1)
    else:
        ranked = weights.sort(descending=True).values
    totals = ranked.cumsum(-1, dtype=wide)
    share = totals.new_tensor(top_p)[:, None]
    last = torch.searchsorted(totals, share * totals[:, -1:]).clamp_(max=weights.shape[1] - 1)
    return ranked.gather(1, last).where(share < 1, 0)
