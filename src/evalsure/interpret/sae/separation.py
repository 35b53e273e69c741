"""Which features tell two sets of prompts apart, allowing for the search among thousands.

Each feature gets a standardised rank sum, and is judged against the largest of them all when the
prompts' labels are shuffled: single-step max-T (Westfall and Young, 1993).
"""

import math
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

_PERMUTATIONS = 2000
_CHUNK = 2048  # features at a time
_TIE = 1e-9


@dataclass(frozen=True)
class Ranking:
    """The tensors have one entry for each feature."""

    strength: Tensor
    auroc: Tensor
    p_values: Tensor
    searched: int
    permutations: int
    exact: bool
    smallest_p: float  # that a perfect separation could get, were it the only feature


def rank_features(peaks: Tensor, flagged: int, seed: int) -> Ranking:
    """`peaks` is [prompts, features], with the flagged prompts first."""
    prompts, size = peaks.shape
    splits, exact = _splits(prompts, flagged, seed)
    varying = (peaks != peaks[0]).any(0).nonzero()[:, 0]
    strength, auroc = torch.zeros(size).double(), torch.full((size,), 0.5).double()
    largest = torch.zeros(len(splits)).double()
    for start in range(0, len(varying), _CHUNK):
        chunk = varying[start : start + _CHUNK]
        ranks = _centred_ranks(peaks[:, chunk].T.contiguous())
        sums = splits @ ranks.T
        scores = sums.abs() / ranks.norm(dim=1)
        largest = largest.maximum(scores.amax(1))
        strength[chunk] = scores[0]
        auroc[chunk] = 0.5 + sums[0] / (flagged * (prompts - flagged))
    below = torch.searchsorted(largest.sort().values, strength - _TIE)
    # Sides of one size can be swapped, so the mirror of a split ties with it.
    ties = 2 if exact and 2 * flagged == prompts else 1
    return Ranking(
        strength=strength,
        auroc=auroc,
        p_values=(len(splits) - below).double() / len(splits),
        searched=len(varying),
        permutations=len(splits),
        exact=exact,
        smallest_p=ties / len(splits),
    )


def _splits(prompts: int, flagged: int, seed: int) -> tuple[Tensor, bool]:
    """Rows of 1 for flagged and 0 for control. The true split is the first, and counts."""
    exact = math.comb(prompts, flagged) <= _PERMUTATIONS
    if exact:
        chosen = torch.tensor([*combinations(range(prompts), flagged)])
    else:
        draws = torch.rand(_PERMUTATIONS, prompts, generator=torch.Generator().manual_seed(seed))
        chosen = draws.argsort()[:, :flagged]
        chosen[0] = torch.arange(flagged)
    return torch.zeros(len(chosen), prompts).double().scatter(1, chosen, 1.0), exact


def _centred_ranks(values: Tensor) -> Tensor:
    """Along each row, with ties at their middle rank."""
    ordered = values.sort().values
    ends = torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)
    return (ends - values.shape[1]).double() / 2
