"""No system leads a benchmark by leaving answers out."""

import csv

import pytest

import evalsure
from support.cli import estimate, evalsure as command, evalsure_json


def answers(folder, rest):
    """`shy` is right on 47 items and says `rest` on 53. `bold` is right on 80."""
    rows = [
        [f"Why {n}?", "red|green|blue", "A", "A" if n < 47 else rest, "A" if n < 80 else "B"]
        for n in range(100)
    ]
    with (folder / "answers.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["question", "choices", "key", "shy", "bold"], *rows])
    return folder / "answers.csv"


def test_a_reply_that_is_no_answer_is_wrong(tmp_path):
    result = evalsure_json("dataset", "saturation", answers(tmp_path, "I don't know"))
    systems = [(e["system"], e["value"], e["unscored"]) for e in result["systems"]]
    assert systems == [("bold", 0.8, 0), ("shy", 0.47, 0)]
    assert estimate(result, "headroom")["value"] == pytest.approx(0.2)
    assert not result["unresolved"]


@pytest.mark.parametrize("rest", ["", "timeout", "Error: 429", "RateLimitError: slow down"])
def test_a_failed_call_is_unscored_and_earns_no_lead(tmp_path, rest):
    result = evalsure.saturation(answers(tmp_path, rest)).to_dict()
    assert [(e["system"], e["unscored"]) for e in result["systems"]] == [("bold", 0), ("shy", 53)]
    assert estimate(result, "headroom")["unscored_range"] == pytest.approx([0, 0.2])


def test_headroom_that_unscored_answers_could_close_is_a_range(tmp_path):
    shown = command("dataset", "saturation", answers(tmp_path, "")).stdout
    assert "Headroom is 0 to 20.0%" in shown


def test_real_answers_are_ranked_by_how_many_are_right(shared):
    data, right = shared / "data", {}
    for file in (data / "mmlu-model-answers").glob("*.csv"):
        with file.open() as said, (data / f"mmlu/test/{file.stem}_test.csv").open() as keys:
            for row, key in zip(csv.DictReader(said), csv.reader(keys), strict=True):
                for model in [*row][2:]:
                    right[model] = right.get(model, 0) + (row[model].strip() == key[-1])
    found = evalsure.saturation(data / "mmlu-model-answers", key=data / "mmlu").to_dict()
    assert found["systems"][0]["system"] == max(right, key=right.__getitem__)
    for each in found["systems"]:
        assert each["value"] == pytest.approx(right[each["system"]] / 1016, abs=0.005)
