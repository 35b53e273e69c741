import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from scipy.stats import norm

from evalsure import InputError, stats

rows = st.lists(st.tuples(st.integers(0, 4), st.booleans(), st.sampled_from("ab")), max_size=12)


@given(rows)
@settings(max_examples=40)
def test_the_value_is_the_share_of_pairs_won_within_groups(rows):
    pairs = [
        (a > b) + (a == b) / 2
        for a, up, group in rows
        for b, other_up, other in rows
        if up and not other_up and group == other
    ]
    scores, marks, groups = ([row[at] for row in rows] for at in range(3))
    found = stats.auroc(scores, marks, groups=groups)
    if pairs:
        assert found.value == pytest.approx(np.mean(pairs))
        assert 0 <= found.low <= found.value <= found.high <= 1
    else:
        assert (found.value, found.low, found.high) == (None, 0, 1)


def test_perfect_separation_keeps_the_exact_limit_of_its_disjoint_pairs():
    found = stats.auroc([1] * 30 + [0] * 10, [True] * 30 + [False] * 10)
    assert (found.value, found.high) == (1, 1)
    assert found.low == pytest.approx(0.6915, abs=1e-4)  # Clopper-Pearson, 10 of 10


def test_copies_within_a_cluster_add_no_confidence():
    scores, marks = np.random.default_rng(0).normal(size=40), np.arange(40) < 20
    once = stats.auroc(scores, marks)
    copies = np.repeat(scores, 5), np.repeat(marks, 5)
    assert stats.auroc(*copies, clusters=np.repeat(np.arange(40), 5)) == once
    assert stats.auroc(*copies).low > once.low


def test_the_interval_covers_about_as_often_as_it_says():
    rng, marks, truth = np.random.default_rng(1), np.arange(60) < 30, norm.cdf(1 / np.sqrt(2))
    found = [stats.auroc(rng.normal(size=60) + marks, marks) for _ in range(100)]
    assert sum(each.low <= truth <= each.high for each in found) >= 89


@pytest.mark.parametrize(
    ("scores", "marks"), [([1, 2], [True]), ([1, np.nan], [True, False]), ([1, 2], [0.5, 1])]
)
def test_bad_arguments_are_refused(scores, marks):
    with pytest.raises(InputError):
        stats.auroc(scores, marks)
