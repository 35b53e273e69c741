"""A claim is not met by an earlier run, by some of the tasks, or by a judge that has changed."""

from pathlib import Path

import pytest

import evalsure as api
from support.cli import evalsure, evalsure_json

APP = """
import re
from pathlib import Path

def reply(messages):
    n = int(messages[-1]["content"].split()[-1])
    return f"{n} {'wrong' if n % 5 == 0 and Path('broken').exists() else 'right'}"

def judge(messages):
    strict = "wrong" in messages[-1]["content"] and not Path("lenient").exists()
    tag = re.findall(r"VERDICT-\\w+", messages[0]["content"])[-1]
    return f"{tag}: {'fail' if strict else 'pass'}"
"""
RUN = {"model": "py:app.py:reply", "scorer": "exact", "progress": False}


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    for name in ("easy", "hard"):
        rows = (f"Say {name} {n},{n} right\n" for n in range(100))
        Path(f"{name}.csv").write_text("input,target\n" + "".join(rows))


def test_a_claim_on_a_run_that_was_made_again_is_blocked():
    def claim(source, more=""):
        about = f"source: {source}, system: 'py:app.py:reply', task: easy, score: accuracy"
        Path("c.yaml").write_text(f"{{{about}, claims: [{{name: a, at_least: 95%{more}}}]}}")
        return "c.yaml"

    first = api.run("easy.csv", **RUN).source
    assert api.check(claim(first)).verdict == "supported"
    Path("broken").touch()
    second = api.run("easy.csv", **RUN).source
    (found,) = evalsure_json("check", claim(first), code=3)["claims"]
    assert found["blocked_by"] == ["superseded"]
    assert api.check(claim(first, ", waive: superseded")).verdict == "supported"
    assert api.check(claim(second)).verdict == "refuted"


def test_a_candidate_cannot_leave_out_one_of_the_baselines_tasks():
    api.run(["easy.csv", "hard.csv"], out="old", **RUN)
    api.run("easy.csv", out="new", **RUN)
    (margin,) = evalsure_json("compare", "old", "new", "--margin", "5%", code=3)["margins"]
    assert margin["blocked_by"] == ["task_left_out"]
    evalsure("compare", "old", "new", "--margin", "5%", "--task", "easy")
    assert api.compare("new", "old", margin="5%").verdict == "supported"


@pytest.mark.parametrize("mended", [False, True])
def test_a_judge_that_passes_the_replies_that_it_failed_has_changed(mended):
    judged = {"judge": "py:app.py:judge", "rubric": "It is good.", "trust_judge": True}
    options = {**RUN, **judged, "scorer": "judge", "acceptable": "5%", "out": "run"}
    Path("broken").touch()
    assert api.run("easy.csv", **options).verdict == "refuted"
    Path("broken").unlink() if mended else Path("lenient").touch()
    (found,) = api.run("easy.csv", **options).statements
    assert (found.failures, found.blocked_by) == (0, () if mended else ("test_changed",))


@pytest.mark.parametrize(("score", "blocked"), [(1, ("error_replies",)), (0, ())])
def test_an_empty_reply_is_no_right_answer(score, blocked):
    rows = (f"Say {n},{n},{n if n % 25 else ''},{1 if n % 25 else score}\n" for n in range(300))
    Path("r.csv").write_text("input,expected,output,correct\n" + "".join(rows))
    assert (
        api.evidence("r.csv", acceptable="7%" if score else "9%").statements[0].blocked_by
        == blocked
    )
