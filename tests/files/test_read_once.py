"""A command opens each source once, and all its passes see that one version."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalsure.core.errors import InputError
from evalsure.files import spool
from evalsure.files.spool import BATCH_ROWS, Spool, spooled
from evalsure.files.table import read_table
from support.cli import environment, estimate, evalsure, evalsure_json

COUNTING = """
import os, sys
from evalsure.cli import main

def note(event, args):
    if event == "open" and isinstance(args[0], str | os.PathLike):
        os.write(2, f"\\nopened {os.path.abspath(args[0])}\\n".encode())

sys.addaudithook(note)
main()
"""
# It empties the table at its first call.
APP = """
from pathlib import Path

def reply(messages):
    return "2"

def editing(messages):
    Path("sums.csv").write_text("question,answer\\n")
    return "2"
"""
ITEMS = [{"question": "Twice 1?", "answer": "2"}, {"question": "Half of 8?", "answer": "4"}]
MODEL = "--model py:app.py:reply"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("once")
    (folder / "app.py").write_text(APP)
    (data := folder / "data").mkdir()
    (data / "q.csv").write_text("question,answer\nTwice 1?,2\nHalf of 8?,4\n")
    (data / "q.jsonl").write_text("".join(json.dumps(item) + "\n" for item in ITEMS))
    (data / "q.yaml").write_text("data: q.csv\nexamples: q.csv\nshots: 1\n")
    pq.write_table(pa.Table.from_pylist(ITEMS), data / "q.parquet")
    book = openpyxl.Workbook()
    for row in (ITEMS[0], *(item.values() for item in ITEMS)):
        book.active.append([*row])
    book.save(data / "q.xlsx")
    for name in "ab":
        (data / f"{name}.csv").write_text("id,score,human\n1,1,1\n2,0,1\n3,0,0\n")
    triage = Path(__file__).parents[2] / "examples" / "triage"
    evalsure("dataset", "init", triage / "raw.csv", data / "set")
    (data / "set" / "card.yaml").write_bytes((triage / "card.yaml").read_bytes())
    for step in ("split", "freeze"):
        evalsure("dataset", step, data / "set")
    return folder


def opens(line, cwd, under):
    """How often a command opens each file in the folder `under`."""
    command = [sys.executable, "-c", COUNTING, *map(str, line)]
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr[-2000:]
    lines = done.stderr.splitlines()
    return Counter(each for each in lines if each.startswith(f"opened {under}"))


@pytest.mark.parametrize(
    ("line", "files"),
    [
        *((f"run data/q.{kind} {MODEL}", 1) for kind in ("csv", "jsonl", "xlsx", "parquet")),
        (f"run data/q.yaml {MODEL}", 2),
        (f"run data/set {MODEL}", 5),
        (f"run sensitivity --of data/q.csv {MODEL}", 1),
        (f"run data/q.csv calibration sensitivity --of data/q.csv {MODEL}", 1),
        ("report data/a.csv", 1),
        ("compare data/a.csv data/a.csv", 1),
        ("dataset saturation data/a.csv data/b.csv", 2),
        ("evidence data/a.csv --acceptable 0.5", 1),
        ("compare data/a.csv data/b.csv", 2),
        ("agree data/a.csv --rater human --verdict score", 1),
    ],
)
def test_a_command_opens_each_file_once(folder, line, files):
    found = opens(line.split(), folder, folder / "data")
    assert [*found.values()] == [1] * files, found


@pytest.mark.parametrize(
    "log",
    [
        "garak/scripted.report.jsonl",
        "inspect/quiz_distilgpt2_limit8.json",
        "inspect/quiz_smollm2-base.eval",
        "lm-eval/distilbert__distilgpt2",
        "promptfoo/results.json",
    ],
)
def test_another_tools_log_is_opened_once(shared, tmp_path, log):
    found = opens(["report", shared / "peer-logs" / log], tmp_path, shared)
    assert {*found.values()} == {1}, found


def test_an_edit_during_a_run_changes_nothing(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    sums = "".join(f"What is {n + 2} less {n}?,2\n" for n in range(BATCH_ROWS + 1))
    (tmp_path / "sums.csv").write_text(f"question,answer\n{sums}")
    result = evalsure_json("run", "sums.csv", "--model", "py:app.py:editing", cwd=tmp_path)
    assert (estimate(result)["value"], estimate(result)["items"]) == (1, BATCH_ROWS + 1)


@pytest.mark.parametrize("in_memory", [100, 2**23])
def test_a_table_keeps_the_version_that_it_opened(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(spool, "_IN_MEMORY", in_memory)
    path, numbers = tmp_path / "t.csv", [*map(str, range(30_000))]
    path.write_text("\n".join(["n", *numbers]))
    table = read_table(path)
    path.write_text("n\nnew\n")
    pairs = [(a.values["n"], b.values["n"]) for a, b in zip(table, table, strict=True)]
    assert pairs == [(n, n) for n in numbers]
    assert [row.values for row in read_table(path)] == [{"n": "new"}]


@pytest.mark.parametrize(("edited", "sound"), [("n\n1\n2\n", True), ("n\n3\n4\n", False)])
def test_a_file_may_grow_but_not_change_as_it_is_copied(tmp_path, monkeypatch, edited, sound):
    path, write = tmp_path / "t.csv", Spool.write
    path.write_bytes(b"n\n1\n")
    os.utime(path, (0, 0))

    def editing(self, content):
        path.write_bytes(edited.encode())
        return write(self, content)

    monkeypatch.setattr(Spool, "write", editing)
    if sound:
        assert [row.values["n"] for row in read_table(path)] == ["1", "2"]
    else:
        with pytest.raises(InputError, match="changed while it was being read"):
            read_table(path)


@pytest.mark.parametrize("good", [0, 3, BATCH_ROWS, BATCH_ROWS + 3])
def test_every_pass_reaches_a_fault_at_the_same_place(good):
    def values():
        yield from range(good)
        raise InputError("bad row")

    replay = spooled(values())
    for _ in range(2):
        seen = []
        with pytest.raises(InputError, match="bad row"):
            seen += replay()
        assert seen == [*range(good)]
