import json
from dataclasses import replace

import pytest
from hypothesis import given, settings, strategies as st
from pytest import approx
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

import evalsure
from evalsure import Item, Task
from evalsure.tasks.catalogue import find_task
from evalsure.tasks.options import TaskOptions
from support import cli
from support.items import write_csv


@pytest.fixture
def table(tmp_path):
    def write(name, values, column="correct", **columns):
        columns = {"id": lambda i: f"q{i}", "question": lambda i: f"Question {i}?", **columns}
        rows = [
            {**{key: make(i) for key, make in columns.items() if make}, column: value}
            for i, value in enumerate(values)
        ]
        return write_csv(tmp_path / f"{name}.csv", rows)

    return write


def codes(result):
    return {warning.code for warning in result.warnings}


def test_binary_pairs_give_the_exact_mcnemar_test_of_b_minus_a(table):
    a, b = table("a", [1] * 2 + [0] * 10 + [1] * 88), table("b", [0] * 2 + [1] * 98)
    result = cli.evalsure_json("compare", a, b)
    found = result["estimates"][0]
    assert (found["system"], found["baseline"], found["value"]) == ("b", "a", approx(0.08))
    assert found["p_value"] == approx(mcnemar([[88, 2], [10, 0]], exact=True).pvalue)
    assert (found["pairs"], found["unpaired"], found["low"] > 0) == (100, 0, True)
    assert result["changes"][0]["regressed"] == ["q0", "q1"]
    assert len(result["changes"][0]["improved"]) == 10


def test_equal_systems_still_leave_an_interval(table):
    found = evalsure.compare(table("a", [1] * 100), table("b", [1] * 100)).estimates[0]
    assert (found.low, found.high) == approx((0.025**0.01 - 1, 1 - 0.025**0.01))
    assert (found.p_value, found.detectable > found.high) == (1, True)


@pytest.mark.parametrize(("column", "good", "bad"), [("correct", 1, 0), ("failed", 0, 1)])
def test_a_clearly_worse_candidate_fails_its_margin(table, column, good, bad):
    base = table("base", [good] * 380 + [bad] * 20, column)
    worse = table("worse", [good] * 300 + [bad] * 100, column)
    assert "Refuted" in cli.evalsure("compare", base, worse, "--margin", "2%", code=1).stdout
    assert evalsure.compare(worse, base, margin=0.02).verdict == "supported"
    assert evalsure.compare(base, base, margin="2%").verdict == "supported"
    assert evalsure.compare(base, base, margin="0.1%").verdict == "undecided"


def test_a_candidate_cannot_pass_by_failing_to_answer(table):
    a, b = table("a", [1] * 400), table("b", [1] * 360 + [""] * 40)
    result = evalsure.compare(a, b, margin="2%")
    found = result.estimates[0]
    assert (result.verdict, found.value, found.pairs, found.unscored) == ("undecided", 0, 360, 40)
    assert found.low < -0.1 < 0 < found.high


def test_repeats_and_either_sides_clusters_are_respected(table):
    repeated = {"id": lambda i: i // 10, "question": lambda i: f"Question {i // 10}?"}
    a, b = table("a", [0] * 40, **repeated), table("b", [1] * 40, **repeated)
    found = evalsure.compare(a, b).estimates[0]
    assert (found.pairs, found.units, found.p_value) == (4, 4, approx(2 * 0.5**4))
    a, b = table("a", [0] * 40), table("b", [1] * 40, cluster=lambda i: i // 10)
    assert evalsure.compare(a, b).estimates[0].units == 4


def test_items_pair_by_content_whatever_their_order_or_ids(table):
    values = [i % 3 == 0 for i in range(30)]
    b = table("b", values[::-1], question=lambda i: f"Question {29 - i}?")
    result = evalsure.compare(table("a", values), b)
    found = result.estimates[0]
    assert (found.pairs, found.improved, found.regressed, codes(result)) == (30, 0, 0, set())


def test_different_questions_are_never_paired_silently(table):
    a = table("a", [1] * 20, target=lambda i: i)
    edited = table(
        "b",
        [1] * 20,
        question=lambda i: f"Question {i if i else 'new'}?",
        target=lambda i: i + (i == 1),
    )
    result = evalsure.compare(a, edited)
    assert (result.estimates[0].pairs, result.estimates[0].unpaired) == (18, 4)
    assert codes(result) == {"different_questions", "unpaired_items"}

    reworded = table("c", [1] * 20, question=lambda i: f"Please: question {i}?")
    with pytest.raises(evalsure.InputError, match="--pair-by id"):
        evalsure.compare(a, reworded)
    asked = evalsure.compare(a, reworded, pair_by="id")
    assert (asked.estimates[0].pairs, codes(asked)) == (20, {"prompts_differ"})


def test_rows_with_no_ids_or_prompts(table):
    bare = {"id": None, "question": None}
    a = table("a", [1] * 9, **bare)
    assert "paired_by_position" in codes(evalsure.compare(a, table("b", [1] * 9, **bare)))
    with pytest.raises(evalsure.InputError, match="--item"):
        evalsure.compare(a, table("b", [1] * 8, **bare))


def test_a_category_that_regresses_under_a_better_average(table):
    category = {"category": lambda i: "rare" if i < 20 else "common"}
    a, b = table("a", [1] * 20 + [0] * 80, **category), table("b", [0] * 20 + [1] * 80, **category)
    result = evalsure.compare(a, b)
    assert result.to_dict()["changes"][0]["regressed_groups"] == ["rare"]
    assert "The average hides a regression in rare (-100.0)" in str(result)
    assert "group_regressed" not in codes(evalsure.compare(a, table("c", [1] * 100, **category)))


def test_a_category_that_collapses_under_an_average_that_barely_falls(table):
    category = {"category": lambda i: "rare" if i < 20 else "common"}
    a = table("a", [1] * 20 + [0] * 19 + [1] * 61, **category)
    level = evalsure.compare(a, table("b", [0] * 20 + [1] * 80, **category))
    assert level.estimates[0].value == approx(-0.01)
    assert "The average hides a regression in rare (-100.0)" in str(level)
    assert "group_regressed" not in codes(evalsure.compare(a, table("c", [0] * 100, **category)))


def test_a_margin_verdict_says_how_many_items_it_leaves_out(table):
    a = table("a", [1] * 100)
    (part,) = evalsure.compare(a, table("b", [1] * 60), margin="10%").to_dict()["margins"]
    assert part["unpaired"] == 40
    assert "lacks 40 items" in part["text"]
    assert "leaves out" not in str(evalsure.compare(a, table("c", [1] * 100), margin="10%"))


def test_holm_covers_measures_categories_and_systems_and_the_ranking_shows_open_gaps(table):
    def system(name, right):
        values = [int(i < right) for i in range(200)]
        return table(name, values, category=lambda i: i % 2, score=lambda i: values[i] / 2)

    result = evalsure.compare(system("mid", 102), system("top", 150), system("low", 100))
    assert len(result.estimates) == 2 * (2 + 2) + 1
    expected = multipletests([each.p_value for each in result.estimates], method="holm")[1]
    assert [each.adjusted_p_value for each in result.estimates] == approx(list(expected))
    assert [(r.system, r.best, r.worst, r.unresolved) for r in result.ranking] == [
        ("top", 1, 1, ()),
        ("mid", 2, 3, ("low",)),
        ("low", 2, 3, ("mid",)),
    ]
    assert "2 to 3" in str(result)


def test_one_source_with_two_systems(table):
    both = table(
        "both",
        [0] * 10 + [1] * 10,
        id=lambda i: i % 10,
        question=None,
        model=lambda i: "ab"[i // 10],
    )
    assert evalsure.compare(both).estimates[0].value == 1
    assert evalsure.compare(both, baseline="b").estimates[0].value == -1
    with pytest.raises(evalsure.InputError, match="second source"):
        evalsure.compare(both, system="a")


def test_measures_that_point_opposite_ways_are_refused(table):
    with pytest.raises(evalsure.InputError, match="opposite ways"):
        evalsure.compare(table("a", [1] * 5), table("b", [1] * 5, "failed"))


def test_runs_show_how_their_fingerprints_differ(tmp_path):
    task = Task(name="t", items=[Item(input=f"say {n}", target=n) for n in range(5)])
    for version in ("v1", "v2"):
        evalsure.run(task, lambda messages: "1", model_version=version, out=tmp_path / version)
    result = evalsure.compare(tmp_path / "v1", tmp_path / "v2")
    assert list(result.to_dict()["changes"][0]["fingerprint"].values()) == [["v1", "v2"]]
    assert result.estimates[0].system != result.estimates[0].baseline
    for name in ("c.html", "c.md", "c.csv"):
        result.save(tmp_path / name)
        assert "accuracy" in (tmp_path / name).read_text()


outcome = st.sampled_from([0, 0, 1, 1, 0.5, ""])


@settings(max_examples=25)
@given(st.lists(st.tuples(outcome, outcome), min_size=1, max_size=25))
def test_the_p_value_matches_the_interval_and_swapping_mirrors_it(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("pairs")
    a, b = (
        write_csv(
            folder / f"{side}.csv",
            [{"id": i, "score": p[side]} for i, p in enumerate([(1, 1), *pairs])],
        )
        for side in (0, 1)
    )
    there, back = evalsure.compare(a, b).estimates[0], evalsure.compare(b, a).estimates[0]
    assert (there.p_value < 0.05) == (there.low > 0 or there.high < 0)
    assert (there.low, there.high, there.p_value) == approx(
        (-back.high, -back.low, back.p_value), abs=1e-8
    )


def test_gsm8k_as_the_methods_give_it(shared, table):
    lines = (shared / "data/gsm8k-model-solutions/example_model_solutions.jsonl").read_text()
    rows = [json.loads(line) for line in lines.splitlines()]
    a, b = (
        table(name, [row[name]["is_correct"] for row in rows])
        for name in ("175b_finetuning", "6b_verification")
    )
    found = evalsure.compare(a, b).estimates[0]
    assert (found.improved, found.regressed) == (209, 152)
    assert (found.low, found.high, found.p_value) == approx(
        (0.014290, 0.072108, 0.003151), abs=1e-6
    )
    normal = evalsure.compare(a, b, method="normal").estimates[0]
    assert (normal.low, normal.high) == approx((0.0151, 0.0714), abs=1e-4)


def test_squad_by_passage_as_the_methods_give_it(shared, tmp_path):
    data = shared / "data/squad-xquad/xquad.en.json"
    for name in ("rnet_plus", "bert"):
        answers = json.loads((shared / f"data/squad-predictions/{name}_ensemble.json").read_text())

        async def replay(item, models, rng, answers=answers):
            return answers[item.id]

        squad = find_task("squad", TaskOptions(data=data))
        task = replace(squad, play=replay, needs=(), fallback=None)
        report = evalsure.run(task, lambda messages: "", out=tmp_path / name, progress=False)
    assert (report.estimates[0].low, report.estimates[0].high) == approx(
        (0.703117, 0.777085), abs=1e-6
    )
    found = evalsure.compare(tmp_path / "rnet_plus", tmp_path / "bert").estimates[0]
    assert (found.units, found.low, found.high) == approx((240, -0.0346, 0.0746), abs=1e-4)


@pytest.mark.parametrize(("column", "good"), [("correct", 1), ("failed", 0)])
def test_a_candidate_cannot_pass_by_dropping_rows(table, column, good):
    whole, cut = table("whole", [good] * 1000, column), table("cut", [good] * 900, column)
    result = evalsure.compare(whole, cut, margin="2%")
    assert (result.verdict, result.margins[0].missing) == ("undecided", 100)
    assert evalsure.compare(whole, cut, margin="15%").verdict == "supported"
    assert evalsure.compare(cut, whole, margin="2%").verdict == "undecided"
    assert evalsure.compare(cut, whole, margin="15%").verdict == "supported"
