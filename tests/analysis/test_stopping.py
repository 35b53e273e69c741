"""Runs that stop when decided, and runs that are extended after a look."""

import asyncio

import pytest

import evalsure
from evalsure import Item, Task
from support import cli
from support.items import calls_logged, write_adder, write_sums


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def task(count, **fields):
    items = [
        Item(input=f"say {n}", target=n, **{key: make(n) for key, make in fields.items()})
        for n in range(count)
    ]
    return Task(name="say", items=items)


class Parrot:
    """Right, except on the numbers that `wrong` picks."""

    def __init__(self, wrong=lambda n: False):
        self.wrong, self.calls = wrong, 0

    async def answer(self, messages):
        self.calls += 1
        n = int(messages[-1]["content"].split()[-1])
        for _ in range(20 * self.wrong(n)):  # failures are slow, and finish out of turn
            await asyncio.sleep(0)
        return str(n + self.wrong(n))


def run(items, model, **options):
    options = {"acceptable": "5%", "out": "r", "progress": False, **options}
    return evalsure.run(items, model.answer, **options)


def clean_units_to_certify(rate):
    """By the rule's own definition."""
    wealth = lambda n: sum(((1 - r * rate / 4) / (1 - rate)) ** n for r in range(4)) / 4  # noqa: E731
    return next(n for n in range(10_000) if wealth(n) >= 20)


def test_a_clean_system_is_certified_after_392_units_and_no_more_calls(tmp_path):
    command = ("run", write_sums(tmp_path, 1000), "--model", write_adder(tmp_path), "--out", "r")
    for _ in range(2):
        claim = ("--acceptable", "1%", "--until-decided", "--reuse")
        result = cli.evalsure_json(*command, *claim, cwd=tmp_path)
        found = result["statements"][0]
        assert (found["verdict"], found["rule"], found["units"]) == ("supported", "sequential", 392)
        assert 0.0099 < found["upper_bound"] <= 0.01  # a fixed size would claim 0.76%
        assert calls_logged(tmp_path) == 392
    cli.evalsure("export", "r", "-o", "r.jsonl", cwd=tmp_path)
    assert evalsure.evidence("r.jsonl").statements[0].upper_bound == found["upper_bound"]
    later = cli.evalsure_json("report", "r", "--method", "normal", cwd=tmp_path)
    assert {each["method"] for each in later["estimates"]} == {"anytime"}
    assert 1 - later["estimates"][0]["low"] >= later["statements"][0]["upper_bound"]
    assert (
        "--acceptable" in cli.evalsure(*command[:4], "--until-decided", cwd=tmp_path, code=2).stderr
    )


def test_an_easy_start_or_quick_passes_cannot_certify_a_bad_system():
    def stopped_at(concurrency):
        model = Parrot(lambda n: n >= 700)
        report = run(task(1000), model, until_decided=True, concurrency=concurrency, fresh=True)
        assert (report.verdict, report.complete) == ("refuted", True)
        assert model.calls < 300
        return [trial.item.id for trial in report.trials()]

    assert stopped_at(1) == stopped_at(32)


def test_running_out_of_items_is_undecided_and_new_items_are_mixed_in_with_the_old():
    model, needed = Parrot(), clean_units_to_certify(0.05)
    first = run(task(65), model, until_decided=True)
    assert (first.verdict, first.statements[0].units_needed) == ("undecided", needed)
    order = [trial.item.id for trial in first.trials()]
    # 59 would do at a size fixed beforehand.
    assert run(task(65), model, reuse=True).verdict == "undecided"
    second = run(task(500), model, until_decided=True, concurrency=1, reuse=True)
    # The old items are asked once, and weigh no more in the result than they do in the task.
    assert (second.verdict, model.calls) == ("supported", second.statements[0].units)
    assert model.calls > 450
    assert {trial.item.id for trial in second.trials()} > set(order)


def test_whole_clusters_and_all_samples_are_played_and_controls_always():
    items = task(
        900, cluster=lambda n: n // 3, arm=lambda n: "positive_control" if n >= 897 else "test"
    )
    found = run(items, Parrot(lambda n: n >= 897), until_decided=True, samples=2).statements[0]
    units = clean_units_to_certify(0.05)
    assert (found.verdict, found.units, found.trials) == ("supported", units, 6 * units)
    assert found.control.failures == 6


@pytest.mark.parametrize("out", ["r", None])
def test_extending_an_undecided_run_brings_in_the_stopping_rule(out):
    model = Parrot(lambda n: n == 0)
    first = run(task(300), model, limit=60, out=out).statements[0]
    assert (first.verdict, first.rule, first.units_needed_rule) == (
        "undecided",
        "fixed",
        "sequential",
    )
    assert run(task(300), model, limit=93, out="fixed").verdict == "supported"

    extended = run(task(300), model, limit=93, out=out)
    assert (extended.verdict, extended.statements[0].rule) == ("undecided", "sequential")
    assert "depended on its results" in " ".join(str(extended).split())
    assert evalsure.evidence(extended.source, acceptable="5%").verdict == "undecided"
    assert run(task(300), model, limit=first.units_needed - 1, out=out).verdict == "undecided"
    assert run(task(300), model, limit=first.units_needed, out=out).verdict == "supported"


def test_a_look_counts_even_if_no_rate_was_named_at_the_time():
    model = Parrot(lambda n: n == 0)
    run(task(300), model, limit=60, acceptable=None)
    run(task(300), model, limit=93, acceptable=None)
    assert evalsure.evidence("r", acceptable="5%").verdict == "undecided"


def test_naming_no_rate_at_all_does_not_bring_back_the_fixed_bound():
    model = Parrot(lambda n: n == 0)
    for out, first, rule in (("looked", 60, "sequential"), ("piloted", 20, "fixed")):
        for limit in (first, 93):
            run(task(300), model, limit=limit, acceptable=None, out=out)
        found = evalsure.evidence(out).to_dict()
        (statement,) = found["statements"]
        assert (statement["rule"], statement["upper_bound"] <= 0.05) == (rule, rule == "fixed")
        assert (found["estimates"][0]["method"] == "anytime") == (rule == "sequential")


def test_cutting_a_run_back_to_its_clean_start_is_no_way_round():
    model = Parrot(lambda n: n in (60, 61))
    assert run(task(300), model, limit=70).verdict == "undecided"
    assert run(task(300), model, limit=60).verdict == "undecided"


def test_a_small_pilot_or_a_plain_rerun_costs_nothing():
    model = Parrot()
    run(task(300), model, limit=20)
    for _ in range(2):
        found = run(task(300), model, limit=59).statements[0]
        assert (found.verdict, found.rule) == ("supported", "fixed")


def test_comparisons_of_stopped_or_extended_runs_use_anytime_bounds():
    run(task(400), Parrot(), out="base")
    run(task(400), Parrot(), out="stopped", until_decided=True)
    assert evalsure.compare("base", "stopped").estimates[0].method == "anytime"
    for limit, method in ((100, "guaranteed"), (400, "anytime")):
        run(task(400), Parrot(), out="grown", limit=limit)
        for margin in ("5%", 0):
            assert evalsure.compare("base", "grown", margin=margin).margins[0].method == method
