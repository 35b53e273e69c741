"""The bound from labels within a judge's verdicts, against known answers and enumeration."""

from functools import partial
from itertools import product
from math import comb

import numpy as np
import pytest
from pytest import approx
from scipy.stats import beta, binom

from evalsure.core.errors import InputError
from evalsure.stats import stratified
from evalsure.stats.stratified import allocation, for_new_clusters, wherever_stopped

upper = partial(stratified.stratified_upper_bound, reach=None)
lower = partial(stratified.stratified_lower_bound, reach=None)


@pytest.mark.parametrize(
    ("flagged", "passed", "expected"),
    [
        ((4, 5, 10), (0, 10, 40), 0.32),
        ((10, 10, 96), (9, 90, 904), 0.244),
        ((0, 10, 20), (0, 90, 980), 0.03),
    ],
)
def test_known_answers(flagged, passed, expected):
    assert upper(flagged, passed) == approx(expected)
    assert lower(*((n - k, n, size) for k, n, size in (flagged, passed))) == approx(1 - expected)


def test_new_items_take_half_the_error_at_each_step():
    count = round(1000 * upper((10, 10, 96), (9, 90, 904), confidence=0.975)) + 7
    found = stratified.stratified_upper_bound((10, 10, 96), (9, 90, 904), unscored=7)
    assert found == approx(beta.ppf(0.975, count + 1, 1007 - count))


def chance(k, n, failures, size):
    return comb(failures, k) * comb(size - failures, n - k) / comb(size, n)


@pytest.mark.parametrize("confidence", [0.8, 0.95])
@pytest.mark.parametrize(
    "design", [(3, 8, 6, 20), (5, 5, 4, 25), (0, 0, 7, 18), (0, 4, 5, 9), (6, 20, 1, 3)]
)
def test_every_small_population_is_covered(design, confidence):
    n1, size1, n0, size0 = design
    seen = [*product(range(n1 + 1), range(n0 + 1))]
    low, high = (
        np.array([side((a, n1, size1), (b, n0, size0), confidence=confidence) for a, b in seen])
        for side in (lower, upper)
    )
    for ones, others in product(range(size1 + 1), range(size0 + 1)):
        law = np.array([chance(a, n1, ones, size1) * chance(b, n0, others, size0) for a, b in seen])
        rate = (ones + others) / (size1 + size0)
        assert max(law @ (high < rate - 1e-9), law @ (low > rate + 1e-9)) <= 1 - confidence + 1e-9
    # So a doubtful label may be counted at its worst.
    for bounds, axis in product((low, high), (0, 1)):
        assert (np.diff(bounds.reshape(n1 + 1, n0 + 1), axis=axis) >= 0).all()


def test_labelling_everything_gives_the_rate_itself():
    strata = (7, 10, 10), (3, 40, 40)
    assert (lower(*strata), upper(*strata)) == approx((0.2, 0.2))


def test_a_large_run_is_near_the_normal_limit():
    spread = (0.3**2 * 0.9 * 0.1 / 300 + 0.7**2 * 0.1 * 0.9 / 700) ** 0.5
    found = upper((270, 300, 30_000), (70, 700, 70_000))
    assert found == approx(0.34 + 1.645 * spread, abs=0.002)


def test_clusters_that_fail_whole_are_covered():
    bounds = np.array([for_new_clusters(40, 5, 5 * k, 200, 0.95) for k in range(41)])
    assert bounds[0] == approx(1 - 0.05 ** (1 / 40))
    for rate in np.linspace(0.01, 0.99, 50):
        assert binom.pmf(range(41), 40, rate) @ (bounds < rate) <= 0.05


def test_stopping_at_the_first_good_bound_is_covered():
    going, stopped = np.ones(1), 0
    for outputs in range(1, 120):
        going = np.convolve(going, [0.8, 0.2])
        for failures in range(outputs):
            if wherever_stopped(failures, outputs, 0.9) > 0.2:
                break
            stopped, going[failures] = stopped + going[failures], 0
    assert 0.01 < stopped <= 0.1


def test_labels_to_decide():
    # Six failures among 100 must be unlikely to be missed.
    least = next(n for n in range(100) if chance(0, n, 6, 100) <= 0.05)
    assert stratified.labels_to_decide(0, 100, 0.05, reach=None) == least
    assert stratified.labels_to_decide(0, 100, 0.01) is None  # 100 clean items show only 3.6%
    assert stratified.labels_to_decide(0, 100, 0.05, unscored=10, reach=None) is None
    assert stratified.labels_to_decide(500, 500, 0.05) < 20  # to refute


def test_a_larger_sample_contains_a_smaller():
    for flagged, passed in (0, 50), (50, 0), (3, 97), (97, 3), (40, 60):
        sizes = np.array([allocation(labels, flagged, passed) for labels in range(1, 120)])
        assert (np.diff(sizes, axis=0) >= 0).all()
        assert sizes[-1].tolist() == [flagged, passed]


def test_impossible_counts_are_refused():
    with pytest.raises(InputError, match="each at most the next"):
        upper((6, 5, 10), (0, 10, 40))
