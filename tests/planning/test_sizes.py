import json
import re

import numpy as np
import pytest
from scipy.stats import beta, binom
from statsmodels.stats.proportion import proportion_confint

import evalsure
from evalsure import InputError, stats
from support.cli import evalsure as cli, evalsure_json


def test_known_answers(shared, ask):
    checked = 0
    for case in json.loads((shared / "reference/statistics.json").read_text()):
        given = case["inputs"]
        match case["kind"]:
            case "zero_event_n" | "sequential_clean_run":
                plan = ask("certify", acceptable=given["epsilon"], confidence=given["level"])
                found = plan["units" if case["kind"] == "zero_event_n" else "units_until_decided"]
            case "half_width_n":
                plan = ask("half_width", half_width=given["half_width"], rate=given["p"])
                found = plan["units_textbook"]
            case "retry":
                found = ask("retries", rate=given["p"], attempts=given["k"])["risk"]
            case _:
                continue
        assert found == pytest.approx(case["value"], abs=1e-9)
        checked += 1
    assert checked == 7


@pytest.mark.parametrize(("half_width", "textbook"), [(0.05, 385), (0.02, 2401)])
def test_the_size_for_a_half_width_is_the_least_that_reaches_it(ask, half_width, textbook):
    plan = ask("half_width", half_width=half_width)
    assert (plan["units_textbook"], plan["basis"]) == (textbook, "worst_case")
    widths = [
        np.ptp(proportion_confint(n / 2, n, method="beta")) for n in plan["units"] - np.r_[:2]
    ]
    assert widths[0] <= 2 * half_width < widths[1]


def test_sizes_to_certify(ask):
    plan = ask("certify", acceptable="1%")
    assert (plan["units"], plan["units_until_decided"], plan["units_to_decide"]) == (299, 392, None)
    for row in plan["with_failures"]:
        k, n = row["failures"], row["units"]
        assert binom.cdf(k, n, 0.01) <= 0.05 < binom.cdf(k, n - 1, 0.01)


@pytest.mark.parametrize(("rate", "power", "units"), [(0.005, 0.8, 1941), (0.02, 0.95, 1567)])
def test_the_size_to_decide_has_its_power(ask, rate, power, units):
    plan = ask("certify", acceptable=0.01, rate=rate, power=power)
    counts = np.arange(units + 1)
    certified, refuted = binom.cdf(counts, units, 0.01), binom.sf(counts - 1, units, 0.01)
    decides = (certified if rate < 0.01 else refuted) <= 0.05
    assert plan["units_to_decide"] == units
    assert power <= binom.pmf(counts[decides], units, rate).sum() < power + 0.03
    assert ("certifies" if rate < 0.01 else "refutes") in plan["text"]


def test_no_run_decides_at_the_acceptable_rate_itself(ask):
    plan = ask("certify", acceptable=0.01, rate=0.01)
    assert plan["units_to_decide"] is None
    assert "too close" in plan["text"]


@pytest.mark.parametrize(("difference", "differing"), [(0.02, 0.1), (0.05, 0.3), (0.05, 0.06)])
def test_the_size_for_a_difference_has_its_power(ask, difference, differing):
    units = ask("difference", difference=difference, disagreement=differing)["units"]
    shares = [(differing + difference) / 2, (differing - difference) / 2, 1 - differing]
    wins, losses, _ = np.random.default_rng(0).multinomial(units, shares, 4000).T
    found = 2 * binom.cdf(losses, wins + losses, 0.5) < 0.05  # McNemar's exact test
    assert 0.8 <= found.mean() < 0.97


def test_an_unknown_disagreement_gives_a_table_and_no_single_size(ask):
    plan = ask("difference", difference="8%")
    assert (plan["units"], plan["basis"]) == (None, None)
    assert [row["disagreement"] for row in plan["scenarios"]] == [0.08, 0.1, 0.2, 0.3, 0.5]
    assert np.all(np.diff([row["units"] for row in plan["scenarios"]]) > 0)


def test_units_give_the_reverse(ask):
    reach = ask("reach", units=520)
    assert reach["best_bound"] == pytest.approx(beta.ppf(0.95, 1, 520))
    for key, method in (("half_width", "beta"), ("half_width_textbook", "normal")):
        assert reach[key] == pytest.approx(np.ptp(proportion_confint(260, 520, method=method)) / 2)
    for spread in ({"sd": 0.3}, {"disagreement": 0.2}, {"disagreement": 0.06}):
        units = ask("difference", difference=0.05, **spread)["units"]
        assert 0.049 < ask("detectable", units=units, **spread)["difference"] <= 0.05
    assert ask("detectable", units=2, sd=0.5)["difference"] is None


@pytest.mark.parametrize("shape", [(2, 2), (0.2, 5), (20, 1), (50, 50)])
@pytest.mark.parametrize("units", [40, 200])
def test_the_expected_half_width_is_close_to_the_real_one(shape, units):
    scores = beta.ppf((np.arange(units) + 0.5) / units, *shape)
    real = stats.interval(scores)
    expected = stats.expected_half_width(units, rate=scores.mean(), sd=scores.std())
    assert 0.99 < expected / ((real.high - real.low) / 2) < 1.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Ask at least one question"),
        ({"half_width": 5}, "write 5%"),
        ({"difference": 2}, "write 2%"),
        ({"difference": 0}, "difference"),
        ({"acceptable": "abc"}, "not a rate"),
        ({"half_width": 0.05, "power": 0.9}, "--power is only used"),
        ({"acceptable": 0.01, "power": 0.9}, "--power is only used"),
        ({"half_width": 0.05, "sd": 0.2}, "--sd is only used"),
        ({"difference": 0.05, "rate": 0.2}, "--rate is only used"),
        ({"difference": 0.05, "pair_by": "id"}, "--pair-by is only used"),
        ({"acceptable": 0.01, "failures": 1, "trials": 9}, "--failures is only used"),
        ({"attempts": 5, "rate": 0.1, "confidence": 0.9}, "--confidence is only used"),
        ({"attempts": 5}, "--attempts needs"),
        ({"attempts": 5, "rate": 0}, "rate"),
        ({"attempts": 5, "failures": 3}, "go together"),
        ({"attempts": 5, "failures": 3, "trials": 2}, "more than --trials"),
        ({"attempts": 5, "failures": 3, "trials": 50, "units": 5}, "not the independent part"),
        ({"difference": 0.05, "disagreement": 0.01}, "below --difference"),
        ({"difference": 0.05, "disagreement": 0.1, "sd": 0.3}, "Give one"),
        ({"units": 10, "cluster": "topic"}, "need a --pilot"),
        ({"pilot": "missing.csv"}, "no such file"),
        ({"half_widht": 0.05}, 'Did you mean "half_width"'),
    ],
)
def test_bad_questions_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        evalsure.plan(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"attempts": 10**6, "rate": 0.5},
        {"attempts": 2, "rate": 1e-9},
        {"attempts": 50, "failures": 0, "trials": 520},
        {"attempts": 500, "failures": 20, "trials": 20},
        {"units": 1},
        {"units": 10**12},
    ],
)
def test_nothing_is_claimed_to_be_certain(options):
    text = re.sub(r"(to|as high as) 100%", "", str(evalsure.plan(**options)))  # upper limits
    assert not re.search(r"(?<![\d.,])(0|100)(\.0+)?(%| points)|is 0\b(?!\.\d)", text), text


def test_the_command_answers_several_questions_and_saves_them(tmp_path):
    asked = ["--half-width", "5%", "--acceptable", "0.1%", "--attempts", 50, "--rate", "2%"]
    result = evalsure_json("plan", *asked, "-o", tmp_path / "plan.md")
    assert [plan["question"] for plan in result["plans"]] == ["half_width", "certify", "retries"]
    assert (result["estimates"], result["warnings"]) == ([], [])
    saved = (tmp_path / "plan.md").read_text()
    assert all(part in saved for part in ("2,995", "63.6%", "one rate for every prompt"))


def test_the_command_says_what_can_be_asked():
    assert "--half-width 5%" in cli("plan", code=2).stderr
