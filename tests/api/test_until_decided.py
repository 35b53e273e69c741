"""Margins, suites and gates that stop a run as soon as they are decided."""

import asyncio
import json
import shutil
from contextlib import contextmanager
from pathlib import Path
from random import Random

import pytest
from pytest import approx
from scipy.stats import binomtest

import evalsure as api
from evalsure.reports.terminal import Bar
from support.cli import estimate, evalsure, evalsure_json, warning_codes

APP = """
import re

def system(wrong=lambda n: False, fails=lambda n: False):
    def reply(messages):
        n = int(re.search(r"\\d+", messages[-1]["content"])[0])
        with open("calls", "a") as file:
            file.write("x")
        if fails(n):
            raise RuntimeError("overloaded")
        return "0" if wrong(n) else str(n + 1)
    return reply

right, also_right = system(), system()
wrong = system(lambda n: True)
flaky = system(fails=lambda n: n % 5 == 0)
"""
MARGIN = ("--baseline", "old", "--margin", "3%")
CLAIMS = "source: new\nsystem: py:app.py:also_right\ntask: t\nscore: accuracy\nclaims:\n"


def write(items, cluster=None, name="t.csv"):
    rows = (
        f"What follows {n}?,{n + 1},{'ab'[n % 2]}" + (f",c{cluster(n)}" if cluster else "")
        for n in range(items)
    )
    header = "question,answer,category" + ",cluster" * bool(cluster)
    Path(name).write_text("\n".join([header, *rows]))


def number(messages):
    return int(messages[-1]["content"].split()[-1][:-1])


def system(wrong=lambda n: False):
    return lambda messages: "0" if wrong(number(messages)) else str(number(messages) + 1)


def run(model, out="new", **options):
    return api.run("t.csv", model, out=out, progress=False, **options)


def command(name, *flags, code=0, out="new"):
    Path("calls").write_text("")
    result = evalsure_json(
        "run", "t.csv", "--model", f"py:app.py:{name}", "--out", out, *flags, code=code
    )
    return result, len(Path("calls").read_text())


def refused(*flags):
    result, calls = command("also_right", *flags, code=2)
    assert calls == 0
    return result["error"]["message"]


def claims(*lines):
    Path("claims.yaml").write_text(CLAIMS + "".join(f"  - {{{each}}}\n" for each in lines))


@contextmanager
def stopped_after(trials):
    left = [trials]

    def finished(*_):
        left[0] -= 1
        if not left[0]:
            raise api.RunStopped("No quota.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Bar, "finished", finished)
        with pytest.raises(api.RunStopped):
            yield


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    write(600)


@pytest.fixture
def old():
    return run(system(), "old")


def test_a_margin_stops_the_run_and_every_command_agrees(old):
    result, calls = command("also_right", *MARGIN, "--until-decided")
    (margin,) = result["margins"]
    assert (result["verdict"], margin["units"], calls) == ("supported", 228, 228)
    assert result["evaluations"][0]["calls_saved"] == 600 - 228
    assert "unpaired_items" not in warning_codes(result)

    claims("name: m, baseline: old, margin: 3%")
    evalsure("export", "new", "-o", "new.jsonl")
    report = evalsure_json("report", "new")
    compared = [evalsure_json("compare", "old", b, "--margin", "3%") for b in ("new", "new.jsonl")]
    (checked,) = evalsure_json("check", "claims.yaml")["claims"]
    for each in (*(one["margins"][0] for one in (report, *compared)), checked):
        assert (each["verdict"], each["lower_bound"]) == ("supported", margin["lower_bound"])
    shown = [*report["estimates"], *report["differences"], *compared[0]["estimates"]]
    assert {each["method"] for each in shown} == {"anytime"}
    assert "saved about 372 calls" in evalsure("report", "new").stdout


def test_it_stops_in_either_direction(old):
    result, calls = command("wrong", *MARGIN, "--until-decided", code=1)
    assert (result["verdict"], calls) == ("refuted", 11)
    evalsure("report", "new", code=1)
    run(system(lambda n: n % 5), "poor")
    better = run(system(), "third", baseline="poor", margin=0.03, until_decided=True)
    (difference, *_) = better.to_dict()["differences"]
    assert (better.verdict, better.margins[0].units < 30) == ("supported", True)
    assert (difference["low"] > 0) == (difference["p_value"] < 0.05)


def test_a_system_that_is_asked_again_owes_nothing_to_its_last_stopping_point():
    wrong = {*range(0, 600, 25)}
    reply = system(lambda n: n in wrong)
    assert run(reply, acceptable="5%", until_decided=True).estimates[0].trials > 100
    wrong.clear()
    assert run(reply, acceptable="5%", until_decided=True).estimates[0].trials == 77


def test_a_task_is_decided_though_another_is_refuted():
    write(600, name="u.csv")
    Path("u.csv").write_text(Path("u.csv").read_text().replace("What follows", "After"))
    options = {"progress": False, "baseline": "old", "margin": "3%", "until_decided": True}
    api.run(["t.csv", "u.csv"], system(), out="old", progress=False)
    report = api.run(
        ["t.csv", "u.csv"],
        lambda m: system(lambda n: "What" in m[-1]["content"])(m),
        out="new",
        **options,
    )
    assert [each.verdict for each in report.margins] == ["refuted", "supported"]


def test_without_stopping_it_is_the_fixed_test(old):
    (margin,) = run(system(), baseline="old", margin="3%").margins
    assert (margin.method, margin.verdict) == ("guaranteed", "supported")
    assert margin.lower_bound == approx(0.05 ** (1 / 600) - 1)


@pytest.mark.parametrize(("items", "verdict"), [(106, "supported"), (105, "undecided")])
def test_a_run_that_reaches_its_end_gets_the_fixed_test_at_four_fifths(items, verdict):
    write(items)
    run(system(), "old")
    (margin,) = run(system(), baseline="old", margin="3%", until_decided=True).margins
    assert (margin.verdict, margin.lower_bound) == (verdict, approx(0.04 ** (1 / items) - 1))


def test_slow_failures_are_not_left_out(old):
    async def reply(messages):
        if number(messages) % 8 == 0:
            await asyncio.sleep(0.3)
            return "0"
        return str(number(messages) + 1)

    claim = {"baseline": "old", "margin": "3%", "until_decided": True}
    racing = run(reply, concurrency=600, **claim)
    in_turn = run(system(lambda n: n % 8 == 0), "in turn", **claim)
    assert racing.verdict == "refuted"
    assert [each.item.id for each in racing.trials()] == [each.item.id for each in in_turn.trials()]


def test_it_resumes_to_the_same_verdict(old):
    asked = []

    def reply(messages):
        asked.append(number(messages))
        return str(asked[-1] + 1)

    claim = {"baseline": "old", "margin": "3%", "until_decided": True, "model_version": "1"}
    with stopped_after(100):
        run(reply, **claim)
    assert api.report("new").margins[0].blocked_by == ("incomplete",)
    for _ in range(2):
        (margin,) = run(reply, **claim).margins
        assert (margin.verdict, margin.confidence) == ("supported", 0.95)
        assert len(asked) == len({*asked}) == 228


def test_items_added_to_the_file_are_not_passed_over():
    reply = system(lambda n: n >= 600)
    assert run(reply, acceptable="5%", until_decided=True).verdict == "supported"
    write(1200)
    assert run(reply, acceptable="5%", until_decided=True, reuse=True).verdict == "refuted"


@pytest.mark.parametrize("claim", [("--acceptable", "1%"), MARGIN])
def test_it_gives_up_when_a_fifth_of_the_calls_fail(claim):
    write(4000)
    if claim == MARGIN:
        run(system(), "old")
    result, calls = command("flaky", *claim, "--until-decided", code=3)
    (judged,) = result["margins"] or result["statements"]
    assert calls < 800
    assert "trials have no score" in judged["text"]
    assert [each["code"] for each in judged["remedies"]] == ["score_unscored"]
    assert "--limit" not in json.dumps([judged, result["review"], result["summary"]])


def test_the_progress_says_how_near_the_verdict_is(old, monkeypatch):
    seen = []
    monkeypatch.setattr(Bar, "finished", lambda bar, _: seen.append(bar._status()))
    run(system(), baseline="old", margin="3%", until_decided=True)
    shares = [int(each.partition("%")[0]) for each in seen[1:]]
    assert seen[-1].endswith("of the way to supported")
    assert shares == sorted(shares)
    assert shares[0] < 5 < 95 < shares[-1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--margin", "3%"), "both --baseline RUN and --margin"),
        (("--baseline", "old"), "both --baseline RUN and --margin"),
        (("--baseline", "gone", "--margin", "3%"), "no such file"),
        (("--baseline", "old", "--margin", "3"), "write 3%"),
        ((*MARGIN, "--baseline-system", "x"), 'has no system "x"'),
        (("--baseline", "part", "--margin", "3%", "--until-decided"), "baseline lacks 500 items"),
        ((*MARGIN, "--scorer", "exact", "--until-decided"), "not tested alike"),
        (
            (
                "--acceptable",
                "5%",
                "--subset",
                "a",
                "--no-shuffle",
                "--limit",
                9,
                "--until-decided",
            ),
            "first 9",
        ),
        (("--until-decided",), "needs a claim to decide"),
        (("--until-decided", "--claims", "elsewhere.yaml"), "the claim is about old"),
        (("--until-decided", "--claims", "nowhere.yaml"), "source, system and task"),
        (("--suite",), "--suite needs a claim"),
        (("--suite", "--acceptable", "5%", "--limit", "50"), "--limit a sample"),
        (("--suite", "--acceptable", "5%", "--equal-clusters"), "weighs its items alike"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_call(old, flags, message):
    run(system(), "part", limit=100)
    for name, source in (("elsewhere", "old"), ("nowhere", "gone")):
        claims = CLAIMS.replace("new", source) + "  - {name: a, at_least: 90%}"
        Path(f"{name}.yaml").write_text(claims)
    assert message in refused(*flags)
    assert not Path("new").exists()


def test_a_run_does_not_replace_its_own_baseline():
    command("also_right")
    assert "replace its baseline" in refused("--baseline", "new", "--margin", "3%")


def test_a_baseline_that_has_changed_is_not_taken_for_the_one_that_was_judged(old):
    assert run(system(lambda n: n % 3 == 0), baseline="old", margin="3%").verdict == "refuted"
    shutil.copytree(".", "../moved")
    assert api.report("../moved/new").verdict == "refuted"
    shutil.rmtree("../moved")
    run(system(lambda n: n % 2 == 0), "old")
    report = evalsure_json("report", "new", code=3)
    assert (report["verdict"], report["margins"]) == ("undecided", [])
    assert "baseline_changed" in warning_codes(report)


def test_a_run_stops_when_every_claim_is_decided(old):
    claims("name: m, baseline: old, margin: 3%", "name: a, group: a, acceptable: 2%")
    result, calls = command("also_right", "--claims", "claims.yaml", "--until-decided")
    assert [each["verdict"] for each in result["claims"]] == ["supported"] * 2
    assert result["claims"] == evalsure_json("check", "claims.yaml", "--require-recorded")["claims"]
    in_group = estimate(result, group="a")["units"]
    assert calls < 600
    assert in_group == next(n for n in range(600) if rate_wealth(0.02, n) >= 20)


def rate_wealth(acceptable, clean):
    rates = (0, acceptable / 4, acceptable / 2, 3 * acceptable / 4)
    return sum(((1 - rate) / (1 - acceptable)) ** clean for rate in rates) / 4


def test_a_refuted_claim_does_not_leave_the_others_open():
    claims("name: a, group: a, acceptable: 5%", "name: b, group: b, acceptable: 5%")
    Path("app.py").write_text(APP + "also_right = system(lambda n: n % 2)")
    result, calls = command("also_right", "--claims", "claims.yaml", "--until-decided", code=1)
    assert [each["verdict"] for each in result["claims"]] == ["supported", "refuted"]
    assert calls < 250


@pytest.mark.parametrize(("items", "code"), [(299, 0), (298, 3)])
def test_five_claims_at_one_percent_need_299_units_each(items, code):
    rows = (f"{n},{n % 5},1\n" for n in range(5 * 299 - (299 - items)))
    Path("r.csv").write_text("id,category,correct\n" + "".join(rows))
    listed = [{"name": str(n), "group": str(n), "acceptable": "1%"} for n in range(5)]
    file = {"source": "r.csv", "system": "r", "task": "r", "score": "correct", "claims": listed}
    Path("claims.yaml").write_text(json.dumps(file))
    found = evalsure_json("check", "claims.yaml", code=code)["claims"]
    expected = ("supported", 0.95) if code == 0 else ("undecided", 0.99)
    assert {(each["verdict"], each["confidence"]) for each in found} == {expected}


def test_fail_on_refuted_passes_only_what_was_tested_and_not_refuted():
    write(40)
    gate = ("--acceptable", "1%", "--fail-on", "refuted")
    assert command("also_right", *gate)[0]["verdict"] == "undecided"
    claims("name: a, acceptable: 1%")
    evalsure("check", "claims.yaml", "--fail-on", "refuted", "-o", "c.xml")
    assert 'failures="0" errors="0" skipped="1"' in Path("c.xml").read_text()
    evalsure("check", "claims.yaml", "--fail-on", "undecided", code=3)
    command("wrong", *gate, code=1, out="bad")
    evalsure("compare", "new", "bad", "--margin", "3%", "--fail-on", "refuted", code=1)
    evalsure("evidence", "--failures", 0, "--trials", 9, *gate)
    claims("name: a, acceptable: 1%, system: another")
    evalsure("check", "claims.yaml", "--fail-on", "refuted", code=4)


def test_an_extension_gets_a_fifth_of_the_error_and_says_so():
    write(3000)
    reply = system(lambda n: n in failing)
    failing = {int(next(run(system(), "peek", limit=300).trials()).item.target) - 1}
    (first,) = run(reply, acceptable="1%", limit=300).statements
    assert (first.verdict, first.confidence, first.units_needed_rule) == (
        "undecided",
        0.95,
        "sequential",
    )

    def wealth(n):
        return sum(r / 0.01 * ((1 - r) / 0.99) ** (n - 1) for r in (0.0025, 0.005, 0.0075)) / 4

    needed = next(n for n in range(300, 3000) if wealth(n) >= 100)
    assert first.units_needed == needed
    for limit, verdict in ((needed - 1, "undecided"), (needed, "supported")):
        (extended,) = run(reply, acceptable="1%", limit=limit, reuse=True).statements
        assert (extended.verdict, extended.confidence) == (verdict, approx(0.94))
    assert "with 94% confidence" in evalsure("evidence", "new", "--acceptable", "1%").stdout


def test_a_suite_of_ties_stops_at_111_of_200():
    write(200)
    run(system(), "old")
    result, calls = command("also_right", *MARGIN, "--suite", "--until-decided")
    assert (result["verdict"], calls) == ("supported", 111)
    assert "says nothing of new items or other seeds" in result["margins"][0]["text"]
    claims("name: m, baseline: old, margin: 3%, suite: true")
    assert api.compare("old", "new", margin="3%").verdict == "supported"
    assert api.check("claims.yaml").verdict == api.report("new").verdict == "supported"
    claims("name: m, baseline: old, margin: 3%")  # of new items, which this does not show
    assert api.check("claims.yaml").verdict == "undecided"


@pytest.mark.parametrize(
    ("wrong", "rate", "margin"),
    [(2, "supported", "supported"), (3, "supported", "refuted"), (4, "refuted", "refuted")],
)
@pytest.mark.parametrize("stop", [False, True])
def test_a_suite_always_decides(wrong, rate, margin, stop):
    write(100, cluster=lambda n: min(n, 3))
    run(system(), "old")
    claim = {"acceptable": "3%", "baseline": "old", "margin": "3%", "until_decided": stop}
    report = run(system(lambda n: n >= 100 - wrong), suite=True, **claim)
    assert (report.statements[0].verdict, report.margins[0].verdict) == (rate, margin)


def test_a_part_of_a_suite_or_its_unscored_trials_do_not_stand_for_it():
    run(system(lambda n: False), limit=300)
    (statement,) = api.evidence("new", acceptable="5%", suite=True).statements
    assert (statement.verdict, statement.upper_bound) == ("undecided", 0.5)
    result, _ = command("flaky", "--acceptable", "5%", "--suite", code=3, out="flaky")
    assert (result["statements"][0]["lower_bound"], result["statements"][0]["upper_bound"]) == (
        0,
        0.2,
    )
    detected = api.evidence("flaky", acceptable="50%", suite=True, detector="99/100")
    assert "suite_not_labelled" in detected.statements[0].blocked_by


def test_equal_weight_for_each_cluster():
    pairs = zip([1, 1, 0, 1, 1, 1, 0, 0, 1], [0, 1, 1, 2, 2, 2, 2, 3, 4], strict=True)
    Path("r.csv").write_text("correct,cluster\n" + "".join(f"{x},{c}\n" for x, c in pairs))
    found = estimate(evalsure_json("report", "r.csv", "--equal-clusters"))
    assert (found["value"], found["items"], found["units"]) == (approx(0.65), 9, 5)
    assert (found["low"], found["high"]) == approx((0.222687, 0.925606), abs=1e-6)


def test_equal_weights_must_be_chosen_beforehand():
    write(600, cluster=lambda n: min(n, 400))
    reply, claim = system(lambda n: n >= 400), {"acceptable": "5%", "equal_clusters": True}
    assert run(reply, "late", acceptable="5%").verdict == "undecided"
    assert api.evidence("late", **claim).statements[0].blocked_by == ("late_weights",)
    for _ in range(2):
        assert run(reply, "late", reuse=True, **claim).statements[0].blocked_by == ("late_weights",)
    result, _ = command("also_right", "--acceptable", "5%", "--equal-clusters", "--until-decided")
    assert "Each cluster weighs the same" in result["statements"][0]["text"]
    assert result["statements"][0]["units"] == next(
        n for n in range(99) if rate_wealth(0.05, n) >= 20
    )

    run(system(), "old")
    claims("name: m, baseline: old, margin: 3%, equal_clusters: true")
    command(
        "also_right",
        "--claims",
        "claims.yaml",
        "--until-decided",
        "--fresh",
        "--model-version",
        "2",
    )
    assert api.check("claims.yaml").estimates[0].units == 228


def test_small_steady_differences_are_seen():
    for name, change in (("a", lambda n: 0), ("b", lambda n: -0.01 if n < 104 else 0.002)):
        rows = (f"{n},{0.5 + change(n)}\n" for n in range(150))
        Path(f"{name}.csv").write_text("id,score\n" + "".join(rows))
    found = estimate(evalsure_json("compare", "a.csv", "b.csv"))
    assert found["p_value"] > 0.3
    assert found["sign_p_value"] == approx(binomtest(104, 150).pvalue)
    assert found["share_worse"] == approx(104 / 150)
    text = " ".join(evalsure("compare", "a.csv", "b.csv").stdout.split())
    assert "104 units got worse (69.3% of all" in text


def test_an_undecided_verdict_says_what_would_settle_it():
    def codes(judged):
        return [each.code for each in judged.remedies]

    write(60, cluster=lambda n: min(n, 50))
    run(system(), "old")
    report = run(system(), acceptable="1%", baseline="old", margin="3%")
    assert codes(report.statements[0]) == ["more_units", "equal_clusters", "suite"]
    assert codes(report.margins[0]) == codes(report.statements[0])
    assert "no more items" in report.margins[0].remedies[0].text
    write(60)
    (limited,) = run(system(), "few", acceptable="1%", limit=20).statements
    assert "A higher --limit" in limited.remedies[0].text


def test_a_plan_expects_the_calls_that_runs_take():
    run(system(), "old")
    run(system(), "new")
    flags = ("--margin", "3%", "--items", 200, "--price-per-call", 0.5)
    plans = evalsure_json("plan", *flags, "--pilot", "old", "--pilot", "new")["plans"]
    found = {
        each["method"]: (each["calls"], each["decided"], each["cost"]) for each in plans[-1]["ways"]
    }
    assert found == {
        "fixed": (200, 1, 100),
        "until_decided": (200, 1, 100),
        "suite": (111, 1, 55.5),
    }
    assert api.plan(margin="3%", items=600, pilot=["old", "new"]).plans[-1].ways[1].calls == 228
    _, early, suite = api.plan(acceptable="1%", items=600).plans[-1].ways
    stopped = run(system(), "suite", acceptable="1%", suite=True, until_decided=True)
    assert (early.calls, suite.calls) == (392, stopped.estimates[0].trials)
    assert suite.calls < early.calls
    # Exactly, a system that fails 5% is refuted after 102 trials on average.
    assert api.plan(acceptable="1%", rate="5%", items=5000).plans[-1].ways[1].calls == approx(
        102, 0.15
    )
    assert api.plan(margin="3%").plans[0].ways[0].decided == approx(0.8, abs=0.08)


def write_mixed():
    """200 clean groups of 8, and 300 failing items on their own."""
    group = {n: n // 8 if n < 1600 else n for n in range(1900)}
    rows = (f"What follows {n}?,{n + 1},g{each}\n" for n, each in group.items())
    Path("t.csv").write_text("question,answer,category\n" + "".join(rows))
    Path("app.py").write_text(APP + "also_right = system(lambda n: n >= 1600)")


@pytest.mark.parametrize("pilot", [False, True])
def test_units_that_a_claim_joins_are_not_played_largest_first(pilot):
    write_mixed()
    if pilot:
        run("py:app.py:also_right", limit=15)
    claims("name: a, at_least: 87%, cluster: category, suite: true")
    report = run("py:app.py:also_right", claims="claims.yaml", until_decided=True, reuse=True)
    assert report.verdict == "refuted"


def test_an_interrupted_run_in_the_files_order_lends_that_order_to_no_other():
    reply, claim = system(lambda n: n >= 400), {"acceptable": "5%", "model_version": "1"}
    assert run(reply, until_decided=True, **claim).verdict == "refuted"
    with stopped_after(20):
        run(reply, **claim)
    assert run(reply, until_decided=True, **claim).verdict == "refuted"


def test_equal_weights_decide_no_claim_that_weighs_items():
    write(1700, cluster=lambda n: min(n, 1500))
    Path("app.py").write_text(APP + "also_right = system(lambda n: n >= 1500)")
    stopped = run("py:app.py:also_right", acceptable="5%", equal_clusters=True, until_decided=True)
    assert (stopped.verdict, stopped.statements[0].failures) == ("supported", 0)
    claims("name: a, at_least: 95%")
    assert api.check("claims.yaml").verdict == "undecided"
    assert api.evidence("new", acceptable="6%", suite=True).verdict == "undecided"
    with pytest.raises(api.InputError, match="write --suite"):
        api.evidence("new", acceptable="6%", waive="suite")


def test_a_new_seed_is_no_free_second_chance_on_a_small_suite():
    write(39)
    claim = {"acceptable": "5%", "suite": True, "until_decided": True, "model_version": "1"}
    reply = system(lambda n: n < 2)
    assert {run(reply, seed=seed, **claim).verdict for seed in (0, 47)} == {"refuted"}


def test_a_runs_suite_is_not_claimed_against_another_baseline():
    write(60)
    run(system(), "old")
    run(system(lambda n: n == 0), "other")
    assert run(system(), baseline="old", margin="3%", suite=True).verdict == "supported"
    assert api.compare("other", "new", margin="3%").verdict == "undecided"


@pytest.mark.parametrize("seed", range(12))
def test_a_run_that_stops_as_decided_is_decided(seed):
    random = Random(seed)
    write(300, cluster=(lambda n: n // 3 if n < 90 else n) if seed % 2 else None)
    before, now = (
        {n for n in range(300) if random.random() < p} for p in (0.3, random.random() ** 2)
    )
    run(system(before.__contains__), "old")
    scope = [{}, {"suite": True}, {"equal_clusters": True}][seed % 3]
    claim = {"baseline": "old", "margin": "10%"} if seed % 4 < 2 else {"acceptable": "30%"}
    report = run(
        system(now.__contains__), until_decided=True, samples=1 + seed // 6, **claim, **scope
    )
    stop = report.to_dict()["evaluations"][0]["stop"]
    assert not stop or stop["decided"] == (report.verdict != "undecided")
    if report.verdict != "undecided":
        truth = len(now) - len(before) < 30 if report.margins else len(now) <= 90
        assert (report.verdict == "supported") == truth


def test_a_clean_run_is_extended_at_the_full_level():
    for limit in (60, 77):
        (found,) = run(system(), acceptable="5%", limit=limit, reuse=limit > 60).statements
        assert (found.verdict, found.confidence) == ("supported", 0.95)
