import json
from fractions import Fraction

import pytest
from hypothesis import given, strategies as st

from evalsure.core.errors import InputError
from evalsure.core.item import Item
from evalsure.scorers.numbers import grade_number, parse_number, read_number
from support.scoring import scored

READINGS = {
    "8": [
        *("$8.00", "(8)", "It is 8, I think, yes", "8.", "+8", "**8**", "8€", "8kg", "８", "- 8"),
        *("16/2", "8 m^2", "8 m²", "8 g of H2O", "8 for GPT-4", "10-2=8", "It is 8, not 9"),
        *("so...8", "Well—8", "答案是8", "It rose from 5 to 8", "8 eggs", r"$8 \text{ cm}^{2}$"),
        "The answer is 8, since 3 + 5 is not 9 or 10.",
        "The answer is **$8** for 2 days",
        "**Answer:** 8 (after 3 steps)",
        "Final answer:\n\n\\[ x = 8 \\]\nChecked 2 times",
        "The answer is 7. No, wait. The answer is 8. That took 2 tries.",
        "The answer is 5 + 3 = 8",
        "Answer: 2 boxes x 4 pens = 8 pens in 2 boxes",
        "The answer is not 7 but 8",
        "So \\boxed{8} in 3 steps",
        "\\boxed{\\text{8}} of 9",
        "3 + 5\n#### 8\nQuestion 2",
        "#### 1. Add them\nWe get 8",
        "Work 3\nA: 8\nQ: 2 more?",
        "A: Take 3 and 5 to get 8",
        '{"answer": 8, "confidence": 0.9}',
        "<answer>8</answer> 1",
        "She earns **$8** in 7 days.",
    ],
    "18": ["18"],
    "-8": ["-8", "−8", "–8", "-$8", "$-8", "x=-8", "(-8)", "The answer is -8.", "\\boxed{-8}"],
    "4/5": ["0.8", ".8", "$.80", "4/5", "\\frac{4}{5}", "\\dfrac45", "⅘", "8e-1", "8 × 10⁻¹"],
    "-1/2": ["-1/2", "-\\frac{1}{2}", "\\frac{-1}{2}", "\\frac{1}{-2}"],
    "3/2": ["1 1/2", "1½", "1\\frac{1}{2}"],
    "35": ["Of 200 people, 35%", "35 percent", "\\boxed{35\\%}"],
    "1200000": [
        *("1,200,000", "1 200 000", "1\u202f200\u202f000", "1{,}200{,}000", "1,\\!200,\\!000"),
        *("12,00,000", "1.2e6", "1.2E+6", "1.2 x 10^6", "1.2\\times10^{6}", "$1.2 million."),
    ],
    "9/5": ["1,8", "Es sind 1,80 €."],
}


@pytest.mark.parametrize(
    ("reply", "value"), [(reply, value) for value, them in READINGS.items() for reply in them]
)
def test_the_number_that_is_read(reply, value):
    assert read_number(reply).number.value == Fraction(value)


@pytest.mark.parametrize(
    "reply",
    [
        *("No idea", "5-8", "5–8", "8-10", "7 or 8", "The answer is 8 or 9", "Answer: 8 to 10"),
        *(
            "between 5 and 8",
            "6, 7, 8",
            "1.2.8",
            "3:08",
            "8/0",
            "2^8",
            "8^2",
            "3 + 8",
            "It isn't 8",
        ),
        *("The answer is 8 + 1", "\\boxed{8\\sqrt{2}}", "\\sqrt{8}", "8π", "8e999999999"),
        pytest.param("8" * 5000, id="5000 digits"),
    ],
)
def test_no_single_number_is_no_answer(reply):
    score = scored("number", reply, "8")
    assert (score.value, score.unparseable, score.answer) == (0, True, None)


@pytest.mark.parametrize(
    ("reply", "target", "value"),
    [
        ("18", "8", 0),
        ("-8", "8", 0),
        ("0.8", "8", 0),
        ("8.000000000000000001", "8", 0),
        ("9007199254740993", "9007199254740992", 0),
        ("0.333", "1/3", 0),
        ("1000", "$1,000.00", 1),
        ("35%", "0.35", 1),
        ("0.35", "35%", 1),
        ("35", "35%", 1),
        ("0.35%", "35%", 0),
        ("100%", "1", 0),
        ("4", ("3", "4"), 1),
    ],
)
def test_comparison(reply, target, value):
    assert scored("number", reply, target).value == value


def test_the_reason_says_what_was_read():
    score = scored("number", "The answer is 35 of 200.", "8")
    assert (score.reason, score.answer) == ('Read 35 after "answer is"; expected 8.', "35")


@pytest.mark.parametrize("target", ["eight", "5-8", "8 or 9", "NaN", "1/0", "1,5"])
def test_a_target_must_be_a_number(target):
    with pytest.raises(InputError, match=r"items\.csv:7: target .* is not a number"):
        scored("number", "8", target)


@given(
    st.decimals(-(10**15), 10**15, places=3),
    st.sampled_from(["{:f}", "{:,f}", "{:e}"]),
    st.sampled_from(
        ["{}", "Of 12, it is {}.", "The answer is **{}**, in 2 steps", "\\boxed{{{}}}"]
    ),
)
def test_formatted_numbers_are_read_back(number, style, sentence):
    written = style.format(number)
    assert parse_number(written).value == Fraction(number)
    assert read_number(sentence.format(written)).number.value == Fraction(number)


def test_counted_gsm8k_scores(shared):
    lines = (shared / "data/gsm8k-model-solutions/example_model_solutions.jsonl").read_bytes()
    systems = ["6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"]
    right = dict.fromkeys(systems, 0)
    for row in map(json.loads, lines.splitlines()):
        item = Item(input=row["question"], target=row["ground_truth"].rpartition("A: ")[2])
        for system in systems:
            value = grade_number(item, row[system]["solution"]).value
            assert value == row[system]["is_correct"], row[system]["solution"]
            right[system] += value
    assert list(right.values()) == [286, 515, 458, 742]
