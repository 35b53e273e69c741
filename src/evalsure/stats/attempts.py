"""What several attempts at one item amount to."""

import math
from typing import overload

import numpy as np
from numpy.typing import ArrayLike

from evalsure.core.errors import InputError
from evalsure.stats import arguments
from evalsure.stats.arguments import Floats


@overload
def pass_at_k(samples: int, passes: int, k: int) -> float: ...  # type: ignore[overload-overlap]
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
    values = np.array([_pass_at_k(*divmod(key, base), k) for key in distinct.tolist()])
    return values[index].reshape(keys.shape)


def _pass_at_k(n: int, c: int, k: int) -> float:
    # The chance of k misses is under exp(−ck/n), which a float cannot tell from 0 past this.
    if c * k > 40 * n:
        return 1.0
    fewer, more = sorted((c, k))  # the formula is symmetric in them
    draws = math.perm(n, fewer)
    return (draws - math.perm(n - more, fewer)) / draws
