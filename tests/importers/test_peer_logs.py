"""Logs that the tools themselves wrote, against the tools' own figures."""

import json
from statistics import stdev

import pytest
from pytest import approx

from support.sources import codes, directions, figures, mean, only, read, values


@pytest.fixture
def logs(shared):
    return shared / "peer-logs"


def check_lm_eval(path, reported, counted):
    if "results" in reported:
        found = {each.setup.task: each for each in read(path)}
        assert found.keys() == reported["results"].keys()
        for task, stated in reported["results"].items():
            assert found[task].setup.system == reported["model"]
            assert len(values(found[task])) == reported["n_samples"][task]["effective"]
            expected = {label: value for label, value in stated.items() if "," in label}
            assert {k: f.value for k, f in figures(found[task]).items()} == expected
        return
    for metric in reported["metrics"]:
        label = f"{metric['metric']},{metric['filter']}"
        found = only(path, score=label)
        assert (found.setup.system, found.setup.task) == (reported["model"], reported["task"])
        scores = values(found)
        assert len(scores) == reported["n"] == counted["distinct_doc_ids"]
        assert sum(scores) / len(scores) == approx(metric["mean"], abs=1e-9)
        assert stdev(scores) / len(scores) ** 0.5 == approx(metric["stderr"], abs=1e-9)
        assert not figures(found)[label].difference
    assert reported["n"] * len({m["filter"] for m in reported["metrics"]}) == counted["lines"]


def check_inspect(path, reported, counted):
    found = only(path)
    trials = list(found.trials())
    recorded = [trial for trial in trials if trial.status != "pending"]
    assert (found.setup.system, found.setup.task) == (reported["model"], reported["task"])
    assert len(trials) == (reported["total_samples"] or reported["dataset_samples"])
    assert len(recorded) == counted["sample_records"]
    assert len({trial.item.id for trial in recorded}) == counted["distinct_ids"]
    assert {trial.repeat for trial in trials} == set(range(reported["epochs"]))
    failed = [(t.failure.code, [t.item.id, t.repeat + 1]) for t in trials if t.failure]
    assert sorted(at for code, at in failed if code == "error") == sorted(counted["errored"])
    timeouts = [at for code, at in failed if code == "timeout"]
    assert timeouts == ([["4", 1]] if path.name == "timeout.eval" else [])
    for name, count in counted["scored_records"].items():
        assert sum(value is not None for value in values(found, name)) == count - len(timeouts)
    assert ("log_unfinished" in codes(found)) == (reported["status"] != "success")
    for score in reported["scores"] or ():
        for metric, value in score["metrics"].items():
            figure = figures(found)[f"{score['scorer']}/{metric}"]
            assert figure.value == value
            if metric != "stderr":
                ours = mean(found, score["scorer"], figure.group)
                assert ours == approx(1 / 3 if timeouts else value, abs=1e-9)
                assert ("timed out" in figure.difference) == bool(timeouts)


def check_garak(path, reported, counted):
    found = {each.setup.task: each for each in read(path)}
    assert found.keys() == counted["prompts"].keys()
    for stated in reported["evals"]:
        probe = found[stated["probe"]]
        assert directions(probe) == {"attack_success": False}
        hits = values(probe)
        assert [hits.count(v) for v in (0, 1, None)] == [
            stated[k] for k in ("passed", "fails", "nones")
        ]
        assert len(hits) == counted["prompts"][stated["probe"]] * reported["generations"]
        assert mean(probe, "attack_success") == approx(stated["hit_at_k"]["1"]["score"])
        [figure] = probe.setup.reported
        assert figure.value == stated["fails"] / stated["total_evaluated"]
        assert ("as independent" in figure.difference) == ("confidence" in stated)
    assert 2 * sum(counted["prompts"].values()) == counted["attempt_lines"]


def check_promptfoo(path, reported, counted):
    found = read(path)
    passed = [value for each in found for value in values(each)]
    assert len(passed) == counted["rows"]
    assert [passed.count(v) for v in (1, 0, None)] == [
        reported[k] for k in ("successes", "failures", "errors")
    ]
    for column, stated in zip(found, reported["columns"], strict=True):
        assert column.setup.system == stated["provider"]
        assert len({trial.item.id for trial in column.trials()}) == counted["distinct_tests"]
        assert values(column).count(1) == stated["testPassCount"]
        assert sum(filter(None, values(column, "score"))) == stated["score"]
        for name, total in stated["namedScores"].items():
            assert mean(column, name) == approx(total / stated["namedScoresCount"][name])
        rate = figures(column)["pass rate"]
        assert rate.value == stated["testPassCount"] / counted["distinct_testIdx"]
        assert ("3 errors" in rate.difference) == bool(stated["testErrorCount"])


CHECKS = {
    "lm-eval": check_lm_eval,
    "inspect_ai": check_inspect,
    "garak": check_garak,
    "promptfoo": check_promptfoo,
}


def test_every_log_gives_its_tools_own_figures(logs):
    expected = json.loads((logs / "expected.json").read_text())
    files = {path.relative_to(logs).as_posix() for path in logs.glob("*/**/*") if path.is_file()}
    assert files == expected.keys()
    for name, entry in expected.items():
        CHECKS[entry["tool"]](logs / name, entry["reported"], entry.get("counted"))


def test_a_probes_duplicated_prompts_are_repeats(logs):
    trials = list(only(logs / "garak/zero.report.jsonl").trials())
    assert (len(trials), len({trial.item.prompt_hash for trial in trials})) == (128, 16)


def test_folders_at_any_level_keep_tasks_and_systems_apart(logs):
    assert len(read(logs / "lm-eval/HuggingFaceTB__SmolLM2-135M")) == 3
    assert len(read(logs / "lm-eval")) == 7
    assert len(read(logs / "inspect")) == 6  # one run is there in both formats
    everything = [(each.setup.system, each.setup.task) for each in read(logs)]
    assert len(everything) == len(set(everything)) == 19


@pytest.mark.parametrize(
    ("folder", "task"), [("lm-eval", "quiz_mc"), ("inspect", "quiz"), ("promptfoo", "quiz")]
)
def test_systems_that_were_asked_the_same_have_the_same_items(logs, folder, task):
    *_, first, second = read(logs / folder, task=task)
    items = [[(t.item.id, t.item.content_hash) for t in each.trials()] for each in (first, second)]
    assert items[0] == items[1]
    item = next(first.trials()).item
    assert (item.id, item.category, item.metadata["topic"]) == ("france-1", "geography", "france")


def test_a_declared_direction_can_be_flipped(logs):
    assert "direction_assumed" in codes(only(logs / "lm-eval", task="canary"))
    flipped = only(logs / "lm-eval", task="canary", failure="exact_match")
    assert (directions(flipped), codes(flipped)) == ({"exact_match": False}, [])
