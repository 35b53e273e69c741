import csv
import importlib.util
import json
from pathlib import Path
from random import Random

import pytest
from scipy.stats import beta

import evalsure
from evalsure import InputError
from support.cli import evalsure_json

CHOICES = "red|green|blue|grey"


def write(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def answers(path, rows):
    """Each row is the key, then each model's answer."""
    header = ["id", "question", "choices", "key", *(f"m{n}" for n in range(len(rows[0]) - 1))]
    return write(path, header, [[f"q{n}", f"Why {n}?", CHOICES, *r] for n, r in enumerate(rows)])


def simulated(wrong_keys):
    random, rows = Random(1), []
    for n in range(120):
        truth, *others = random.sample("ABCD", 4)
        said = [truth if random.random() < 0.9 else random.choice(others) for _ in range(6)]
        rows.append([others[0] if n in wrong_keys else truth, *said])
    return rows


def codes(result):
    return {warning.code for warning in result.warnings}


def test_planted_label_errors_head_the_list(tmp_path):
    planted, clean = {3, 40, 77, 101}, simulated(())
    found = evalsure.saturation(answers(tmp_path / "a.csv", simulated(planted)))
    assert {e.id: e.preferred for e in found.suspects} == {f"q{n}": clean[n][0] for n in planted}


def test_a_clean_key_has_no_suspects(tmp_path):
    rows = simulated(())
    found = evalsure.saturation(answers(tmp_path / "a.csv", rows))
    assert found.suspects == []
    assert found.saturated == [f"q{n}" for n, row in enumerate(rows) if len(set(row)) == 1]


def test_each_kind_of_item_through_the_command(tmp_path):
    rows = ["AAAA", "ABBB", "ABCD", "AABA", ["A", "A", "NaN", " a"], ["A", "B", "", "error"]]
    table, out = answers(tmp_path / "a.csv", rows), tmp_path / "items.csv"
    result = evalsure_json("dataset", "saturation", table, "-o", out)
    assert result["saturated"] == ["q0"]
    assert [(e["id"], e["preferred_by"]) for e in result["suspects"]] == [("q1", 3), ("q2", 1)]
    assert result["suspects"][0]["preferred_text"] == "green"
    assert {e["system"]: e["unscored"] for e in result["systems"]} == {"m0": 0, "m1": 2, "m2": 1}
    statuses = {row["id"]: row["status"] for row in csv.DictReader(out.read_text().splitlines())}
    assert [statuses[f"q{n}"] for n in range(6)] == [
        *("saturated", "all_wrong", "all_wrong", "separating", "incomplete", "incomplete")
    ]


def test_headroom_allows_for_the_pick_and_close_pairs_are_unresolved(tmp_path):
    rows = [["A", *("A" if n < right else "B" for right in (90, 88, 40))] for n in range(100)]
    result = evalsure.saturation(answers(tmp_path / "a.csv", rows)).to_dict()
    room = result["estimates"][0]
    assert (room["name"], room["system"], room["value"]) == ("headroom", "m0", pytest.approx(0.1))
    assert room["low"] == pytest.approx(1 - beta.ppf(0.975, 91, 10))
    assert room["high"] == pytest.approx(1 - beta.ppf(0.025 / 3, 90, 11))
    assert [(e["baseline"], e["system"]) for e in result["unresolved"]] == [("m0", "m1")]


def test_runs_pair_by_content_and_a_failed_call_counts_for_neither(tmp_path):
    rows = [[f"Say {n}", f"word{n}"] for n in range(4)]

    def run(name, order, replies):
        def model(prompt):
            text = str(prompt)
            reply = next(r for n, r in enumerate(replies) if f"Say {n}" in text)
            if reply is None:
                raise evalsure.CallFailed("down", "No reply.", transient=False)
            return reply

        table = write(tmp_path / f"{name}.csv", ["input", "target"], rows[::order])
        return evalsure.run(table, model, out=tmp_path / name, progress=False).source

    first = run("a", 1, ["word0", "other", "word2", "word3"])
    second = run("b", -1, ["word0", "other", "no", None])
    found = evalsure.saturation(first, second)
    assert [e.status for e in found.items] == ["saturated", "all_wrong", "separating", "incomplete"]
    assert [(e.id, e.preferred, e.preferred_by) for e in found.suspects] == [("2", "other", 2)]


def test_a_failure_measure_is_saturated_where_none_fails(tmp_path):
    marks = {"a": "0110", "b": "0100", "c": "010"}
    rows = [[name, f"i{n}", mark] for name, own in marks.items() for n, mark in enumerate(own)]
    found = evalsure.saturation(write(tmp_path / "r.csv", ["model", "id", "failed"], rows))
    assert [e.status for e in found.items] == ["saturated", "all_wrong", "separating"]
    assert found.estimates[0].value == pytest.approx(1 / 3)
    assert {"unpaired_items", "answers_unknown", "few_systems"} <= codes(found)


def test_a_separate_key_is_matched_by_question_and_checked(tmp_path):
    header = ["question", "choices", "x", "y", "notes"]
    rows = [["One?", CHOICES, "A", "red", "easy"], ["Two?", CHOICES, "B", "C", "hard"]]
    table = write(tmp_path / "a.csv", header, rows)

    def against(*key):
        path = write(tmp_path / "key.csv", ["id", "question", "choices", "answer"], key)
        return evalsure.saturation(table, key=path)

    one = ["k1", "one? ", CHOICES, "A"]
    found = against(["k2", "Two?", CHOICES, "B"], one)
    assert found.saturated == ["k1"]
    assert "columns_left_out" in codes(found)
    with pytest.raises(InputError, match=r'a\.csv:3: the question "two\?" is not in the key'):
        against(one, ["k2", "Three?", CHOICES, "B"])
    with pytest.raises(InputError, match=r"a\.csv:3: the choices differ"):
        against(one, ["k2", "Two?", "green|red|blue|grey", "B"])


def test_a_bare_key_lines_up_by_position_with_a_warning(tmp_path):
    table = write(tmp_path / "a.csv", ["x", "y"], [["Paris", "paris"], ["Rome", "Milan"]])
    key = tmp_path / "key.jsonl"
    key.write_text("".join(json.dumps({"answer": a}) + "\n" for a in ("Paris", "Rome")))
    found = evalsure.saturation(table, key=key)
    assert found.saturated == ["1"]
    assert "paired_by_position" in codes(found)
    key.write_text('{"answer": "Paris"}\n')
    with pytest.raises(InputError, match="2 rows and the key has 1"):
        evalsure.saturation(table, key=key)
    with pytest.raises(InputError, match="give --key"):
        evalsure.saturation(table)
    with pytest.raises(InputError, match="has no key"):
        evalsure.saturation(table, answers=["x", "y"])


def test_suspects_agree_with_mmlu_redux(shared, capsys):
    path = Path(__file__).parents[3] / "benchmarks" / "label_errors.py"
    spec = importlib.util.spec_from_file_location("label_errors", path)
    benchmark = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(benchmark)
    results = benchmark.measure(shared / "data")
    assert "800 reviewed items, 136 not OK" in capsys.readouterr().out
    assert results["suspicion"].value >= 0.72


def test_whole_numbers_as_pandas_writes_them(tmp_path):
    rows = [["18", "18.0", "18"], ["-3", "-3.0", "-3"], ["7", "", "7"], ["5", "5.05", "5"]]
    found = evalsure.saturation(write(tmp_path / "a.csv", ["key", "x", "y"], rows))
    assert [e.status for e in found.items] == ["saturated", "saturated", "incomplete", "separating"]
