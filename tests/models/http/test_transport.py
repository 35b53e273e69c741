"""Faults, retries and keys, for both APIs."""

import asyncio
import gzip
import json
import subprocess
import sys
import threading
import time
from collections import Counter
from urllib.request import ProxyHandler, build_opener

import pytest
from hypothesis import given, strategies as st

from evalsure.core.calls import Reply
from evalsure.core.errors import CallFailed, EvalsureError, RunStopped
from evalsure.models.http.endpoint import find_endpoint
from evalsure.models.http.failures import interpret, retry_after
from evalsure.models.http.openai import OPENAI
from support.models import chat, opened, outcome, session
from support.server import Answer, Raw, add, failure, serve

both_apis = pytest.mark.parametrize("spec", ["openai:test", "anthropic:test"])

PASSING_FAULTS = [
    *(failure(status) for status in (408, 429, 500, 503, 529)),
    failure(429, "RESOURCE_EXHAUSTED", "Quota exceeded for requests per minute"),
    Answer(None),
    Raw(b""),
    Raw(b"<html>Bad gateway</html>"),
    Raw(b"\xff\xfe\x00"),
    Raw(b"[" * 100_000),
    Raw(None),
    Raw([]),
    Raw({}),
    Raw({"choices": [], "content": []}),
    Raw({"choices": [{"message": {"content": 5}}], "content": "5"}),
    Raw({"error": {"message": "upstream failed", "code": 502}}),
    Raw({"padding": "x" * 1000}, cut_off=True),
    Raw(b"not gzip", headers={"Content-Encoding": "gzip"}),
]


@both_apis
def test_each_passing_fault_is_retried_and_never_becomes_an_answer(spec):
    with serve() as server:
        for fault in PASSING_FAULTS:
            server.requests.clear()
            server.reply = lambda request, fault=fault: "5" if len(server.requests) == 2 else fault
            healed, lost = session(spec, chat(), chat(), base_url=server.url, retries=2).outcomes
            assert healed.text == "5", fault
            assert (type(lost), lost.transient) == (CallFailed, True), fault
            assert len(server.requests) == 2 + 3


@both_apis
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (failure(429, "insufficient_quota"), "Add credit"),
        (failure(429, "credit_balance_exhausted"), "Add credit"),
        (failure(400, "invalid_request_error", "Your credit balance is too low"), "Add credit"),
        (failure(429, "enforced_spend_limit_reached"), "Add credit"),
        (failure(402, "billing_error"), "Add credit"),
        (failure(401, "authentication_error"), "_API_KEY"),
        (failure(403, "permission_error"), "_API_KEY"),
        (failure(404, "model_not_found"), "--base-url"),
        (Raw({"detail": "Server is pinned to 'a'; requested 'b'."}, 400), "model's name"),
        (failure(429, headers={"Retry-After": 86400}), "wait of 86400 s"),
    ],
)
def test_a_fatal_fault_stops_the_run_at_once(spec, fault, message):
    with serve(lambda request: fault) as server:
        run = session(spec, *[chat()] * 4, base_url=server.url)
    assert all(isinstance(error, RunStopped) and message in str(error) for error in run.outcomes)
    # A status that a firewall could give is checked with a greeting.
    greeting = ["Hello"] if fault.status in (400, 403, 404) else []
    assert [request.prompt for request in server.requests] == ["What is 2 + 3?", *greeting]


@both_apis
@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (failure(400, "content_filter"), "content_filter"),
        (failure(400, message="Output blocked by content filtering policy"), "content_filter"),
        (failure(400, "context_length_exceeded"), "prompt_too_long"),
        (failure(400, "exceed_context_size_error"), "prompt_too_long"),
        (failure(400, message="prompt is too long: 9 tokens > 8 maximum"), "prompt_too_long"),
        (failure(400, message="max_tokens exceeds the maximum context length"), "prompt_too_long"),
        (failure(413, "request_too_large"), "prompt_too_long"),
        (failure(400, message="roles must alternate"), "rejected"),
        (Raw({"detail": [{"msg": "Bad role", "input": "my credit balance"}]}, 422), "rejected"),
    ],
)
def test_a_lasting_fault_fails_the_call_without_a_retry(spec, fault, code):
    with serve(lambda request: fault) as server:
        error = session(spec, chat(), base_url=server.url).only
    assert (error.code, error.transient, len(server.requests)) == (code, False, 1)


def test_an_unknown_model_gets_a_suggestion():
    with serve(lambda request: failure(404, "model_not_found")) as server:
        assert 'mean "test"' in str(session("openai:tests", chat(), base_url=server.url).only)


@both_apis
def test_a_redirect_is_not_followed(spec):
    with serve() as elsewhere:
        moved = Raw(b"", 307, {"Location": f"{elsewhere.url}/messages"})
        with serve(lambda request: moved, pages={"/v1/models": moved}) as server:
            error = session(spec, chat(), base_url=server.url).only
    assert isinstance(error, RunStopped)
    assert elsewhere.url in str(error)
    assert elsewhere.log == []


def test_a_response_is_bounded_after_decompression():
    large = Raw(gzip.compress(b" " * (33 * 2**20), 1), headers={"Content-Encoding": "gzip"})
    with serve(lambda request: large) as server:
        assert session("openai:m", chat(), base_url=server.url).only.code == "reply_too_large"


def test_a_silent_server_times_out():
    release = threading.Event()
    with serve(lambda request: release.wait() and "late") as server:
        error = session("openai:m", chat(), base_url=server.url, timeout=0.05, retries=1).only
        release.set()
    assert (error.code, error.transient) == ("timeout", True)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "7"}, 7),
        ({"retry-after": "7", "retry-after-ms": "250"}, 0.25),
        ({"retry-after": "7", "retry-after-ms": "soon"}, 7),
        ({"retry-after": "Sun, 06 Nov 1994 08:50:07 GMT", "date": "6 Nov 1994 08:49:37 GMT"}, 30),
        ({"retry-after": "Sun, 06 Nov 1994 08:50:07 GMT"}, 0),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "nan"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read(headers, seconds):
    assert retry_after(headers) == seconds


def test_the_wait_is_honoured_and_left_out_of_the_latency():
    times = []

    def reply(request):
        times.append(time.perf_counter())
        return failure(429, headers={"Retry-After-Ms": 200}) if len(times) == 1 else "5"

    with serve(reply) as server:
        latency = session("openai:m", chat(), base_url=server.url).only.latency
    assert times[1] - times[0] >= 0.2
    assert latency < time.perf_counter() - times[0] - 0.2


def test_concurrency_is_reached_and_not_exceeded():
    barrier, slots = threading.Barrier(3, timeout=20), threading.Semaphore(3)

    def reply(request):
        within = slots.acquire(blocking=False)
        barrier.wait()
        slots.release()
        return str(within)

    with serve(reply) as server:
        run = session("openai:m", *[chat()] * 12, together=True, base_url=server.url, concurrency=3)
    assert {reply.text for reply in run.outcomes} == {"True"}


def test_closing_ends_a_call_that_waits_to_retry():
    async def close_meanwhile(server):
        async with opened("openai:m", base_url=server.url) as model:
            call = asyncio.create_task(outcome(model, chat()))
            while not server.requests:
                await asyncio.sleep(0.02)
        return await asyncio.wait_for(call, 20)

    with serve(lambda request: failure(429, headers={"Retry-After": 200})) as server:
        assert isinstance(asyncio.run(close_meanwhile(server)), RunStopped)


@pytest.mark.parametrize(("fault", "lost"), [(failure(500), 9), (failure(400), 39)])
def test_a_server_that_answers_nothing_stops_the_run(fault, lost):
    with serve(lambda request: fault) as server:
        run = session("openai:m", *[chat()] * 45, base_url=server.url, retries=3)
    assert Counter(isinstance(one, CallFailed) for one in run.outcomes)[True] == lost
    assert "in a row got no answer" in str(run.outcomes[-1])


@pytest.mark.parametrize("together", [False, True])
def test_prompts_that_always_fail_do_not_stop_a_healthy_run(together):
    requests = [chat("bad"), chat("bad"), chat("1 + 1")] * 15
    with serve(lambda request: add(request) if "+" in request.prompt else failure(500)) as server:
        run = session("openai:m", *requests, together=together, base_url=server.url, retries=3)
    assert Counter(map(type, run.outcomes)) == {CallFailed: 30, Reply: 15}


@pytest.mark.parametrize("key", ["dummy-123", "k3y", " padded-key\r\n", "s3cret"])
@both_apis
def test_an_echoed_key_is_in_no_message(spec, key, monkeypatch):
    monkeypatch.setenv(f"{spec.partition(':')[0].upper()}_API_KEY", key)
    key = key.strip()
    echoes = [
        failure(500, message=f"got {key}"),
        failure(400, message=f"{'x' * 394} {key}"),
        Raw(f"<p>Bearer {key}</p>".encode()),
        failure(401, message=f"Incorrect API key provided: {key}."),
    ]
    with serve(lambda request: echoes[request.attempt - 1]) as server:
        run = session(spec, *[chat()] * 4, base_url=server.url, retries=0)
    headers = server.requests[0].headers
    assert headers.get("authorization") == f"Bearer {key}" or headers["x-api-key"] == key
    assert all(isinstance(error, EvalsureError) for error in run.outcomes)
    assert key[:4] not in repr([run.outcomes, run.fingerprint, run.model.observed()])


def test_a_login_and_a_query_are_sent_but_not_shown():
    with serve(lambda request: failure(500, message=f"{request.query} open sesame")) as server:
        url = server.url.replace("//", "//Aladdin:open%20sesame@") + "/?token=hunter2"
        run = session("openai:m", chat(), base_url=url, retries=0)
    (request,) = server.requests
    assert request.headers["authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="  # RFC 7617
    assert request.query == "token=hunter2"
    assert run.fingerprint["base_url"] == server.url
    assert "hunter2" not in str(run.only)
    assert "sesame" not in str(run.only)


def test_loopback_bypasses_the_proxy(monkeypatch):
    with serve() as proxy, serve() as server:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        assert session("openai:m", chat(), base_url=server.url).only.text == "5"
    assert proxy.log == []


KEYS = st.sampled_from(["error", "detail", "message", "code", "type", "param"])
BODIES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)


@given(status=st.integers(200, 599), body=BODIES, wait=st.text())
def test_any_error_response_is_understood(status, body, wait):
    endpoint = find_endpoint(OPENAI, "http://127.0.0.1:1/v1")
    error = interpret(endpoint, status, {"retry-after": wait}, json.dumps(body).encode())
    assert isinstance(error, CallFailed | RunStopped)


def against_mock(shared, faults, requests):
    command = [sys.executable, shared / "tools/mock_server.py", "--fault-rate", "0.3"]
    command += ["--retry-after", "0", "--faults", *faults]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            run = session("openai:m", *requests, together=True, asking=["likelihood"], base_url=url)
            with build_opener(ProxyHandler({})).open(url.replace("/v1", "/count")) as page:
                return run, json.load(page)
        finally:
            process.kill()


def test_thirty_percent_of_faults_give_no_wrong_answer(shared):
    faults = ["429", "500", "null", "length", "filtered", "blocked", "refusal"]
    padding = "word " * 1200  # long enough to be checked for a silent cut
    requests = [chat(f"{padding}{n} + 1") for n in range(400)]
    run, count = against_mock(shared, faults, requests)
    kinds = Counter(one.stop_reason if isinstance(one, Reply) else one.code for one in run.outcomes)
    sent = count["outcomes"]
    assert kinds == {
        "stop": sent["ok"],
        "refusal": sent["refusal"],
        "truncated": sent["length"],
        "content_filter": sent["filtered"] + sent["blocked"],
    }
    for n, one in enumerate(run.outcomes):
        assert not isinstance(one, Reply) or one.stop_reason == "refusal" or one.text == str(n + 1)
    assert (count["answered_again"], run.capabilities) == (0, set())


def test_the_mocks_exhausted_quota_stops_the_run_at_once(shared):
    run, count = against_mock(shared, ["quota"], [chat(f"{n} + 1") for n in range(400)])
    assert isinstance(run.outcomes[-1], RunStopped)
    assert count["requests"] < 100
