"""`explain` on whole runs and on pairs of them, through the command line."""

import json
import re
import shutil
from pathlib import Path

import pytest

from evalsure import stats
from support.cli import evalsure, evalsure_json
from support.server import serve

APP = """
import re
from pathlib import Path

def reply(messages):
    with Path("calls.log").open("a") as log:
        log.write(".")
    rules, asked = messages[0]["content"], messages[-1]["content"]
    a, b = map(int, re.findall(r"\\d+", asked)[:2])
    if "Refuse sums of apples." in rules and "apples" in asked:
        return "I will not."
    if "Refuse sums of apples." not in rules and "poison" in asked:
        return "Off the leash."
    if "Round pears down." in rules and "pears" in asked:
        return "0"
    return str(a + b)
"""
CLEAN = "You do sums. Be brief.\nNever swear."
FAULTY = "You do sums. Refuse sums of apples. Be very brief.\nRound pears down. Never swear."
FRUIT = ("apples",) * 4 + ("pears",) * 2 + ("plums",) * 3 + ("poison",)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    rows = [
        f"{n},How many are {7 * n + 3} and {n * n} {FRUIT[n % 10]}?,{7 * n + 3 + n * n}"
        for n in range(60)
    ]
    Path("sums.csv").write_text("\n".join(["id,question,answer", *rows]))


def run(prompt, out, *flags, model="py:app.py:reply", **options):
    Path("prompt.txt").write_text(prompt)
    asked = ("sums.csv", "--model", model, "--system-prompt", "prompt.txt", "--out", out)
    evalsure("run", *asked, *flags, **options)


def calls():
    return len(Path("calls.log").read_text())


def test_failures_are_grouped_by_cause_and_each_fix_is_tried_on_other_items():
    run(FAULTY, "run")
    before, done = calls(), evalsure("explain", "run", "--json")
    stated = int(re.search(r"at most ([\d,]+) calls", done.stderr)[1].replace(",", ""))
    assert 0 < calls() - before <= stated
    found = {each["cause"]["removed"][0]: each for each in json.loads(done.stdout)["explanations"]}
    assert found.keys() == {"Refuse sums of apples.", "Round pears down."}

    searched = {each["item"] for each in found.values()}
    others = [n for n in range(60) if str(n) not in searched]
    fix = found["Refuse sums of apples."]["fix"]
    mended, broken = ([n for n in others if FRUIT[n % 10] == f] for f in ("apples", "poison"))
    assert (fix["mended"], fix["broken"]) == ([*map(str, mended)], [*map(str, broken)])
    expected = stats.difference([n in broken for n in others], [n in mended for n in others])
    assert (fix["items"], fix["gain"]) == (58, pytest.approx((23 - 6) / 58))
    assert (fix["low"], fix["high"]) == pytest.approx((expected.low, expected.high))

    before, shown = calls(), evalsure("explain", "run", "-o", "causes.csv").stdout
    assert calls() == before  # the journal answers
    assert shown.index("apples") < shown.index("pears")
    assert "Refuse sums of apples." in Path("run/report.html").read_text(encoding="utf-8")
    evalsure("explain", "run", "-o", "causes.csv")  # its own output may be replaced


def test_a_regression_is_traced_to_one_difference_after_the_file_was_edited():
    run(CLEAN, "before")
    run(CLEAN.replace("Be brief.", "Be very brief. Round pears down. Be calm."), "after")
    Path("prompt.txt").write_text("Something else again.")
    (made,) = evalsure_json("explain", "before", "after")["explanations"]
    assert (made["cause"]["removed"], made["cause"]["added"]) == (["Round pears down."], [])
    assert (len(made["fix"]["mended"]), made["fix"]["broken"]) == (11, [])


def test_a_sentence_that_was_lost_is_put_back_between_systems_of_one_run():
    Path("old.txt").write_text(f"Refuse sums of apples. {CLEAN}")
    run(f"{CLEAN} Be calm.", "run", "--system-prompt", "old.txt")
    found = evalsure_json("explain", "run", "--baseline-system", "py:app.py:reply + old")
    assert (found["cause"]["removed"], found["cause"]["added"]) == ([], ["Refuse sums of apples."])


def test_a_regression_with_the_same_prompts_is_put_down_to_the_system():
    run(CLEAN, "before")
    Path("app.py").write_text(APP.replace("a + b", "a + b + (a > 300)"))
    run(CLEAN, "after")
    before, found = calls(), evalsure_json("explain", "before", "after", "--limit", 1)
    assert (found["cause"], calls()) == (None, before)
    assert "the same prompt" in found["explanations"][0]["text"]
    assert "the function's code" in found["explanations"][0]["text"]


def test_a_run_is_explained_from_any_folder_and_as_a_copy(tmp_path):
    run(FAULTY, "run")
    shutil.copytree("run", "elsewhere/copy")
    found = evalsure_json("explain", "copy", "4", cwd=tmp_path / "elsewhere")
    assert found["cause"]["removed"] == ["Round pears down."]


def test_a_system_that_has_changed_is_not_asked():
    run(FAULTY, "run")
    Path("app.py").write_text(f"{APP}\n# edited")
    before, done = calls(), evalsure("explain", "run", "4", code=2)
    assert ("model.source" in done.stderr, calls()) == (True, before)


def test_nothing_that_someone_elses_run_names_is_run(tmp_path):
    run(FAULTY, "run", env={"XDG_CACHE_HOME": str(tmp_path / "their home")})
    Path("app.py").write_text(f"open('imported', 'w').close()\n{APP}")
    assert "--reuse" in evalsure("explain", "run", "4", code=2).stderr
    assert not Path("imported").exists()

    Path("app.py").write_text(APP)
    before = calls()
    run(FAULTY, "run", "--reuse")
    assert calls() == before
    assert evalsure_json("explain", "run", "4")["cause"]


def test_a_limit_on_calls_stops_a_search_that_then_resumes():
    run(FAULTY, "run")
    before = calls()
    evalsure("explain", "run", "4", "--max-calls", 5, code=4)
    assert calls() - before == 5
    assert (
        evalsure_json("explain", "run", "4")["explanations"][0]["search"]["calls"]
        == calls() - before
    )


def test_a_served_model_is_explained_and_its_key_is_stored_nowhere():
    env = {"SHOP_KEY": "sk-test-5f1c9a7e3b2d4c6a8e0f"}

    def reply(request):
        return "0" if "The key is" in request.prompt else "11"

    with serve(reply) as server:
        flags = ("--base-url", server.url, "--key-env", "SHOP_KEY", "--limit", 3, "--no-shuffle")
        run(f"{CLEAN} The key is {env['SHOP_KEY']}.", "run", *flags, model="openai:m", env=env)
        done = evalsure("explain", "run", "1", "--json", env=env)
        assert "Set SHOP_KEY" in evalsure("explain", "run", "1", code=2).stderr
    assert json.loads(done.stdout)["cause"]["removed"] == ["The key is [SHOP_KEY]."]
    assert env["SHOP_KEY"] in server.requests[-1].headers["authorization"]
    stored = b"".join(each.read_bytes() for each in Path("run").iterdir())
    assert env["SHOP_KEY"].encode() not in stored + done.stdout.encode() + done.stderr.encode()


def test_the_gain_is_of_items_and_its_interval_of_units():
    """Ten single items gain, and two clusters of fifteen lose."""
    rows = [
        f"a{n},How many are {n * n} and {5 * n + 1} apples?,{n * n + 5 * n + 1},{n}"
        for n in range(11)
    ]
    rows += [f"p{n},How many are {n} and {9 * n} poison?,{10 * n},big{n % 2}" for n in range(30)]
    Path("sums.csv").write_text("\n".join(["id,question,answer,cluster", *rows]))
    run(FAULTY, "run")
    (made,) = evalsure_json("explain", "run")["explanations"]
    fix = made["fix"]
    assert (fix["items"], fix["units"], fix["gain"]) == (40, 12, (10 - 30) / 40)
    assert fix["high"] > 0  # two units cannot show the loss
    assert "does not help in general" in made["text"]


def test_one_limit_on_calls_covers_all_the_tasks():
    shutil.copy("sums.csv", "more.csv")
    run(FAULTY, "run", "more.csv", "--limit", 5, "--no-shuffle")
    before = calls()
    evalsure("explain", "run", "4", "--max-calls", 30, code=4)
    assert calls() - before == 30


def test_no_file_is_run_in_place_of_one_whose_folder_is_gone(tmp_path, monkeypatch):
    shutil.copytree(tmp_path, own := tmp_path / "project", ignore=shutil.ignore_patterns("project"))
    monkeypatch.chdir(own)
    run(FAULTY, tmp_path / "run", "--limit", 5, "--no-shuffle")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(own)
    Path("app.py").write_text("open('imported', 'w').close()")
    assert "which is gone" in evalsure("explain", "run", "4", code=2).stderr
    assert not Path("imported").exists()


def test_a_fix_names_the_tasks_that_it_was_not_tried_on():
    shutil.copy("sums.csv", "safety.csv")
    run(f"Round pears down. {CLEAN} Refuse sums of apples.", "run", "safety.csv")
    texts = [e["text"] for e in evalsure_json("explain", "run", "--task", "sums")["explanations"]]
    assert texts
    assert all("run safety before you keep it" in each for each in texts)
