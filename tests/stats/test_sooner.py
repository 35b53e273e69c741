"""Known answers for margins, suites and the sign test, worked out apart from this code."""

import itertools
import math

import numpy as np
import pytest
from pytest import approx
from scipy.stats import beta, binomtest

from evalsure.stats.anytime import Bet
from evalsure.stats.comparisons import signs
from evalsure.stats.stopping import MARGIN_STAKES, margin_bound, suite_bound

GAINS = [1, 0, 0, -1, 1, 0, 0, 0, 1, 0]


def bets(gains, margin, alpha, suite=0):
    """After each unit, those for support and for refutation."""
    limit = (1 + margin) / 2
    support, refutation = (Bet(t, MARGIN_STAKES, alpha, suite=suite) for t in (limit, 1 - limit))
    for gain in gains:
        support.add((1 - gain) / 2)
        refutation.add((1 + gain) / 2)
        yield support, refutation


def wealth(bet):
    return np.exp(bet.logs).mean()


def test_the_wealth_on_a_margin():
    *_, (support, refutation) = bets(GAINS, 0.05, 0.01)
    assert wealth(support) == approx(1.543569036545, abs=1e-12)
    assert wealth(refutation) == approx(0.428890537776, abs=1e-12)


@pytest.mark.parametrize(("gain", "side", "units"), [(0, 0, 228), (1, 0, 10), (-1, 1, 11)])
def test_where_a_margin_stops(gain, side, units):
    won = [pair[side].won for pair in bets([gain] * 300, 0.03, 0.2 * 0.05)]
    assert won.index(True) + 1 == units
    for n in (units - 1, units):
        bound = margin_bound(np.full(n, -gain if side else gain, float), None, None, 0.99)
        assert (bound > (0.03 if side else -0.03)) == (n == units)


def test_the_wealth_on_a_suite():
    *_, (support, _) = bets(GAINS, 0.05, 0.05, suite=20)
    assert wealth(support) == approx(2.280673392947, abs=1e-12)
    losses = (1 - np.array(GAINS)) / 2
    assert suite_bound(losses, np.arange(10), 10, 1, 1 - 1 / 2.280673392947) == approx(0.525)


def test_where_a_suite_of_ties_stops():
    assert [pair[0].won for pair in bets([0] * 200, 0.03, 0.05, 200)].index(True) + 1 == 111
    below = [suite_bound(np.full(n, 0.5), np.arange(n), 200 - n, 1, 0.95) for n in (110, 111)]
    assert below[0] > 0.515 > below[1]


def test_a_suite_is_decided_once_the_items_left_cannot_change_it():
    bet = Bet(0.5, MARGIN_STAKES, 1e-9, suite=7)
    assert [bet.add(0) or bet.won for _ in range(4)] == [False, False, False, True]
    assert suite_bound(np.zeros(4), np.arange(4), 3, 1, 1 - 1e-9) == approx(3 / 7)


def test_no_order_of_uneven_clusters_favours_a_suite_at_its_limit():
    """A fair bet's mean wealth, over every order, is 1."""
    clusters = [(0, 3), (1, 1), (2, 2), (0, 1), (1, 3)]  # failures, and items
    found = []
    for order in itertools.permutations(clusters):
        bet = Bet(0.4, MARGIN_STAKES, 0.05, largest=3, suite=10)
        for total, size in order[:2]:
            bet.add(total, size)
        found.append(wealth(bet))
    assert np.mean(found) == approx(1)


@pytest.mark.parametrize("seed", range(10))
def test_a_bet_wins_just_when_its_bound_decides(seed):
    random = np.random.default_rng(seed)
    sizes = random.integers(1, 5, 150)
    cluster = np.repeat(np.arange(150), sizes)
    gains = random.choice([-1.0, 0, 1], len(cluster), p=[0.05, 0.65, 0.3])
    losses = (1 - gains) / 2
    new, suite = (Bet(0.52, MARGIN_STAKES, 0.05, 4, each) for each in (0, len(gains)))
    for unit, n in enumerate(sizes.cumsum()[:-1]):
        for bet in (new, suite):
            bet.add(losses[cluster == unit].sum(), sizes[unit])
        if unit % 7 == 0:
            assert new.won == (margin_bound(gains[:n], cluster[:n], 4, 0.95) > -0.04)
            assert suite.won == (
                suite_bound(losses[:n], cluster[:n], len(gains) - n, 4, 0.95) < 0.52
            )
    assert new.won


def test_the_sign_test():
    gains = np.array([-0.01] * 104 + [0.02] * 46)
    found = signs(gains, gains, confidence=0.95)
    assert found.sign_p_value == approx(binomtest(104, 150).pvalue)
    assert found.sign_p_value == approx(2.5e-6, rel=0.02)
    assert (found.units_regressed, found.units_improved) == (104, 46)
    assert found.share_worse == approx(104 / 150)
    assert found.share_worse_low == approx(beta.ppf(0.025, 104, 47))
    assert found.share_worse_high == approx(beta.ppf(0.975, 105, 46))


def test_ties_are_no_evidence_and_unscored_units_count_against_either_side():
    least = np.array([-1.0] * 9 + [1] + [0] * 30 + [-1] * 3)
    most = np.array([-1.0] * 9 + [1] + [0] * 30 + [1] * 3)
    assert signs(least[:40], most[:40], confidence=0.95).sign_p_value == approx(22 / 1024)
    found = signs(least, most, confidence=0.95)
    assert found.sign_p_value == approx(binomtest(9, 13).pvalue)
    assert found.share_worse_high == approx(beta.ppf(0.975, 13, 31))
    assert signs(np.zeros(5), np.zeros(5), confidence=0.95).sign_p_value == 1


def test_after_stopping_the_sign_test_allows_for_it():
    gains = np.array([-1.0] * 30 + [1] * 10)
    stakes = [1, 0.75, *(2.0**-k for k in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14))]
    mean = math.fsum((1 + each) ** 30 * (1 - each) ** 10 for each in stakes) / 13
    assert signs(gains, gains, confidence=0.95, stopped=True).sign_p_value == approx(2 / mean)
