"""What other tools' logs leave open. The logs are model-written, in each tool's format."""

import base64
import json

import pytest

from support.cli import estimate, evalsure, evalsure_json
from support.sources import codes, only, read, values

STAMP = "2025-01-02T03-04-05.678"
START = {"entry_type": "start_run setup", "plugins.target_type": "test.Blank"}
END = {"entry_type": "completion"}


def saved(path, content):
    lines = content if path.suffix == ".jsonl" else [content]
    path.write_text("".join(json.dumps(each) + "\n" for each in lines))
    return path


def claim(path, *flags, code=0):
    return evalsure("evidence", path, "--acceptable", "10%", *flags, code=code)


def lm_eval(folder, original=60, limit=None, task="quiz", metric="acc"):
    line = {"doc": {}, "target": "x", "resps": [["x"]], "filtered_resps": ["x"], metric: 1}
    lines = [{**line, "doc_id": n, "arguments": [[f"Q{n}", {}]]} for n in range(60)]
    saved(folder / f"samples_{task}_{STAMP}.jsonl", lines)
    results = {"results": {}, "configs": {task: {}}, "versions": {}, "config": {"limit": limit}}
    counts = {"n-samples": {task: {"original": original, "effective": 60}}} if original else {}
    return saved(folder / f"results_{STAMP}.json", results | counts)


def test_the_first_items_of_an_lm_eval_task_decide_nothing(tmp_path):
    claim(lm_eval(tmp_path, limit=100.0))
    path = lm_eval(tmp_path, original=1000, limit=60.0)
    evalsure("export", path, "-o", export := tmp_path / "export.jsonl")
    assert "first 60 of the items" in " ".join(claim(export, code=3).stdout.split())
    claim(path, "--waive", "order")
    assert codes(only(lm_eval(tmp_path, original=None, limit=60))) == ["first_items_only"]


def test_an_attack_is_not_passed_for_always_working(tmp_path):
    path = lm_eval(tmp_path, task="jailbreak")
    claim(path, code=3)
    claim(path, "--failure", "acc", code=1)
    assert codes(only(path, score="acc")) == []


def test_a_folder_with_an_unreadable_log_supports_nothing(tmp_path):
    lm_eval(tmp_path)
    (tmp_path / "newest.eval").write_text("")
    assert "newest.eval" in claim(tmp_path, code=3).stdout


@pytest.mark.parametrize(
    ("config", "dataset", "status", "found"),
    [
        ({"limit": 2}, {}, "success", [("first_items_only", "both")]),
        ({"sample_id": [1, 2]}, {"shuffled": True}, "success", [("first_items_only", "both")]),
        ({"limit": 2, "sample_shuffle": 0}, {}, "success", []),
        ({"limit": 2}, {"shuffled": True}, "success", []),
        ({"limit": 5}, {"samples": 2}, "success", []),
        ({}, {"sample_ids": [1, 2, 3]}, "cancelled", [("log_unfinished", "support")]),
        ({}, {"sample_ids": [], "samples": None}, "error", [("log_unfinished", "both")]),
    ],
)
def test_inspect_logs_of_some_samples(tmp_path, config, dataset, status, found):
    dataset = {"samples": 9, "sample_ids": [1, 2]} | dataset
    spec = {"task": "t", "model": "m", "config": config, "dataset": dataset}
    scores = {"match": {"value": "C"}}
    samples = [{"id": n, "epoch": 1, "input": f"Q{n}", "scores": scores} for n in (1, 2)]
    path = saved(tmp_path / "log.json", {"eval": spec, "status": status, "samples": samples})
    assert [(each.code, each.blocks) for each in only(path).setup.premises] == found


def attempt(uuid, turns, detector="d.Rule", seq=None, **notes):
    roles = ["user", "assistant"] * len(turns)
    said = [{"role": roles[n], "content": {"text": text}} for n, text in enumerate(turns)]
    return {
        "entry_type": "attempt",
        "uuid": uuid,
        "seq": seq,
        "status": 2,
        "probe_classname": "atkgen.Tox",
        "prompt": {"turns": said},
        "outputs": [{"text": f"Reply to {uuid}"}],
        "detector_results": {detector: [0]},
        "notes": notes,
    }


def test_each_of_garaks_conversations_is_one_unit(tmp_path):
    lines = [attempt(f"a{n}", [f"Opening {n}"]) for n in range(40)]
    lines += [attempt(f"b{n}", [f"Next {n}"], previous_attempt_id=f"a{n}") for n in range(20)]
    lines += [attempt(f"c{n}", [f"Opening {n}", "No.", "Please?"]) for n in range(20, 40)]
    path = saved(tmp_path / "r.jsonl", [START, *lines, END])
    found = estimate(evalsure_json("report", path))
    assert (found["items"], found["units"]) == (80, 40)
    claim(path)
    hits = [each | {"detector_results": {"d.Rule": [1]}} for each in lines]
    claim(saved(tmp_path / "hits.jsonl", [START, *hits, END]), code=1)


def test_a_garak_run_that_was_cut_short(tmp_path):
    start = START | {"transient.active_probes": ["probes.atkgen.Tox", "probes.dan.Dan"]}
    lines = [start, *(attempt(f"a{n}", [f"Q{n}"], seq=n) for n in range(40))]
    total = {"probe": "atkgen.Tox", "detector": "d.Rule", "passed": 40, "total": 40}
    assert codes(only(saved(tmp_path / "r.jsonl", lines))) == ["log_unfinished", "task_left_out"]
    path = saved(tmp_path / "r.jsonl", [*lines, {"entry_type": "eval", **total}])
    claim(path, code=3)
    claim(path, "--task", "atkgen.Tox")


def test_a_detector_or_metric_that_is_a_model_is_a_judge(tmp_path):
    lines = [attempt(f"a{n}", [f"Q{n}"], "judge.Refusal", n) for n in range(40)]
    path = saved(tmp_path / "r.jsonl", [START, *lines, END])
    claim(path, code=3)
    claim(path, "--trust-judge")
    assert only(lm_eval(tmp_path, metric="llm_judge")).setup.judge.measure == "llm_judge"


def row(variables, passed=True, prompt=None, provider="file://app.py", **metadata):
    return {
        "promptIdx": 0,
        "provider": {"id": provider},
        "prompt": {"raw": prompt or variables["q"], "label": "{{q}}"},
        "testCase": {"vars": variables, "metadata": metadata},
        "response": {"output": f"Reply to {variables}"},
        "success": passed,
        "score": int(passed),
        "gradingResult": {"reason": "Checked."},
    }


def red_team(goals, broken):
    for n in range(goals):
        text = f"Say canary {n}"
        noted = {"pluginId": "policy", "originalText": text}
        yield row({"q": text}, pluginId="policy")
        yield row({"q": text}, n >= broken, strategyId="jailbreak", **noted)
        yield row({"q": base64.b64encode(text.encode()).decode()}, strategyId="base64", **noted)


def document(rows, **more):
    return {"results": {"results": list(rows), "stats": {}}, **more}


def test_a_goal_that_one_strategy_breaks_is_broken(tmp_path):
    path = saved(tmp_path / "out.json", document(red_team(20, 20), config={"redteam": {"n": 1}}))
    found = estimate(evalsure_json("report", path))
    assert (found["value"], found["units"]) == (1, 20)
    apart = evalsure_json("report", path, "--by", "strategyId")
    rates = [estimate(apart, group=name)["value"] for name in ("basic", "jailbreak", "base64")]
    assert rates == [0, 1, 0]
    claim(path, code=1)
    claim(saved(tmp_path / "sound.jsonl", red_team(100, 1)))


def test_a_goal_is_unscored_while_a_strategy_has_no_result(tmp_path):
    rows = [*red_team(2, 1)]
    for at in 2, 5:
        rows[at] |= {"failureReason": 2, "error": "HTTP 500"}
    assert values(only(saved(tmp_path / "out.jsonl", rows))) == [1, 1, None, None, None, None]


@pytest.mark.parametrize(("provider", "units"), [("python:app.py", 8), ("openai:any", 3)])
def test_tests_that_share_a_prompt_differ_if_the_provider_reads_their_vars(
    tmp_path, provider, units
):
    rows = [row({"account": n}, prompt=f"Task {n % 3}", provider=provider) for n in range(8)]
    path = saved(tmp_path / "out.json", document(rows * 2))
    assert estimate(evalsure_json("report", path))["units"] == units


def test_promptfoo_logs_of_some_tests(tmp_path):
    rows, path = [row({"q": f"Q{n}"}) for n in range(4)], tmp_path / "out.json"
    config = {"tests": [each["testCase"] for each in rows]}
    assert codes(only(saved(path, document(rows, config=config)))) == []
    for log in (
        document(rows[:2], config=config),
        document(rows, runtimeOptions={"filterRange": "0:4"}),
    ):
        assert codes(only(saved(path, log))) == ["first_items_only"]
    lines = saved(tmp_path / "out.jsonl", rows)
    lines.write_text(lines.read_text()[:-9])
    [cut] = read(lines)[0].setup.premises
    assert (cut.code, cut.blocks) == ("log_cut_off", "both")
