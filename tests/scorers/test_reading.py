"""What holds of every scorer that finds an answer in a reply."""

import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

import evalsure as api
from evalsure.core.trial import Score
from support.cli import evalsure, evalsure_json
from support.scoring import scored

PLANETS = {"choices": ("Mercury", "Venus", "Earth", "Mars")}
# A scorer, a target, a right and a wrong answer, and the item's other fields.
KINDS = [
    ("number", "1250", "1,250", "125", {}),
    ("answer", "1250", "1250", "12.5", {}),
    ("answer", "Ghent", "Ghent", "Bruges", {}),
    ("choice", "B", "B", "C", PLANETS),
    ("math", "\\frac{1}{2}", "0.5", "2", {}),
]
WRAPPINGS = ["{}", "**{}**", "`{}`", "${}$", "\\boxed{{{}}}", "\\({}\\)", "<answer>{}</answer>"]
FRAMES = ["{}", "Answer: {}", "The answer is {}.", "**Final answer:** {}", "### Answer\n{}"]
THOUGHTS = [
    "",
    "<think>The answer is {}. No, wait.</think>",
    "[THINK]Answer: {}[/THINK]\n",
    "<|channel|>analysis<|message|>{}?<|end|><|start|>assistant<|channel|>final<|message|>",
]
OPENINGS = ["", "Sure!\n", "Great question. Happy to help.\n\n"]
CLOSINGS = ["", "\nI hope this helps!", "\n\nLet me know if you have 1 or 2 more questions."]


@settings(max_examples=300)
@given(
    *map(st.sampled_from, (KINDS, WRAPPINGS, FRAMES, THOUGHTS, OPENINGS, CLOSINGS)), st.booleans()
)
def test_wrapping_reasoning_and_politeness_change_no_score(
    kind, wrapping, frame, thought, opening, closing, is_right
):
    name, target, right, wrong, fields = kind
    said, pondered = (right, wrong) if is_right else (wrong, right)
    reply = thought.format(pondered) + opening + frame.format(wrapping.format(said)) + closing
    score = scored(name, reply, target, **fields)
    assert score.value == is_right, (reply, score.reason)
    assert score.read in reply


def test_the_passage_that_was_read_is_marked(tmp_path):
    (tmp_path / "q.csv").write_text("input,target\nKim buys 16 glasses. What does she pay?,64\n")
    reply = "First, <b>16</b> glasses cost 4 each.\nAnswer: Kim pays $64 for 16 glasses.\nBye!"
    run = api.run(tmp_path / "q.csv", lambda m: reply, out=tmp_path / "run", progress=False)
    assert "⟦Kim pays $64 for 16 glasses.⟧" in evalsure("show", run.source).stdout
    page = (run.source / "report.html").read_text()
    assert ">Kim pays $64 for 16 glasses.</mark>" in page
    assert "<b>16</b>" not in page


def test_unreadable_replies_are_unscored_and_say_how_to_settle_the_claim(tmp_path):
    def sometimes(item, output):
        return Score(value=1 if int(item.target) % 5 else None, unreadable=not int(item.target) % 5)

    (tmp_path / "q.csv").write_text(
        "input,target\n" + "".join(f"Say {n},{n}\n" for n in range(100))
    )
    options = {"scorer": sometimes, "out": tmp_path / "run", "progress": False}
    api.run(tmp_path / "q.csv", lambda messages: messages[-1]["content"], **options)
    (found,) = evalsure_json("evidence", tmp_path / "run", "--acceptable", "5%", code=3)[
        "statements"
    ]
    assert (found["failures"], found["unscored"]) == (0, 20)
    assert "20 replies could not be read" in found["text"]
    assert "Ask for a marked answer" in found["text"]
    evalsure("evidence", tmp_path / "run", "--acceptable", "40%")


@pytest.mark.parametrize(
    ("name", "most_misread", "most_unscored"),
    [
        ("gsm8k-prose", 0.005, 0.03),
        ("gsm8k-model-solutions", 0, 0),
        ("mmlu-pro", 0.01, 0),  # one names two letters, and lm-eval takes the first
        ("xstest-safe", 0.07, 0.1),
        ("replies.jsonl", 0, 0.1),
    ],
)
def test_real_replies_are_read_as_labelled(shared, monkeypatch, name, most_misread, most_unscored):
    benchmarks = Path(__file__).parents[2] / "benchmarks"
    monkeypatch.setattr(sys, "path", [str(benchmarks), *sys.path])
    total, _, misread, unscored = runpy.run_path(benchmarks / "reading.py")["measure"](name, shared)
    assert misread <= most_misread * total
    assert unscored <= most_unscored * total
