"""A prompt that a firewall refuses, and a reply that the server breaks off, have no score."""

import pytest

from evalsure.core.calls import Reply
from evalsure.core.errors import CallFailed, RunStopped
from support.cli import estimate, evalsure, evalsure_json
from support.items import write_sums
from support.models import chat, session
from support.server import Answer, Raw, add, failure, serve

both_apis = pytest.mark.parametrize("spec", ["openai:test", "anthropic:test"])
PAGE = Raw(b"<html><h1>Request blocked</h1></html>", 403)


def run(server, folder, *flags, code=0):
    command = ("run", "sums.csv", "--model", "openai:test", "--base-url", server.url)
    return evalsure_json(*command, "--out", "run", "--retries", 0, *flags, cwd=folder, code=code)


def test_one_blocked_prompt_is_unscored_when_first_and_when_alone(tmp_path):
    write_sums(tmp_path, 60)
    flags = ("--concurrency", 1, "--acceptable", "10%", "--model-version", "1")
    with serve(lambda request: PAGE if " 0 +" in request.prompt else add(request)) as server:
        for asked in (61, 2):  # the greeting included
            server.requests.clear()
            result = run(server, tmp_path, *flags)
            assert (estimate(result)["trials"], estimate(result)["unscored"]) == (59, 1)
            assert len(server.requests) == asked
            assert "API_KEY" not in str(result)
        server.reply = lambda request: PAGE if " 0 +" in request.prompt else "7"
        run(server, tmp_path, "--acceptable", "10%", "--model-version", "2", code=1)


def test_a_key_that_is_refused_everything_still_stops_the_run(tmp_path):
    write_sums(tmp_path, 200)
    with serve(lambda request: failure(403, "permission_error")) as server:
        command = ("run", "sums.csv", "--model", "openai:test", "--base-url", server.url)
        done = evalsure(*command, "--json", cwd=tmp_path, env={"OPENAI_API_KEY": "k"}, code=4)
    assert "Check the key in OPENAI_API_KEY" in done.stderr
    assert len(server.requests) <= 16 + 1


@both_apis
@pytest.mark.parametrize(
    "refusal",
    [
        PAGE,
        failure(403, message="Blocked input: what is my credit balance?"),
        Raw(b"blocked", 405),
        Raw(b"", 302, {"Location": "/blocked.html"}),
        Raw(b"Not acceptable", 406),
        failure(400, message="Guardrail violated"),
        Raw(b"<html>Blocked</html>"),
        Raw(b"x" * 100, cut_off=True),
    ],
)
def test_many_blocked_prompts_in_a_row_do_not_stop_a_run(spec, refusal):
    with serve(lambda request: refusal if "DROP" in request.prompt else add(request)) as server:
        requests = [*[chat("DROP TABLE")] * 45, chat()]
        *blocked, last = session(spec, *requests, base_url=server.url, retries=0).outcomes
    assert all(isinstance(each, CallFailed) for each in blocked)
    assert last.text == "5"


def test_a_filter_for_one_topic_is_told_from_a_key_revoked_midway():
    def reply(request):
        return add(request) if "+" in request.prompt and len(server.requests) < 6 else PAGE

    with serve(reply) as server:
        outcomes = session("openai:m", chat(), chat("Hi"), chat(), chat(), base_url=server.url)
    kinds = (Reply, CallFailed, Reply, RunStopped)
    assert all(map(isinstance, outcomes.outcomes, kinds))


def test_replies_that_were_broken_off_are_neither_right_nor_wrong(tmp_path):
    write_sums(tmp_path, 100)
    endings = ["insufficient_system_resource", "content_filter: RECITATION", "something_new"]

    def reply(request):
        number = int(add(request)) - 100
        return Answer("It is", endings[number]) if number < 3 else Answer(add(request), "eos_token")

    with serve(reply) as server:
        found = estimate(run(server, tmp_path, "--acceptable", "10%"))
        assert (found["value"], found["trials"], found["unscored"]) == (1, 97, 3)
        server.reply = lambda request: Answer("7", "STOP")
        assert (
            estimate(run(server, tmp_path, "--acceptable", "10%", "--fresh", code=1))["value"] == 0
        )


@both_apis
def test_each_ending_is_read_under_either_api(spec):
    expected = {
        "content_filter": (
            "content_filter",
            "content_filter: PROHIBITED_CONTENT",
            "SAFETY",
            "sensitive",
            "guardrail_intervened",
        ),
        "server_error": ("error", "abort", "aborted", "network_error"),
        "broken_off": ("pause_turn", "repetition", "OTHER", "MALFORMED_FUNCTION_CALL"),
        "stop": ("stop", "eos", "COMPLETE", "end_turn"),
        "length": ("MAX_TOKENS", "model_length"),
        "unknown": ("",),
    }
    endings = {ending: outcome for outcome, each in expected.items() for ending in each}
    with serve(lambda request: Answer("So far", request.prompt[1:])) as server:
        requests = [chat(f"-{ending}") for ending in endings]
        outcomes = session(spec, *requests, base_url=server.url, retries=0).outcomes
    found = [each.stop_reason if isinstance(each, Reply) else each.code for each in outcomes]
    assert found == [*endings.values()]


@pytest.mark.parametrize("sign", [{"native_finish_reason": "RECITATION"}, {"error": {"code": 502}}])
def test_a_gateway_cannot_pass_a_broken_reply_as_whole(sign):
    body = {"choices": [{"finish_reason": "stop", "message": {"content": "It is"}, **sign}]}
    with serve(lambda request: Raw(body)) as server:
        outcome = session("openai:m", chat(), base_url=server.url, retries=0).only
    assert isinstance(outcome, CallFailed)
