import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import scipy.stats
import statsmodels.api as sm
from hypothesis import given, strategies as st
from scipy.interpolate import BSpline
from statsmodels.stats.proportion import proportion_confint

from evalsure import stats
from evalsure.stats import gaffke

pytestmark = pytest.mark.filterwarnings("error")

score = st.one_of(st.sampled_from([0, 1, 0.5, 1e-15, 1 - 1e-15, 5e-324]), st.floats(0, 1))
items = st.lists(st.tuples(score, st.integers(0, 7)), min_size=1, max_size=25)
confidences = st.sampled_from([0.5, 0.8, 0.95, 1 - 0.05 / 500, 1 - 1e-12])
methods = st.sampled_from(["guaranteed", "anytime", "wilson", "normal"])


def limits(found):
    return found.low, found.high


def divided_difference(points, t):
    """The Dirichlet tail for distinct points, in exact fractions."""
    return sum(
        (z - t) ** (len(points) - 1) / math.prod(z - other for other in points if other != z)
        for z in points
        if z > t
    )


def test_forty_clean_items_bound_the_rate_at_seven_percent():
    assert round(stats.upper_bound([0] * 40), 3) == 0.072


def test_identical_repeats_add_nothing():
    outcomes = [1] * 3 + [0] * 7
    repeated = stats.interval(np.repeat(outcomes, 20), clusters=np.repeat(range(10), 20))
    assert repeated == stats.interval(outcomes)
    assert repeated.units == 10


def test_groups_weigh_equally_only_in_the_macro_average():
    scores, groups = [1, 1, 0, 0] + [1] * 90 + [0] * 10, ["small"] * 4 + ["large"] * 100
    normal = stats.macro_average(scores, groups, method="normal")
    assert normal.value == pytest.approx(0.70)
    assert round((normal.value - normal.low) / 1.96, 3) == 0.145
    assert round(stats.interval(scores).value, 3) == 0.885
    each = [proportion_confint(k, n, 0.025, "beta") for k, n in [(2, 4), (90, 100)]]
    assert limits(stats.macro_average(scores, groups)) == pytest.approx(np.mean(each, axis=0))


@given(items, methods)
def test_the_macro_average_of_one_group_is_the_mean(rows, method):
    scores, clusters = zip(*rows, strict=True)
    found = stats.macro_average(scores, "a" * len(rows), clusters=clusters, method=method)
    plain = stats.interval(scores, clusters=clusters, method=method)
    assert limits(found) == pytest.approx(limits(plain))
    assert found.units == plain.units


@pytest.mark.parametrize(("method", "theirs"), [("guaranteed", "beta"), ("wilson", "wilson")])
@pytest.mark.parametrize(("k", "n"), [(0, 1), (1, 1), (3, 20), (0, 520), (77, 77), (900, 10**5)])
def test_binary_scores_match_statsmodels(method, theirs, k, n):
    found = stats.interval(np.arange(n) < k, method=method)
    assert limits(found) == pytest.approx(proportion_confint(k, n, method=theirs), abs=1e-11)
    assert found == stats.binomial_interval(k, n, method=method)


@given(st.integers(1, 60), st.integers(1, 60))
def test_binomial_bounds_round_outward(k, rest):
    n, alpha = k + rest, Fraction(1, 20)

    def chance(rate, counts):
        p = Fraction(rate)
        return sum(math.comb(n, i) * p**i * (1 - p) ** (n - i) for i in counts)

    assert 0.999999 * alpha < chance(stats.binomial_upper_bound(k, n), range(k + 1)) <= alpha
    assert 0.999999 * alpha < chance(stats.binomial_lower_bound(k, n), range(k, n + 1)) <= alpha


@pytest.mark.parametrize("k", [998, 999, 1000])
def test_rare_events_in_huge_runs_match_the_poisson_limit(k):
    found = stats.binomial_interval(k, 10**9)
    poisson = scipy.stats.gamma.ppf([0.025, 0.975], [k, k + 1])
    assert np.multiply(limits(found), 10**9) == pytest.approx(poisson, rel=1e-5)


def test_normal_matches_clustered_least_squares():
    rng = np.random.default_rng(0)
    scores, clusters = rng.uniform(1, 5, 200), rng.integers(0, 17, 200)
    fit = sm.OLS(scores, np.ones(200)).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    found = stats.interval(scores, clusters=clusters, range=(1, 5), method="normal")
    assert limits(found) == pytest.approx(fit.conf_int()[0])


def test_wilson_takes_a_cluster_as_one_trial():
    found = stats.interval([1, 0, 1, 1, 0, 0, 0, 0], clusters="aabbccdd", method="wilson")
    assert limits(found) == pytest.approx(proportion_confint(1.5, 4, method="wilson"))


@pytest.mark.parametrize("size", [1, 2, 7, 60])
def test_the_bound_is_a_b_spline_quantile(size):
    scores = np.random.default_rng(size).random(size)
    area = BSpline.basis_element(np.sort([*scores, 1])).antiderivative()
    above = (area(1) - area(stats.upper_bound(scores))) / (area(1) - area(scores.min()))
    assert above == pytest.approx(0.05, abs=1e-9)


@pytest.mark.parametrize(("size", "t"), [(5, "0.8"), (40, "0.97"), (240, "0.52"), (240, "0.9")])
def test_p_values_keep_their_precision_far_into_the_tail(size, t):
    points = [Fraction(i, size) for i in range(size + 1)]
    p = stats.p_value([float(z) for z in points[:-1]], float(t), alternative="less")
    assert p == pytest.approx(float(divided_difference(points, Fraction(t))), rel=1e-10, abs=0)


@pytest.mark.parametrize("largest", [None, 20])
def test_unequal_clusters_match_dirichlet_draws(largest):
    rng = np.random.default_rng(1)
    sizes = np.array([1, 1, 2, 3, 5, 8, 12, 2])
    clusters = np.repeat(range(8), sizes)
    scores = rng.random(sizes.sum()) ** 2
    weights, unseen = rng.dirichlet(np.ones(9), 100_000), largest or 12
    means = weights @ [*np.bincount(clusters, scores), unseen] / (weights @ [*sizes, unseen])
    bound = stats.upper_bound(scores, clusters=clusters, max_cluster_size=largest)
    assert (means > bound).mean() == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize("confidence", [0.5, 0.95, 0.975, 0.99, 1 - 0.05 / 500, 1 - 1e-14])
@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([0, 0.5], [2000, 1]),
        ([0, 0.196], [2000, 100]),  # the next four are where the approximation is weakest
        ([0, 0.294], [2000, 100]),
        ([0, 0.665], [2000, 30]),
        ([0, 0.079], [2000, 2000]),
        ([0, 0.5, 1], [3, 2500, 9]),
        ([0.2, 0.6, 1], [1, 2, 2500]),
    ],
)
def test_the_saddlepoint_is_no_narrower_than_the_exact_tail(
    monkeypatch, values, counts, confidence
):
    scores = np.repeat(values, counts)
    bound = stats.upper_bound(scores, confidence=confidence)
    monkeypatch.setattr(gaffke, "EXACT_UP_TO", 10**6)
    assert 0.8 < stats.p_value(scores, bound, alternative="less") / (1 - confidence) <= 1


def test_the_saddlepoint_is_no_narrower_when_a_few_units_hold_all_the_spread(monkeypatch):
    scores = np.repeat([0, 0.55, 0.563], [10, 2000, 3])
    clusters = np.arange(len(scores))
    for options in {}, {"clusters": np.maximum(clusters, 9)}:
        with monkeypatch.context() as patch:
            bound = stats.upper_bound(scores, confidence=0.975, **options)
            patch.setattr(gaffke, "EXACT_UP_TO", 10**6)
            assert 0.02 < stats.p_value(scores, bound, alternative="less", **options) <= 0.025


def test_the_saddlepoint_is_smooth_through_its_singularity():
    points, counts = np.array([0, 0.3, 1]), np.array([3000, 4, 1])
    centre = points @ counts / counts.sum()
    steps = centre * np.array([-1e-3, -1e-4, -1e-5, -1e-9, 0, 1e-9, 1e-5, 1e-4, 1e-3])
    found = [gaffke.saddlepoint(points - centre - step, counts) for step in steps]
    assert found == sorted(found, reverse=True)
    assert found[4] == pytest.approx(gaffke.exact(points - centre, counts), rel=0.04)


@pytest.mark.parametrize(
    ("values", "counts"),
    [([0, 1e-15], [3000, 3000]), ([1 - 1e-15, 1 - 2e-16], [3000, 3000]), ([0, 5e-324], [5999, 1])],
)
def test_scores_next_to_an_end_give_nearly_the_bound_of_the_end(values, counts):
    found = stats.interval(np.repeat(values, counts))
    assert 1 <= (found.high - found.low) / (1 - 0.025 ** (1 / 6000)) < 1.03


@given(st.lists(st.tuples(score, st.sampled_from([1, 5, 3000])), max_size=3), score, score)
def test_large_samples_have_monotone_p_values(rows, one, other):
    scores = np.repeat([0.25, *(x for x, _ in rows)], [2001, *(n for _, n in rows)])
    near, far = (stats.p_value(scores, t, alternative="less") for t in sorted([one, other]))
    assert 0 < far <= near * (1 + 1e-9) <= 1 + 1e-9


def test_a_million_scores_come_close_to_the_normal_interval():
    scores = np.random.default_rng(2).integers(0, 11, 10**6) / 10
    found, normal = stats.interval(scores), stats.interval(scores, method="normal")
    assert 1 < (found.high - found.low) / (normal.high - normal.low) < 1.015
    assert 0 < stats.p_value(scores, 0.9) < 1e-200


@given(items, confidences, methods)
def test_intervals_hold_the_estimate_and_mirror(rows, confidence, method):
    scores, clusters = zip(*rows, strict=True)
    options = {"clusters": clusters, "confidence": confidence, "method": method}
    found = stats.interval(scores, **options)
    flipped = stats.interval([5 - 4 * x for x in scores], range=(1, 5), **options)
    assert 0 <= found.low <= found.value <= found.high <= 1
    assert limits(flipped) == pytest.approx((5 - 4 * found.high, 5 - 4 * found.low), abs=1e-8)
    assert {type(found.value), type(found.low), type(flipped.high)} == {float}


@given(items, score)
def test_the_bound_rises_with_a_score_the_confidence_and_the_largest_cluster(rows, other):
    scores, clusters = zip(*rows, strict=True)
    least = stats.upper_bound(scores, clusters=clusters) - 1e-9
    assert stats.upper_bound([max(scores[0], other), *scores[1:]], clusters=clusters) >= least
    assert stats.upper_bound(scores, clusters=clusters, confidence=0.99) >= least
    assert stats.upper_bound(scores, clusters=clusters, max_cluster_size=30) >= least


@given(items, confidences, methods, st.sampled_from([0, 2100]))
def test_p_values_cross_alpha_at_the_limits(rows, confidence, method, extra):
    scores, clusters = zip(*rows, *((0.25, -i - 1) for i in range(extra)), strict=True)
    options = {"clusters": clusters, "method": method}
    found = stats.interval(scores, confidence=confidence, **options)
    for null in found.low - 1e-8, found.low + 1e-8, found.high - 1e-8, found.high + 1e-8:
        if 0 <= null <= 1 and found.high - found.low > 1e-7:
            excluded = not found.low <= null <= found.high
            assert (stats.p_value(scores, null, **options) < 1 - confidence) == excluded


def test_one_sided_bounds_are_the_limits_at_twice_the_error():
    scores = [2, 3.5, 5, 5, 1]
    bounds = stats.lower_bound(scores, range=(1, 5)), stats.upper_bound(scores, range=(1, 5))
    assert bounds == pytest.approx(limits(stats.interval(scores, range=(1, 5), confidence=0.9)))


@pytest.mark.parametrize("method", ["guaranteed", "anytime", "wilson", "normal"])
def test_no_units_give_the_whole_range(method):
    empty = stats.Interval(None, 1, 5, 0.95, method, 0)
    assert stats.interval([], clusters=[], range=(1, 5), method=method) == empty
    assert stats.macro_average([], [], range=(1, 5), method=method) == empty
    assert stats.p_value([], 0.5, method=method) == 1


def test_one_unit_has_no_standard_error():
    assert limits(stats.interval([0, 1, 1], clusters="aaa", method="normal")) == (0, 1)


def test_labels_of_any_type_form_the_same_clusters():
    scores = [0.1, 0.2, 0.9, 1, 0.4]
    expected = stats.interval(scores, clusters=np.array([7, 7, -2, 10**12, -2]))
    assert expected.units == 3
    for labels in [1, 1, "1", None, "1"], [(0, 1), (0, 1), (), 2.5, ()], np.array(list("aabcb")):
        assert stats.interval(scores, clusters=labels) == expected


def test_importing_loads_nothing_slow():
    code = "import sys, evalsure.stats as s; s.interval([0.2, 0.7]); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert not {b"scipy.stats", b"scipy.optimize", b"pydantic"} & set(loaded.split())


def test_clean_runs_and_single_items_need_no_scipy():
    code = """
import sys, evalsure.stats as s
for k in 0, 520:
    s.binomial_interval(k, 520), s.binomial_lower_bound(k, 520), s.interval([k > 0] * 520)
    s.effective_n(k / 520, s.binomial_upper_bound(k, 520), units=520, trials=5200)
s.interval([0.3]), s.p_value([0] * 9, 0.1), s.effective_n(0.1, 0.2, units=50, trials=50)
s.units_to_certify(0.001), s.chance_of_no_failure(0.001, 520), s.sequential_test([0, 1], 0.1)
print(*sys.modules)
"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"scipy" not in loaded.split()
