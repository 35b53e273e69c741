import time

import pytest
from hypothesis import given, seed, settings, strategies as st

from evalsure.core.item import Item
from evalsure.scorers.finding import passages
from evalsure.scorers.numbers import grade_number
from support.scoring import scored


@pytest.mark.parametrize(
    ("reply", "first"),
    [
        ("Answer: Bruges. No, wait. Answer: **Ghent**. It has a castle.", "Ghent."),
        ("The answer is Bruges. Sorry, I meant Ghent.", "Ghent."),
        ("Bruges is wrong, so the answer is Ghent", "Ghent"),
        ("You might think the answer is Bruges. It is Ghent.", "It is Ghent."),
        ("I don't think the answer is Bruges. It is Ghent.", "It is Ghent."),
        ("Answer: Ghent\n\nIf it were about canals, the answer would be Bruges.", "Ghent"),
        ("Answer:\n1. Go north.\n2. Reach Ghent.", "Reach Ghent."),
        ("It is St. Louis. Let me know if that helps.", "It is St. Louis."),
        ("It is 4.\n\nLet's verify:\n4 / 2 = 2\n2 - 1 = 1", "It is 4."),
        ("Ghent. This is because Bruges has no castle.", "Ghent."),
        ("$\\boxed{2}$ or $\\boxed{3}$", "2$ or $3"),
        ("\\boxed{2}, which goes in \\boxed{}", "2"),
        ("The answer is:\n\\[\n\\frac{1}{2}\n\\]", "\\frac{1}{2}"),
        ('Here:\n```json\n{"why": "3", "answer": "\\frac{\\sqrt2}{2}"}\n```', "\\frac{\\sqrt2}{2}"),
    ],
)
def test_the_likeliest_passage_comes_first(reply, first):
    passage = next(passages(reply))
    assert passage.text == first
    assert passage.written in reply


@seed(12)
@settings(max_examples=200, deadline=None)
@given(
    st.integers(-(10**7), 10**7),
    st.booleans(),
    st.sampled_from(["{}", "**{}**", "*{}*", "`{}`", "${}$", "\\({}\\)", "\\boxed{{{}}}"]),
    st.sampled_from(
        [
            *("{}", "Answer: {}", "So Kim has {} after 3 days.", "<answer>{}</answer>"),
            '\n```json\n{{"answer": "{}", "steps": 2}}\n```\n',
        ]
    ),
    st.sampled_from(["", "<think>The answer is 77.</think>", "[THINK]\\boxed{77}[/THINK]"]),
    st.sampled_from(["", "Sure! ", "Good question, thank you.\n\n"]),
    st.sampled_from(["", "\nI hope this helps!", "\n\nLet me know if you want 2 more examples."]),
)
def test_wrapping_reasoning_and_politeness_change_no_number(
    number, right, wrapping, frame, reasoning, before, after
):
    reply = reasoning + before + frame.format(wrapping.format(number)) + after
    if number != 3:
        assert scored("number", reply, str(number if right else 10**8)).value == right


HOSTILE = [
    *("1", "1,", "1 ", "1.", " ", "\n", "*", "#", "# ", "$", "{", "(", "`", "\\[", "$$\n", ". "),
    *("\\boxed{", "\\boxed{1},", "Answer: ", "Answer:\n", "<answer>", "```json{", "one ", "a"),
    *("1 = 1, which is ", "1. 1\n", "wait, no ", "not 1. ", "Answer: not 1 or two. "),
]


@pytest.mark.parametrize("unit", HOSTILE)
def test_a_megabyte_is_read_in_seconds(unit):
    """Quadratic work on a million characters would take minutes."""
    started = time.process_time()
    grade_number(Item(input="How many?", target="8"), "Answer: " + unit * (10**6 // len(unit)))
    assert time.process_time() - started < 5
