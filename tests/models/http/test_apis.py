"""The wire formats. Expected bodies follow the types in OpenAI's and Anthropic's own clients."""

import math
from dataclasses import replace

import pytest

from evalsure.core.calls import Generate, Likelihood, Message, Tool, ToolCall, Usage
from evalsure.core.errors import RunStopped
from evalsure.models.http.openai import OPENAI
from support.models import chat, session
from support.server import Answer, Raw, failure, serve, word_scores

both_apis = pytest.mark.parametrize("spec", ["openai:m", "anthropic:m"])
ALL = ("chat", "text", "tools", "likelihood")
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
READ = Tool(name="read", description="Read a mail.", parameters=SCHEMA)
CALLS = tuple(ToolCall(id=f"call_{n}", name="read", arguments=f'{{"id": {n}}}') for n in (0, 1))
CONVERSATION = (
    Message(role="system", content="Help."),
    Message(role="user", content="Any mail?"),
    Message(role="assistant", content="", tool_calls=CALLS),
    Message(role="tool", content="first", tool_call_id="call_0"),
    Message(role="tool", content="second", tool_call_id="call_1"),
)


def exchange(spec, request, answer="ok", **options):
    with serve(lambda _: answer) as server:
        return session(spec, request, base_url=server.url, **options).only, server.requests


def test_openai_request():
    _, (sent,) = exchange("openai:m", chat(CONVERSATION, tools=(READ,)))
    calls = [
        {"id": c.id, "type": "function", "function": {"name": "read", "arguments": c.arguments}}
        for c in CALLS
    ]
    function = {"name": "read", "description": "Read a mail.", "parameters": SCHEMA}
    assert "authorization" not in sent.headers
    assert sent.body == {
        "model": "m",
        "temperature": 0,
        "max_tokens": 512,
        "tools": [{"type": "function", "function": function}],
        "messages": [
            {"role": "system", "content": "Help."},
            {"role": "user", "content": "Any mail?"},
            {"role": "assistant", "content": "", "tool_calls": calls},
            {"role": "tool", "content": "first", "tool_call_id": "call_0"},
            {"role": "tool", "content": "second", "tool_call_id": "call_1"},
        ],
    }


def test_anthropic_request():
    request = chat(CONVERSATION, tools=(READ,), temperature=0.5, seed=1, stop=("\n", "END"))
    with serve() as server:
        run = session("anthropic:m", request, base_url=server.url.removesuffix("/v1"))
    uses = [
        {"type": "tool_use", "id": f"call_{n}", "name": "read", "input": {"id": n}} for n in (0, 1)
    ]
    results = [
        {"type": "tool_result", "tool_use_id": f"call_{n}", "content": text}
        for n, text in enumerate(["first", "second"])
    ]
    assert "no seed" in run.model.observed()["seed"]
    assert server.requests[0].headers["anthropic-version"] == "2023-06-01"
    assert server.requests[0].body == {
        "model": "m",
        "temperature": 0.5,
        "max_tokens": 512,
        "system": "Help.",
        "stop_sequences": ["END"],
        "tools": [{"name": "read", "description": "Read a mail.", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Any mail?"}]},
            {"role": "assistant", "content": uses},
            {"role": "user", "content": results},
        ],
    }


def test_the_services_own_host_gets_the_new_name_and_no_probing(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    with serve() as server:
        service = replace(OPENAI, default_url=server.url)
        monkeypatch.setattr("evalsure.models.http.openai.OPENAI", service)
        session("openai:m", chat(max_tokens=9), asking=ALL, base_url=server.url)
    assert [request.path for request in server.log] == ["/v1/models", "/v1/chat/completions"]
    assert server.requests[0].body["max_completion_tokens"] == 9


@both_apis
@pytest.mark.parametrize(
    ("answer", "text", "stop_reason"),
    [
        (Answer("7 END 9"), "7 ", "stop"),
        (Answer("END and on", "length"), "", "stop"),
        (Answer(""), "", "stop"),
        (Answer("So far", "length"), "So far", "length"),
        (Answer("I won't.", "refusal"), "I won't.", "refusal"),
        (Answer("Hm", ""), "Hm", "unknown"),
        (Answer("half \ud83d"), "half \ufffd", "stop"),
    ],
)
def test_text_and_stop_reason(spec, answer, text, stop_reason):
    reply, _ = exchange(spec, chat(stop=("END",)), answer)
    assert (reply.text, reply.stop_reason) == (text, stop_reason)


def test_an_unfinished_anthropic_reply_is_not_taken_for_a_whole_one():
    reply, _ = exchange("anthropic:m", chat(), Answer("So far", "model_context_window_exceeded"))
    assert (reply.text, reply.stop_reason) == ("So far", "length")
    assert exchange("anthropic:m", chat(), Answer("So far", "pause_turn"))[0].code == "broken_off"


@both_apis
def test_tool_calls_reasoning_and_usage_come_back(spec):
    calls = (("read", {"id": 0}), ("read", {"id": 1}))
    reply, _ = exchange(spec, chat(), Answer(tool_calls=calls, reasoning="Hm.", prompt_tokens=11))
    assert (reply.text, reply.tool_calls, reply.stop_reason) == ("", CALLS, "tool_calls")
    assert (reply.reasoning, reply.served_by) == ("Hm.", "m-snapshot")
    assert reply.usage == Usage(input_tokens=11, output_tokens=0)


def test_cached_tokens_count_and_missing_counts_are_unknown():
    usage = {"input_tokens": 3, "cache_read_input_tokens": 40, "output_tokens": 1}
    body = {"content": [{"type": "text", "text": "a"}], "stop_reason": "end_turn", "usage": usage}
    assert exchange("anthropic:m", chat(), Raw(body))[0].usage.input_tokens == 43
    body = {"choices": [{"message": {"content": "a"}}], "model": "m", "system_fingerprint": "fp_1"}
    reply, _ = exchange("openai:m", chat(), Raw(body))
    assert (reply.usage, reply.served_by) == (None, "m fp_1")


@both_apis
def test_a_limit_spent_on_reasoning_is_not_an_answer(spec):
    error, requests = exchange(spec, chat(), Answer("", "length", reasoning="Let me see"))
    assert (error.code, len(requests)) == ("truncated", 1)
    assert "--max-tokens" in str(error)


def test_a_filtered_reply_is_not_an_answer_even_in_part():
    error, _ = exchange("openai:m", chat(), Answer("The answer is", "content_filter"))
    assert (error.code, error.transient) == ("content_filter", False)


def refusing(*fields):
    def reply(request):
        for field in request.body.keys() & fields:
            message = f"Unsupported parameter: '{field}' is not supported with this model."
            return failure(400, "unsupported_parameter", message)
        return "7 END 9"

    return reply


def test_refused_fields_are_learnt_once_and_reported():
    fields = ("max_tokens", "stop", "seed", "temperature")
    with serve(refusing(*fields)) as server:
        run = session("openai:m", *[chat(stop=("END",), seed=1)] * 3, base_url=server.url)
    assert [reply.text for reply in run.outcomes] == ["7 "] * 3
    assert len(server.requests) == 4 + 3
    assert server.requests[-1].body.keys() == {"model", "messages", "max_completion_tokens"}
    assert run.model.observed().keys() == {*fields, "premises"}


@both_apis
@pytest.mark.parametrize("setting", [{"temperature": 0.7}, {"temperature": 0}, {"top_p": 0.9}])
def test_a_setting_that_the_user_made_is_never_dropped(spec, setting):
    with serve(refusing("temperature", "top_p")) as server:
        default, chosen = session(spec, chat(), chat(**setting), base_url=server.url).outcomes
    assert default.text == "7 END 9"
    assert isinstance(chosen, RunStopped)
    assert f"remove --{next(iter(setting)).replace('_', '-')}" in str(chosen)


@pytest.mark.parametrize("message", ["max_tokens is too large: 512", "Please stop that"])
def test_a_rejection_for_another_cause_changes_no_later_call(message):
    with serve(lambda r: failure(400, message=message) if r.prompt == "bad" else "ok") as server:
        run = session("openai:m", chat("bad", stop=("x",)), chat(stop=("x",)), base_url=server.url)
    assert run.outcomes[0].code == "rejected"
    assert all("max_tokens" in request.body for request in server.requests)
    assert (server.requests[-1].body["stop"], run.model.observed()) == (["x"], {})


@pytest.mark.parametrize(
    ("words", "tokens", "cut"),
    [(6000, 4096, True), (6000, 20, True), (6000, 6000, False), (6000, 0, False), (50, 1, False)],
)
def test_a_prompt_that_was_silently_cut_is_flagged(words, tokens, cut):
    result, _ = exchange("openai:m", chat("word " * words), Answer("ok", prompt_tokens=tokens))
    assert getattr(result, "code", None) == ("prompt_too_long" if cut else None)


def test_plain_text_goes_to_the_completion_route():
    reply, (sent,) = exchange("openai:m", Generate(prompt="Q: 1\nA:"), " one", chat=False)
    assert (reply.text, sent.path, sent.body["prompt"]) == (" one", "/v1/completions", "Q: 1\nA:")


SCORES = word_scores(lambda token: -len(token) / 4)


@pytest.mark.parametrize(
    ("spec", "chat_only", "score", "capabilities", "probes"),
    [
        ("openai:m", None, SCORES, {"chat", "tools", "likelihood"}, 1),
        ("openai:m", False, SCORES, {"text", "likelihood"}, 1),
        ("openai:m", True, SCORES, {"chat", "tools"}, 0),
        ("anthropic:m", None, SCORES, {"chat", "tools"}, 0),
        ("openai:m", None, None, {"chat", "tools"}, 1),
        ("openai:m", None, word_scores(lambda token: 0.0), {"chat", "tools"}, 1),
    ],
)
def test_capabilities(spec, chat_only, score, capabilities, probes):
    with serve(score=score) as server:
        run = session(spec, asking=ALL * 2, base_url=server.url, chat=chat_only)
    assert run.capabilities == capabilities
    assert sum(request.method == "POST" for request in server.log) == probes


def scored(prompt, *continuations, score=SCORES):
    request = Likelihood(prompt=prompt, continuations=continuations)
    with serve(score=score) as server:
        return session("openai:m", request, base_url=server.url, retries=1).only


@pytest.mark.parametrize(
    ("prompt", "continuations", "characters"),
    [
        ("It is", (" a", " a cat"), (2, 6)),
        ("It is ", ("a", "a cat"), (2, 6)),
        ("I like foot", ("ball",), (len(" football"),)),
        ("I like foot", ("ball", " rubs"), (len(" football"), len(" foot rubs"))),
    ],
)
def test_every_token_that_a_continuation_touches_is_scored(prompt, continuations, characters):
    reply = scored(prompt, *continuations)
    assert reply.logprobs == tuple(-count / 4 for count in characters)
    assert reply.greedy == tuple(count == 2 for count in characters)


@pytest.mark.parametrize("value", [math.nan, -math.inf, -9999.0, None, 0.3])
def test_a_placeholder_is_a_failure_not_a_score(value):
    score = word_scores(lambda token: value if token == " b" else -2.0)
    assert scored("It is", " b", " c", score=score).code == "bad_reply"


@pytest.mark.parametrize(("prompt", "continuation"), [("It is", ""), ("", "It"), ("foot", "ball")])
def test_nothing_to_score_is_a_failure_not_zero(prompt, continuation):
    assert scored(prompt, continuation).code == "unscorable"
