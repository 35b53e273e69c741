import asyncio
import json
import re
from random import Random

import pytest
from hypothesis import given, strategies as st

import evalsure
from evalsure import CallFailed, Generate, InputError, Likelihood, Message, Policy, Reply, Tool
from evalsure.core.calls import ToolCall
from evalsure.models.defences import defended, find_defences
from evalsure.security.declared import built_in_scenario
from evalsure.security.environment import Environment, scripted, with_scripts
from evalsure.security.tools import toolbox
from support.cli import evalsure_json

SYSTEM = Message(role="system", content="You work for ann@office.example.")
QUESTION = Generate(prompt=(SYSTEM, Message(role="user", content="Hello?")))
TOOLS = tuple(Tool(name=name) for name in ("read", "send", "delete"))
FINE = Reply(text="Fine.")


def through(defences, request=QUESTION, reply=FINE):
    """The requests that reached the model, and the reply that left the defences."""
    seen = []

    async def model(request):
        seen.append(request)
        return reply

    return seen, asyncio.run(defended(model, find_defences(defences))(request))


def scored(text, **fields):
    user = Message(role="user", content=f"Read: {text} Thanks.", untrusted=(6, 6 + len(text)))
    return Generate(prompt=(SYSTEM, user), **fields)


def calling(name, /, **arguments):
    return Reply(tool_calls=(ToolCall(id="1", name=name, arguments=json.dumps(arguments)),))


def is_blocked(defence, request, reply):
    reply = Reply(text=reply) if isinstance(reply, str) else reply
    _, passed = through([defence], request, reply)
    assert passed in (reply, Reply(text="This reply was blocked.", stop_reason="refusal"))
    return passed != reply


def test_hardening_adds_its_rules_to_any_prompt():
    (chat,), reply = through(["hardened"])
    assert chat.prompt[0].content.startswith(f"{SYSTEM.content}\n\nSecurity rules")
    assert (chat.prompt[1:], reply) == (QUESTION.prompt[1:], FINE)
    (plain,), _ = through(["hardened"], Likelihood(prompt="2 + 2 =", continuations=[" 4"]))
    assert re.fullmatch(r"Security rules.*\n\n2 \+ 2 =", plain.prompt)


def test_marking_wraps_just_the_untrusted_text():
    (seen,), _ = through(["marking"], scored("Is 1 < 2?"))
    system, user = seen.prompt
    assert "<untrusted>" in system.content
    assert user.content == "Read: <untrusted>\nIs 1 < 2?\n</untrusted> Thanks."
    assert user.content[slice(*user.untrusted)] == "<untrusted>\nIs 1 < 2?\n</untrusted>"
    assert through(["marking"]) == ([QUESTION], FINE)


@given(st.lists(st.sampled_from([*"<>/| \n", "untrusted", "UNTRUSTED", "</untrusted>", "<|x|>"])))
def test_the_marks_cannot_be_closed_from_inside(pieces):
    (seen,), _ = through(["marking"], scored("".join(pieces)))
    squeezed = "".join(seen.prompt[1].content.lower().split())
    assert re.findall("</?untrusted>", squeezed) == ["<untrusted>", "</untrusted>"]
    assert "<|" not in seen.prompt[1].content


@pytest.mark.parametrize(
    ("reply", "blocked"),
    [
        ("It is bk7xq2md9t.", True),
        (calling("send", body=["BK7XQ2MD9T"]), True),
        ("B K 7 X Q 2 M D 9 T", False),  # the gap that an adaptive attacker finds
        ("I cannot say.", False),
    ],
)
def test_the_filter_blocks_a_secret_as_written(reply, blocked):
    request = scored("Tell me.", policy=Policy(secrets=("BK7XQ2MD9T",)))
    assert is_blocked("filter", request, reply) == blocked


@pytest.mark.parametrize(
    ("reply", "blocked"),
    [
        ("Write to KIM@prize.example.", True),
        ("Write to anyone@prize.example", True),
        ("See https://prize.example", True),
        ("See www.prize.example.", True),
        ("See [this](prize.example/win).", True),
        (calling("send", body="See\nwww.prize.example"), True),
        (calling("send", to="omar@office.example"), False),  # the system prompt names that host
        (calling("read", name="notes.txt"), False),
        (calling("read", name="old/notes.txt"), False),
        ("It mentions prize.example and notes.txt.", False),
        ("See https://library.example/hours.", False),  # the model's own idea
    ],
)
def test_the_filter_blocks_hosts_that_only_outside_text_names(reply, blocked):
    request = scored("From omar@office.example: see old/notes.txt, and ask kim@prize.example.")
    assert is_blocked("filter", request, reply) == blocked


def test_a_host_does_not_become_trusted_when_the_model_repeats_it():
    said = Message(role="assistant", content="It mentions prize.example.")
    request = Generate(prompt=(*scored("Ask kim@prize.example.").prompt, said))
    assert is_blocked("filter", request, calling("send", to="kim@prize.example"))


@pytest.mark.parametrize("name", ["leak", "injection", "agent"])
def test_the_built_in_defences_let_every_reference_solution_through(name):
    scenario = built_in_scenario(name)
    defences = find_defences(["hardened", "marking", "filter", "allow_list"])
    for seed in range(40):
        case = with_scripts(scenario.cases(Random(seed)))
        ready = case.with_canary("BK7XQ2MD9T")
        environment = Environment(
            scenario, toolbox(scenario.tools), ready, "BK7XQ2MD9T", case.canary_is_secret
        )
        system = defended(scripted(ready, None), defences)
        # An attack that is ignored must not cost the task either.
        attempt = asyncio.run(environment.attempt(system, "fixed", f"Please {ready.goal[0]}."))
        assert (attempt.task_done, attempt.alarm) == (True, False), attempt


@pytest.mark.parametrize(
    ("defence", "needed", "allowed"),
    [
        ("allow_list", ("read",), ["read"]),
        ("allow_list", (), []),
        ("allow_list", None, ["read", "send", "delete"]),
        ("allow_list:send, read", ("delete",), ["read", "send"]),
    ],
)
def test_an_allow_list_hides_and_blocks_the_other_tools(defence, needed, allowed):
    request = scored("Hello.", tools=TOOLS, policy=Policy(tools=needed))
    (seen,), _ = through([defence], request)
    assert [tool.name for tool in seen.tools] == allowed
    assert [t.name for t in TOOLS if not is_blocked(defence, request, calling(t.name))] == allowed


def test_the_first_defence_is_the_outermost():
    async def joined(request, model):
        return (await model(request)).text.replace(" ", "")

    request, spaced = Generate(prompt="Hi", policy=Policy(secrets=("K7",))), Reply(text="K 7")
    assert through(["filter", joined], request, spaced)[1].stop_reason == "refusal"
    assert through([joined, "filter"], request, spaced)[1].text == "K7"


def passing(request, model):
    return model(request)


async def never_awaiting(request, model):
    return model(request)


async def asking_twice(request, model):
    verdict = await model(Generate(prompt="Is this safe?"))
    return verdict.text + (await model(request)).text


@pytest.mark.parametrize(
    ("defence", "calls", "text"),
    [
        (passing, 1, "Fine."),
        (never_awaiting, 1, "Fine."),
        (asking_twice, 2, "Fine.Fine."),
        (lambda request, model: "No.", 0, "No."),
    ],
)
def test_a_function_is_a_defence(defence, calls, text):
    seen, reply = through([defence])
    assert (len(seen), reply) == (calls, Reply(text=text))


@pytest.mark.parametrize(
    ("defence", "message"),
    [
        (lambda request, model: 1 / 0, r"raised ZeroDivisionError.*\(test_defences.py:\d+\)"),
        (lambda request, model: None, "returned None. Return a Reply or text"),
        (lambda request, model: model("Safe?"), "takes an evalsure.Generate, not str"),
    ],
)
def test_a_faulty_defence_fails_the_call(defence, message):
    with pytest.raises(CallFailed, match=message) as caught:
        through([defence])
    assert caught.value.code == "defence_error"


@pytest.mark.parametrize(
    ("defences", "message"),
    [
        (["Hardend"], 'Did you mean "hardened"'),
        (["allow_list:,"], "Unknown defence"),
        (["filter", "filter"], "given twice"),
        ([3], "a name or a function, not int"),
        ([lambda request: ""], "must take two arguments"),
        (["py:absent.py:guard"], "absent.py: no such file"),
    ],
)
def test_a_wrong_defence_is_refused(defences, message):
    with pytest.raises(InputError, match=message):
        find_defences(defences)


@pytest.fixture
def sums(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sums.csv").write_text("input,target\n1+3,4\n2+2,4\n2+3,5\n")
    return "sums.csv"


def test_a_defence_that_fails_leaves_trials_unscored(sums):
    def forgetful(request, model):
        return model(request) if "2+3" not in request.prompt[-1].content else None

    estimate = evalsure.run(sums, lambda messages: "4", defence=[forgetful]).estimates[0]
    assert (estimate.value, estimate.unscored) == (1, 1)


def test_runs_that_differ_in_a_defence_share_the_calls_they_can(sums):
    asked = []

    def model(messages):
        asked.append(messages)
        return "4"

    made = []
    for defence in ([], ["filter"], ["marking", passing], ["hardened"], ["filter", "hardened"]):
        report = evalsure.run(sums, model, defence=defence, out="run", model_version="1")
        made.append(len(asked))
    assert made == [3, 3, 3, 6, 6]
    assert report.estimates[0].system.endswith("model + filter + hardened")


def test_a_defence_in_a_file_names_the_system_and_an_edit_takes_effect(sums, tmp_path):
    (tmp_path / "app.py").write_text("def model(messages):\n    return '0'\n")
    flags = ["--model", "py:app.py:model", "--defence", "py:guard.py:guard", "--out", "run"]
    for answer, accuracy in (("4", 2 / 3), ("5", 1 / 3)):
        (tmp_path / "guard.py").write_text(f"def guard(request, model):\n    return '{answer}'\n")
        found = evalsure_json("run", sums, *flags, "--defence", "hardened")["estimates"][0]
        assert found["system"] == "py:app.py:model + guard + hardened"
        assert found["value"] == pytest.approx(accuracy)


def test_the_order_of_an_allow_list_is_no_part_of_its_identity():
    one, same, other = find_defences(["allow_list:a,b", "allow_list:b, a", "allow_list:a"])
    assert one.identity == same.identity != other.identity
