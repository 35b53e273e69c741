import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st
from pytest import approx
from scipy import stats as oracle

from evalsure.stats.comparisons import (
    Ratio,
    TwoGroups,
    permutation_test,
    resampled_totals,
    smallest_p_value,
)

HIGHER, LOWER = Ratio(1, 0), Ratio(1, 0, sign=-1)


def separate(a, b):
    rows = np.array([[1.0, value] for value in (*a, *b)])
    in_a = (np.arange(len(rows)) < len(a))[:, None]
    return TwoGroups(rows * in_a, rows * ~in_a)


def paired(a, b):
    return TwoGroups(*(np.array([[1.0, value] for value in side]) for side in (a, b)))


def welch(a, b):
    return (np.mean(a) - np.mean(b)) / np.sqrt(np.var(a) / len(a) + np.var(b) / len(b))


@pytest.mark.parametrize(
    ("groups", "kind", "b"),
    [(separate, "independent", [3, 9, 4, 1, 7, 2, 5]), (paired, "samples", [3, 9, 4, 1, 7])],
)
def test_it_agrees_with_scipys_full_enumeration(groups, kind, b):
    a = [12, 5, 8, 20, 6]
    exact = [
        oracle.permutation_test((a, b), welch, permutation_type=kind, alternative=side).pvalue
        for side in ("greater", "less")
    ]
    found = permutation_test(groups(a, b), [HIGHER, LOWER], draws=49_999, seed=0)
    assert found == approx(exact, abs=0.004)


def test_yes_or_no_outcomes_give_fishers_exact_test():
    groups = separate([1] * 6 + [0] * 4, [1] * 2 + [0] * 8)
    exact = oracle.fisher_exact([[6, 4], [2, 8]], alternative="greater").pvalue
    assert permutation_test(groups, [HIGHER], draws=49_999, seed=0) == approx([exact], abs=0.004)


def test_a_p_value_is_never_below_what_the_draws_or_the_units_allow():
    assert permutation_test(separate([9] * 20, [1] * 20), [HIGHER], draws=99, seed=0) == [0.01]
    ways = len(list(itertools.combinations(range(5), 2)))
    assert smallest_p_value(separate([9, 9], [1, 1, 1]), 999) == 1 / ways
    assert smallest_p_value(paired([9] * 3, [1] * 3), 999) == 1 / 8


@given(st.floats(0, 1e6), st.integers(0, 9), st.integers(1, 9))
def test_equal_values_are_no_evidence(value, first, second):
    groups = separate([value] * first, [value] * second)
    assert permutation_test(groups, [HIGHER, LOWER], draws=99, seed=0) == [1, 1]


def test_a_wider_spread_alone_is_seldom_taken_for_a_shift():
    rng = np.random.default_rng(0)
    samples = (separate(rng.normal(100, 20, 20), rng.normal(100, 2, 80)) for _ in range(400))
    rejected = sum(permutation_test(s, [LOWER], draws=199, seed=1)[0] <= 0.05 for s in samples)
    # Not exchangeable, so 5% is not promised. By the normal law a plain difference rejects 20%.
    assert rejected / 400 < 0.12


def test_resampling_keeps_the_group_sizes_and_has_the_textbook_spread():
    values = np.arange(30.0)
    a, b = resampled_totals(separate(values, [5] * 7), draws=4000, seed=0)
    assert set(a[:, 0]) == {30}
    assert set(map(tuple, b)) == {(7, 35)}
    assert np.std(a[:, 1] / 30) == approx(values.std() / np.sqrt(30), rel=0.05)
