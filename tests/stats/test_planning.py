import math

import numpy as np
import pytest
from hypothesis import given, strategies as st
from scipy.stats import beta, binom
from statsmodels.stats.proportion import proportion_confint, samplesize_confint_proportion

from evalsure import stats


@pytest.mark.parametrize("rate", [0.5, 0.05, 0.01, 0.001, 1e-7])
def test_the_zero_event_size(rate):
    assert stats.units_to_certify(rate) == math.ceil(math.log(0.05) / math.log1p(-rate))


@given(st.floats(1e-4, 0.9), st.integers(0, 50))
def test_the_planned_size_is_the_first_that_certifies(rate, failures):
    n = stats.units_to_certify(rate, failures=failures)
    assert stats.binomial_upper_bound(failures, n) <= rate
    assert stats.binomial_upper_bound(failures, n - 1) > rate


def test_a_plan_allows_for_uneven_clusters():
    n = stats.units_to_certify(0.05, relative_size=2 / 5)
    clusters = np.repeat(range(n), np.resize([5, 1, 1, 1], n))
    assert 0.048 < stats.upper_bound(np.zeros(len(clusters)), clusters=clusters) <= 0.05


@pytest.mark.parametrize("power", [0.8, 0.95])
@pytest.mark.parametrize(
    ("acceptable", "truth"),
    [(0.01, 0), (0.01, 0.005), (0.01, 0.02), (0.5, 0.45), (0.9, 0.8), (0.9, 0.97), (0.2, 1)],
)
def test_the_size_with_power_is_the_first_found_by_trying_every_size(acceptable, truth, power):
    n = np.arange(1, 4000)
    if truth < acceptable:
        chance = binom.cdf(binom.ppf(0.05, n, acceptable) - 1, n, truth)
    else:
        chance = binom.sf(binom.isf(0.05, n, acceptable), n, truth)
    assert stats.units_to_decide(acceptable, truth, power=power) == n[chance >= power][0]


@pytest.mark.parametrize(("reach", "rate"), [(0.05, 0.5), (0.02, 0.5), (0.01, 0.03)])
def test_sizes_for_a_half_width(reach, rate):
    textbook = stats.units_for_half_width(reach, rate=rate, method="normal")
    assert textbook == math.ceil(samplesize_confint_proportion(rate, reach))
    n = stats.units_for_half_width(reach, rate=rate)
    before, at = (np.ptp(proportion_confint(m * rate, m, method="beta")) for m in (n - 1, n))
    assert at <= 2 * reach < before


@given(st.floats(0.001, 1), st.floats(0, 1), st.floats(0.1, 1))
def test_units_to_detect_inverts_the_detectable_difference(size, sd, relative_size):
    n = stats.units_to_detect(-size, sd, relative_size=relative_size)
    before, at = (
        stats.detectable_difference(m, sd, relative_size=relative_size) for m in (n - 1, n)
    )
    assert at <= size < before


@pytest.mark.parametrize(("gain", "loss"), [(0.05, 0), (0.1, 0.05), (0.35, 0.2)])
def test_the_planned_comparison_has_its_power(gain, loss):
    n = stats.units_to_detect(gain - loss, math.sqrt(gain + loss - (gain - loss) ** 2))
    flips = np.arange(n + 1)
    found = binom.sf(binom.isf(0.025, flips, 0.5), flips, gain / (gain + loss))
    assert binom.pmf(flips, n, gain + loss) @ found >= 0.8


def test_chances_match_the_binomial():
    for rate, n in [(0.001, 520), (0.02, 50), (0, 9), (1, 9), (1, 0), (1e-18, 3)]:
        assert stats.chance_of_no_failure(rate, n) == pytest.approx(binom.pmf(0, n, rate))
        assert stats.risk_under_retries(rate, n) == pytest.approx(binom.sf(0, n, rate), abs=0)


def test_effective_n_runs_from_units_to_trials():
    def effective(scores, trials):
        bound = stats.upper_bound(scores)
        return stats.effective_n(np.mean(scores), bound, units=len(scores), trials=trials)

    assert effective([0] * 52, 520) == pytest.approx(52)
    assert effective([1] * 52, 520) == 52
    assert effective([0, 1, 0], 3) == 3
    assert effective([0.5] * 50, 100) == 100
    scores = [0] * 40 + [0.1] * 10
    n = effective(scores, 500)
    assert beta.ppf(0.95, 0.02 * n + 1, 0.98 * n) == pytest.approx(stats.upper_bound(scores))
