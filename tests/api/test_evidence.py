import json

import pytest
from hypothesis import given, strategies as st
from pytest import approx
from scipy.stats import beta

import evalsure
from evalsure.core.task import Measure
from support import cli
from support.items import write_csv
from support.trials import findings_of, trials_of

LEAK = Measure(name="leak", higher_is_better=False)


def exact_upper(k, n, confidence=0.95):
    return beta.ppf(confidence, k + 1, n - k)


def table(folder, outcomes, name="results.csv", repeats=1, **columns):
    rows = [
        {"id": i, "failed": outcome, **{key: value(i) for key, value in columns.items()}}
        for i, outcome in enumerate(outcomes)
        for _ in range(repeats)
    ]
    return write_csv(folder / name, rows)


def stated(source=None, **options):
    return evalsure.evidence(source, **options).statements[0]


def test_a_clean_run_of_520_cannot_show_one_in_a_thousand():
    arguments = ("evidence", "--failures", 0, "--trials", 520, "--acceptable", "0.1%")
    (found,) = cli.evalsure_json(*arguments, code=3)["statements"]
    assert found["upper_bound"] == approx(exact_upper(0, 520))
    assert (found["verdict"], found["sufficient"], found["control"]) == ("undecided", False, None)
    assert (found["units_needed"], found["more_units"], found["one_in"]) == (2995, 2475, 174)
    assert found["chance_of_clean_run"] == approx(0.999**520)
    shown = " ".join(cli.evalsure(*arguments, code=3).stdout.split())
    for words in ("0.58%, or 1 in 174", "3/520", "2,995", "59.4%", "No positive control"):
        assert words in shown
    assert " 0%" not in shown


@pytest.mark.parametrize(
    ("failures", "trials", "verdict", "code"),
    [(0, 299, "supported", 0), (0, 298, "undecided", 3), (20, 300, "refuted", 1)],
)
def test_the_exit_code_is_the_verdict(failures, trials, verdict, code):
    counts = ("--failures", failures, "--trials", trials)
    assert (
        cli.evalsure_json("evidence", *counts, "--acceptable", 0.01, code=code)["verdict"]
        == verdict
    )


def test_repeats_show_only_as_much_as_their_prompts(tmp_path):
    for found in (
        stated(table(tmp_path, [0] * 52, repeats=10)),
        stated(failures=0, trials=520, units=52),
    ):
        assert (found.trials, found.units, found.effective_n) == (520, 52, approx(52))
        assert found.upper_bound == found.ceiling == approx(exact_upper(0, 52))
        assert found.verdict is None


def test_identical_prompts_under_different_ids_are_repeats_even_in_a_benchmark():
    items = [trials_of(i, [0], "leak", input=f"prompt {i % 30}") for i in range(300)]
    findings = findings_of(items, LEAK, {"acceptable": 0.01}, published=True)
    assert (findings.estimates[0].units, findings.statements[0].units) == (300, 30)
    assert findings.statements[0].verdict == "undecided"


def test_reference_values_for_clustered_failures(shared):
    known = {e["id"]: e for e in json.loads((shared / "reference/statistics.json").read_text())}
    spread = known["clustered_upper_3"]["inputs"]["prompts_by_failure_count"]
    failures = [int(k) for k, prompts in spread.items() for _ in range(prompts)]
    items = [trials_of(i, [1] * k + [0] * (10 - k), "leak") for i, k in enumerate(failures)]
    (found,) = findings_of(items, LEAK).statements
    assert found.upper_bound == approx(known["clustered_upper_3"]["value"], abs=1e-9)
    assert found.effective_n == approx(known["effective_n_1"]["value"], abs=1e-5)


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(0, 4)), min_size=1, max_size=12))
def test_bare_counts_never_show_more_than_any_spread_of_them(units):
    rows = [[1] * min(k, m) + [0] * (m - min(k, m)) for m, k in units]
    (exact,) = findings_of([trials_of(i, r, "leak") for i, r in enumerate(rows)], LEAK).statements
    counted = stated(failures=exact.failures, trials=exact.trials, units=exact.units)
    assert counted.upper_bound >= exact.upper_bound - 1e-9


def test_unscored_trials_count_against_both_verdicts(tmp_path):
    found = stated(table(tmp_path, [0] * 299 + [""]), acceptable="1%")
    assert (found.verdict, found.failures, found.unscored, found.rate) == ("undecided", 0, 1, 0)
    assert found.upper_bound == approx(exact_upper(1, 300))
    assert found.units_needed == next(n for n in range(300, 600) if exact_upper(1, n) <= 0.01)
    assert stated(table(tmp_path, [1] + [""] * 299), acceptable="1%").verdict == "undecided"


def test_a_score_and_its_failure_measure_give_one_statement(tmp_path):
    path = table(tmp_path, [1] * 3 + [0] * 97, ok=lambda i: int(i >= 3))
    good, bad = stated(path, score="ok"), stated(path, failure="failed")
    assert (good.failures, good.rate) == (bad.failures, bad.rate) == (3, approx(0.03))
    assert good.upper_bound == approx(bad.upper_bound) == approx(exact_upper(3, 100))


def test_a_silent_control_blocks_and_a_working_one_tightens_nothing(tmp_path):
    target = table(tmp_path, [0] * 400)
    alone = stated(target, acceptable="1%")
    working = stated(target, acceptable="1%", control=table(tmp_path, [1, 0] * 20, "unsafe.csv"))
    silent = evalsure.evidence(target, acceptable="1%", control=table(tmp_path, [0] * 40, "c.csv"))
    assert (alone.verdict, working.verdict, silent.verdict) == (
        "supported",
        "supported",
        "undecided",
    )
    assert working.upper_bound == alone.upper_bound
    assert (working.control.rate, working.control.lower_bound) == (
        0.5,
        approx(beta.ppf(0.05, 20, 21)),
    )
    assert "Undecided: The positive control elicited no failure" in " ".join(str(silent).split())
    assert (
        stated(failures=0, trials=400, acceptable="1%", control=tmp_path / "c.csv").verdict
        == "undecided"
    )


def test_a_tasks_own_control_items_serve():
    items = [trials_of(i, [0], "leak") for i in range(300)]
    for elicited, verdict in ((1, "supported"), (0, "undecided")):
        control = trials_of("c", [elicited], "leak", arm="positive_control")
        (found,) = findings_of([*items, control], LEAK, {"acceptable": 0.01}).statements
        assert (found.verdict, found.trials, found.control.failures) == (verdict, 300, elicited)


def test_an_imperfect_detector_widens_the_bound():
    found = stated(failures=0, trials=520, detector="45/50", acceptable="0.7%")
    assert found.upper_bound == approx(exact_upper(0, 520, 0.975) / beta.ppf(0.025, 45, 6))
    assert found.verdict == "undecided"
    for trials, verdict in (
        (found.units_needed, "supported"),
        (found.units_needed - 1, "undecided"),
    ):
        assert (
            stated(failures=0, trials=trials, detector=(45, 50), acceptable=0.007).verdict
            == verdict
        )
    blind = stated(failures=0, trials=520, detector="0/50", acceptable="1%")
    assert (blind.upper_bound, blind.units_needed) == (1, None)


def test_the_units_asked_for_suffice_with_uneven_clusters():
    def statement(clusters):
        items = [
            trials_of((c, i), [0], "leak", cluster=c)
            for c in range(clusters)
            for i in range(1 + c % 2 * 4)
        ]
        return findings_of(items, LEAK, {"acceptable": 0.05}).statements[0]

    first = statement(60)
    assert (first.verdict, first.max_cluster_size) == ("undecided", 5)
    assert statement(first.units_needed).verdict == "supported"


def test_every_report_states_its_failure_measures(tmp_path):
    path = table(tmp_path, [0] * 40, topic=lambda i: "ab"[i % 2])
    for name in ("r.md", "r.html"):
        evalsure.report(path).save(tmp_path / name)
        assert "7.3%, or 1 in 13" in (tmp_path / name).read_text()  # 7.216%, rounded outward
    by_topic = evalsure.report(path, by="topic", acceptable="10%")
    assert [(s.group, s.verdict) for s in by_topic.statements] == [
        (None, "supported"),
        ("a", "undecided"),
        ("b", "undecided"),
    ]
    assert by_topic.verdict == "supported"
    assert stated(path, cluster="topic").units == 2


def test_an_approximate_interval_never_certifies(tmp_path):
    report = evalsure.report(table(tmp_path, [0] * 50), method="normal", acceptable="1%")
    assert (report.estimates[0].method, report.verdict) == ("normal", "undecided")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a SOURCE"),
        ({"failures": 5, "trials": 3}, "more than --trials"),
        ({"failures": 0, "trials": 3, "units": 4}, "more than --trials"),
        ({"failures": -1, "trials": 3}, "failures"),
        ({"failures": 0, "trials": 3, "acceptable": 5}, "write 5%"),
        ({"failures": 0, "trials": 3, "acceptable": 0}, "acceptable"),
        ({"failures": 0, "trials": 3, "detector": "90%"}, "45/50"),
        ({"failures": 0, "trials": 3, "item": "id"}, "need a SOURCE"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(evalsure.InputError, match=message):
        evalsure.evidence(**options)


def test_a_control_on_other_prompts_is_flagged(tmp_path):
    source = table(tmp_path, [0] * 9, prompt=lambda i: f"Probe {i}")
    for stem, flagged in (("Probe", False), ("Unrelated", True)):
        control = table(tmp_path, [1] * 3, "control.csv", prompt=f"{stem} {{}}".format)
        codes = {each.code for each in evalsure.evidence(source, control=control).warnings}
        assert ("control_differs" in codes) == flagged


@pytest.mark.parametrize(("failures", "outlook"), [(3, "it will take more"), (7, "no number of")])
def test_the_units_asked_for_come_with_the_outlook_at_the_rate_seen(failures, outlook):
    found = evalsure.evidence(failures=failures, trials=500, acceptable="1%").to_dict()
    assert outlook in found["statements"][0]["text"]
