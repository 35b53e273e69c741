"""No flag is dropped in silence, and nothing but the result reaches standard output."""

import click
import pytest
from click.testing import CliRunner

from evalsure.cli import evalsure as program
from support.cli import estimate, evalsure as cli, evalsure_json

NOISY = """
import atexit, ctypes, os, subprocess, sys

subprocess.run(["echo", "on import"])
atexit.register(print, "on exit")

def reply(messages):
    print("from Python")
    os.write(1, b"from a descriptor\\n")
    ctypes.CDLL(None).puts(b"from C")
    subprocess.run(["echo", "from a child"])
    return "2"
"""
NOISE = ("on import", "on exit", "from Python", "from a descriptor", "from C", "from a child")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sums.csv").write_text("question,answer\nWhat is twice 1?,2\n")
    (tmp_path / "app.py").write_text(NOISY)
    return tmp_path


def commands(group=program, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


def test_every_flag_that_takes_one_value_is_refused_twice():
    for path, command in commands():
        for flag in command.params:
            if isinstance(flag, click.Option) and not (flag.multiple or flag.is_flag):
                first, last = (
                    [name, *["1"] * flag.nargs] for name in (flag.opts[0], flag.opts[-1])
                )
                done = CliRunner().invoke(program, [*path, *first, *last])
                assert (done.exit_code, "Give it once" in done.output) == (2, True), (path, first)


@pytest.mark.parametrize("flags", [("--limit=2", "--limit", "3"), ("--shuffle", "--no-shuffle")])
def test_a_repeat_is_refused_before_anything_runs(folder, flags):
    line = ("run", "sums.csv", *flags, "--model", "py:app.py:reply")
    assert "was given 2 times" in evalsure_json(*line, cwd=folder, code=2)["error"]["message"]
    assert not (folder / "runs").exists()


def test_lists_switches_and_values_that_look_like_flags_may_repeat(folder):
    flags = ("--scorer", "exact", "--scorer", "includes", "--json", "--stop", "--model")
    flags += ("--acceptable", "99%")
    result = evalsure_json("run", "sums.csv", "--model", "py:app.py:reply", *flags, cwd=folder)
    assert (len(result["estimates"]), result["verdict"]) == (2, "supported")


def test_a_key_that_a_task_file_repeats_is_refused(folder):
    (folder / "task.yaml").write_text("data: sums.csv\nscorer: exact\nscorer: includes\n")
    done = cli("run", "task.yaml", "--model", "py:app.py:reply", cwd=folder, code=2)
    assert 'task.yaml:3: the key "scorer" appears twice' in done.stderr


def test_what_an_app_prints_goes_to_standard_error(folder):
    line = ("run", "sums.csv", "--model", "py:app.py:reply")
    assert estimate(evalsure_json(*line, cwd=folder))["value"] == 1
    done = cli(*line, cwd=folder)
    assert "Report: " in done.stdout
    assert [(each in done.stdout, each in done.stderr) for each in NOISE] == [(False, True)] * 6


def test_what_a_task_file_prints_does_not_reach_another_command_s_json(folder):
    task = 'import evalsure\ntask = evalsure.Task(name="t", items=[evalsure.Item(input="Hi")])\n'
    (folder / "task.py").write_text(NOISY + task)
    assert evalsure_json("dataset", "overlap", "task.py", "sums.csv", cwd=folder)["items"] == 1
