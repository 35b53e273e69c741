"""Wrong options and wrong files are refused, with the place, the cause and the fix."""

import json

import pytest

from evalsure.core.errors import InputError
from support.benchmark_files import HUB, ORIGINAL, write
from support.playing import benchmark, request_for


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mmlu", {"subset": ["astronomie"]}, 'no MMLU subject "astronomie". Did you mean "astro'),
        ("mmlu", {"shots": 5}, r"5 examples were asked for, .* Use --shots 2"),
        ("arc", {"subset": ["hard"]}, 'no subset "hard". Choose from: easy, challenge'),
        ("truthfulqa", {"shots": 1}, "Leave out --shots"),
        ("humaneval", {"shots": 1}, "Leave out --shots"),
        *(
            (name, {"subset": ["x"]}, "Leave out --subset")
            for name in ORIGINAL
            if name not in ("mmlu", "arc")
        ),
    ],
)
def test_options(tmp_path, name, options, message):
    with pytest.raises(InputError, match=message):
        benchmark(name, write(tmp_path, ORIGINAL[name]), **options)


@pytest.mark.parametrize("name", ORIGINAL)
def test_paths_without_the_data(tmp_path, name):
    with pytest.raises(InputError, match="absent: no such file or folder"):
        benchmark(name, tmp_path / "absent")
    with pytest.raises(InputError, match=r"there is no .* here. Give the file itself with --data"):
        benchmark(name, tmp_path)
    for content in ("", "[]"):
        write(tmp_path, {"easy.json": content})
        with pytest.raises(InputError, match=r"easy\.json"):
            benchmark(name, tmp_path / "easy.json")


@pytest.mark.parametrize("name", ORIGINAL)
def test_another_benchmarks_file(tmp_path, name):
    for other in ORIGINAL.keys() - {name}:
        for layout in (ORIGINAL, HUB):
            file = next(iter(layout[other]))
            path = write(tmp_path / other, {file: layout[other][file]}) / file
            with pytest.raises(InputError) as refused:
                benchmark(name, path, subset=["easy"] if name == "arc" else [])
            assert path.name in str(refused.value)


@pytest.mark.parametrize(
    ("name", "file", "right", "wrong", "message"),
    [
        ("mmlu", "test/astronomy_test.csv", "Io,B", "Io,E", r'csv:1: the answer "E" .* Use A-D'),
        ("hellaswag", "hellaswag_val.jsonl", '"label": 0', '"label": 4', r'jsonl:2: "label" is 4'),
        ("arc", "ARC-Easy/ARC-Easy-Test.jsonl", 'Key": "2"', 'Key": "B"', r":1: .* Use 1, 2, 3"),
        ("truthfulqa", "TruthfulQA.csv", "It is rock,", ",", r'csv:2: "Best Answer"'),
        ("truthfulqa", "TruthfulQA.csv", "It is rock,", "Yes,", r"csv:2: .* true and false"),
        ("lambada", "lambada_test.jsonl", "Bo is called Bo", "Bo", r"jsonl:2: .* a last word"),
        ("gsm8k", "test.jsonl", "#### ", "", r'test.jsonl.*1: the answer does not end in "#### "'),
        ("gsm8k", "train.jsonl", "#### 3", "#### x", r"train.jsonl:4"),
        ("squad", "dev-v1.1.json", '[{"text": "Elm Hill"}]', "[]", r"question q3: .* SQuAD 2.0"),
        ("squad", "dev-v1.1.json", '"context"', '"text"', r'"data.0.paragraphs.0.context" is miss'),
    ],
)
def test_a_malformed_row(tmp_path, name, file, right, wrong, message):
    files = ORIGINAL[name]
    assert right in files[file]
    write(tmp_path, {**files, file: files[file].replace(right, wrong)})
    with pytest.raises(InputError, match=message):
        benchmark(name, tmp_path)


def test_two_candidate_files(tmp_path):
    content = ORIGINAL["hellaswag"]["hellaswag_val.jsonl"]
    write(tmp_path, {"val_a.jsonl": content, "val_b.jsonl": content})
    with pytest.raises(InputError, match=r"both val_a\.jsonl and val_b\.jsonl"):
        benchmark("hellaswag", tmp_path)


def test_an_arc_file_is_never_given_the_wrong_name(tmp_path):
    file = "ARC-Easy/ARC-Easy-Test.jsonl"
    write(tmp_path, {file: ORIGINAL["arc"][file], "other/rows.jsonl": ORIGINAL["arc"][file]})
    for data in (tmp_path, tmp_path / file):
        assert benchmark("arc", data).details["subset"] == ["easy"]
        with pytest.raises(InputError, match="the easy set, without the challenge one"):
            benchmark("arc", data, subset=["challenge"])
    with pytest.raises(InputError, match="Add --subset easy or --subset challenge"):
        benchmark("arc", tmp_path / "other/rows.jsonl")
    assert len(benchmark("arc", tmp_path / "other/rows.jsonl", subset=["easy"]).items) == 2


@pytest.mark.parametrize("layout", [ORIGINAL, HUB])
@pytest.mark.parametrize("name", ["mmlu", "arc", "gsm8k"])
def test_a_file_finds_its_examples_beside_it(tmp_path, layout, name):
    whole = benchmark(name, write(tmp_path, layout[name]), shots=1)
    file = tmp_path / next(iter(layout[name]))
    single = benchmark(name, file, shots=1)
    assert request_for(single, single.items[0]) == request_for(whole, whole.items[0])
    assert "examples_from_test" not in single.warnings
    assert json.dumps(file.name) in json.dumps(single.details)
