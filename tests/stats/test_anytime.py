from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from evalsure import stats

pytestmark = pytest.mark.filterwarnings("error")

STAKES = [Fraction(3, 4), *(Fraction(1, 2**i) for i in (*range(9), 10, 12, 14))]


def wealth(clusters, t, largest):
    total = 0
    for stake in STAKES:
        part = Fraction(1)
        for scores in clusters:
            part *= 1 + stake * sum(t - x for x in scores) / largest / (1 - t)
        total += part
    return total / len(STAKES)


@settings(max_examples=30)
@given(
    st.lists(st.lists(st.integers(0, 4), min_size=1, max_size=3), min_size=1, max_size=30),
    st.integers(1, 63),
)
def test_p_values_follow_the_definition(quarters, null):
    clusters = [[Fraction(x, 4) for x in scores] for scores in quarters]
    mirrored, t = [[1 - x for x in scores] for scores in clusters], Fraction(null, 64)
    scores, labels = zip(*((x, i) for i, row in enumerate(quarters) for x in row), strict=True)
    options = {"clusters": labels, "range": (0, 4), "max_cluster_size": 4, "method": "anytime"}
    for side, won in ("less", wealth(clusters, t, 4)), ("greater", wealth(mirrored, 1 - t, 4)):
        found = stats.p_value(scores, null / 16, alternative=side, **options)
        assert found == pytest.approx(float(1 / max(won, 1)), rel=1e-9, abs=0)


@pytest.mark.parametrize(("rate", "most"), [(0.02, 400), (0.5, 120), (0.9, 120)])
@pytest.mark.parametrize(("method", "holds"), [("anytime", True), ("guaranteed", False)])
def test_stopping_at_the_first_miss(rate, most, method, holds):
    """The exact chance that the interval ever misses, found by following every count."""
    chances, missed = np.ones(1), np.zeros(2)

    def misses(k, n, side):
        return stats.p_value(np.arange(n) < k, rate, alternative=side, method=method) <= 0.025

    for n in range(1, most + 1):
        chances = np.convolve(chances, [1 - rate, rate])
        alive = np.flatnonzero(chances)
        for i, (side, inwards) in enumerate([("less", alive), ("greater", alive[::-1])]):
            for k in inwards:
                if not misses(k, n, side):
                    break
                missed[i] += chances[k]
                chances[k] = 0
    assert (missed.max() <= 0.025) == holds
    assert missed.sum() > 0.005


def test_stopping_a_comparison_of_unequal_clusters_at_its_first_miss():
    """B gains 1 on single items, and loses 1/4 on each item of equally common clusters of four."""
    chances, missed = np.ones(1), 0
    for n in range(1, 61):
        chances = np.convolve(chances, [0.5, 0.5])
        for large in np.flatnonzero(chances):
            sizes = np.repeat([4, 1], [large, n - large])
            p = stats.p_value(
                np.repeat(np.where(sizes == 4, -0.25, 1), sizes),
                0,
                clusters=np.repeat(range(n), sizes),
                range=(-1, 1),
                max_cluster_size=4,
                method="anytime",
            )
            if p <= 0.5:  # so loose a level leaves the bound least slack
                missed += chances[large]
                chances[large] = 0
    assert 0.03 < missed <= 0.5


@pytest.mark.parametrize("rate", [0, 0.001, 0.01, 0.5])
@pytest.mark.parametrize("n", [100, 10**4, 10**6])
def test_it_keeps_narrowing(rate, n):
    found = stats.binomial_interval(int(rate * n), n, method="anytime")
    fixed = stats.binomial_interval(int(rate * n), n)
    assert found.low <= fixed.low
    assert fixed.high <= found.high
    assert found.high - found.low < 2 * (fixed.high - fixed.low)


@pytest.mark.parametrize(
    ("k", "n", "tighter"),
    [(0, 1, False), (0, 392, False), (50, 100, False), (300, 10**4, False), (400, 10**4, True)],
)
def test_it_beats_the_stopping_rules_bound_only_after_many_failures(k, n, tighter):
    rule = stats.sequential_test(np.arange(n) < k, 0.5)
    assert (stats.binomial_interval(k, n, method="anytime").high < rule.upper_bound) == tighter


def test_a_difference_is_the_interval_of_the_differences():
    a, b = np.random.default_rng(0).random((2, 300))
    found = stats.difference(a, b, method="anytime")
    plain = stats.interval(b - a, range=(-1, 1), method="anytime")
    assert (found.low, found.high, found.method) == (plain.low, plain.high, "anytime")
    assert found.sd == pytest.approx(np.std(b - a, ddof=1))
    assert found.detectable is None


def test_a_null_at_an_end_of_the_range_falls_to_one_score_off_it():
    assert stats.p_value([1, 1], 1, method="anytime") == 1
    assert stats.p_value([0, 0], 0, method="anytime") == 1
    assert stats.p_value([1, 0.9], 1, method="anytime") < 1e-200
    assert stats.p_value([0, 0.1], 0, method="anytime") < 1e-200
