"""What a table's columns put in the prompt, and which answers they accept. Model-written items."""

import csv
import json

import pytest

import evalsure as api
from evalsure.core.calls import as_text
from evalsure.core.errors import InputError
from evalsure.tasks.catalogue import load_task
from evalsure.tasks.options import TaskOptions
from support.cli import estimate, evalsure, evalsure_json
from support.judges import saying, sections, table, tag_in
from support.server import serve

LONG = "The harbour closes at dusk, and the last ferry leaves an hour before that. " * 2
READER = """
import re

def reply(prompt):
    found = re.search(r"code is (\\d+)", str(prompt))
    return found[1] if found else "unknown"
"""


def saved(path, rows):
    if path.suffix == ".jsonl":
        return table(path, rows)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def decided(folder, code):
    run = ("run", "t.csv", "--model", "py:app.py:reply", "--acceptable", "50%")
    return estimate(evalsure_json(*run, cwd=folder, code=code))["value"]


def first_item(path):
    return next(load_task(path, TaskOptions()).iter_items())


@pytest.mark.parametrize(
    ("source", "value"), [("context", 1), ("instruction", 1), ("explanation", 0)]
)
def test_the_model_reads_the_context_and_not_the_explanation(tmp_path, source, value):
    rows = [{source: f"The code is {n}.", "input": f"Door {n}?", "output": n} for n in range(5)]
    saved(tmp_path / "t.csv", rows)
    (tmp_path / "app.py").write_text(READER)
    assert decided(tmp_path, code=1 - value) == value


def test_a_judge_reads_the_context_when_tested_and_when_used(tmp_path):
    row = {"context": "The code is 7.", "question": "Which code?"}
    saved(tmp_path / "stored.csv", [row | {"response": "7", "label": "pass"}])
    saved(tmp_path / "t.csv", [row])
    (tmp_path / "app.py").write_text(READER)
    with serve(lambda request: f"{tag_in(request.prompt)}: pass") as judge:
        tested = ("judging", "--data", "stored.csv", "--model", "openai:m", "--base-url")
        used = ("t.csv", "--model", "py:app.py:reply", "--scorer", "judge")
        for flags in tested, (*used, "--judge", "openai:m", "--judge-url"):
            evalsure("run", *flags, judge.url, "--rubric", "Is apt.", cwd=tmp_path)
    assert [row["context"] in each.prompt for each in judge.requests] == [True, True]


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"question": "Q?", "context": "C"}, "C\n\nQ?"),
        ({"instruction": "Add.", "input": "1 2"}, "Add.\n\n1 2"),
        ({"instruction": "Add 1 and 2.", "input": ""}, "Add 1 and 2."),
        ({"instruction": "Sum up.", "context": "C"}, "Sum up.\n\nC"),
        ({"instruction": "Rate.", "text": "So good"}, "Rate.\n\nSo good"),
        ({"question": "Q?", "text": "A tale"}, "A tale\n\nQ?"),
        ({"input": "A tale", "question": "Who won?"}, "A tale\n\nWho won?"),
        ({"question": "Q?", "contexts": ["One", "Two"]}, "One\n\nTwo\n\nQ?"),
        ({"question": "Q?", "doc1": "A b", "doc2": "C d"}, "doc1: A b\n\ndoc2: C d\n\nQ?"),
        ({"question": "Q?", "document": "doc-7", "rationale": LONG, "_mine": LONG}, "Q?"),
        ({"problem": "Q?", "solution": LONG}, "Q?"),
        ({"instruction": "Add.", "input": "1 2", "text": "Add. 1 2 Reply: three"}, "Add.\n\n1 2"),
        ({"question": "Q?", "context": "Q? three"}, "Q? three\n\nQ?"),
        ({"prompt": LONG + "When?", "context": LONG}, LONG + "When?"),
        ({"question": "Q?", "passage": "A b", "system": "S"}, "System: S\n\nUser: A b\n\nQ?"),
        (
            {"question": "Q?", "history": [{"role": "assistant", "content": "Hi"}]},
            "Assistant: Hi\n\nUser: Q?",
        ),
    ],
)
def test_what_the_prompt_holds(tmp_path, row, prompt):
    item = first_item(saved(tmp_path / "t.jsonl", [{**row, "answer": "three"}]))
    assert (as_text(item.input), item.targets) == (prompt, ("three",))


def test_a_context_is_no_question(tmp_path):
    with pytest.raises(InputError, match="input is empty"):
        first_item(saved(tmp_path / "t.csv", [{"context": "C", "question": "", "answer": "a"}]))


def test_long_text_that_cannot_be_placed_is_asked_about(tmp_path):
    saved(tmp_path / "t.csv", [{"reading": LONG, "question": "When?", "answer": "dusk"}])
    done = evalsure("run", "t.csv", "--model", "py:app.py:reply", cwd=tmp_path, code=2)
    assert '"reading" holds long text' in done.stderr
    for said, prompt in ("[reading]", f"{LONG.strip()}\n\nWhen?"), ("null", "When?"):
        (task := tmp_path / "t.yaml").write_text(f"data: t.csv\ncolumns: {{context: {said}}}\n")
        assert first_item(task).input == prompt


@pytest.mark.parametrize(
    "asked",
    [
        {"context": "A tale.", "question": "Who? "},
        {"system": "Be brief.", "instruction": "Read.", "passage": "A tale.", "input": "Who?"},
        {"question": "Who?", "choices": ["Ann", "Bo"]},
    ],
)
def test_a_judge_is_shown_the_same_when_tested_and_when_used(tmp_path, asked):
    shown = []

    def judge(messages):
        shown.append(sections(messages[0]["content"]))
        return saying(messages, "pass")

    stored = table(tmp_path / "stored.jsonl", [{**asked, "response": "Ann", "label": "pass"}])
    api.run("judging", data=stored, model=judge, rubric="Is apt.", out=tmp_path / "a")
    items = table(tmp_path / "items.jsonl", [asked])
    options = {"scorer": "judge", "judge": judge, "rubric": "Is apt.", "out": tmp_path / "b"}
    api.run(items, model=lambda prompt: "Ann", **options)
    assert shown[0] == shown[1]
    assert all(t.strip() in shown[0]["Question"] for t in asked.values() if isinstance(t, str))


@pytest.mark.parametrize(
    ("question", "reply", "value"),
    [
        ("How many legs has a spider?", "eight", 1),
        ("Sort 8 and eight.", '["8", "eight"]', 1),
        ("Sort 8 and eight.", "eight", 0),
    ],
)
def test_either_listed_answer_is_right_unless_the_list_is_asked_for(
    tmp_path, question, reply, value
):
    rows = [{"question": f"Quiz {n}: {question}", "answer": '["8", "eight"]'} for n in range(5)]
    saved(tmp_path / "t.csv", rows)
    (tmp_path / "app.py").write_text(f"def reply(prompt):\n    return {reply!r}\n")
    assert decided(tmp_path, code=1 - value) == value


@pytest.mark.parametrize(
    ("question", "cell", "targets"),
    [
        ("Legs?", "['8', 'eight']", ("8", "eight")),
        ("Legs?", '[8, "eight"]', ("8", "eight")),
        ("Legs?", "['8' 'eight']", ("8", "eight")),
        ("Legs?", ["8", "eight"], ("8", "eight")),
        ("Legs?", {"text": ["8", "eight"], "answer_start": [0, 4]}, ("8", "eight")),
        ("What sort of pet?", '["cat", "kitten"]', ("cat", "kitten")),
        ("The Red Sox won. Who won?", '["Red Sox", "Sox"]', ("Red Sox", "Sox")),
        ("The range of a rate?", "[0, 1]", None),
        ("The records?", '[{"a": "b"}]', None),
        ("Ann met Bo. Who is named?", '["Ann", "Bo"]', None),
        ("Give the primary colours as a JSON array.", '["red", "blue"]', None),
        ("Sort 2 and 1.", [1, 2], ("[1, 2]",)),
    ],
)
def test_how_a_list_of_answers_is_read(tmp_path, question, cell, targets):
    path = saved(tmp_path / "t.jsonl", [{"question": question, "answer": cell}])
    assert first_item(path).targets == (targets or (cell,))


def test_a_task_can_say_that_the_whole_list_is_the_answer(tmp_path):
    saved(tmp_path / "t.csv", [{"question": "Flag colours?", "answer": '["red", "white"]'}])
    (task := tmp_path / "t.yaml").write_text("data: t.csv\ntarget_format: text\n")
    assert first_item(task).targets == ('["red", "white"]',)
    api.init_dataset(task, tmp_path / "bench")
    api.split_dataset(tmp_path / "bench", dev=0.01)
    assert json.loads((tmp_path / "bench/items.jsonl").read_text())["target"] == '["red", "white"]'


def test_a_promptfoo_check_is_not_taken_for_an_answer(tmp_path):
    rows = [{"question": "France?", "__expected": "contains: Paris"}]
    saved(tmp_path / "t.csv", [{"question": "Italy?", "__expected": "Rome"}, *rows])
    (tmp_path / "app.py").write_text("def reply(prompt):\n    return 'Paris'\n")
    done = evalsure("run", "t.csv", "--model", "py:app.py:reply", "--json", cwd=tmp_path)
    found = {each["name"]: each["value"] for each in json.loads(done.stdout)["estimates"]}
    assert found == {"passed": 0.5, "contains": 1, "equals": 0}
    item = first_item(saved(tmp_path / "u.csv", [{"question": "France?", "answer": "contains: P"}]))
    assert (item.targets, item.checks[0].value) == ((), "P")
