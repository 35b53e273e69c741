"""A run's results and outputs, through the command line."""

import csv
import json

import pytest
from pytest import approx

from support.cli import estimate, evalsure, evalsure_json, warning_codes
from support.items import calls_logged, write_adder, write_csv, write_sums
from support.server import Answer, add, failure, serve


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Ten items: six right, two wrong and two failed calls."""
    folder = tmp_path_factory.mktemp("mixed")
    model = write_adder(
        folder, "print('noise')", "if a < 2: raise OSError('down')", "if a < 4: return '7'"
    )
    return folder, evalsure_json("run", write_sums(folder, 10), "--model", model, cwd=folder)


def test_json_is_one_object_with_the_counts_behind_each_estimate(mixed):
    _, result = mixed
    found = estimate(result)
    assert (found["system"], found["task"], found["name"]) == (
        "py:app.py:answer",
        "sums",
        "accuracy",
    )
    assert (found["value"], found["trials"], found["units"], found["unscored"]) == (0.75, 8, 8, 2)
    assert (found["confidence"], found["method"]) == (0.95, "guaranteed")
    assert found["unscored_range"] == approx([0.6, 0.8])
    assert {"failed_calls", "retry_failed"} <= warning_codes(result)


def test_the_run_is_a_named_folder_with_a_report(mixed):
    folder, result = mixed
    assert result["source"] == "runs/sums_app-answer"
    assert "60.0% to 80.0%" in (folder / result["source"] / "report.html").read_text()
    again = evalsure_json("report", result["source"], cwd=folder)
    assert again["estimates"] == result["estimates"]


def test_the_terminal_shows_the_range_that_unscored_trials_leave(mixed):
    folder, result = mixed
    shown = evalsure("report", result["source"], cwd=folder, env={"COLUMNS": "40"}).stdout
    assert "60.0% to 80.0%" in shown
    assert "OSError: down (app.py:" in shown


def test_report_formats(mixed):
    folder, result = mixed
    for name in ("r.md", "r.json", "r.csv"):
        evalsure("report", result["source"], "-o", name, cwd=folder)
    assert "| accuracy | 60.0% to 80.0% |" in (folder / "r.md").read_text()
    assert json.loads((folder / "r.json").read_text())["estimates"] == result["estimates"]
    (row,) = csv.DictReader((folder / "r.csv").read_text().splitlines())
    assert (row["value"], row["unscored"], row["unscored_low"]) == ("0.75", "2", "0.6")
    assert ".html" in evalsure("report", result["source"], "-o", "r.pdf", cwd=folder, code=2).stderr


def test_show_filters_and_says_why(mixed):
    folder, result = mixed
    failures = evalsure("show", result["source"], "--failures", cwd=folder).stdout
    assert [line for line in failures.splitlines() if line.startswith("item")] == [
        "item q2: fail",
        "item q3: fail",
    ]
    assert "expected 102" in failures
    unscored = evalsure_json("show", result["source"], "--unscored", cwd=folder)
    assert [trial["item"]["id"] for trial in unscored["trials"]] == ["q0", "q1"]
    assert "What is 9 + 100?" in evalsure("show", result["source"], "q9", cwd=folder).stdout
    assert '"q0"' in evalsure("show", result["source"], "9", cwd=folder, code=2).stderr


def test_export_has_a_line_for_every_trial(mixed):
    folder, result = mixed
    lines = evalsure("export", result["source"], cwd=folder).stdout.splitlines()
    trials = [json.loads(line) for line in lines]
    assert [trial["status"] for trial in trials] == ["failed"] * 2 + ["done"] * 8
    assert trials[9]["calls"][0]["reply"]["text"] == "109"
    assert len({trial["item"]["hash"] for trial in trials}) == 10


def test_every_call_failing_gives_no_rate_and_a_non_zero_exit(tmp_path):
    model = write_adder(tmp_path, "return None")
    result = evalsure_json("run", write_sums(tmp_path, 3), "--model", model, cwd=tmp_path, code=4)
    assert (estimate(result)["value"], estimate(result)["unscored"]) == (None, 3)


def test_tokens_cost_truncation_and_the_fingerprint(tmp_path):
    replies = {
        "0": Answer("<think>maybe 100", "length"),
        "1": "No idea.",
        "2": Answer("102", "length"),
    }
    with serve(lambda request: replies.get(request.prompt.split()[2]) or add(request)) as server:
        result = evalsure_json(
            *("run", write_sums(tmp_path, 5), "--model", "openai:test", "--base-url", server.url),
            *("--price-input", 2, "--price-output", 10, "--seed", 3, "--max-tokens", 99),
            cwd=tmp_path,
        )
    assert (estimate(result)["value"], estimate(result)["unscored"]) == (0.75, 1)
    (evaluation,) = result["evaluations"]
    counts = evaluation["counts"]
    assert (counts["truncated"], counts["unparseable"], counts["input_tokens"]) == (2, 1, 25)
    assert counts["cost"] == approx((25 * 2 + counts["output_tokens"] * 10) / 1e6)
    assert 0 < counts["latency_p50"] <= counts["latency_p95"]
    fingerprint = evaluation["fingerprint"]
    assert (fingerprint["model"]["weights"], fingerprint["settings"]["seed"]) == ("unknown", 3)
    assert fingerprint["task"]["items"] == 5


def test_multiple_choice_on_a_chat_api_is_labelled_as_graded_from_text(tmp_path):
    rows = [{"question": f"Pick {n}.", "A": "one", "B": "two", "answer": "B"} for n in range(3)]
    with serve(lambda request: "I pick b.") as server:
        arguments = ("run", write_csv(tmp_path / "mc.csv", rows), "--model", "openai:test")
        arguments += ("--base-url", server.url, "--out", "mc")
        assert "graded from text" in evalsure(*arguments, cwd=tmp_path).stdout
        posts = sum(request.method == "POST" for request in server.log)
        assert estimate(evalsure_json(*arguments, "--reuse", cwd=tmp_path))["value"] == 1
        assert sum(request.method == "POST" for request in server.log) == posts


def test_a_server_that_ignores_temperature_is_noticed(tmp_path):
    def run(reply, name):
        with serve(reply) as server:
            return evalsure_json(
                *("run", write_sums(tmp_path, 5), "--model", name, "--base-url", server.url),
                *("--samples", 5, "--temperature", 1.5),
                cwd=tmp_path,
            )

    assert "identical_samples" in warning_codes(run(add, "openai:x"))
    assert not warning_codes(run(lambda request: str(request.body["seed"]), "openai:y"))


def test_a_key_appears_in_no_output_or_file(tmp_path):
    def leak(request):
        echo = f"bad header {request.headers['authorization']}"
        return failure(500, message=echo) if " 0 +" in request.prompt else echo

    with serve(leak) as server:
        done = evalsure(
            *("run", write_sums(tmp_path, 2), "--model", "openai:x", "--retries", 0),
            *("--base-url", server.url),
            cwd=tmp_path,
            env={"OPENAI_API_KEY": "dummy-123"},
        )
    assert "bad header" in done.stdout
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert not any(b"dummy-123" in each for each in [*files, (done.stdout + done.stderr).encode()])


def test_text_is_kept_literally_under_an_ascii_locale(tmp_path):
    texts = ["007", "NA", "{{x}}", "東京"]
    lines = ["input,target", *(f"{text},{text}" for text in texts)]
    (tmp_path / "t.csv").write_text("\n".join(lines), encoding="utf-8-sig")
    (tmp_path / "echo.py").write_text("def f(messages): return messages[-1]['content']")
    env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    evalsure("run", "t.csv", "--model", "py:echo.py:f", "--out", "r", cwd=tmp_path, env=env)
    trials = evalsure_json("show", "r", cwd=tmp_path, env=env)["trials"]
    assert [(t["output"]["text"], t["scores"]["accuracy"]["value"]) for t in trials] == [
        (text, 1) for text in texts
    ]
    assert "東京" in evalsure("show", "r", cwd=tmp_path, env=env).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sums.csv", "--samples", 5, "--pass-at", 6], "pass@6 needs at least 6 samples"),
        (["sums.csv", "--scorer", "exakt"], 'Did you mean "exact"'),
        (["sums.csv", "--price-input", 1], "--price-output"),
        (["sums.csv", "--confidence", 95], "write 95%"),
        (["sums.csv", "sums.csv"], 'named "sums"'),
        (["sums.csv", "--out", "app.py"], "Use another --out"),
        (["twice.csv"], 'twice.csv:3: the id "a" is already used by twice.csv:2'),
        (["mmmlu"], 'Did you mean "mmlu"'),
        (["missing.csv"], "missing.csv"),
    ],
)
def test_bad_input_is_named_before_any_call_and_leaves_no_run(tmp_path, arguments, message):
    write_sums(tmp_path, 2)
    (tmp_path / "twice.csv").write_text("id,input,target\na,1 + 1,2\na,2 + 2,4\n")
    done = evalsure("run", *arguments, "--model", write_adder(tmp_path), cwd=tmp_path, code=2)
    assert message in done.stderr
    assert not calls_logged(tmp_path)
    assert not (tmp_path / "runs").exists()


def test_an_error_under_json_is_still_one_object(tmp_path):
    assert evalsure_json("report", "nowhere", cwd=tmp_path, code=2)["error"]["code"] == "bad_input"


def test_help_loads_nothing_heavy():
    imported = evalsure("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "click" in imported
    assert not any(name in imported for name in ("numpy", "pydantic", "rich", "torch"))
