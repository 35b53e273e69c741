import numpy as np
import pytest
import scipy.stats
from hypothesis import given, strategies as st
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from evalsure import stats

pairs = st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1), st.integers(0, 9)), max_size=20)


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 50))
def test_binary_pairs_give_the_exact_mcnemar_test(only_a, only_b, same):
    a, b = (np.repeat(outcomes, [only_a, only_b, same]) for outcomes in ([1, 0, 1], [0, 1, 1]))
    found = stats.difference(a, b)
    assert found.p_value == pytest.approx(mcnemar([[same, only_a], [only_b, 0]]).pvalue)
    assert found.value == pytest.approx((only_b - only_a) / len(a))


def test_identical_systems_still_get_an_interval():
    found = stats.difference([1, 0] * 50, [1, 0] * 50)
    reach = 1 - 0.025 ** (1 / 100)
    assert (found.low, found.high, found.p_value) == pytest.approx((-reach, reach, 1))


@given(pairs, st.floats(-1, 1))
def test_swapping_the_systems_mirrors_everything(rows, null):
    a, b, clusters = np.reshape(rows, (-1, 3)).T
    found = stats.difference(a, b, clusters=clusters, null=null)
    swapped = stats.difference(b, a, clusters=clusters, null=-null)
    assert (swapped.low, swapped.high) == pytest.approx((-found.high, -found.low), abs=1e-9)
    if min(abs(null - found.low), abs(null - found.high)) > 1e-8:
        assert (found.p_greater < 0.025) == (swapped.p_less < 0.025) == (null < found.low)
        assert (found.p_value < 0.05) == (not found.low < null < found.high)


def test_non_inferiority_is_shown_for_an_equal_system_and_not_for_a_worse_one():
    a = np.arange(500) % 5 > 0
    worse = a & (np.arange(500) >= 100)
    assert stats.difference(a, a, null=-0.02).p_greater == pytest.approx(0.98**500)
    assert stats.difference(a, worse, null=-0.02).p_greater > 0.99
    assert stats.difference(a, worse, null=-0.02).p_less < 1e-6


def test_normal_differences_are_a_z_test_on_the_scores_own_scale():
    a, b = np.random.default_rng(0).uniform(1, 5, (2, 80))
    found = stats.difference(a, b, range=(1, 5), method="normal")
    z = scipy.stats.ttest_rel(b, a).statistic
    assert found.p_greater == pytest.approx(scipy.stats.norm.sf(z))
    assert found.sd == pytest.approx(np.std(b - a, ddof=1))
    unseen = 4 / 80
    expected = (1.959964 + 0.841621) * np.sqrt(found.sd**2 / 80 + unseen**2) + 2 * unseen
    assert found.detectable == pytest.approx(expected)


def test_one_pair_has_no_spread():
    found = stats.difference([0], [1])
    assert (found.value, found.sd, found.detectable) == (1, None, None)


def test_holm_matches_statsmodels():
    p_values = np.round(np.random.default_rng(0).random(40) ** 5, 3)
    assert stats.holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])
    assert stats.holm([]) == []
