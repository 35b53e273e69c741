import math
from collections import Counter
from copy import deepcopy
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

from evalsure import stats

pytestmark = pytest.mark.filterwarnings("error")


def by_definition(units, rate, largest, first_look=1):
    """The verdict and stopping point for (worst, best, size) units, in exact fractions."""
    lower = {rate * i / 4: 1 for i in range(4)}
    odds = [rate / (1 - rate) * times for times in (Fraction(3, 2), 2, 4, 10)]
    higher = {o / (1 + o): 1 for o in odds}
    for n, (worst, best, size) in enumerate(units, 1):
        for wealth, score, verdict in (lower, worst, "supported"), (higher, best, "refuted"):
            x = rate + (Fraction(score) - rate) * size / largest
            for r in wealth:
                wealth[r] *= x * r / rate + (1 - x) * (1 - r) / (1 - rate)
            if n >= first_look and sum(wealth.values()) / 4 >= 20:
                return verdict, n
    return "undecided", None


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.sampled_from([0, 0.1, 0.25, 0.5]), st.integers(1, 3))
def test_both_forms_follow_the_definition(seed, truth, largest):
    rng = np.random.default_rng(seed)
    best, sizes = rng.binomial(2, truth, 80) / 2, rng.integers(1, largest + 1, 80)
    worst = np.maximum(best, rng.random(80) < 0.03)
    units = list(zip(worst.tolist(), best.tolist(), sizes.tolist(), strict=True))
    verdict, stop = by_definition(units, Fraction(1, 4), largest)

    rule = stats.StoppingRule(0.25, max_cluster_size=largest)
    for score, best_case, size in units:
        if rule.add(score, best_case=best_case, size=size) != "undecided":
            break
    assert (rule.verdict, rule.units) == (verdict, stop or 80)

    worst, best, labels = (np.repeat(x[:stop], sizes[:stop]) for x in (worst, best, -np.arange(80)))
    found = stats.sequential_test(
        worst, 0.25, best_case=best, clusters=labels, max_cluster_size=largest
    )
    assert (found.verdict, found.units, found.more_units) == (verdict, rule.units, rule.more_units)
    assert (found.upper_bound <= 0.25) == (found.p_less <= 0.05) == (verdict == "supported")
    assert (found.lower_bound >= 0.25) == (found.p_greater <= 0.05) == (verdict == "refuted")


def test_the_bounds_are_the_rates_at_which_the_verdict_turns():
    scores = (np.random.default_rng(0).random(150) < 0.2).tolist()
    found = stats.sequential_test(scores, 0.2)

    def verdict(rate):
        return by_definition([(x, x, 1) for x in scores], Fraction(rate, 10**6), 1, 150)[0]

    upper, lower = math.ceil(found.upper_bound * 1e6), math.floor(found.lower_bound * 1e6)
    assert [verdict(upper), verdict(upper - 1)] == ["supported", "undecided"]
    assert [verdict(lower), verdict(lower + 1)] == ["refuted", "undecided"]


@pytest.mark.parametrize("start", [[], [0] * 100, [0, 1, 0, 0.5]])
def test_the_clean_units_asked_for_are_just_enough(start):
    more = stats.sequential_test(start, 0.01).more_units
    verdicts = [stats.sequential_test(start + [0] * n, 0.01).verdict for n in (more - 1, more)]
    assert verdicts == ["undecided", "supported"]
    assert start or more == 392


def test_unscored_units_neither_certify_nor_refute():
    found = stats.sequential_test([1] * 500, 0.1, best_case=[0] * 500)
    assert (found.verdict, found.lower_bound, found.upper_bound) == ("undecided", 0, 1)


def test_a_clean_start_does_not_certify_a_run_that_goes_on_to_fail():
    found = stats.sequential_test([0] * 400 + [1] * 500, 0.01)
    assert found.verdict == "refuted"
    assert found.lower_bound < 5 / 9 < found.upper_bound


def test_sorting_the_units_changes_nothing():
    scores = np.repeat([0, 0.5, 1], [980, 20, 10])
    shuffled = stats.sequential_test(np.random.default_rng(0).permutation(scores), 0.02)
    assert shuffled.verdict == "undecided"
    assert stats.sequential_test(scores[:980], 0.02).verdict == "supported"
    assert stats.sequential_test(scores, 0.02) == shuffled
    assert stats.sequential_test(scores[::-1], 0.02) == shuffled


def test_a_rule_keeps_its_first_verdict():
    rule = stats.StoppingRule(0.5)
    assert [rule.add(score) for score in [0] * 10 + [1] * 50][-1] == "supported"


def test_looking_after_every_unit_errs_no_more_than_allowed():
    """At the boundary rate, follow every undecided count. Order does not change the wealth."""
    rate, errors = 0.3, Counter()
    rules, chances = {0: stats.StoppingRule(rate)}, {0: 1.0}
    for _ in range(80):
        before, rules, reached = rules, {}, Counter()
        for k, rule in before.items():
            for score, chance in (0, 1 - rate), (1, rate):
                after = deepcopy(rule)
                if after.add(score) == "undecided":
                    rules[k + score] = after
                    reached[k + score] += chances[k] * chance
                else:
                    errors[after.verdict] += chances[k] * chance
        chances = reached
    assert 0.02 < errors["supported"] <= 0.05
    assert 0.02 < errors["refuted"] <= 0.05
