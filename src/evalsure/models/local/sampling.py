"""Chooses a next token from the job's seed and the token's place in the reply, and nothing else."""

import numpy as np
from numpy.typing import NDArray

from evalsure.models.local.jobs import GenerateJob


def draw(logprobs: NDArray[np.float32], job: GenerateJob, place: int) -> int:
    """Sample by the Gumbel-max trick.

    A batch changes log-probabilities in their last digits. That changes this draw only in a near
    tie, whereas it would shift every boundary of a cumulative distribution.
    """
    with np.errstate(over="ignore"):
        scores = (logprobs.astype(np.float64) - logprobs.max()) / job.temperature
    if job.top_p < 1:
        ranked = np.sort(scores)[::-1]
        mass = np.exp(ranked).cumsum()
        # Tokens that tie with the last one needed all stay, so that their order cannot matter.
        scores[scores < ranked[np.searchsorted(mass, job.top_p * mass[-1])]] = -np.inf
    noise = np.random.default_rng([place, job.seed % 2**64]).gumbel(size=len(scores))
    return int((scores + noise).argmax())
