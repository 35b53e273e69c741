from itertools import product

import numpy as np
import pytest
from scipy import stats as scipy_stats

from evalsure.stats import ranking as exposure


def test_the_rank_sum_matches_enumeration_with_ties():
    units = [[2, 2, 1, 0], [5, 1, 9], [1, 0, 0, 0, 1]]
    ranks = [scipy_stats.rankdata(unit) for unit in units]
    observed = sum(each[0] for each in ranks)
    expected = np.mean([sum(drawn) >= observed for drawn in product(*ranks)])
    assert exposure.rank_sum_p_value(units) == pytest.approx(expected)
    assert exposure.outranked(units[0]) == pytest.approx(2.5 / 3)


def test_two_samples_match_mann_whitney_and_fisher():
    a, b = np.array([3.0, 5, 8, 9, 11]), np.array([1.0, 2, 4, 6, 7, 10])
    exact = scipy_stats.mannwhitneyu(a, b, alternative="greater", method="exact").pvalue
    assert exposure.higher_p_value(a, b) == pytest.approx(exact, abs=0.015)
    fisher = scipy_stats.fisher_exact([[4, 2], [1, 5]], alternative="greater").pvalue
    found = exposure.higher_p_value(np.repeat([1.0, 0], [4, 2]), np.repeat([1.0, 0], [1, 5]))
    assert found == pytest.approx(fisher, abs=0.015)


def test_the_true_positive_rate_is_covered_where_the_threshold_matters_most():
    rng, truth = np.random.default_rng(0), scipy_stats.norm.sf(scipy_stats.norm.isf(0.05) - 1.5)
    found = [
        exposure.true_positive_rate(rng.normal(1.5, 1, 2000), rng.normal(0, 1, 150), 0.05, 0.95)
        for _ in range(300)
    ]
    assert sum(each.low <= truth <= each.high for each in found) >= 285
    assert np.median([each.low for each in found]) > 0.1
    assert np.median([each.value for each in found]) == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize(("negatives", "enough"), [(85, False), (86, True)])
def test_too_few_negatives_give_no_value(negatives, enough):
    assert 0.95**86 <= 0.0125 < 0.95**85
    assert exposure.negatives_needed(0.05, 0.95) == 86
    found = exposure.true_positive_rate(np.ones(50), np.zeros(negatives), 0.05, 0.95)
    assert (found.value, found.low > 0) == ((1, True) if enough else (None, False))
