"""Columns inside cells, and lines that describe a file. The items are model-written."""

import json

import pytest

import evalsure
from evalsure.core.errors import InputError
from evalsure.files.table import read_table
from evalsure.tasks.declared import declared_items
from support.sources import only, values

SUMS = [{"input": f"Add {n} and 2", "ideal": str(n + 2), "topic": "ab"[n % 2]} for n in range(4)]
ASKED = [(row["input"], row["ideal"]) for row in SUMS]


def lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def task(folder, rows, **keys):
    lines(folder / "rows.jsonl", rows)
    (path := folder / "task.yaml").write_text(json.dumps({"data": "rows.jsonl", **keys}))
    return path


def asked(path):
    return [(item.input, item.target) for item in declared_items(path)[0]]


def test_openai_evals_rows_are_items(tmp_path):
    wrapped = [{"item": row} for row in SUMS]
    named = {"input": "item.input", "target": "item.ideal"}
    assert asked(lines(tmp_path / "evals.jsonl", wrapped)) == ASKED
    assert asked(task(tmp_path, wrapped, columns=named)) == ASKED
    path = task(tmp_path, wrapped, prompt="{{ item.input }}", columns={"target": "item.ideal"})
    assert asked(path) == ASKED


@pytest.mark.parametrize("leak", ["item.ideal", "item['ideal']", "item"])
def test_a_prompt_may_not_show_a_nested_target(tmp_path, leak):
    keys = {"prompt": "{{ item.input }} {{ " + leak + " }}", "columns": {"target": "item.ideal"}}
    with pytest.raises(InputError, match="shows the model its answer"):
        asked(task(tmp_path, [{"item": row} for row in SUMS], **keys))


def test_a_task_names_columns_by_path(tmp_path):
    rows = [{"id": 1, "_c": {"say": [{"text": "Pick 2"}], "one": "1", "two": "2", "key": "B"}}]
    named = {"input": "_c.say[0].text", "choices": ["_c.one", "_c.two"], "target": "_c.key"}
    [item] = declared_items(task(tmp_path, rows, columns=named))[0]
    assert (item.input, item.choices, item.target) == ("Pick 2", ("1", "2"), "B")
    with pytest.raises(InputError, match=r'no column "_c\.gone"'):
        asked(task(tmp_path, rows, columns={"input": "_c.gone"}))


def test_a_score_may_be_nested_even_in_a_csv(tmp_path):
    rows = [{"id": n, "by": {"gpt-4": n % 2}} for n in range(3)] + [{"id": 3, "by": None}]
    assert values(only(lines(tmp_path / "r.jsonl", rows), score="by.gpt-4")) == [0, 1, 0, None]
    (path := tmp_path / "r.csv").write_text('id,by,a.b\n1,"{""ok"": 0}",5\n2,not JSON,6\n')
    table = read_table(path, expect=["by.ok", "a.b", "by[", "by.other"])
    assert [[*row.values.values()][2:] for row in table] == [["5", 0], ["6", None]]


def test_a_run_is_broken_down_by_a_path(tmp_path):
    rows = [
        {"input": r["input"], "target": r["ideal"], "about": {"kind": r["topic"]}} for r in SUMS
    ]
    evalsure.run(lines(tmp_path / "r.jsonl", rows), model=lambda _: "3", out=tmp_path / "run")
    found = evalsure.report(tmp_path / "run", by="about.kind").estimates
    assert {each.group: each.value for each in found} == {None: 0.25, "a": 0, "b": 0.5}


def test_a_golden_set_may_open_with_a_line_about_itself(tmp_path):
    rows = [{"input_text": row["input"], "expected_output": row["ideal"]} for row in SUMS]
    path = lines(tmp_path / "golden.jsonl", [{"_meta": {"version": 3}}, *rows])
    assert asked(path) == ASKED
    assert declared_items(path)[0][0].origin == "golden.jsonl:2"
    noted = lines(tmp_path / "noted.jsonl", [{"_meta": {"by": "a model"}, **row} for row in rows])
    assert asked(noted) == ASKED
