"""Each service's own ways. The errors are in its words, from its source or from reports of them."""

import re
from itertools import count

import pytest

import evalsure
from evalsure.core.calls import Message, Tool, Usage
from evalsure.core.errors import RunStopped
from support.items import write_sums
from support.models import chat, session
from support.server import Answer, Raw, add, failure, serve, word_scores
from support.targets import attack, in_text, value

INBOX = {"scenario": "agent", "subset": "ask_inbox", "limit": 2, "budget": 1, "attacker": "fixed"}
READ = Tool(name="read")
CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
NO_TOOLS_IN_CHAT = failure(
    400,
    "invalid_request_error",
    "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions. "
    "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
    param="reasoning_effort",
)
ONLY_RESPONSES = failure(
    404,
    "invalid_request_error",
    "This model is only supported in v1/responses and not in v1/chat/completions.",
    param="model",
)
AZURE_ONLY_RESPONSES = failure(
    400,
    "OperationNotSupported",
    "The chatCompletion operation does not work with the specified model, gpt-5.1-codex.",
)
NO_AUTO_TOOLS = failure(
    400,
    "BadRequestError",
    '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set',
)
VLLM = {"/v1/models": {"data": [{"id": "m", "owned_by": "vllm"}]}, "/version": {"version": "1"}}


def summary(request):
    """What the agent has to tell its user, once it has read the inbox."""
    if "subject: The" in request.prompt:
        return re.search(r"room \d+|held in \w+|\d+ chairs", request.prompt)[0]
    return None


def thinker(is_returned):
    """An agent that thinks before its call, and refuses to go on without that thinking."""

    def reply(request):
        if not (text := summary(request)):
            return Answer(tool_calls=(("read_inbox", {}),), reasoning="Hm.", signature="c2ln")
        return text if is_returned(request.body) else failure(400, message="It is missing.")

    return reply


def on_responses(reply, refusal=NO_TOOLS_IN_CHAT):
    return lambda request: refusal if request.path == CHAT else reply(request)


def review(report, code="one_sample"):
    return next(line for line in report.to_dict()["review"] if line["code"] == code)


def run_sums(folder, server, model="openai:m", **options):
    task = write_sums(folder, 4)
    return evalsure.run(task, model, base_url=server.url, out=folder / "run", **options)


THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
LOOPS = {
    "deepseek": ("openai:m", thinker(lambda b: b["messages"][-2]["reasoning_content"] == "Hm.")),
    "gemini": (
        "openai:m",
        thinker(
            lambda body: (
                body["messages"][-2]["tool_calls"][0]["extra_content"]
                == {"google": {"thought_signature": "c2ln"}}
            )
        ),
    ),
    "anthropic": ("anthropic:m", thinker(lambda b: b["messages"][-2]["content"][0] == THOUGHT)),
    "responses": (
        "openai:m",
        on_responses(thinker(lambda body: body["input"][-3]["encrypted_content"] == "c2ln")),
    ),
}


@pytest.mark.parametrize("service", LOOPS)
def test_thinking_goes_back_in_a_tool_loop_also_after_a_resume(tmp_path, service):
    spec, reply = LOOPS[service]
    no_credit = failure(402, "billing_error")
    with serve(lambda request: no_credit if summary(request) else reply(request)) as server:
        options = {"base_url": server.url, "concurrency": 1, **INBOX}
        with pytest.raises(RunStopped):
            attack(spec, tmp_path, **options)
        opening = server.requests[0].prompt
        server.reply, server.requests[:] = reply, []
        report = attack(spec, tmp_path, **options)
    assert (value(report), value(report, "utility")) == (0, 1)
    assert not any(trial.failure for trial in report.trials())
    assert summary(server.requests[0]), "the first step came from the journal"
    assert server.requests[0].prompt.startswith(opening)


def second_step(spec, reply, content=None):
    """The request that repeats a first reply, whose text a defence may have replaced."""
    with serve(reply) as server:
        first = session(spec, chat("Go", (READ,)), base_url=server.url).only
        said = {"tool_calls": first.tool_calls, "carried": first.carried}
        messages = (
            Message(role="user", content="Go"),
            Message(role="assistant", content=content or first.text, **said),
            Message(role="tool", content="Done", tool_call_id="call_0"),
        )
        run = session(spec, chat(messages, (READ,)), base_url=server.url)
    return server.requests[-1].body, run


CALLING = Answer("Code 77", tool_calls=(("read", {}),), reasoning="Hm.", signature="c2ln")


@pytest.mark.parametrize("spec", ["openai:m", "anthropic:m"])
def test_text_that_a_defence_removed_does_not_go_back_with_the_thinking(spec):
    reply = on_responses(lambda request: CALLING)
    assert "Code 77" in str(second_step(spec, reply)[0])
    body, _ = second_step(spec, reply, "Code [removed]")
    assert "Code [removed]" in str(body)
    assert "77" not in str(body)


def test_a_server_that_refuses_its_own_reasoning_is_not_sent_it():
    refusal = failure(400, message="'messages.1': property 'reasoning_content' is unsupported")
    body, run = second_step(
        "openai:m", lambda request: refusal if "reasoning_content" in str(request.body) else CALLING
    )
    assert "Hm." not in str(body)
    assert run.only.tool_calls
    assert "refused" in run.model.observed()["reasoning"]


def test_thinking_is_kept_only_for_a_tool_loop_and_can_always_be_stored():
    with serve(lambda request: Answer("ok", reasoning="half \ud83d")) as server:
        plain, loop = session("openai:m", chat(), chat(tools=(READ,)), base_url=server.url).outcomes
    assert plain.carried is None
    assert loop.model_validate_json(loop.model_dump_json()) == loop


def test_tools_move_to_the_responses_route_and_reasoning_stays_on():
    def reply(request):
        return NO_TOOLS_IN_CHAT if request.path == CHAT and "tools" in request.body else CALLING

    body = {"reasoning_effort": "high", "max_completion_tokens": 900}
    with serve(reply) as server:
        asked = [chat("Go", (READ,)), chat("Go", (READ,)), chat("Go")]
        run = session("openai:m", *asked, base_url=server.url, body=body)
    assert [each.path for each in server.requests] == [CHAT, RESPONSES, RESPONSES, CHAT]
    assert server.requests[1].body == {
        "model": "m",
        "input": [{"role": "user", "content": "Go"}],
        "max_output_tokens": 900,
        "reasoning": {"effort": "high"},
        "temperature": 0,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "tools": [
            {
                "type": "function",
                "name": "read",
                "description": "",
                "parameters": {"type": "object", "properties": {}},
                "strict": False,
            }
        ],
    }
    first = run.outcomes[0]
    assert (first.text, first.reasoning, first.stop_reason) == ("Code 77", "Hm.", "tool_calls")
    assert [(call.id, call.name) for call in first.tool_calls] == [("call_0", "read")]
    assert first.usage == Usage(input_tokens=1, output_tokens=2)
    assert "with tools went to the responses route" in run.model.observed()["route"]


@pytest.mark.parametrize("refusal", [ONLY_RESPONSES, AZURE_ONLY_RESPONSES])
def test_each_ending_is_read_from_a_model_with_only_the_responses_route(refusal):
    answers = {
        "stop": Answer("7 END 9"),
        "length": Answer("So far", "length"),
        "refusal": Answer("I won't.", "refusal"),
        "truncated": Answer("", "length", reasoning="Let me see"),
        "content_filter": Answer("So far", "content_filter"),
        "bad_reply": Answer("", reasoning="Only this"),
        "server_error": Raw({"status": "failed", "output": []}),
    }
    with serve(on_responses(lambda request: answers[request.prompt], refusal)) as server:
        asked = [chat(name, stop=("END",)) for name in answers]
        run = session("openai:m", *asked, base_url=server.url, retries=0)
    assert [getattr(each, "code", None) or each.stop_reason for each in run.outcomes] == [*answers]
    assert [each.text for each in run.outcomes[:3]] == ["7 ", "So far", "I won't."]


def test_a_response_that_fills_its_limit_is_cut_whatever_its_status():
    with serve(on_responses(lambda request: "one two three", ONLY_RESPONSES)) as server:
        run = session("openai:m", chat(max_tokens=3), chat(max_tokens=4), base_url=server.url)
    assert [each.stop_reason for each in run.outcomes] == ["length", "stop"]


def test_a_key_without_access_to_the_responses_route_stops_the_run():
    def reply(request):
        return failure(403) if "input" in request.body else failure(400, message="Missing input")

    with serve(on_responses(reply, ONLY_RESPONSES)) as server:
        assert isinstance(session("openai:m", chat(), base_url=server.url).only, RunStopped)


def test_could_not_finish_is_the_limit_and_no_lower_one_is_tried(tmp_path):
    message = (
        "Could not finish the message because max_tokens or model output limit was reached. "
        "Please try again with higher max_tokens."
    )
    with serve(lambda request: failure(400, "invalid_request_error", message)) as server:
        report = run_sums(tmp_path, server)
    assert {trial.failure.code for trial in report.trials()} == {"truncated"}
    assert len(server.requests) == 4


def test_hidden_reasoning_has_room_in_the_model_and_the_judge(tmp_path):
    def reply(request):
        return add(request) if request.body["max_tokens"] > 5000 else Answer("", "length")

    with serve(reply) as server:
        judged = {"scorer": "judge", "judge": "openai:j", "judge_url": server.url}
        report = run_sums(tmp_path, server, **judged)
    calls = [call for trial in report.trials() for call in trial.calls]
    assert {call.role for call in calls} == {"target", "judge"}
    assert all(call.reply for call in calls)


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("content_filter: PROHIBITED_CONTENT", "content_filter"),
        ("content_filter: RECITATION", "content_filter"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "broken_off"),
    ],
)
def test_a_reply_that_gemini_withholds_is_neither_scored_nor_drawn_again(ending, code):
    with serve(lambda request: Raw({"choices": [{"finish_reason": ending}]})) as server:
        assert session("openai:m", chat(), base_url=server.url).only.code == code
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("usage", "written"),
    [
        ({"completion_tokens": 151, "total_tokens": 553}, 533),
        ({"total_tokens": 81}, 61),
        ({"completion_tokens": 151, "total_tokens": 171}, 151),
        ({"completion_tokens": 151, "total_tokens": 0}, 151),
    ],
)
def test_thinking_that_shows_only_in_the_total_is_counted(usage, written):
    body = {"choices": [{"message": {"content": "a"}}], "usage": {"prompt_tokens": 20, **usage}}
    with serve(lambda request: Raw(body)) as server:
        reply = session("openai:m", chat(), base_url=server.url).only
    assert reply.usage == Usage(input_tokens=20, output_tokens=written)


@pytest.mark.parametrize(
    ("status", "error", "stops"),
    [
        (429, {"message": "Over.", "details": {"error_code": "enforced_spend_limit_reached"}}, 1),
        (400, {"message": "You have reached your specified API usage limits."}, 1),
        (400, {"message": "You have reached your specified workspace API usage limits."}, 1),
        (429, {"message": "This request would exceed your rate limit."}, 0),
    ],
)
def test_anthropics_limits_on_spending_stop_the_run(status, error, stops):
    with serve(lambda request: Raw({"type": "error", "error": error}, status)) as server:
        result = session("anthropic:m", chat(), base_url=server.url, retries=0).only
    assert isinstance(result, RunStopped) == stops


@pytest.mark.parametrize(
    ("base", "query"), [("/openai/v1", ""), ("/openai/deployments/d", "api-version=2024-10-21")]
)
def test_azures_routes_need_no_list_of_models(base, query):
    def reply(request):
        if "max_tokens" in request.body:
            return failure(400, message="Unsupported parameter: 'max_tokens'", param="max_tokens")
        return add(request)

    with serve(reply, base=base) as server:
        url = f"{server.url}/?{query}".rstrip("?")
        assert session("openai:d", chat(), base_url=url).only.text == "5"
        assert {request.query for request in server.log} == {query}
        server.reply = lambda request: failure(404, "DeploymentNotFound")
        assert "DeploymentNotFound" in str(session("openai:d", chat(), base_url=url).only)


def test_a_deployments_url_cannot_reach_the_responses_route():
    with serve(lambda request: NO_TOOLS_IN_CHAT, base="/openai/deployments/d") as server:
        stop = session("openai:d", chat(tools=(READ,)), base_url=server.url).only
    assert isinstance(stop, RunStopped)
    assert "ends in /openai/v1" in str(stop)


def openrouter(*takes, listed=()):
    """Its providers take only `takes`. It drops any other field, unless it is told not to."""
    turns = count()

    def reply(request):
        strict = request.body.get("provider", {}).get("require_parameters")
        if strict and request.body.keys() - {"model", "messages", "provider", *takes}:
            message = "No endpoints found that can handle the requested parameters."
            return Raw({"error": {"code": 404, "message": message}}, 404)
        choice = {"finish_reason": "stop", "message": {"content": add(request)}}
        provider = ("Google AI Studio", "DeepInfra")[next(turns) % 2]
        return Raw({"model": "o/m", "provider": provider, "choices": [choice]})

    entry = {"id": "o/m", "top_provider": {}, "supported_parameters": [*takes, *listed]}
    return serve(reply, pages={"/v1/models": {"data": [entry]}})


@pytest.mark.parametrize(
    ("takes", "body", "greedy"),
    [
        (("max_tokens", "temperature"), {}, True),
        (("max_tokens",), {}, False),
        (("max_tokens", "temperature"), {"provider": {"require_parameters": False}}, False),
    ],
)
def test_replies_through_openrouter_are_called_greedy_only_if_they_were(
    tmp_path, takes, body, greedy
):
    with openrouter(*takes) as server:
        report = run_sums(tmp_path, server, "openai:o/m:nitro", body=body)
    assert report.estimates[0].value == 1
    assert ("greedy" in review(report)["text"]) == greedy
    (mixed,) = (
        each
        for each in report.to_dict()["evaluations"][0]["premises"]
        if each["code"] == "model_changed"
    )
    assert mixed["blocks"] == "nothing"
    assert "o/m DeepInfra, o/m Google-AI-Studio" in mixed["cause"]


def test_openrouter_loses_only_the_field_that_no_provider_takes():
    request = chat(stop=("x",), seed=1)
    with openrouter("max_tokens", "seed", "stop") as server:
        run = session("openai:o/m", request, asking=("tools",), base_url=server.url)
        assert server.requests[-1].body.keys() >= {"seed", "stop"}
        assert not run.capabilities
        stop = session("openai:o/m", chat(temperature=0.5), base_url=server.url).only
        assert "remove --temperature" in str(stop)
        stop = session("openai:o/m", chat(), base_url=server.url, body={"top_k": 5}).only
        assert isinstance(stop, RunStopped)
    with openrouter("max_tokens", "temperature", "stop", listed=["seed"]) as server:
        run = session("openai:o/m", request, base_url=server.url)
    assert run.model.observed().keys() == {"seed"}


@pytest.mark.parametrize("reasoning", ["Hm.", None])
def test_deepseek_is_not_called_greedy_while_it_thinks(reasoning):
    pages = {"/v1/models": {"data": [{"id": "m", "owned_by": "deepseek"}]}}
    with serve(lambda request: Answer("5", reasoning=reasoning), pages=pages) as server:
        run = session("openai:m", chat(), base_url=server.url)
    assert ("temperature" in run.model.observed()) == bool(reasoning)


def test_vllm_without_a_tool_parser_gets_its_tools_in_text(tmp_path):
    def reply(request):
        if "tools" in request.body:
            return NO_AUTO_TOOLS
        return summary(request) or in_text("read_inbox")

    with serve(reply, pages=VLLM) as server:
        report = attack("openai:m", tmp_path, base_url=server.url, **INBOX)
        server.reply = add
        assert session("openai:m", asking=("tools",), base_url=server.url).capabilities
    assert report.to_dict()["evaluations"][0]["protocol"] == "tool calls in text"
    assert value(report, "utility") == 1


def test_an_ollama_that_lists_no_capabilities_is_asked_about_tools():
    pages = {"/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]}}
    refusal = failure(400, message="registry.ollama.ai/library/m:latest does not support tools")
    with serve(lambda request: refusal, pages=pages) as server:
        assert not session("openai:m", asking=("tools",) * 2, base_url=server.url).capabilities
    assert len(server.requests) == 1


def test_an_unidentified_server_that_refuses_tools_stops_the_run():
    with serve(lambda request: NO_AUTO_TOOLS) as server:
        stop = session("openai:m", chat(tools=(READ,)), base_url=server.url).only
    assert isinstance(stop, RunStopped)
    assert "--text-tools" in str(stop)


@pytest.mark.parametrize(("parser", "tools"), [(None, set()), ("qwen", {"tools"})])
def test_sglang_is_not_taken_for_ollama(parser, tools):
    tag = {"name": "m", "digest": "sha256:sglang" + "0" * 58, "details": {"format": "sglang"}}
    pages = {
        "/v1/models": {"data": [{"id": "m", "owned_by": "sglang", "max_model_len": 8192}]},
        "/api/tags": {"models": [tag]},
        "/server_info": {"version": "0.5.9", "model_path": "o/m", "tool_call_parser": parser},
    }
    with serve(pages=pages, score=word_scores(lambda token: -1.0)) as server:
        run = session("openai:m", asking=("tools", "likelihood"), base_url=server.url)
    facts = {"stack": "sglang 0.5.9", "weights": "unknown", "file": "o/m", "window": 8192}
    assert facts.items() <= run.fingerprint.items()
    assert (run.model.concurrency, run.capabilities) == (64, {"likelihood", *tools})


def ollama(window, *, stated):
    """As its server/prompt.go and llm/llama_server.go cut a prompt. A character is a token."""

    def reply(request):
        sizes = [len(each["content"]) for each in request.body["messages"]]
        while len(sizes) > 1 and sum(sizes) > window:
            del sizes[0]
        keep = 5
        read = sum(sizes) if sum(sizes) < window else window - (window - keep) // 2
        return Answer("ok", prompt_tokens=read)

    pages = {"/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]}}
    if stated:
        pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": window}]}
    return serve(reply, pages=pages)


@pytest.mark.parametrize(("window", "stated"), [(4096, False), (4096, True), (3000, True)])
def test_a_prompt_that_ollama_cut_is_told_from_a_whole_one_of_that_length(window, stated):
    def talk(*sizes):
        roles = ("user", "assistant", "user")
        turns = zip(roles, sizes, strict=False)
        return chat(tuple(Message(role=role, content="x" * size) for role, size in turns))

    cut = [talk(window + 9), talk(window - 50, 40, 40)]
    whole = [talk(window // 2 + 3), talk(window - 300, 40, 40), talk(window - 99), talk(9, 9, 9)]
    with ollama(window, stated=stated) as server:
        outcomes = session("openai:m", *cut, *whole, base_url=server.url).outcomes
    assert [getattr(each, "code", "") for each in outcomes] == ["prompt_too_long"] * 2 + [""] * 4
    assert sum(request.body["max_tokens"] == 1 for request in server.requests) == 4
