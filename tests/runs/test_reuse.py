"""Which replies are reused, and which never are."""

from functools import partial

import pytest

import evalsure
from support.items import write_csv, write_sums
from support.server import Answer, add, failure, serve


@pytest.fixture
def server():
    with serve() as running:
        yield running


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    """Runs sums.csv, and returns the report and how many calls that took."""
    monkeypatch.chdir(tmp_path)
    write_sums(tmp_path, 6)

    def run(**options):
        before = len(server.requests)
        options = {"model": "openai:test", "base_url": server.url, "retries": 0, **options}
        return evalsure.run("sums.csv", progress=False, **options), len(server.requests) - before

    return run


def codes(report):
    return {warning.code for warning in report.warnings}


def test_samples_are_separate_draws_and_more_cost_only_the_difference(run, server):
    run = partial(run, out="r", limit=1, temperature=1, reuse=True)
    assert run(samples=5)[1] == 5
    assert run(samples=5)[1] == 0
    report, calls = run(samples=7)
    assert (calls, report.estimates[0].trials, report.estimates[0].units) == (2, 7, 1)
    assert len({request.body["seed"] for request in server.requests}) == 7


def test_a_higher_limit_adds_only_the_new_items_and_a_lower_loses_none(run):
    assert [run(out="r", limit=limit, reuse=True)[1] for limit in (3, 5, 2, 6)] == [3, 2, 0, 1]
    report, _ = run(out="r", limit=2, shuffle=False)
    assert report.estimates[0].trials == 2
    assert "first_items_only" in codes(report)


def test_a_shuffled_sample_is_seeded_and_grows_by_extension(run, tmp_path):
    write_sums(tmp_path, 60)

    def ids(**options):
        report, _ = run(out="r", shuffle=True, **options)
        assert "first_items_only" not in codes(report)
        return [trial.item.id for trial in report.trials()]

    five = ids(limit=5)
    assert five != [f"q{i}" for i in range(5)]
    assert ids(limit=9)[:5] == five
    assert ids(limit=5, seed=1) != five


def test_another_scorer_makes_no_call(run, server):
    server.reply = lambda request: f"It is {add(request)}"
    assert run(out="r", scorer="exact")[0].estimates[0].value == 0
    report, calls = run(out="r", scorer=["includes", "exact"], reuse=True)
    assert (calls, [each.value for each in report.estimates]) == (0, [1, 0])


@pytest.mark.parametrize(
    "change",
    [
        {"temperature": 0.5},
        {"max_tokens": 9},
        {"seed": 1},
        {"shots": 1},
        {"model_version": "v2"},
        {"fresh": True},
    ],
)
def test_a_change_gets_new_replies_and_keeps_the_old_results(run, server, change):
    run(out="r")
    server.reply = lambda request: "0"
    report, calls = run(out="r", reuse="fresh" not in change, **change)
    assert (calls, report.estimates[0].value) == (6, 0)
    assert "earlier_results_kept" in codes(report)
    assert evalsure.report("r/earlier/1").estimates[0].value == 1


def test_editing_the_table_costs_only_the_changed_prompts(run, tmp_path):
    rows = [{"input": f"{a} + 1", "target": a + 1} for a in range(5)]
    write_csv(tmp_path / "sums.csv", rows)
    run(out="r")
    rows[2]["target"] = 99
    write_csv(tmp_path / "sums.csv", [{"input": "7 + 7", "target": 14}, *reversed(rows)])
    report, calls = run(out="r", reuse=True)
    assert (calls, report.estimates[0].value) == (1, 5 / 6)


@pytest.mark.parametrize("fault", [failure(500), Answer(None)])
def test_a_failed_call_is_never_stored_as_an_answer(run, server, fault):
    server.reply = lambda request: fault if " 2 +" in request.prompt else add(request)
    assert run(out="r")[0].estimates[0].unscored == 1
    server.reply = add
    report, calls = run(out="r", reuse=True)
    assert (calls, report.estimates[0].value, report.estimates[0].unscored) == (1, 1, 0)


def test_a_finished_run_of_a_server_is_reused_only_when_asked(run):
    first, _ = run()
    second, calls = run()
    assert (calls, second.source.name) == (6, f"{first.source.name}-2")
    assert codes(second) == {"earlier_attempts"}
    named, calls = run(out=first.source, reuse=True)
    assert calls == 0
    assert codes(named) == codes(evalsure.report(named.source)) == {"replies_reused"}


def test_an_unfinished_run_resumes_unless_fresh(run, server):
    quota = failure(429, "insufficient_quota")
    server.reply = lambda request: quota if " 4 +" in request.prompt else add(request)
    with pytest.raises(evalsure.RunStopped, match="the same command resumes") as stopped:
        run(concurrency=1)
    partial_report = evalsure.report(stopped.value.folder)
    assert (partial_report.complete, partial_report.estimates[0].unscored) == (False, 2)
    server.reply = add
    assert run(fresh=True, temperature=0.1)[1] == 6
    report, calls = run()
    assert (report.source, calls, report.complete) == (stopped.value.folder, 2, True)


def test_one_folder_keeps_several_systems_apart(run, server):
    run(out="r")
    server.reply = lambda request: "0"
    assert [each.value for each in run(out="r", model="openai:other")[0].estimates] == [0]
    found = {each.system: each.value for each in evalsure.report("r").estimates}
    assert found == {"openai:test": 1, "openai:other": 0}


def test_the_interface_can_be_changed_in_one_folder(run, server):
    run(out="r", chat=False)
    run(out="r", chat=True)
    assert [request.path for request in server.requests[5:7]] == [
        "/v1/completions",
        "/v1/chat/completions",
    ]


def test_other_items_under_the_same_name_keep_the_earlier_results(run, tmp_path):
    run(out="r")
    write_csv(tmp_path / "sums.csv", [{"input": "7 + 7", "target": 14}])
    assert "earlier_results_kept" in codes(run(out="r")[0])
    assert evalsure.report("r/earlier/1").estimates[0].trials == 6
