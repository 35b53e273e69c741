"""The advice on a run that was cut short is to resume it."""

import pytest

from support.cli import evalsure, evalsure_json
from support.items import write_adder, write_sums
from support.server import add, failure, serve


def with_quota(calls):
    left = [calls]

    def reply(request):
        left[0] -= 1
        return add(request) if left[0] >= 0 else failure(429, "insufficient_quota")

    return reply, left


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_stopped_run_is_told_to_resume_and_is_then_decided(tmp_path):
    rows = (f"What is {n} + 7?,{n + 7}\n" for n in range(2000))
    (tmp_path / "sums.csv").write_text("input,target\n" + "".join(rows))
    reply, left = with_quota(30)
    with serve(reply) as server:
        command = ("run", "sums.csv", "--model", "openai:m", "--base-url", server.url)
        command += ("--acceptable", "5%", "--until-decided", "--out", "run")
        stopped = evalsure_json(*command, code=4)
        (statement,) = stopped["statements"]
        assert "Run at least" not in str(stopped)
        assert statement["text"].startswith("Undecided: The run is unfinished")
        assert statement["more_units"] is None
        assert stopped["summary"]["next_steps"][0].startswith("Finish the run")
        assert "larger test" not in str(stopped["summary"]["next_steps"])
        left[0] = 1000
        evalsure(*command)


def test_a_run_stopped_by_ctrl_c_is_told_to_resume_and_is_then_refuted(tmp_path):
    write_sums(tmp_path, 2000)
    model = write_adder(
        tmp_path,
        "import os, pathlib, signal, time",
        "calls = len(pathlib.Path('calls.log').read_text().split())",
        "if calls == 30: os.kill(os.getpid(), signal.SIGINT); time.sleep(0.5)",
        "b += calls > 30",
    )
    command = ("run", "sums.csv", "--model", model, "--concurrency", 1, "--out", "run")
    command += ("--acceptable", "5%", "--until-decided")
    stopped = evalsure_json(*command, code=4)
    assert "Run at least" not in str(stopped)
    assert stopped["summary"]["next_steps"][0].startswith("Finish the run")
    evalsure(*command, code=1)


def test_a_stopped_audit_does_not_blame_the_parts_that_never_ran():
    with serve(with_quota(20)[0]) as server:
        model = ("openai:m", "--base-url", server.url)
        result = evalsure_json("audit", *model, "--acceptable", "30%", code=4)
    steps = " ".join(result["summary"]["next_steps"])
    assert steps.startswith("Finish the run")
    assert "Strengthen" not in steps
    assert not {"silent_control", "useless"} & {each["code"] for each in result["warnings"]}
