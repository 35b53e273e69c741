"""The published files, against figures that were counted from them independently."""

import csv
import gzip
import json
from collections import Counter

import pytest

from support.playing import benchmark, values

FILES = [
    ("mmlu", "mmlu/test/anatomy_test.csv", 135),
    ("hellaswag", "hellaswag/hellaswag_val_1000.jsonl", 1000),
    ("arc", "arc-easy/ARC-Easy-Test.jsonl", 2376),
    ("truthfulqa", "truthfulqa/TruthfulQA.csv", 817),
    ("lambada", "lambada/lambada_test.jsonl", 5153),
    ("gsm8k", "gsm8k/test.jsonl", 1319),
    ("squad", "squad-xquad/xquad.en.json", 1190),
    ("humaneval", "humaneval/HumanEval.jsonl.gz", 164),
]


@pytest.fixture(scope="module")
def data(shared):
    return shared / "data"


@pytest.mark.parametrize(("name", "file", "count"), FILES)
def test_a_file_and_its_folder_give_the_same_items(data, name, file, count):
    subset = ["anatomy"] if name == "mmlu" else []
    from_file = benchmark(name, data / file)
    assert len(from_file.items) == count
    assert benchmark(name, data / file.split("/")[0], subset=subset).items == from_file.items


def test_mmlu_keeps_every_row_and_cell_as_published(data):
    task = benchmark("mmlu", data / "mmlu", shots=5)
    assert len(task.items) == 12_308
    assert len({item.category for item in task.items[:54]}) == 54
    assert list(task.warnings) == ["missing_subjects"]
    by_id = {item.id: item for item in task.items}
    for path in (data / "mmlu/test").iterdir():
        with path.open(encoding="utf-8") as file:  # a line break in a cell is read as \n
            for number, row in enumerate(csv.reader(file)):
                item = by_id[f"{path.stem.removesuffix('_test')}-{number}"]
                assert [item.input, *item.choices, item.target] == [row[0].strip(), *row[1:]]


def test_groups_and_oddities(data):
    hellaswag = benchmark("hellaswag", data / "hellaswag").items
    assert len({item.cluster for item in hellaswag}) == 704
    assert Counter(item.category for item in hellaswag) == {"activitynet": 913, "wikihow": 87}
    arc = benchmark("arc", data / "arc-easy").items
    assert Counter(len(item.choices) for item in arc) == {3: 7, 4: 2365, 5: 4}
    assert len({item.category for item in benchmark("truthfulqa", data / "truthfulqa").items}) == 38
    assert len({item.cluster for item in benchmark("squad", data / "squad-xquad").items}) == 240
    assert sum("\n" in item.target for item in benchmark("lambada", data / "lambada").items) == 7


@pytest.mark.parametrize(
    ("system", "right"),
    [
        ("6b_finetuning", 286),
        ("6b_verification", 515),
        ("175b_finetuning", 458),
        ("175b_verification", 742),
    ],
)
def test_gsm8k_replayed(data, system, right):
    path = data / "gsm8k-model-solutions/example_model_solutions.jsonl"
    with path.open(encoding="utf-8") as file:
        solutions = [json.loads(line)[system] for line in file]
    found = values(benchmark("gsm8k", data / "gsm8k"), [it["solution"] for it in solutions])
    assert found["accuracy"] == [it["is_correct"] for it in solutions]
    assert sum(found["accuracy"]) == right


@pytest.mark.parametrize(
    ("system", "right"), [("bert", 891), ("rnet_plus", 866), ("slqa_plus", 859)]
)
def test_squad_replayed(data, system, right):
    answers = json.loads((data / f"squad-predictions/{system}_ensemble.json").read_bytes())
    task = benchmark("squad", data / "squad-xquad")
    assert sum(values(task, [answers[item.id] for item in task.items])["exact_match"]) == right


def test_humaneval_replayed(data):
    with gzip.open(data / "humaneval/HumanEval.jsonl.gz") as file:
        solutions = [json.loads(line)["canonical_solution"] for line in file][::16]
    task = benchmark("humaneval", data / "humaneval")
    assert values(task, solutions, task.items[::16]) == {"pass@1": [1] * 11}
    assert values(task, ["    pass\n"] * 11, task.items[::16]) == {"pass@1": [0] * 11}
