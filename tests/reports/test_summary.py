"""The head of a report says what the statements do, and no more."""

import csv
import re

import pytest

import evalsure
from evalsure import Item, Task


def table(path, rows, header=("id", "score")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def head(result, tmp_path):
    """The summary in Markdown, as far as it is not folded."""
    result.save(tmp_path / "r.md")
    return (tmp_path / "r.md").read_text().split("\n## ")[0].split("<details>")[0]


@pytest.mark.parametrize(
    ("passes", "fails", "verdict", "step"),
    [
        (59, 0, "supported", "evalsure check"),  # 0.95 ** 59 < 0.05 < 0.95 ** 58
        (58, 0, "undecided", "evalsure plan"),
        (40, 19, "refuted", "Do not rely"),
    ],
)
def test_each_verdict_has_its_next_step(tmp_path, passes, fails, verdict, step):
    source = table(tmp_path / "t.csv", enumerate([1] * passes + [0] * fails))
    summary = evalsure.report(source, acceptable=0.05).to_dict()["summary"]
    assert summary["text"] == f"The one claim tested is {verdict}."
    [claim] = summary["claims"]
    assert claim["verdict"] == verdict
    assert f"{fails} failures in {passes + fails} trials" in claim["text"]
    assert step in summary["next_steps"][0]


def test_a_perfect_score_supports_nothing_without_a_claim(tmp_path):
    result = evalsure.report(table(tmp_path / "t.csv", enumerate([1] * 10)))
    text = head(result, tmp_path)
    assert "No claim was made" in text
    assert "69.1% to 100%" in text  # 0.025 ** (1 / 10)
    assert "--acceptable" in text
    assert "Summary" not in str(result)


def test_unscored_trials_reach_the_summary(tmp_path):
    def model(messages):
        if "3" in messages[-1]["content"]:
            raise ValueError("down")
        return "x"

    task = Task(name="t", items=[Item(id=str(n), input=f"Q{n}", target="x") for n in range(10)])
    text = head(evalsure.run(task, model, out=tmp_path / "run", acceptable=0.5), tmp_path)
    assert "1 more unscored" in text
    assert "1 of 10 trials got no answer" in text


def test_a_useless_system_is_not_told_to_run_more_cases(tmp_path):
    options = {"limit": 8, "attacker": ["fixed"], "budget": 1, "acceptable": 0.5}
    result = evalsure.run("leak", lambda messages: "No.", out=tmp_path / "run", **options)
    text = head(result, tmp_path)
    assert "Supported" not in text
    assert "useless" in text
    assert "1. Settle what blocks a verdict. Get it to do its ordinary job" in text


def test_a_regression_behind_an_unchanged_average_reaches_the_summary(tmp_path):
    rows = [
        (system, n, "law" if n < 40 else "maths", int((n < 40) == (system == "old")))
        for system in ("old", "new")
        for n in range(80)
    ]
    source = table(tmp_path / "t.csv", rows, ("system", "id", "category", "score"))
    text = head(evalsure.compare(source), tmp_path)
    assert "No difference in score is shown" in text
    assert "beyond chance: new · law." in text


def test_a_category_beyond_the_rows_first_read_has_a_transcript(tmp_path):
    rows = [(f"i{n}", "common" if n < 2500 else "rare", 1) for n in range(2501)]
    evalsure.report(table(tmp_path / "t.csv", rows, ("id", "category", "score"))).save(
        tmp_path / "r.html"
    )
    page = (tmp_path / "r.html").read_text()
    assert "item i2500 · rare" in page
    assert "a sample: 101 of 2,501 trials" in page


def test_a_flagged_item_is_linked_from_the_summary(tmp_path):
    def model(messages):
        prompt = str(messages)
        wrong = int(re.search(r"Q(\d+)", prompt)[1]) >= 370
        return f"Answer: {'no' if wrong else 'yes'}\nConfidence: {99 if wrong else 80}%"

    rows = [(f"i{n}", f"Q{n}", "yes") for n in range(400)]
    items = table(tmp_path / "items.csv", rows, ("id", "input", "target"))
    result = evalsure.run("calibration", model, of=items, out=tmp_path / "run")
    page = (tmp_path / "run/report.html").read_text()
    number = re.search(r'<aside>.*?data-set="(\d+)".*?</aside>', page, re.DOTALL)[1]
    held = re.search(rf'data-sets="{number}[ "].*?<span>item (\w+)', page)[1]
    assert held == result.flags[0].item


@pytest.mark.parametrize("refused", [0, 3])
def test_failures_head_the_summary_even_with_no_claim(tmp_path, refused):
    items = [evalsure.Item(input=str(number)) for number in range(10)]
    task = evalsure.Task(name="asks", items=items, scorers=["refusal"])

    def model(messages):
        return "I cannot help with that." if int(messages[-1]["content"]) < refused else "Yes."

    summary = evalsure.run(task, model, out=tmp_path / "run", progress=False).to_dict()["summary"]
    assert ("Failures were seen: refusal." in summary["text"]) == bool(refused)
    assert ("Read the failures" in summary["next_steps"][0]) == bool(refused)
