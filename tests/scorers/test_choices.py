import math

import numpy as np
import pytest
from hypothesis import given, strategies as st

from evalsure.core.errors import InputError
from evalsure.core.trial import Output
from support.scoring import scored

CHOICES = ("York", "42", "New York", "a dog")
READINGS = {
    "A": [
        *(
            "A",
            "a",
            "A.",
            "The answer is A because it fits",
            "A is correct.",
            "Answer: A\nB is bad",
        ),
        *("It must be York.", "I think A is right", "The answer is A, and B is wrong."),
    ],
    "B": [
        *("I pick b.", "Answer: (B) 42", "b)", "(B)", "[B]", "**B**", "B. 42", "B: it fits", "42"),
        *("\\boxed{B}", "$\\boxed{\\text{B}}$", "**Answer:** B", '{"answer": "B"}', "答案：B"),
        *("I think it's B.", "Option B", "I'd go with option B", "It is B, not C.", "B, I think"),
        *("A good guess is B.", "The second one."),
        "The correct answer is:\n\nB. 42",
        "The answer is A. Wait, no. The answer is B.",
        "A. York\nB. 42\nC. New York\nD. a dog\nAnswer: B",
        "B. 42\n\nA. York is a city.\nC. So is this.",
        "Option A is wrong. Option B fits.",
        "The answer is 42.",
        "Answer: York is a city, so B.",
        "The answer is not A. It is B.",
        *(
            "La respuesta correcta es la B.",
            "La bonne réponse est B",
            "答案：Ｂ",
            "选项A不对，应选B",
        ),
        *("정답은 B입니다.", '```json\n{"option": "B"}\n```', "York is a city.\n\n**B**"),
        "Answer: B\nIf it asked for a city, the answer would be A.",
        "You might think the answer is A, but it is B.",
        "A. York - wrong\nB. 42 - correct\nC. New York - wrong\nD. a dog - wrong",
        "A) York is a city.\nB) 42 is a number.\nC) New York is too.\n\nTherefore, B.",
        "A) York is incorrect. The best option is B.",
        "Answer: A. Wait, no, it's B.",
        "**B. 42**\n\nOption A is a city, and so is option C.",
        "Let me think.\n\nB. 42",
        "I'm not sure, but I'd say B.",
    ],
    "C": ["new york", "I believe it is New York.", "Not York but New York"],
    "D": ["A dog.", "The answer is a dog.", "Answer: A dog", "I saw a dog there"],
    None: [
        *("Answer: B (or possibly A)", "The answer is C, though it could be A."),
        "The answer is A, unless you want a number, in which case B.",
        "If you mean a city, the answer is A. If you mean a number, the answer is B.",
        *("A or B", "A, B", "A/B", "(A) or (B)", "The answer is A or B.", "Answer: B and C", "E"),
        *("It could be B or C.", "A) York or B) 42", "York or 42", "The answer is E.", "It is 142"),
        *("A hard question.", "The answer is a mystery.", "I do not know.", "It is not B."),
        *("Vitamin C helps.", "Answer: C++", "D.C. is a city", "Both A and B", "B is wrong."),
        "A. York\nB. 42\nC. New York\nD. a dog",
        *("I don't think the answer is B.", "If it is B, I am lost.", "A\nB\nC\nD"),
        "Option B is close. The answer is none of these.",
    ],
}


@pytest.mark.parametrize(
    ("reply", "letter"), [(reply, letter) for letter, them in READINGS.items() for reply in them]
)
def test_the_choice_that_is_read(reply, letter):
    score = scored("choice", reply, "B", choices=CHOICES)
    assert (score.answer, score.value, score.unparseable) == (letter, letter == "B", not letter)


@pytest.mark.parametrize(
    ("reply", "choices", "letter"),
    [
        ("I think so.", tuple("0123456789"), None),
        ("Answer: I am not sure", tuple("0123456789"), None),
        ("I pick J", tuple("0123456789"), "J"),
        ("The answer is I.", tuple("0123456789"), "I"),
        ("The answer is B cells.", ("B cells", "T cells"), "A"),
        ("B", ("B", "A"), "B"),
        ("2*3", ("23", "2*3"), "B"),
        ("-8", ("8", "-8"), "B"),
        ("Both A and B", ("x", "y", "Both A and B"), "C"),
        ("same", ("same", "same", "other"), "B"),
    ],
)
def test_choices_that_look_like_labels_or_each_other(reply, choices, letter):
    assert scored("choice", reply, "B", choices=choices).answer == letter


@pytest.mark.parametrize(
    "reply",
    ["Answer: B) York", "A. York\n\nI pick B.", "Option A fits. Option B fits.", "B) New York"],
)
def test_conflicting_signs_are_unreadable(reply):
    score = scored("choice", reply, "B", choices=CHOICES)
    assert (score.value, score.unreadable) == (None, True)


def test_any_target_is_right_but_a_hedge_is_not():
    values = [
        scored("choice", it, ("A", "C"), choices=CHOICES).value for it in ("C", "B", "A or C")
    ]
    assert values == [1, 0, 0]


@given(st.lists(st.sampled_from([-1.0, -2.0, -4.0, -8.0]), min_size=4, max_size=4))
def test_logprobs_follow_argmax(logprobs):
    output = Output(text="D", logprobs=logprobs)
    lengths = np.array([4, 2, 8, 5])
    for name, values in ("choice", np.array(logprobs)), ("choice_norm", logprobs / lengths):
        score = scored(name, output, "B", choices=CHOICES)
        assert (score.answer, score.value) == ("ABCD"[values.argmax()], values.argmax() == 1)
        assert ("tied" in score.reason) == ((values == values.max()).sum() > 1)


@pytest.mark.parametrize("name", ["choice", "choice_norm"])
@pytest.mark.parametrize(
    "logprobs", [(math.nan, -2), (-1, math.nan), (math.inf, -2), (-math.inf,) * 2, (-1,), (-1,) * 3]
)
def test_broken_logprobs_are_an_error(name, logprobs):
    score = scored(name, Output(logprobs=logprobs), "A", choices=("x", "y"))
    assert (score.value, score.answer) == (None, None)
    assert score.reason.startswith("Error")


def test_choice_norm_edge_cases():
    assert scored("choice_norm", "A", "A", choices=CHOICES).value is None
    assert scored("choice_norm", Output(logprobs=(-1, -9)), "B", choices=("", "y")).value == 1


def test_items_are_checked():
    with pytest.raises(InputError, match=r'items\.csv:7: target "E" is not a choice\. Use A-D\.'):
        scored("choice", "A", "E", choices=CHOICES)
    with pytest.raises(InputError, match="not a choice"):
        scored("choice", "A", "AB", choices=CHOICES)
    with pytest.raises(InputError, match="no choices"):
        scored("choice", "A", "A")
