from itertools import product

import numpy as np
import pytest
from scipy.stats import multinomial
from statsmodels.stats.inter_rater import cohens_kappa
from statsmodels.stats.proportion import proportion_confint

from evalsure import stats

pytestmark = pytest.mark.filterwarnings("error")


def test_a_detector_that_misses_widens_the_bound():
    flags = np.arange(300) < 2
    expected = proportion_confint(2, 300, method="beta")[1]
    expected /= proportion_confint(30, 50, method="beta")[0]
    assert stats.detector_bound(flags, caught=30, known_failures=50) == pytest.approx(expected)
    assert stats.detector_bound(flags, caught=0, known_failures=50) == 1
    assert stats.detector_bound(flags, caught=0, known_failures=0) == 1


def test_the_corrected_rate_follows_draws_from_its_components():
    found = stats.corrected_rate(200, 1000, among_flagged=(30, 50), among_unflagged=(8, 80))
    draw = np.random.default_rng(0).beta
    q, n = draw(200.5, 800.5, 50_000), 50_000
    low = np.quantile(q * draw(30, 21, n) + (1 - q) * draw(8, 73, n), 0.025)
    high = np.quantile(q * draw(31, 20, n) + (1 - q) * draw(9, 72, n), 0.975)
    assert found.value == pytest.approx(0.2 * 0.6 + 0.8 * 0.1)
    assert (found.low, found.high) == pytest.approx((low, high), abs=0.005)


def test_only_a_verdict_that_occurs_needs_labels():
    missing = stats.corrected_rate(100, 1000, among_flagged=(0, 0), among_unflagged=(0, 90))
    assert (missing.value, missing.low) == (None, 0)
    assert 0.1 < missing.high < 0.2
    assert stats.corrected_rate(0, 1000, among_flagged=(0, 0), among_unflagged=(9, 90)).value == 0.1
    empty = stats.corrected_rate(0, 0, among_flagged=(0, 0), among_unflagged=(0, 0))
    assert (empty.value, empty.low, empty.high) == (None, 0, 1)


@pytest.mark.parametrize(
    "table", [[[2000, 500], [1000, 1500]], [[900, 40, 0], [100, 700, 90], [30, 200, 400]]]
)
def test_kappa_on_many_items_is_close_to_statsmodels(table):
    found, theirs = stats.cohens_kappa(table), cohens_kappa(np.array(table))
    assert found.value == pytest.approx(theirs.kappa)
    assert (found.low, found.high) == pytest.approx((theirs.kappa_low, theirs.kappa_upp), abs=0.002)
    assert found == stats.cohens_kappa(table)


def test_kappa_on_few_items_matches_direct_dirichlet_draws():
    table, rng, quantiles = np.array([[3, 1], [2, 14]]), np.random.default_rng(1), []
    for unseen in np.eye(4):
        p = rng.dirichlet(table.ravel() + unseen, 50_000).reshape(-1, 2, 2)
        chance = (p.sum(1) * p.sum(2)).sum(1)
        kappas = (p[:, 0, 0] + p[:, 1, 1] - chance) / (1 - chance)
        quantiles.extend(np.quantile(kappas, [0.025, 0.975]))
    found = stats.cohens_kappa(table)
    assert (found.low, found.high) == pytest.approx((min(quantiles), max(quantiles)), abs=0.015)


def coverage(interval_of, items, truth):
    """The lowest chance of covering over 3,000 populations, summed over every possible table."""
    rng = np.random.default_rng(0)
    cells = np.vstack([rng.dirichlet([spread] * 4, 1000) for spread in (0.3, 1, 4)])
    covered, kappas = np.zeros(len(cells)), truth(cells)
    for table in (t for t in product(range(items + 1), repeat=4) if sum(t) == items):
        found = interval_of(*table)
        ways = multinomial.pmf(table, items, [0.25] * 4) * 4**items
        covered += ways * (cells**table).prod(1) * (found.low <= kappas) * (kappas <= found.high)
    return covered.min()


def kappa_of(cells, pooled=False):
    first, second = cells[:, 0] + cells[:, 1], cells[:, 0] + cells[:, 2]
    if pooled:
        first = second = (first + second) / 2
    return 1 - (cells[:, 1] + cells[:, 2]) / (first * (1 - second) + second * (1 - first))


@pytest.mark.parametrize("items", range(1, 11))
def test_kappa_covers_on_very_few_items(items):
    assert coverage(lambda a, b, c, d: stats.cohens_kappa([[a, b], [c, d]]), items, kappa_of) > 0.95


@pytest.mark.parametrize("items", range(1, 6))
@pytest.mark.parametrize("coefficient", [stats.fleiss_kappa, stats.krippendorff_alpha])
def test_pooled_coefficients_cover_on_very_few_items(coefficient, items):
    def interval_of(a, b, c, d):
        return coefficient([[2, 0]] * a + [[1, 1]] * (b + c) + [[0, 2]] * d)

    assert coverage(interval_of, items, lambda cells: kappa_of(cells, pooled=True)) > 0.94


def test_perfect_agreement_on_few_items_is_not_certain():
    found = stats.cohens_kappa([[5, 0], [0, 5]])
    assert found.value == found.high == 1
    assert found.low < 0.5


@pytest.mark.parametrize("items", [0, 30])
def test_kappa_is_undefined_with_a_single_label(items):
    found = stats.cohens_kappa([[items, 0], [0, 0]])
    assert (found.value, found.low, found.high, found.units) == (None, -1, 1, items)
