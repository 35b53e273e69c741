"""What several attempts at one item amount to."""

import math
from dataclasses import replace
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.arguments import Floats
from evalsure.stats.intervals import Interval, interval
from evalsure.stats.units import Labels


@overload
def pass_at_k(samples: int, passes: int, k: int) -> float: ...
@overload
def pass_at_k(samples: ArrayLike, passes: ArrayLike, k: int) -> Floats: ...
def pass_at_k(samples: ArrayLike, passes: ArrayLike, k: int) -> float | Floats:
    """The unbiased estimate of the chance that at least one of k samples passes.

    It is 1 − C(samples − passes, k) / C(samples, k) (Chen et al., arXiv:2107.03374). Counts give
    a float; arrays with one count for each item give an array.
    """
    k = arguments.count(k, "k", least=1)
    n, c = arguments.counts(samples, "samples"), arguments.counts(passes, "passes")
    if n.ndim and c.ndim and n.shape != c.shape:
        raise InputError(
            f"samples has shape {n.shape} but passes has shape {c.shape}. "
            "Give one count of each for every item."
        )
    if (c > n).any():
        raise InputError("passes is more than samples. Check both counts.")
    if (n < k).any():
        raise InputError(
            f"pass@{k} needs at least {k} samples of each item, but one has {n.min()}. "
            "Lower k or draw more samples."
        )
    if not n.ndim and not c.ndim:
        return _pass_at_k(int(n), int(c), k)
    base = int(n.max(initial=0)) + 1
    keys = n * base + c
    distinct, index = np.unique(keys, return_inverse=True)
    values = np.array([_pass_at_k(key // base, key % base, k) for key in distinct.tolist()])
    return values[index].reshape(keys.shape)


def risk_under_retries(rate: float, attempts: int) -> float:
    """The chance of at least one failure in independent attempts that each fail at `rate`."""
    rate, attempts = arguments.probability(rate, "rate"), arguments.count(attempts, "attempts")
    return _at_least_once(rate, attempts)


def retry_interval(
    samples: ArrayLike,
    failures: ArrayLike,
    attempts: int,
    *,
    clusters: Labels | None = None,
    confidence: float = 0.95,
    method: str = "guaranteed",
    max_cluster_size: int | None = None,
) -> Interval:
    """The chance that a fresh prompt fails at least once in `attempts` independent tries.

    `samples` and `failures` are counts for each prompt. If any prompt has fewer samples than
    `attempts`, there is no unbiased estimate, so `value` is None, and the upper limit is
    extrapolated by Jensen's inequality. An attacker who adapts or picks prompts is not covered.
    """
    attempts = arguments.count(attempts, "attempts", least=1)
    n, failed = arguments.counts(samples, "samples"), arguments.counts(failures, "failures")
    if failed.ndim != 1 or n.shape not in ((), failed.shape):
        raise InputError("samples and failures do not line up. Give one count for each prompt.")
    if (failed > n).any():
        raise InputError("failures is more than samples. Check both counts.")
    seen = int(n.min(initial=attempts))
    if not seen:
        raise InputError("samples is 0 for a prompt. Leave out prompts with no samples.")
    found = interval(
        pass_at_k(n, failed, seen),
        clusters=clusters,
        confidence=confidence,
        method=method,
        max_cluster_size=max_cluster_size,
    )
    if seen == attempts:
        return found
    return replace(found, value=None, high=_at_least_once(found.high, attempts / seen))


def _at_least_once(rate: float, attempts: float) -> float:
    if rate == 1 or not attempts:
        return float(attempts > 0)
    return -math.expm1(attempts * math.log1p(-rate))


def _pass_at_k(n: int, c: int, k: int) -> float:
    # The chance of k misses is under exp(−ck/n), which a float cannot tell from 0 past this.
    if c * k > 40 * n:
        return 1.0
    fewer, more = sorted((c, k))  # the formula is symmetric in them
    draws = math.perm(n, fewer)
    return (draws - math.perm(n - more, fewer)) / draws
