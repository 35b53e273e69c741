from itertools import combinations

import numpy as np
import pytest
from scipy.stats import hypergeom
from statsmodels.stats.proportion import proportion_confint

from evalsure import stats
from evalsure.core.errors import InputError


def test_two_passes_in_five():
    assert stats.pass_at_k(5, 2, 2) == 0.7
    with pytest.raises(InputError, match="pass@6 needs at least 6 samples"):
        stats.pass_at_k(5, 2, 6)


@pytest.mark.parametrize("k", [1, 2, 5])
def test_pass_at_k_is_the_share_of_draws_with_a_pass(k):
    cases = [(n, c) for n in range(k, 9) for c in range(n + 1)]
    expected = [np.mean([min(draw) < c for draw in combinations(range(n), k)]) for n, c in cases]
    assert stats.pass_at_k(*zip(*cases, strict=True), k).tolist() == expected


@pytest.mark.parametrize(("n", "c", "k"), [(10**4, 3, 5000), (10**4, 90, 90), (10**4, 900, 900)])
def test_pass_at_k_with_many_samples(n, c, k):
    assert stats.pass_at_k(n, c, k) == pytest.approx(hypergeom.sf(0, n, c, k))


def test_retries_of_prompts_that_always_or_never_fail_add_no_risk():
    found = stats.retry_interval(10, [10] * 2 + [0] * 98, 10)
    assert found.value == 0.02
    assert (found.low, found.high) == pytest.approx(proportion_confint(2, 100, method="beta"))


def test_more_attempts_than_samples_extrapolate_only_the_upper_limit():
    found = stats.retry_interval([10] * 99 + [20], [10] * 2 + [0] * 98, 50)
    low, high = proportion_confint(2, 100, method="beta")
    assert found.value is None
    assert (found.low, found.high) == pytest.approx((low, 1 - (1 - high) ** 5))


def test_no_prompts_say_nothing_about_retries():
    assert stats.retry_interval([], [], 5) == stats.Interval(None, 0, 1, 0.95, "guaranteed", 0)
