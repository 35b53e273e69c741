import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from statsmodels.stats import inter_rater

from evalsure import InputError, stats
from evalsure.stats.agreement import clustered_kappa

# Krippendorff (2011), four observers and twelve units, and his example of three observers.
FOUR = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
THREE = [".....34121133.3", "1.213343.......", "..21344.21133.4"]


def counts_of(ratings, labels):
    return np.array([[list(item).count(label) for label in labels] for item in ratings])


@pytest.mark.parametrize(("observers", "alpha"), [(FOUR, 0.743), (THREE, 0.691)])
def test_alpha_gives_the_published_examples(observers, alpha):
    found = stats.krippendorff_alpha(counts_of(zip(*observers, strict=True), "12345"))
    assert found.value == pytest.approx(alpha, abs=5e-4)
    assert found.low < alpha < found.high


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(2, 4))
def test_the_coefficients_match_statsmodels(seed, raters, labels):
    ratings = np.random.default_rng(seed).integers(labels, size=(30, raters))
    counts = counts_of(ratings, range(labels))
    fleiss = inter_rater.fleiss_kappa(counts)
    assert stats.fleiss_kappa(counts).value == pytest.approx(fleiss)
    # With no gaps, alpha is Fleiss' kappa with a correction for the number of ratings.
    alpha = 1 - (1 - fleiss) * (ratings.size - 1) / ratings.size
    assert stats.krippendorff_alpha(counts).value == pytest.approx(alpha)
    table = inter_rater.to_table(ratings[:, :2], bins=labels)[0]
    clustered = clustered_kappa(ratings[:, 0], ratings[:, 1], np.arange(30) // 3, 0.95)
    assert clustered.value == pytest.approx(inter_rater.cohens_kappa(table).kappa)


def test_copies_of_an_item_in_its_cluster_add_nothing():
    counts = np.array([[3, 0]] * 12 + [[0, 3]] * 10 + [[2, 1]] * 4)
    once = stats.fleiss_kappa(counts)
    copied = stats.fleiss_kappa(counts.repeat(10, 0), clusters=np.arange(26).repeat(10))
    assert (copied.low, copied.high, copied.units) == pytest.approx((once.low, once.high, 26))


def test_perfect_agreement_on_few_items_proves_little():
    found = stats.fleiss_kappa([[3, 0]] * 4 + [[0, 3]])
    assert found.value == 1
    assert found.low < 0.5


@pytest.mark.parametrize("method", [stats.fleiss_kappa, stats.krippendorff_alpha])
@pytest.mark.parametrize("counts", [[[3, 0]] * 5, np.zeros((0, 2))])
def test_one_label_or_no_items_give_no_value(method, counts):
    found = method(counts)
    assert (found.value, found.low, found.high) == (None, -1, 1)


def test_fleiss_refuses_gaps():
    with pytest.raises(InputError, match="krippendorff_alpha"):
        stats.fleiss_kappa([[3, 0], [1, 1]])


def test_the_interval_covers_with_clusters():
    rng, covered = np.random.default_rng(1), 0
    for _ in range(60):
        truth = (rng.random((30, 1, 1)) < 0.5).repeat(4, 1)
        ones = (truth ^ (rng.random((30, 1, 3)) < 0.1)).sum(2).ravel()
        found = stats.fleiss_kappa(np.c_[ones, 3 - ones], clusters=np.arange(120) // 4)
        covered += found.low <= (1 - 2 * 0.1) ** 2 <= found.high
    assert covered >= 55
