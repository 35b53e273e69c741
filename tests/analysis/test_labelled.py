"""A judged claim, gated on people's labels. The raters here are scripts that know the truth."""

import csv
import json
import re
import shlex
from pathlib import Path

import pytest
from openpyxl import load_workbook
from pytest import approx
from scipy.stats import beta, hypergeom

import evalsure as api
from evalsure.core.errors import InputError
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

def lenient(messages):
    return re.findall(r"VERDICT-\\w+", messages[0]["content"])[-1] + ": pass"
"""
SCORE = {"score": "judge_pass"}
JUDGED = {"scorer": "judge", "judge": "py:app.py:lenient", "rubric": "It helps.", "progress": False}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    Path("items.csv").write_text("input\n" + "".join(f"Ticket {n}\n" for n in range(150)))


def truth(reply):
    return "fail" if "ignored" in reply else "pass"


def fill(sheet, label=truth):
    book = load_workbook(sheet)
    head, *rows = book["Labelling"].rows
    column = {cell.value: n for n, cell in enumerate(head)}
    for row in rows:
        row[column["label"]].value = label(row[column["reply"]].value)
    book.save(sheet)
    return [*column]


def labelled(source, size=60, label=truth, by="person", rater="ann"):
    where = SCORE if source.endswith(".csv") else {}
    sheet = api.draw_sample(source, by_verdict=True, size=size, rater=rater, **where).sheets[rater]
    fill(sheet, label)
    found = api.collect_labels(source, sheet, labelled_by=by, **where)
    sheet.unlink()
    return found.to_dict()["labels_file"]


def table(rows=200, bad=0, flagged=0, repeats=1, name="t.csv", **columns):
    """The first `bad` items are failures, and the judge flags the first `flagged`."""
    with Path(name).open("w", newline="") as file:
        out = csv.writer(file)
        out.writerow(["id", "input", "output", "judge_pass", *columns])
        for n in sorted([*range(rows)] * repeats):
            reply = f"Ticket {n} is {'ignored' if n < bad else 'solved'}."
            out.writerow(
                [n, f"Ticket {n}", reply, int(n >= flagged), *(c(n) for c in columns.values())]
            )
    return name


def stated(source, labels, acceptable="10%", **options):
    options |= SCORE if source.endswith(".csv") else {}
    return api.evidence(source, labels=labels, acceptable=acceptable, **options).statements[0]


def missed(drawn, outputs, alpha):
    """The most failures that a clean sample misses with a chance above alpha."""
    return max(k for k in range(outputs) if hypergeom.pmf(0, outputs, k, drawn) > alpha)


@pytest.mark.parametrize(("system", "code"), [("good", 0), ("bad", 1)])
def test_the_commands_of_a_blocked_verdict_decide_it(system, code):
    run = ("run", "items.csv", "--model", f"py:app.py:{system}", "--scorer", "judge", "--out", "r")
    judge = ("--judge", JUDGED["judge"], "--rubric", "It helps.", "--acceptable", "10%")
    blocked = evalsure(*run, *judge, code=3).stdout
    draw, collect, decide = (shlex.split(c) for c in re.findall("`evalsure (.*?)`", blocked)[:3])
    size = next(
        n
        for n in range(1, 150)
        if beta.ppf(0.975, (k := missed(n, 150, 0.025)) + 1, 150 - k) <= 0.1
    )
    assert f"Expect {size} labels" in blocked
    assert api.plan(pilot="r", acceptable="10%").plans[0].labels == size
    evalsure(*draw)
    assert fill("r/sheets/me.xlsx") == ["code", "input", "reply", "label", "note"]
    evalsure(*collect)
    result = evalsure_json(*decide, code=code)
    statement = result["statements"][0]
    assert statement["rate"] == statement["labels"]["passed"]["failures"] / size
    assert "the corrected failure rate is" in statement["text"]
    assert "judge_not_validated" not in json.dumps(result["warnings"])
    claim = f"name: a, source: r, system: 'py:app.py:{system}', task: items, score: pass_rate"
    Path("c.yaml").write_text(f"claims: [{{{claim}, at_least: 90%}}]")
    assert shlex.join(draw[3:]) in api.check("c.yaml").claims[0].text
    Path("c.yaml").write_text(f"claims: [{{{claim}, at_least: 90%, labels: r/labels.jsonl}}]")
    assert api.check("c.yaml").statements[0].upper_bound == statement["upper_bound"]


def test_a_table_with_several_systems_gets_commands_that_work():
    table(400, bad=200, system=lambda n: "ab"[n // 200])
    statement = api.report("t.csv", acceptable="10%", **SCORE).statements[1]
    found = re.findall("`evalsure (.*?)`", statement.premises[0].fix)[:3]
    draw, collect, decide = map(shlex.split, found)
    evalsure(*draw)
    fill(collect[3])
    evalsure(*collect)
    assert stated("t.csv", decide[-1], system="b").verdict == "supported"
    with pytest.raises(InputError, match="other replies or verdicts"):
        stated("t.csv", decide[-1], system="a")


def test_a_claim_on_the_suite_bounds_these_replies_alone():
    labels = labelled(table())
    most = missed(60, 200, 0.025)
    assert stated("t.csv", labels).upper_bound == approx(beta.ppf(0.975, most + 1, 200 - most))
    assert stated("t.csv", labels, suite=True).upper_bound == missed(60, 200, 0.05) / 200


def test_a_harsh_judge_is_corrected_too():
    statement = stated("t.csv", labelled(table(flagged=100), 100))
    assert (statement.verdict, statement.rate, statement.failures) == ("supported", 0, 100)


def test_too_small_a_run_is_told_that_no_labels_would_do():
    statement = api.evidence(table(), acceptable="1%", **SCORE).statements[0]
    assert statement.labels_needed is None
    assert "No number of labels" in statement.premises[0].fix


@pytest.mark.parametrize("hidden", [None, "unsure"])
def test_failures_left_unlabelled_count_against_both_sides(hidden):
    labels = labelled(table(bad=60), label=lambda reply: hidden if "ignored" in reply else "pass")
    statement = stated("t.csv", labels)
    assert (statement.verdict, statement.lower_bound) == ("undecided", 0)
    assert statement.upper_bound > 0.3


def test_deleted_and_disputed_labels_are_unsettled():
    labels = Path(labelled(table(bad=60)))
    failures = stated("t.csv", labels).labels.passed.failures
    whole = labels.read_text()
    labels.write_text("".join(e for e in whole.splitlines(True) if '"fail"' not in e))
    assert stated("t.csv", labels).labels.passed.unsettled == failures > 0
    labels.write_text(whole)
    labelled("t.csv", label=lambda reply: "pass", rater="ben")
    found = stated("t.csv", labels)
    assert (found.verdict, found.labels.passed.unsettled) == ("undecided", failures)
    assert found.labels.draw == 1  # another rater is no other sample


def test_a_models_labels_stay_blocked():
    statement = stated("t.csv", labelled(table(), by="model"))
    assert statement.blocked_by == ("judge_labelled_by_model",)


def test_a_second_sample_gets_a_tenth_of_the_error():
    labelled(table(), 20)
    statement = stated("t.csv", labelled("t.csv", 60), suite=True)
    assert statement.upper_bound == missed(60, 200, 0.005) / 200
    # So does one that follows a change of judge.
    assert stated("t.csv", labelled(table(flagged=3))).labels.draw == 3
    with pytest.raises(InputError, match="no one can try seeds"):
        api.draw_sample("t.csv", by_verdict=True, rater="ann", seed=1)


def test_labels_of_other_replies_or_verdicts_or_an_unstratified_sample_are_refused():
    labels = labelled(table())
    with pytest.raises(InputError, match="drawn by their verdict"):
        api.agree("t.csv", labels=labels)
    for other in {"bad": 1}, {"flagged": 1}, {"rows": 199}:
        with pytest.raises(InputError, match="other replies or verdicts"):
            stated(table(**other), labels)
    sheet = api.draw_sample(table(name="u.csv"), rater="ann", score="judge_pass").sheets["ann"]
    fill(sheet)
    api.collect_labels("u.csv", sheet, labelled_by="person", score="judge_pass")
    with pytest.raises(InputError, match="records no sample within"):
        stated("u.csv", "u.labels.jsonl")


def test_unscored_trials_count_as_failures_of_the_upper_bound():
    Path(table()).write_text(Path("t.csv").read_text().replace("solved.,1", "solved.,", 30))
    statement = stated("t.csv", labelled("t.csv", 200), suite=True)
    assert (statement.lower_bound, statement.upper_bound, statement.rate) == (0, 0.15, 0)


def test_repeats_and_clusters_are_not_independent():
    labels = labelled(table(20, repeats=10), 200)
    assert stated("t.csv", labels).upper_bound == approx(1 - 0.025 ** (1 / 20))
    labels = labelled(table(name="u.csv", cluster=lambda n: n // 10), 200)
    assert stated("u.csv", labels).upper_bound == approx(1 - 0.025 ** (1 / 20))


def test_an_extended_run_has_a_bound_that_holds_wherever_it_stopped():
    for out, limit in ("fixed", 150), ("grown", 100), ("grown", 150):
        flags = {"out": out, "limit": limit, "acceptable": "10%", "reuse": out == "grown"}
        api.run("items.csv", "py:app.py:good", **JUDGED, **flags)
    fixed, grown = (stated(run, labelled(run, 150)) for run in ("fixed", "grown"))
    assert (grown.rule, grown.verdict) == ("sequential", "supported")
    assert grown.upper_bound > fixed.upper_bound == approx(1 - 0.025 ** (1 / 150))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("at_least: 90%, group: g", 'do not go with "group"'),
        ("at_least: 90%, trust_judge: true", 'do not go with "trust_judge"'),
        ("margin: 3%, baseline: b", "does not apply to a comparison"),
    ],
)
def test_what_labels_cannot_serve_is_refused(keys, message):
    claim = "name: a, source: t.csv, system: t, task: t, score: judge_pass, labels: l.jsonl"
    Path("c.yaml").write_text(f"claims: [{{{claim}, {keys}}}]")
    with pytest.raises(InputError, match=message):
        api.check("c.yaml")


def test_raters_are_not_shown_the_verdict():
    with pytest.raises(InputError, match="give the verdicts away"):
        api.draw_sample(table(), by_verdict=True, rater="ann", show="judge_pass", **SCORE)


def test_labels_settle_the_refusal_rule_in_an_exported_log():
    api.run("items.csv", "py:app.py:good", scorer="refusal", out="r", progress=False)
    evalsure("export", "r", "-o", "log.jsonl")
    assert api.evidence("log.jsonl", acceptable="10%").verdict == "undecided"
    assert stated("log.jsonl", labelled("log.jsonl")).verdict == "supported"


def test_labels_stand_for_neither_a_whole_suite_nor_the_mean_cluster():
    api.run("items.csv", "py:app.py:good", out="run", limit=100, **JUDGED)
    with pytest.raises(InputError, match="50 items of the suite have no reply"):
        api.evidence("run", acceptable="20%", labels=labelled("run"), suite=True)
    table(cluster=lambda n: n // 4)
    with pytest.raises(InputError, match="items weigh alike"):
        stated("t.csv", labelled("t.csv"), equal_clusters=True)
