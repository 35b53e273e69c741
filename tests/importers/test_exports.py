"""A part of an export, or a measure turned round, supports no claim."""

from pathlib import Path

import pytest

import evalsure as api
from support.cli import evalsure, evalsure_json


@pytest.fixture(autouse=True)
def _run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, answer in (("easy", "yes"), ("hard", "no")):
        rows = (f"Is {n} {name}?,{answer}\n" for n in range(20))
        Path(f"{name}.csv").write_text("input,target\n" + "".join(rows))


def run(*arguments, **options):
    api.run(*arguments, lambda _: "yes", out="run", progress=False, **options)


def exported(source, *flags):
    evalsure("export", source, "-o", "whole.jsonl", *flags)
    return Path("whole.jsonl").read_text().splitlines(keepends=True)


def blocked_by(lines, *flags, code):
    Path("part.jsonl").write_text("".join(lines))
    result = evalsure_json("evidence", "part.jsonl", "--acceptable", "30%", *flags, code=code)
    return result["statements"][0]["blocked_by"]


@pytest.mark.parametrize("tasks", [["easy.csv", "hard.csv"], ["hard.csv", "easy.csv"]])
def test_an_export_cut_between_tasks_supports_nothing(tasks):
    run(tasks)
    lines = exported("run")
    easy = [line for line in lines if '"task": "easy"' in line]
    assert blocked_by(lines, code=1) == []
    assert blocked_by(easy, code=3) == ["task_left_out"]
    blocked_by(easy, "--task", "easy", code=0)
    blocked_by(exported("run", "--task", "easy"), code=0)


def test_repeated_lines_do_not_make_up_for_missing_ones():
    run("easy.csv", samples=2)
    lines = exported("run")
    assert blocked_by(lines[:30] * 2, code=3) == ["trials_missing"]
    blocked_by(lines * 2, code=0)


def test_an_export_of_a_table_shows_that_it_was_cut():
    Path("t.csv").write_text("id,correct\n" + "".join(f"{n},{int(n < 39)}\n" for n in range(40)))
    lines = exported("t.csv")
    assert blocked_by(lines[:30], code=3) == ["trials_missing"]
    blocked_by(lines, code=0)


def test_a_direction_that_the_run_records_is_not_turned_round():
    run("hard.csv")
    exported("run")
    for source in ("run", "whole.jsonl"):
        done = evalsure("evidence", source, "--failure", "accuracy", "--acceptable", "30%", code=2)
        assert "a higher accuracy is better" in done.stderr
    claim = (
        "{source: run, system: x, task: hard, failure: accuracy, claims: [{name: a, at_most: 30%}]}"
    )
    Path("claims.yaml").write_text(claim)
    assert "a higher accuracy is better" in evalsure("check", "claims.yaml", code=2).stderr


def test_a_scorer_that_declared_no_direction_can_count_failures():
    def rude(item, output):
        return "idiot" in output.text

    run("easy.csv", scorer=rude)
    evalsure("evidence", "run", "--failure", "rude", "--acceptable", "30%")
