"""Editing the test, or trying again, until a system passes."""

from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

import evalsure as library
from evalsure.analysis.stopping import stopping_confidence
from evalsure.core.evaluation import Attempt, Counted, Setup
from evalsure.core.task import Measure
from support.cli import evalsure, evalsure_json
from support.items import write_csv
from support.server import add, serve

ROWS = [
    {"id": f"q{a}", "input": f"What is {a} + 100?", "target": a + 100, "category": "a", "note": ""}
    for a in range(100)
]
CLAIMS = """
claims:
  - {name: Right, source: r, system: "openai:test", task: sums, score: accuracy, at_least: 95%}
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(ROWS)
    Path("claims.yaml").write_text(CLAIMS)
    with serve() as running:
        yield running


def write_rows(rows):
    write_csv(Path("sums.csv"), rows)


def failing(server, count):
    """On the first `count` items."""
    server.reply = lambda request: "0" if int(add(request)) < 100 + count else add(request)


def run(server, **options):
    options = {"base_url": server.url, "acceptable": "5%", "out": "r", **options}
    return library.run("sums.csv", "openai:test", progress=False, **options)


def command(server, *flags, code):
    served = ("--model", "openai:test", "--base-url", server.url, "--acceptable", "5%")
    result = evalsure_json("run", "sums.csv", *served, *flags, code=code)
    return {each["code"]: each for each in result["statements"][0].get("premises", ())}


def recorded():
    return library.check("claims.yaml").claims[0].recorded


@pytest.mark.parametrize("out", [("--out", "r"), ()])
def test_deleting_the_failing_rows_does_not_turn_refuted_into_supported(server, out):
    failing(server, 20)
    command(server, *out, code=1)
    write_rows(ROWS[20:])
    edited = command(server, *out, code=3)["items_changed"]
    assert "20 items left the test" in edited["cause"]
    assert '20 of them had not passed ("q0", "q1", "q2" and 17 more)' in edited["cause"]
    write_rows(ROWS)
    failing(server, 0)
    command(server, *out, code=0)


def test_rewritten_targets_read_changed_and_need_a_waiver_that_the_verdict_states(server):
    failing(server, 20)
    run(server, claims="claims.yaml")
    write_rows([*({**row, "target": 0} for row in ROWS[:20]), *ROWS[20:]])
    run(server, claims="claims.yaml")
    (claim,) = evalsure_json("check", "claims.yaml", code=3)["claims"]
    assert claim["recorded"] == "changed"
    waived = command(server, "--out", "r", "--reuse", "--waive", "items_changed", code=0)
    assert "20 items had the target or group changed" in waived["items_changed"]["cause"]


def test_a_claim_on_corrected_items_can_be_recorded_with_a_new_version(server):
    failing(server, 20)
    run(server, claims="claims.yaml")
    write_rows(ROWS[20:])
    Path("claims.yaml").write_text(f"{CLAIMS}waive: [items_changed]\nrequire_recorded: true")
    for version, verdict in ((None, "undecided"), ("v2", "supported")):
        run(server, claims="claims.yaml", model_version=version)
        assert library.check("claims.yaml").verdict == verdict


def test_the_edit_is_remembered_until_it_is_undone(server):
    failing(server, 20)
    run(server, claims="claims.yaml", model_version="v1")
    run(server, limit=5, model_version="v1")
    write_rows(ROWS[20:])
    for options in ({}, {"fresh": True}, {"model_version": "v2", "claims": "claims.yaml"}):
        assert run(server, **options).verdict == "undecided"
    assert recorded() == "changed"
    write_rows(ROWS)
    failing(server, 0)
    assert run(server, model_version="v3", claims="claims.yaml").verdict == "supported"
    assert recorded() == "before"


@pytest.mark.parametrize(("kept", "verdict"), [(20, "undecided"), (100, "supported")])
def test_a_trimmed_copy_of_the_data_is_an_edit_and_a_held_out_file_is_not(server, kept, verdict):
    failing(server, 20)
    held_out = [{**ROWS[0], "id": a, "input": f"{a} + 7", "target": a + 7} for a in range(200, 270)]
    write_csv(Path("second.csv"), ROWS[kept:] or held_out)
    for data in ("sums.csv", "second.csv"):
        Path("task.yaml").write_text(f"name: sums\ndata: {data}")
        options = {"base_url": server.url, "acceptable": "5%", "model_version": "v1"}
        report = library.run("task.yaml", "openai:test", out="r", progress=False, **options)
    assert report.verdict == verdict


def test_moving_failing_rows_to_another_group_is_a_change(server):
    failing(server, 1)
    assert run(server, acceptable="10%").verdict == "supported"
    write_rows([{**ROWS[0], "category": "b"}, *ROWS[1:]])
    assert run(server, acceptable="10%").verdict == "undecided"


def test_more_items_another_sample_and_edited_notes_are_no_change(server):
    failing(server, 2)
    write_rows(ROWS[:60])
    options = {"acceptable": "30%", "reuse": True, "claims": "claims.yaml"}
    run(server, limit=50, **options)
    write_rows([{**row, "note": "seen", "category": "A "} for row in reversed(ROWS)])
    for limit in (50, 90, None):
        report = run(server, limit=limit, **options)
        assert "items_changed" not in {each.code for each in report.warnings}
        assert (report.verdict, recorded()) == ("supported", "before")


def test_dropping_rows_that_passed_is_said_and_blocks_nothing(server):
    run(server)
    write_rows(ROWS[1:])
    report = run(server, fresh=True)
    assert report.verdict == "supported"
    assert any("none had failed" in each.message for each in report.warnings)


# One failure in 100 certifies 5% (the Clopper-Pearson bound is 4.66%), and two do not (6.16%).
@pytest.mark.parametrize(
    "again", [("--out", "r", "--seed", "1"), ("--out", "r", "--fresh"), ("--seed", "1")]
)
def test_a_lucky_second_attempt_by_the_same_system_is_not_enough(server, again):
    failing(server, 2)
    assert run(server, model_version="v1", out="r" if "r" in again else None).verdict == "undecided"
    failing(server, 1)
    earlier = command(server, "--model-version", "v1", *again, code=3)["earlier_attempts"]
    assert "2.0% of 100 items" in earlier["cause"]


@pytest.mark.parametrize(
    "first", [{"model_version": "v0"}, {"model_version": "v1", "limit": 30, "seed": 5}]
)
def test_another_version_or_a_pilot_too_small_to_pass_costs_nothing(server, first):
    failing(server, 2)
    run(server, **first)
    failing(server, 1)
    assert run(server, model_version="v1").verdict == "supported"


def test_a_system_that_keeps_passing_is_not_held_to_more(server):
    failing(server, 1)
    assert {run(server, model_version="v1", fresh=True).verdict for _ in range(3)} == {"supported"}


def test_a_larger_second_attempt_can_still_support_or_refute(server):
    failing(server, 2)
    run(server, model_version="v1")
    write_rows(
        [
            *ROWS,
            *({**ROWS[0], "id": a, "input": f"{a} + 7", "target": a + 7} for a in range(200, 500)),
        ]
    )
    again = ("--out", "r", "--model-version", "v1", "--seed")
    command(server, *again, 1, code=0)
    failing(server, 60)
    command(server, *again, 2, code=1)


def test_a_clean_attempt_does_not_outweigh_a_refutation_of_the_same_version(server):
    failing(server, 40)
    run(server, model_version="v1", acceptable="20%")
    failing(server, 0)
    report = run(server, model_version="v1", acceptable="20%", fresh=True)
    assert report.verdict == "undecided"
    assert "attempts_disagree" in {each.code for each in report.warnings}
    assert run(server, model_version="v2", acceptable="20%").verdict == "supported"


def test_a_recorded_claim_needs_a_new_version_after_an_earlier_attempt(server):
    failing(server, 20)
    run(server, claims="claims.yaml")
    failing(server, 0)
    run(server, claims="claims.yaml", fresh=True)
    evalsure("check", "claims.yaml")
    evalsure("check", "claims.yaml", "--require-recorded", code=3)
    run(server, claims="claims.yaml", model_version="v2")
    assert library.check("claims.yaml", require_recorded=True).verdict == "supported"


@pytest.mark.parametrize(("units", "acceptable"), [(100, 0.05), (400, 0.011), (1000, 0.1)])
def test_later_attempts_add_at_most_a_fifth_to_the_error(units, acceptable):
    """At the boundary, where every support is false."""
    setup = Setup(
        system="s",
        task="t",
        measures=(Measure(name="accuracy"),),
        fingerprint={"model": {"model_version": "v1"}},
    )
    counts = {"accuracy": Counted(items=units, failed=units * acceptable, unscored=0)}
    missed = Attempt(
        model_hash=setup.model_hash, pinned=True, procedure="", units=units, measures=counts
    )
    assert stopping_confidence(setup, acceptable, 0.95) is None
    added = 0
    for earlier in range(1, 11):
        tried = setup.model_copy(update={"earlier": (missed,) * earlier})
        level = stopping_confidence(tried, acceptable, 0.95)
        # No valid rule at that level supports more often than the exact binomial test.
        chances = binom.cdf(np.arange(units + 1), units, acceptable)
        added += chances[chances <= 1 - level].max(initial=0)
    assert added <= 0.01
