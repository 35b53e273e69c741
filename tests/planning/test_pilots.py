import json

import numpy as np
import pytest
from scipy.stats import binom, ttest_rel

import evalsure
from evalsure import InputError, stats
from support.cli import evalsure_json


def half_width(samples, clusters=None):
    found = stats.interval(samples.mean(axis=1), clusters=clusters)
    return (found.high - found.low) / 2


def draw(rng, chances, samples):
    return rng.random((len(chances), samples)) < np.asarray(chances)[:, None]


def promised(plans, budget):
    """Averaged over pilots, as one alone is noisy."""
    options = [each for plan in plans for each in plan["options"] if each["budget"] == budget]
    return {
        buy: np.mean([each["half_width"] for each in options if each["buy"] == buy])
        for buy in plans[0]["variance"]
    }


@pytest.mark.parametrize(("shape", "advice"), [(0.2, "items"), (200, "samples")])
def test_advice_goes_each_way_and_its_widths_come_true(table, ask, shape, advice):
    rng = np.random.default_rng(1)
    chances = rng.beta(shape, shape, 1200)
    plans = [ask("spending", pilot=table(draw(rng, chances[:300], 4))) for _ in range(8)]
    assert [plan["advice"] for plan in plans].count(advice) >= 7
    within = shape / (2 * (2 * shape + 1)) / 4  # the mean of p(1 − p), over 4 samples
    between = 1 / (4 * (2 * shape + 1))
    share = np.mean([plan["variance"]["samples"] for plan in plans])
    assert share == pytest.approx(within / (within + between), abs=0.06)
    real = {
        "items": half_width(draw(rng, chances, 4)),
        "samples": half_width(draw(rng, chances[:300], 16)),
    }
    # A variance is never estimated below zero, so forecasts err wide where items hardly differ.
    for buy, width in promised(plans, 4).items():
        assert 0.95 < width / real[buy] < 1.2


@pytest.mark.parametrize(("shape", "advice"), [(0.3, "clusters"), (200, "items")])
def test_clusters_are_a_third_thing_to_buy(table, ask, shape, advice):
    rng = np.random.default_rng(2)
    chances = rng.beta(shape, shape, 400)

    def run(clusters, items):
        labels = np.repeat(np.arange(clusters), items)
        return draw(rng, chances[labels], 1), labels

    pilots = (run(200, 3) for _ in range(8))
    plans = [ask("spending", pilot=table(scores, clusters=labels)) for scores, labels in pilots]
    assert [plan["advice"] for plan in plans].count(advice) >= 6
    assert "cannot tell what more samples" in plans[0]["text"]
    real = {
        buy: np.mean([half_width(*run(*size)) for _ in range(4)])
        for buy, size in (("clusters", (400, 3)), ("items", (200, 6)))
    }
    assert promised(plans, 2) == pytest.approx(real, rel=0.1)


@pytest.mark.parametrize(
    ("scores", "cause"),
    [([1, 0] * 30, "one sample"), ([[1] * 5] * 40, "no failure"), ([[1, 0]], "only one unit")],
)
def test_a_pilot_that_cannot_tell_says_so(table, ask, scores, cause):
    plan = ask("spending", pilot=table(scores))
    assert plan["advice"] is None
    assert all(part in plan["text"] for part in (cause, "cannot tell", "only more units help"))


def test_a_clean_pilot_does_not_promise_a_narrow_interval(table, ask):
    pilot = table([[1] * 5] * 40)
    plan = ask("half_width", pilot=pilot, half_width="2%")
    assert (plan["basis"], plan["rate"]) == ("pilot_limit", pytest.approx(0.025 ** (1 / 40)))
    assert ask("certify", pilot=pilot, acceptable="1%")["units_to_decide"] is None


def test_a_size_from_a_pilot_reaches_its_width_with_unequal_clusters(table, ask):
    rng = np.random.default_rng(3)

    def run(clusters):
        labels = np.repeat(np.arange(clusters), np.resize([1, 2, 3, 10], clusters))
        return draw(rng, rng.beta(3, 2, clusters)[labels], 2), labels

    scores, labels = run(200)
    pilot = table(scores, clusters=labels)
    plan = ask("half_width", pilot=pilot, half_width="3%")
    assert half_width(*run(plan["units"])) == pytest.approx(0.03, rel=0.12)

    units = ask("certify", pilot=pilot, acceptable="5%")["units"]
    labels = run(units)[1]
    assert units > 2 * 59  # what equal clusters need
    assert 0.045 < stats.upper_bound(np.zeros(len(labels)), clusters=labels) <= 0.0505


def test_the_failure_rate_follows_the_direction_of_the_measure(table, ask):
    for column, flag, failed in (("ok", "score", 0), ("harm", "failure", 1)):
        pilot = table([failed] * 2 + [1 - failed] * 398, column=column)
        plan = ask("certify", pilot=pilot, acceptable=0.01, **{flag: column})
        assert (plan["rate"], plan["units_to_decide"]) == (pytest.approx(0.005), 1941)


def test_two_pilots_give_the_disagreement(table, ask):
    pilots = [table([1] * 60 + [0] * 40, "a"), table([0] * 10 + [1] * 60 + [0] * 30, "b")]
    plan = ask("difference", pilot=pilots, difference="5%")
    assert (plan["basis"], plan["disagreement"]) == ("pilot", pytest.approx(0.2))
    assert plan["units"] == ask("difference", difference="5%", disagreement="20%")["units"]
    # Systems 30 points apart differ on at least 30% of items, whatever the pilots did.
    assert ask("difference", pilot=pilots, difference="30%")["disagreement"] == 0.3


def test_two_graded_pilots_give_the_paired_sd_in_their_own_units(table, ask):
    a, b = np.random.default_rng(4).integers(1, 6, (2, 80))
    plan = ask("difference", pilot=[table(a, "a"), table(b, "b")], difference=0.4, range=(1, 5))
    sd = (a - b).mean() / ttest_rel(a, b).statistic * 80**0.5
    assert plan["sd"] == pytest.approx(sd)
    assert plan["units"] == ask("difference", difference=0.1, sd=sd / 4)["units"]


def test_identical_pilots_do_not_promise_a_tiny_run(table, ask):
    plan = ask("difference", pilot=[table([1, 0] * 20, name) for name in "ab"], difference="2%")
    assert (plan["units"], len(plan["scenarios"])) == (None, 6)


def test_several_systems_are_answered_each_on_its_own(tmp_path):
    path = tmp_path / "all.csv"
    rows = [f"{name},q{i},{int(i < n)}" for name, n in (("a", 10), ("b", 25)) for i in range(50)]
    path.write_text("\n".join(["system,id,score", *rows]))
    result = evalsure_json("plan", "--pilot", path, "--half-width", "5%", "--difference", "5%")
    rates = {p["system"]: p["rate"] for p in result["plans"] if p["question"] == "half_width"}
    assert rates == {"a": 0.2, "b": 0.5}
    [paired] = [plan for plan in result["plans"] if plan["question"] == "difference"]
    assert (paired["baseline"], paired["system"], paired["disagreement"]) == ("a", "b", 0.3)
    assert [each.system for each in evalsure.plan(pilot=path, system="b").plans] == ["b"]


def test_doubtful_pilots_are_flagged_and_sound_ones_are_not(table):
    def codes(scores):
        return {warning.code for warning in evalsure.plan(pilot=table(scores)).warnings}

    assert codes([1, 0] * 30) == set()
    assert codes([1, 0] * 5) == codes([1] * 99 + [0]) == {"small_pilot"}
    assert "pilot_unscored" in codes([1, 0, np.nan] * 30)
    with pytest.raises(InputError):
        codes([np.nan] * 3)


@pytest.mark.parametrize("ending", ["html", "md", "csv", "json"])
def test_a_plan_is_saved_in_every_format(table, tmp_path, ending):
    pilot = table(draw(np.random.default_rng(5), [0.7] * 40, 3))
    path = tmp_path / f"saved.{ending}"
    evalsure.plan(pilot=pilot, acceptable=0.01, units=50, attempts=2).save(path)
    assert "takes 299 units" in path.read_text()


def test_cruxeval(shared, table):
    path = shared / "data/cruxeval/sample_scored_codellama-7b_temp0.2_output.json"
    results = json.loads(path.read_text())
    passed = np.array([*results["raw_scored_generations"].values()])
    # With a pass as the event, the risk in five attempts is the published pass@5.
    risk, spending = evalsure.plan(pilot=table(passed), failure="score", attempts=5).plans
    assert 100 * risk.risk == pytest.approx(results["pass_at_5"])
    assert risk.estimate.high < binom.sf(0, 5, passed.mean()) - 0.3  # the pooled rate's answer
    assert (spending.units, spending.trials, spending.advice) == (800, 8000, "items")
    assert spending.half_width == pytest.approx((0.374182 - 0.311197) / 2, rel=0.01)
