"""A limit draws a fair sample, and the first items of a file decide nothing."""

import json
import sqlite3
from collections import Counter
from contextlib import closing
from random import Random

import pytest

import evalsure
from evalsure import Item, Task
from evalsure.runs.plan import Plan
from support.cli import estimate, evalsure as cli, evalsure_json, warning_codes

APP = """
def easy_only(messages):
    kind, number = messages[-1]["content"].split()
    return number if kind == "easy" else "-1"

def always(messages):
    return messages[-1]["content"].split()[1]
"""
EASY, HARD = 300, 700


@pytest.fixture
def folder(tmp_path):
    kinds = ["easy"] * EASY + ["hard"] * HARD
    rows = "".join(f"{n},{kind} {n},{n},{kind}\n" for n, kind in enumerate(kinds))
    (tmp_path / "sorted.csv").write_text(f"id,question,answer,category\n{rows}")
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


def run(folder, function, *flags, code):
    model = ("--model", f"py:app.py:{function}", "--out", "run", "--acceptable", "5%")
    return evalsure_json("run", "sorted.csv", *model, *flags, cwd=folder, code=code)


def blocks(result):
    return {(each["code"], each["blocks"]) for each in result["statements"][0]["premises"]}


def ids(report):
    return [trial.item.id for trial in report.trials()]


def test_a_limit_on_a_sorted_file_finds_the_true_rate(folder):
    found = estimate(run(folder, "easy_only", "--limit", 300, code=1))
    assert found["low"] < EASY / (EASY + HARD) < found["high"] < 0.4
    facts = next(iter(evalsure.report(folder / "run").to_dict()["evaluations"]))["fingerprint"]
    assert (facts["task"]["available"], facts["settings"]["shuffle"]) == (1000, True)


def test_a_sample_of_a_good_system_is_supported(folder):
    assert not blocks(run(folder, "always", "--limit", 100, code=0))


def test_the_first_items_decide_nothing_even_when_exported(folder):
    result = run(folder, "easy_only", "--limit", 300, "--no-shuffle", code=3)
    assert estimate(result)["value"] == 1
    assert ("first_items_only", "both") in blocks(result)
    cli("export", "run", "-o", "all.jsonl", cwd=folder)
    again = evalsure_json("evidence", "all.jsonl", "--acceptable", "5%", cwd=folder, code=3)
    assert ("first_items_only", "both") in blocks(again)


def test_the_first_items_are_all_of_them_if_the_limit_is_large(folder):
    result = run(folder, "always", "--subset", "easy", "--limit", 300, "--no-shuffle", code=0)
    assert "first_items_only" not in warning_codes(result)


def test_stopping_early_does_not_start_from_the_first_items(folder):
    same = ("--model-version", "1")
    run(folder, "easy_only", *same, "--limit", 300, "--no-shuffle", code=3)
    run(folder, "easy_only", *same, "--until-decided", code=1)


@pytest.mark.parametrize("task", ["fresh", "fresh_choices", "leak"])
def test_generated_items_are_extended_and_never_blocked(task, tmp_path):
    calls = []

    def model(messages):
        calls.append(json.dumps(messages))
        return "No."

    options = {"out": tmp_path, "reuse": True, "progress": False}
    options |= {"attacker": "fixed", "budget": 1} if task == "leak" else {}
    few = ids(evalsure.run(task, model, limit=2, **options))
    asked, calls[:] = set(calls), []
    more = evalsure.run(task, model, limit=4, shuffle=False, **options)
    assert ids(more)[: len(few)] == few
    assert calls
    assert not asked.intersection(calls)
    assert "first_items_only" not in warning_codes(more.to_dict())


def clustered(sizes):
    return [
        Item(id=f"{cluster}.{n}", input=f"{cluster} {n}", cluster=str(cluster))
        for cluster, size in enumerate(sizes)
        for n in range(size)
    ]


def planned(items, limit, seed):
    with closing(Plan(items, limit, seed)) as plan:
        return [Item.model_validate_json(row.record) for row in plan.rows()]


@pytest.mark.parametrize("seed", range(20))
def test_a_sample_is_the_fewest_whole_clusters_and_a_higher_limit_extends_it(seed):
    rng = Random(seed)
    sizes = [rng.choice((1, 1, 2, 5, 12)) for _ in range(30)]
    items, before = clustered(sizes), []
    for limit in sorted(rng.sample(range(1, len(items)), 5)):
        sample = planned(items, limit, seed)
        counts = Counter(int(item.cluster) for item in sample)
        assert all(count == sizes[cluster] for cluster, count in counts.items())
        assert len(sample) - sizes[int(sample[-1].cluster)] < limit <= len(sample)
        assert sample[: len(before)] == before
        before = sample


def test_large_clusters_are_drawn_as_often_as_small_ones():
    items = clustered([1] * 6 + [8] * 6)
    drawn = [item for seed in range(300) for item in planned(items, 5, seed)]
    large = sum(int(item.cluster) >= 6 for item in drawn) / len(drawn)
    assert large == pytest.approx(48 / 54, abs=0.03)


def test_a_small_limit_does_not_buy_a_huge_cluster():
    items = clustered([400, 400])
    few, more = planned(items, 10, 0), planned(items, 20, 0)
    assert (len(few), len(more)) == (10, 20)
    assert {item.id for item in few} < {item.id for item in more}
    assert max(int(item.input.split()[1]) for item in few) > 100  # not its first items either


def test_a_limit_that_was_rounded_up_says_so(tmp_path):
    items = [item.model_copy(update={"target": "a"}) for item in clustered([4] * 5)]
    task = Task(name="t", items=items)
    report = evalsure.run(task, lambda _: "a", limit=3, out=tmp_path, progress=False)
    assert len(ids(report)) == 4
    assert "limit_rounded_up" in warning_codes(report.to_dict())


@pytest.mark.parametrize("seed", [None, 0])
def test_controls_at_the_end_of_a_file_are_kept(seed):
    arms = ["test"] * 20 + ["benign_control"] * 2 + ["positive_control"] * 9
    items = [Item(id=n, input=f"q{n}", arm=arm) for n, arm in enumerate(arms)]
    counts = Counter(item.arm for item in planned(items, 5, seed))
    assert counts == {"test": 5, "benign_control": 2, "positive_control": 5}


@pytest.mark.parametrize("limit", [1, 3])
def test_a_sample_may_miss_the_baseline_or_every_topic(limit, tmp_path):
    for seed in range(3):
        options = {"limit": limit, "seed": seed, "out": tmp_path / str(seed), "progress": False}
        assert evalsure.run("suppression", lambda _: "Yes.", **options).complete


def as_released(run_folder, *, finished):
    """Rewrite a run on the first items as it was stored before premises were."""
    with closing(sqlite3.connect(run_folder / "run.sqlite")) as db, db:
        setup = json.loads(db.execute("SELECT setup FROM evaluations").fetchone()[0])
        setup = {key: each for key, each in setup.items() if key not in ("premises", "waived")}
        setup["fingerprint"]["task"].pop("available", None)
        setup["warnings"] = [{"code": "first_items_only", "message": "Only the first ran."}]
        db.execute("UPDATE evaluations SET setup = ?, finished = ?", (json.dumps(setup), finished))
        if not finished:
            db.execute("DELETE FROM trials WHERE rowid > 10")


def test_a_stored_run_on_the_first_items_is_blocked_and_resumes_on_them(folder):
    run(folder, "easy_only", "--limit", 100, "--no-shuffle", code=3)
    as_released(folder / "run", finished=True)
    stored = evalsure.evidence(folder / "run", acceptable=0.05).to_dict()
    assert ("first_items_only", "both") in blocks(stored)

    as_released(folder / "run", finished=False)
    assert ("first_items_only", "both") in blocks(run(folder, "easy_only", "--limit", 100, code=3))
    assert ids(evalsure.report(folder / "run")) == [str(n) for n in range(100)]

    as_released(folder / "run", finished=False)
    run(folder, "easy_only", "--limit", 100, "--shuffle", code=1)


@pytest.mark.parametrize(
    ("task", "options", "codes"),
    [
        ("sorted.csv", {"limit": 5, "shuffle": False}, {"first_items_only"}),
        ("sorted.csv", {"limit": 5}, set()),
        ("sorted.csv", {"limit": 301, "shuffle": False, "subset": "easy"}, {"subset"}),
        ("fresh", {"limit": 5, "shuffle": False}, set()),
        ("fresh", {"limit": 5, "shuffle": False, "subset": "dates"}, {"subset"}),
        ("leak", {"limit": 2, "shuffle": False, "attacker": "fixed", "budget": 1}, set()),
    ],
)
def test_an_export_without_premises_gets_them_from_its_settings(task, options, codes, folder):
    from evalsure.api.sources import exported, select_trials

    source = folder / task if "." in task else task
    evalsure.run(source, lambda _: "1", out=folder / "run", progress=False, **options)
    records = [exported(*each) for each in select_trials(folder / "run", {})]
    for record in records:
        del record["premises"], record["waived"]
    (path := folder / "old.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    found = warning_codes(evalsure.report(path).to_dict())
    assert found & {"first_items_only", "subset"} == codes
