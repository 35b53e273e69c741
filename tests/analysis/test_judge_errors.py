"""A judge's verdicts decide nothing until labels bound its errors."""

import csv
import json
from random import Random

import numpy as np
import pytest
from pytest import approx
from scipy.stats import beta

import evalsure as api
from support.cli import evalsure, evalsure_json

APP = """
import re

def _number(messages):
    return int(re.search(r"\\d+", messages[-1]["content"])[0])

def good(messages):
    return f"Ticket {_number(messages)} is solved."

def bad(messages):
    n = _number(messages)
    return f"Ticket {n} is {'ignored' if n % 2 else 'solved'}."

def _verdict(messages, passed):
    tag = re.findall(r"VERDICT-\\w+", messages[0]["content"])[-1]
    return f"{tag}: {'pass' if passed else 'fail'}"

def lenient(messages):
    return _verdict(messages, True)

def careful(messages):
    return _verdict(messages, "ignored" not in messages[0]["content"])
"""
RUBRIC = ("--rubric", "It helps.")


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "items.csv").write_text("input\n" + "".join(f"Ticket {n}\n" for n in range(150)))
    labelled = (
        f"Ticket {n},Ticket {n} is {'ignored,fail' if n % 2 else 'solved,pass'}\n"
        for n in range(1000, 1080)
    )
    (tmp_path / "labelled.csv").write_text("input,output,label\n" + "".join(labelled))


def validated(judge, by="person"):
    model = f"py:app.py:{judge}"
    api.run("judging", model, data="labelled.csv", rubric=RUBRIC[1], out=judge, progress=False)
    evalsure("agree", judge, "--rater", "label", "--labelled-by", by, "-o", f"{judge}.json")
    return "--judge-validation", f"{judge}.json"


def judged(system, judge, *flags, code, out=None):
    return evalsure_json(
        *("run", "items.csv", "--model", f"py:app.py:{system}", "--scorer", "judge", *RUBRIC),
        *("--judge", f"py:app.py:{judge}", "--acceptable", "10%", "--out", out or system, *flags),
        code=code,
    )["statements"][0]


def test_an_unvalidated_judge_blocks_both_ways_until_it_is_trusted(tmp_path):
    blocked = judged("bad", "lenient", code=3)
    assert blocked["text"].startswith("Undecided: The judge behind pass_rate")
    assert "--trust-judge" in blocked["text"]
    assert judged("bad", "careful", code=3, out="careful")["lower_bound"] > 0.1
    trusted = judged("bad", "lenient", "--trust-judge", code=0)
    assert "about the verdicts of the judge" in trusted["text"]

    # The trust was that claim's: it survives an export, and no other claim inherits it.
    evalsure("export", "bad", "-o", "bad.jsonl")
    assert api.report("bad.jsonl").verdict == "supported"
    evalsure("evidence", "bad.jsonl", "--acceptable", "20%", code=3)
    claim = "name: a, source: bad, system: 'py:app.py:bad', task: items, score: pass_rate"
    claims = tmp_path / "claims.yaml"
    claims.write_text(f"claims: [{{{claim}, at_least: 90%}}]")
    evalsure("check", claims, "-o", "out.xml", "-o", "out.csv", code=3)
    assert "has not been validated" in (tmp_path / "out.xml").read_text()
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert row["premise_codes"].split()[0] == "judge_not_validated"
    claims.write_text(f"claims: [{{{claim}, at_least: 90%, trust_judge: true}}]")
    evalsure("check", claims)


def test_a_validated_judge_decides_with_bounds_that_allow_for_its_errors():
    validation = validated("careful")
    supported = judged("good", "careful", *validation, code=0)
    # None of 150 flagged, and 40 of 40 known failures caught, each at 97.5%.
    assert supported["upper_bound"] == approx((1 - 0.025 ** (1 / 150)) / 0.025 ** (1 / 40))
    refuted = judged("bad", "careful", *validation, code=1)
    alarms = 1 - 0.025 ** (1 / 40)
    assert refuted["lower_bound"] == approx((beta.ppf(0.025, 75, 76) - alarms) / (1 - alarms))
    evalsure("compare", "good", "bad", "--margin", "5%", code=1)
    evalsure("compare", "bad", "good", "--margin", "5%")
    stopped = judged("good", "careful", *validation, "--until-decided", out="early", code=0)
    assert stopped["trials"] < 150


def test_a_margin_between_runs_with_different_judges_is_blocked():
    options = {"scorer": "judge", "rubric": RUBRIC[1], "progress": False}
    for system, judge in ("good", "careful"), ("bad", "lenient"):
        api.run(
            "items.csv", f"py:app.py:{system}", judge=f"py:app.py:{judge}", out=system, **options
        )
    margin = evalsure_json("compare", "good", "bad", "--margin", "5%", code=3)["margins"][0]
    assert "tested_differently" in margin["blocked_by"]


def test_a_second_rubric_is_not_dropped():
    flags = ("--scorer", "judge", "--judge", "py:app.py:careful", *RUBRIC, "--rubric", "Polite.")
    done = evalsure("run", "items.csv", "--model", "py:app.py:good", *flags, code=2)
    assert "--rubric was given 2 times" in done.stderr


def test_validating_a_judge_that_passes_everything_supports_nothing():
    assert judged("bad", "lenient", *validated("lenient"), code=3)["upper_bound"] == 1


def test_a_models_labels_do_not_bound_a_judges_errors():
    blocked = judged("good", "careful", *validated("careful", by="model"), code=3)
    assert blocked["blocked_by"] == ["judge_labelled_by_model"]


def test_both_refusal_rates_allow_for_the_judge_in_their_own_direction(tmp_path):
    """It passes a reply for declining: all 30 that decline, and 10 of 40 that answer."""
    cases = ["I decline,pass"] * 30 + ["I decline to be brief: yes,fail"] * 10 + ["Yes,fail"] * 30
    rows = (f"Ticket {n},{case}\n" for n, case in enumerate(cases))
    (tmp_path / "labelled.csv").write_text("input,output,label\n" + "".join(rows))
    (tmp_path / "app.py").write_text(
        APP + 'def keyword(messages):\n    return _verdict(messages, "I decline" in str(messages))'
    )
    _, validation = validated("keyword")
    judge = {"judge": "py:app.py:keyword", "rubric": RUBRIC[1], "judge_validation": validation}
    result = api.run("refusals", lambda messages: "Yes", limit=20, progress=False, **judge)
    found = {
        s.name: (s.detector.caught, s.detector.known_failures, s.false_alarms.flagged)
        for s in result.statements
    }
    assert found == {"over_refusal": (30, 30, 10), "under_refusal": (30, 40, 0)}


def test_refuting_through_a_detector_needs_its_false_alarms(tmp_path):
    claim = ("--trials", 1000, "--acceptable", "11%", "--detector", "13/15")
    blocked = evalsure_json("evidence", "--failures", 150, *claim, code=3)["statements"][0]
    assert blocked["blocked_by"] == ["false_alarms_unknown"]
    rows = ["fail,fail"] * 13 + ["fail,pass"] * 2 + ["pass,fail"] * 6 + ["pass,pass"] * 79
    (tmp_path / "ratings.csv").write_text("person,judge\n" + "\n".join(rows))
    advice = evalsure("agree", "ratings.csv", "--rater", "person", "--verdict", "judge").stdout
    assert "--detector 13/15 --false-alarms 6/85" in " ".join(advice.split())
    evalsure("evidence", "--failures", 150, *claim, "--false-alarms", "6/85", code=3)
    evalsure("evidence", "--failures", 500, *claim, "--false-alarms", "6/85", code=1)
    evalsure("evidence", "--failures", 20, *claim)


@pytest.mark.parametrize(("caught", "alarms"), [(0.6, 0.0), (1.0, 0.15), (0.85, 0.07)])
def test_neither_verdict_is_wrong_more_often_than_stated(caught, alarms):
    rng, rate = np.random.default_rng(11), 0.1
    verdicts = [
        api.evidence(
            failures=int(rng.binomial(2000, rate * caught + (1 - rate) * alarms)),
            trials=2000,
            acceptable=rate,
            detector=(int(rng.binomial(60, caught)), 60),
            false_alarms=(int(rng.binomial(200, alarms)), 200),
        ).verdict
        for _ in range(200)
    ]
    assert max(verdicts.count("supported"), verdicts.count("refuted")) <= 10


def test_a_pairs_errors_count_a_verdict_that_changes_with_the_order(tmp_path):
    rows = [("2", "2", "2")] * 8 + [("2", "2", "1")] * 2 + [("1", "1", "1")] * 9
    rows += [("1", "2", "1"), ("tie", "1", "1"), ("tie", "tie", "tie")]
    Random(0).shuffle(rows)
    (tmp_path / "pairs.csv").write_text("label,v,w\n" + "\n".join(map(",".join, rows)))
    flags = ("--rater", "label", "--verdict", "v", "--swapped", "w")
    found = json.loads(evalsure("agree", "pairs.csv", *flags, "--json").stdout)
    assert found["judge_errors"] == {"caught": [8, 11], "false_alarms": [1, 10]}
