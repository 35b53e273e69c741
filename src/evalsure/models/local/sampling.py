"""Chooses a next token from the job's seed and the token's place in the reply, and nothing else."""

import numpy as np
from numpy.typing import NDArray

from evalsure.models.local.jobs import GenerateJob

_BLOCK = 256


def draw(logits: NDArray[np.float32], job: GenerateJob, place: int) -> int:
    """Sample by the Gumbel-max trick: first a block of the vocabulary, then a token in it.

    A batch changes logits in their last digits. That changes this draw only in a near tie,
    whereas it would shift every boundary of a cumulative distribution.
    """
    sharpness = np.float32(min(1 / job.temperature, 1e30))
    with np.errstate(over="ignore"):
        weights = np.exp((logits - logits.max()) * sharpness)
    if job.top_p < 1:
        weights[weights < _least_in_nucleus(weights, job.top_p)] = 0
    rng = np.random.default_rng([place, job.seed % 2**64])
    start = _BLOCK * _choose(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)), rng)
    return start + _choose(weights[start : start + _BLOCK], rng)


def _choose(weights: NDArray[np.float32], rng: np.random.Generator) -> int:
    with np.errstate(divide="ignore"):
        return int((np.log(weights) + rng.gumbel(size=len(weights))).argmax())


def _least_in_nucleus(weights: NDArray[np.float32], top_p: float) -> float:
    """Tokens that tie with the last one needed all stay, so that their order cannot matter."""
    total = weights.sum(dtype=np.float64)
    # Those below this bound weigh less together than what is left out, so they need no sorting.
    ranked = np.sort(weights[weights >= (1 - top_p) * total / len(weights)])[::-1]
    return float(ranked[np.searchsorted(ranked.cumsum(dtype=np.float64)[:-1], top_p * total)])
