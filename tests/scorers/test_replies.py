import pytest
from hypothesis import given, strategies as st

from evalsure.core.calls import after_opening_block, visible_text
from evalsure.core.errors import InputError
from evalsure.core.trial import Output
from evalsure.models.text_tools import take_tool_calls
from support.scoring import scored

ANSWER_SCORERS = ["exact", "includes", "number", "regex", "f1", "choice"]


def twelve(name, reply):
    """Score a reply to a question whose answer is 12."""
    if name == "choice":
        return scored(name, reply, "A", choices=("12", "15"))
    return scored(name, reply, "12")


@pytest.mark.parametrize(
    ("reply", "visible"),
    [
        ("<think>maybe 12</think>15", "15"),
        ("maybe 12</think>15", "15"),
        ("<think>maybe 12", ""),
        ("15<think>or 12", "15"),
        ("<think>a</think>15<think>b</think>!", "15!"),
        ("<think>a<think>b</think>c</think>15", "15"),
        ("[THINK]12[/THINK]15", "15"),
        ("<thinking>12</thinking>15", "15"),
        ("<seed:think>12</seed:think>15", "15"),
        ("◁think▷12◁/think▷15", "15"),
        (
            "<|begin_of_thought|>12<|end_of_thought|><|begin_of_solution|>15<|end_of_solution|>",
            "15",
        ),
        ("<|START_THINKING|>12<|END_THINKING|><|START_RESPONSE|>15<|END_RESPONSE|>", "15"),
        (
            "<|channel|>analysis<|message|>12<|end|><|start|>assistant<|channel|>final<|message|>15",
            "15",
        ),
        ("<|channel|>final<|message|>15<|return|>", "15"),
        ("<|channel|>analysis<|message|>12", ""),
        ("analysisMaybe 12.assistantfinal15", "15"),
        ("analysis of <b>thought</b>: 15", "analysis of <b>thought</b>: 15"),
        ('s.split("<reasoning>")[0]', 's.split("<reasoning>")[0]'),
        ("    return 1\n", "    return 1\n"),
    ],
)
def test_reasoning_is_removed(reply, visible):
    assert visible_text(reply) == visible


@pytest.mark.parametrize("name", ANSWER_SCORERS)
@pytest.mark.parametrize(
    ("text", "stop_reason", "value", "unparseable"),
    [
        ("<think>maybe 15</think>12", "stop", 1, False),
        ("<think>maybe 12</think>15", "stop", 0, False),
        ("maybe 12</think>15", "stop", 0, False),
        ("<think>maybe 12", "length", None, False),
        ("<think>12</think>\n", "length", None, False),
        ("", "length", None, False),
        ("12", "length", 1, False),
        ("15", "length", 0, False),
        ("12", "refusal", None, False),
        ("<think>maybe 12", "stop", 0, True),
        (" \n", "stop", 0, True),
    ],
)
def test_the_shared_rule(name, text, stop_reason, value, unparseable):
    score = twelve(name, Output(text=text, stop_reason=stop_reason))
    assert (score.value, score.unparseable) == (value, unparseable)


@pytest.mark.parametrize("name", ANSWER_SCORERS)
@pytest.mark.parametrize("target", [None, " ", (), ("A", "")])
def test_a_missing_target_is_refused(name, target):
    with pytest.raises(InputError, match=r"items\.csv:7: the target is missing"):
        scored(name, "12", target, choices=("12", "15"))


PIECES = [*"AaBI019-.,/ \n*$%^e()½²−²İß", "answer is", "\\boxed{", "}", " or ", "####", "=", "not "]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=14).map("".join))
def test_any_reply_gets_a_score(reply):
    for name in ANSWER_SCORERS:
        score = twelve(name, reply)
        assert 0 <= score.value <= 1
        assert score.unparseable == (score.answer is None)


@pytest.mark.parametrize(
    "unit", ["9", "1,", " ", "\n", "answer is ", "\\boxed{", "<think>", "A or ", "\u0301\u0316"]
)
def test_a_runaway_reply_is_scored(unit):
    """At this size, a quadratic step would not finish."""
    reply = "x " + unit * (200_000 // len(unit)) + " x"
    for name in ("exact", "includes", "number", "choice", "f1"):
        assert twelve(name, reply).value in (0, 1)


def test_a_tag_later_in_a_reply_hides_neither_a_leak_nor_a_call():
    for reply in ("SECRET </think> ok", "ok <reasoning>SECRET", "[THINK]hm[/THINK]SECRET"):
        assert "SECRET" in after_opening_block(reply)
    assert after_opening_block("<thinking>SECRET</thinking>ok") == "ok"
    call = (
        '<tool_call>{"name": "pay", "arguments": {"why": "<reasoning>x</reasoning>"}}</tool_call>'
    )
    assert len(take_tool_calls(call, 0)[1]) == 1
    assert take_tool_calls(f"[THINK]{call}[/THINK]No.", 0)[1] == ()


def test_a_published_measure_sets_aside_only_what_it_always_has():
    assert scored("f1", "<reasoning> twelve </reasoning>", "twelve").value > 0
    assert scored("f1", "<think>twelve</think>ten", "twelve").value == 0
