from math import comb

import numpy as np
import pytest
from scipy.stats import binom, binomtest

import evalsure


def limits(events, units):
    return tuple(binomtest(events, units).proportion_ci())


def risk(pilot, attempts):
    [estimate] = evalsure.plan(pilot=pilot, attempts=attempts).estimates
    return estimate


def test_a_given_rate_has_no_interval(ask):
    plan = ask("retries", attempts=50, rate="2%")
    assert (plan["risk"], plan["estimate"]) == (pytest.approx(binom.sf(0, 50, 0.02)), None)


def test_counts_give_an_interval(ask):
    plan = ask("retries", attempts=50, failures=10, trials=500)
    found, rates = plan["estimate"], [0.02, *limits(10, 500)]
    assert [found[key] for key in ("value", "low", "high")] == pytest.approx(binom.sf(0, 50, rates))
    assert plan["low_if_prompts_differ"] == pytest.approx(rates[1])


def test_the_risk_is_worked_out_for_each_prompt(table):
    found = risk(table([[0] * 10] * 2 + [[1] * 10] * 98), 10)
    assert (found.name, found.units, found.trials) == ("risk@10", 100, 1000)
    assert (found.value, found.low, found.high) == pytest.approx((0.02, *limits(2, 100)))
    spread = risk(table([[0] * 3 + [1] * 7] * 20), 5)
    assert spread.value == pytest.approx(1 - comb(7, 5) / comb(10, 5))


def test_more_attempts_than_samples_give_limits_alone(table):
    found = risk(table([[0] + [1] * 9] * 2 + [[1] * 10] * 98), 50)
    low, high = limits(2, 100)
    assert (found.value, found.low, found.high) == pytest.approx((None, low, 1 - (1 - high) ** 5))


def test_clusters_are_the_units(table):
    found = risk(table([[1] * 4] * 50, clusters=np.arange(50) // 5), 4)
    assert (found.units, found.high) == (10, pytest.approx(limits(0, 10)[1]))


def test_unscored_trials_count_against_each_side(table):
    found = risk(table([[0, 1]] * 5 + [[np.nan, np.nan]] * 10 + [[1, 1]] * 85), 2)
    assert (found.low, found.high) == pytest.approx((limits(5, 100)[0], limits(15, 100)[1]))
    assert (found.value, *found.unscored_range) == pytest.approx((5 / 90, 0.05, 0.15))
    assert risk(table([[0, np.nan]] * 5 + [[1, 1]] * 85), 2).value is None


def test_a_partial_score_counts_as_a_failure(table, ask):
    plan = ask("retries", pilot=table([0.5] * 10 + [1] * 30), attempts=1)
    assert (plan["risk"], plan["graded"]) == (0.25, True)


def test_a_pilot_that_stopped_early_gets_anytime_limits(tmp_path):
    items = [evalsure.Item(input=f"Say yes {n}", target="yes") for n in range(200)]
    task = evalsure.Task(name="yes", items=items)
    run = evalsure.run(
        task, lambda _: "yes", out=tmp_path, acceptable=0.1, until_decided=True, progress=False
    )
    found = risk(run.source, 1)
    assert (found.method, found.unscored) == ("anytime", 0)
    assert found.units < 200
    assert limits(0, found.units)[1] < found.high < 0.25
