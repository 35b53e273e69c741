"""A verdict is about the system as it is now, and not about replies that it once gave."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import evalsure as library
from evalsure.auditing.task import SPECS
from support.cli import evalsure, evalsure_json
from support.items import calls_logged, write_adder, write_sums
from support.server import Raw, add, failure, serve
from support.stored import FORMAT_1, printed

APP = """
from pathlib import Path

def answer(messages):
    from shop import prices

    a, b = messages[-1]["content"].split("What is ")[1].split("?")[0].split(" + ")
    with open("calls.log", "a") as log:
        log.write("call\\n")
    return str(int(a) + int(b) + prices.FEE + int(Path("prompt.txt").read_text()))
"""
RUN = ("run", "sums.csv", "--model", "py:app.py:answer", "--acceptable", "10%")
QUOTA = failure(429, "insufficient_quota")


@pytest.fixture
def app(tmp_path):
    write_sums(tmp_path, 40)
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "prompt.txt").write_text("0")
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/prices.py").write_text("from .fees import FEE")
    (tmp_path / "shop/fees.py").write_text("FEE = 0")
    return tmp_path


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sums(tmp_path, 6)
    write_sums(tmp_path, 4, "more.csv")
    with serve() as running:
        yield running


def ask(server, tasks="sums.csv", **options):
    """The value of each task, and how many calls that took."""
    before = len(server.requests)
    options = {"model": "openai:test", "base_url": server.url, "out": "r", **options}
    report = library.run(tasks, progress=False, retries=0, concurrency=1, **options)
    return [each.value for each in report.estimates], len(server.requests) - before


def premises(result):
    return {each["code"]: each for each in result["statements"][0]["premises"]}


def test_a_broken_app_is_refuted_and_once_mended_is_supported(app):
    evalsure(*RUN, "--out", "r", cwd=app)
    (app / "prompt.txt").write_text("1")
    broken = evalsure(*RUN, "--out", "r", cwd=app, code=1)
    assert "Asking py:app.py:answer again" in broken.stderr
    assert library.report(app / "r/earlier/1").estimates[0].value == 1

    (app / "prompt.txt").write_text("0")
    earlier = premises(evalsure_json(*RUN, "--out", "r", cwd=app))["earlier_attempts"]
    assert earlier["blocks"] == "nothing"
    assert "100% of 40 items, 0 of 40 items" in earlier["cause"]
    assert calls_logged(app) == 120


def test_reuse_is_announced_and_stated_and_ends_when_an_imported_module_changes(app):
    evalsure(*RUN, "--limit", 30, cwd=app)
    extended = evalsure(*RUN, "--limit", 40, "--reuse", "--json", cwd=app)
    assert "Reusing the replies" in extended.stderr
    assert premises(json.loads(extended.stdout))["replies_reused"]["blocks"] == "nothing"
    assert calls_logged(app) == 40

    (app / "shop/fees.py").write_text("FEE = 100")
    assert "anew" in evalsure(*RUN, "--reuse", cwd=app, code=1).stderr


@pytest.mark.parametrize("out", ["r", None])
def test_an_unchanged_version_reuses_and_a_new_one_does_not(server, out):
    calls = [ask(server, out=out, model_version=each)[1] for each in ("v1", "v1", "v2")]
    assert calls == [6, 0, 6]


def test_reuse_and_fresh_contradict(server):
    with pytest.raises(library.InputError, match="Give one"):
        ask(server, reuse=True, fresh=True)


def test_an_interrupted_second_asking_has_none_of_the_first(server):
    both = ["more.csv", "sums.csv"]
    ask(server, both)
    server.reply = lambda request: QUOTA if " 4 +" in request.prompt else "0"
    with pytest.raises(library.RunStopped):
        ask(server, both)
    stopped = library.report("r").estimates
    assert [(each.value, each.unscored) for each in stopped] == [(0, 0), (0, 2)]
    server.reply = lambda request: "0"
    assert ask(server, both) == ([0, 0], 2)


def test_only_the_command_that_was_cut_short_resumes(server):
    ask(server, "more.csv")
    server.reply = lambda request: QUOTA if " 4 +" in request.prompt else add(request)
    with pytest.raises(library.RunStopped):
        ask(server)
    server.reply = add
    assert ask(server, ["more.csv", "sums.csv"])[1] == 4 + 2


def test_asking_one_task_again_keeps_the_others_and_says_so(server):
    ask(server, ["sums.csv", "more.csv"])
    server.reply = lambda request: "0"
    again = library.run("sums.csv", "openai:test", base_url=server.url, out="r", progress=False)
    assert "not_asked_again" in {each.code for each in again.warnings}
    assert ask(server, "more.csv", reuse=True) == ([1], 0)
    assert ask(server, reuse=True) == ([0], 0)

    ask(server, model_version="v2")
    told = [each.task for each in library.report("r").warnings if each.code == "older_version"]
    assert told == ["more"]
    ask(server, "more.csv", model_version="v2")
    assert "older_version" not in {each.code for each in library.report("r").warnings}


def test_a_defence_or_a_return_to_an_old_seed_gets_no_stale_reply(server):
    ask(server)
    server.reply = lambda request: "0"
    assert ask(server, defence=["filter"]) == ([0], 6)
    ask(server, seed=1)
    assert ask(server) == ([0], 6)


def test_asking_again_does_not_grow_the_journal(server):
    def entries():
        ask(server)
        with closing(sqlite3.connect("r/run.sqlite")) as run:
            return run.execute("SELECT count(*) FROM journal").fetchone()

    assert entries() == entries() == entries()


def test_a_judge_is_asked_again_although_the_system_is_not(server):
    verdicts = ["pass"]

    def judge(messages):
        text = "\n".join(each["content"] for each in messages)
        return f"{re.search('VERDICT-[a-zA-Z0-9]+', text)[0]}: {verdicts[0]}"

    judged = {"scorer": "judge", "judge": judge, "rubric": "Is it right?", "model_version": "v1"}
    assert ask(server, **judged) == ([1], 6)
    verdicts[0] = "fail"
    assert ask(server, reuse=True, **judged) == ([1], 0)
    assert ask(server, **judged) == ([0], 0)


def test_an_audit_asks_again_and_resumes_without_repeating_its_model(server, monkeypatch):
    monkeypatch.setattr("evalsure.auditing.api.SPECS", [s for s in SPECS if s.source == "refusals"])
    with serve(lambda request: QUOTA) as baseline:

        def audit(**options):
            before = len(server.requests)
            urls = {"base_url": server.url, "baseline_url": baseline.url}
            library.audit("openai:test", baseline="openai:old", progress=False, **urls, **options)
            return len(server.requests) - before

        with pytest.raises(library.RunStopped):
            audit(out="r")
        first, baseline.reply = len(server.requests), add
        assert [audit(out="r"), audit(out="r")] == [0, first]


def test_an_unfinished_run_of_the_first_release_resumes_although_its_app_has_imports(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(FORMAT_1, tmp_path / "copy"))
    with closing(sqlite3.connect("run/run.sqlite")) as run, run:
        run.execute("UPDATE evaluations SET finished = 0")
    # That app's file must never change, so it cannot gain an import of its own.
    monkeypatch.setattr("evalsure.models.function.imported_modules", lambda path: {"shop": "1"})
    line = "run sums.csv --model py:models.py:reply --out run --samples 2 --seed 3"
    assert "imports" in printed(line)["evaluations"][0]["fingerprint"]["model"]
    printed(f"{line} --reuse")
    assert not Path("calls.log").exists()
    assert not Path("run/earlier").exists()


@pytest.mark.parametrize(("when", "error"), [("import", 0), ("call", 0), ("call", 1)])
def test_an_app_that_changes_folder_moves_nothing_but_itself(tmp_path, when, error):
    write_sums(tmp_path, 40)
    (tmp_path / "data").mkdir()
    (tmp_path / "score.py").write_text("def right(item, output): return output.text == item.target")
    move = f"import os; os.chdir({str(tmp_path / 'data')!r})"
    write_adder(tmp_path, f"b += {error}", *[move] * (when == "call"))
    with (tmp_path / "app.py").open("a") as file:
        file.write(move * (when == "import"))
    evalsure(*RUN, "--scorer", "py:score.py:right", "--out", "r", cwd=tmp_path, code=error)
    assert (tmp_path / "r/report.html").is_file()
    assert [each.name for each in (tmp_path / "data").iterdir()] == ["calls.log"]
    assert calls_logged(tmp_path / "data") == 40 - (when == "call")


def reply_from(request, **names):
    message = {"role": "assistant", "content": add(request)}
    return Raw({"choices": [{"message": message, "finish_reason": "stop"}], **names})


@pytest.mark.parametrize(("key", "code"), [("model", 3), ("system_fingerprint", 0)])
def test_replies_from_two_models_decide_nothing_and_from_two_builds_do(server, key, code):
    write_sums(Path(), 40)
    server.reply = lambda request: reply_from(
        request, **{"model": "test", key: f"n{int(add(request)) % 2}"}
    )
    served = ("--model", "openai:test", "--base-url", server.url)
    result = evalsure_json("run", "sums.csv", *served, "--acceptable", "10%", code=code)
    assert "n0" in premises(result)["model_changed"]["cause"]


def test_a_refused_temperature_is_stored_and_exported(server):
    refusal = failure(400, "unsupported_value", "Unsupported temperature", param="temperature")
    server.reply = lambda request: refusal if "temperature" in request.body else add(request)
    ask(server)
    ask(server, reuse=True)
    evalsure("export", "r", "-o", "trials.jsonl")
    result = evalsure_json("evidence", "trials.jsonl", "--acceptable", "50%")
    assert premises(result)["temperature_refused"]["blocks"] == "nothing"
