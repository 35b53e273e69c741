"""A user's own fields in each request, and what a run then says of its sampling."""

import copy
import json

import pytest
from hypothesis import given, settings, strategies as st

import evalsure
from evalsure.core.calls import Generate
from evalsure.core.errors import InputError, RunStopped
from evalsure.models.http.body import merged
from evalsure.models.http.responses import translated
from support.items import write_sums
from support.models import chat, session
from support.server import Answer, add, failure, serve

both_apis = pytest.mark.parametrize("spec", ["openai:m", "anthropic:m"])


def run_sums(folder, server, **options):
    task = write_sums(folder, 4)
    return evalsure.run(task, "openai:m", base_url=server.url, out=folder / "run", **options)


def sampling_line(report):
    return next(each for each in report.to_dict()["review"] if each["code"] == "one_sample")


@both_apis
def test_the_body_goes_over_evalsures_fields(spec):
    body = {"temperature": None, "top_k": 5, "max_completion_tokens": 99, "stream": False}
    with serve() as server:
        session(spec, chat(), base_url=server.url, body=body)
    sent = server.requests[0].body
    assert sent.keys() == {"model", "messages", "top_k", "max_completion_tokens", "stream"}
    assert (sent["top_k"], sent["max_completion_tokens"]) == (5, 99)


def test_plain_text_gets_it_too_with_the_limit_under_a_name_that_it_reads():
    with serve() as server:
        options = {"base_url": server.url, "chat": False, "body": {"max_output_tokens": 9}}
        session("openai:m", Generate(prompt="A:"), **options)
    assert server.requests[0].body["max_tokens"] == 9


@pytest.mark.parametrize(
    ("fields", "changes", "result"),
    [  # from RFC 7386, appendix A
        ({"a": "b", "b": "c"}, {"a": None}, {"b": "c"}),
        ({"a": ["b"]}, {"a": "c"}, {"a": "c"}),
        ({"a": {"b": "c"}}, {"a": {"b": "d", "c": None}}, {"a": {"b": "d"}}),
        ({"a": [{"b": "c"}]}, {"a": [1]}, {"a": [1]}),
        # Unlike there, since a schema's nulls are values.
        ({}, {"schema": {"default": None}}, {"schema": {"default": None}}),
    ],
)
def test_merging(fields, changes, result):
    assert merged(fields, changes) == result


KEYS = st.sampled_from("abc")
OBJECTS = st.dictionaries(KEYS, st.none() | st.integers() | st.dictionaries(KEYS, st.integers()))


@settings(max_examples=40)
@given(OBJECTS, OBJECTS)
def test_merging_changes_neither_side_and_need_not_be_repeated(fields, changes):
    before = copy.deepcopy((fields, changes))
    once = merged(fields, changes)
    assert merged(once, changes) == once
    assert (fields, changes) == before


def test_the_responses_route_gets_its_own_spelling():
    schema = {"name": "a", "schema": {"type": "object"}}
    body = {
        "max_completion_tokens": 99,
        "max_tokens": None,
        "temperature": None,
        "verbosity": "low",
        "response_format": {"type": "json_schema", "json_schema": schema},
    }
    assert translated(body) == {
        "max_output_tokens": 99,
        "temperature": None,
        "text": {"verbosity": "low", "format": {"type": "json_schema", **schema}},
    }


@both_apis
@pytest.mark.parametrize(
    "body",
    [
        *({field: None} for field in ("messages", "model", "system", "tools")),
        {"stream": True},
        {"n": 2},
        {"temperature": "hot-7731"},
        {"top_p": 0},
        {"max_tokens": 1.5},
        {"max_tokens": True},
        {"max_tokens": 5, "max_completion_tokens": 6},
    ],
)
def test_a_field_that_would_break_the_test_is_refused(spec, body):
    with serve() as server, pytest.raises(InputError, match="the body") as error:
        session(spec, base_url=server.url, body=body)
    assert "7731" not in str(error.value)
    assert not server.log


@pytest.mark.parametrize("body", [{"temperature": 0}, {"seed": 3}, {"stop": ["x"]}, {"top_k": 1}])
def test_a_field_of_the_users_is_never_dropped(body):
    (field,) = body
    refusal = failure(400, message=f"Unsupported parameter: '{field}'")
    with serve(lambda request: refusal if field in request.body else "ok") as server:
        stop = session("openai:m", chat(), base_url=server.url, body=body).only
    assert isinstance(stop, RunStopped)
    assert "Change it in the body" in str(stop)
    assert len(server.requests) == 1


def test_a_budget_for_thinking_is_added_to_evalsures_own_limit():
    body = {"thinking": {"type": "enabled", "budget_tokens": 10_000}}
    with serve() as server:
        session("anthropic:m", chat(), chat(max_tokens=11_000), base_url=server.url, body=body)
    assert [each.body["max_tokens"] for each in server.requests] == [10_512, 11_000]


def test_the_fingerprint_covers_the_body_but_shows_none_of_it(monkeypatch):
    def fingerprint(**body):
        return session("openai:m", base_url=server.url, body=body).fingerprint

    with serve() as server:
        plain, low = fingerprint(), fingerprint(reasoning_effort="low", user="tenant-a")
        assert plain != low != fingerprint(reasoning_effort="high", user="tenant-a")
        assert low == fingerprint(user="tenant-a", reasoning_effort="low")
        assert "body" not in plain
        assert "tenant" not in json.dumps(low)
        rotated = []
        for key in ("k3y-0123456789-a", "k3y-0123456789-b"):
            monkeypatch.setenv("GATEWAY_KEY", key)
            rotated.append(fingerprint(api_key=key))
    assert rotated[0] == rotated[1]


@pytest.mark.parametrize(
    ("temperature", "status", "words"),
    [(0.7, "problem", "at temperature 0.7"), (None, "unknown", "not reach"), (0, "fine", "greedy")],
)
def test_the_review_knows_the_bodys_temperature(tmp_path, temperature, status, words):
    with serve() as server:
        line = sampling_line(run_sums(tmp_path, server, body={"temperature": temperature}))
    assert line["status"] == status
    assert words in line["text"]


def test_a_flag_that_the_body_would_undo_is_refused(tmp_path):
    with serve() as server, pytest.raises(InputError, match="--temperature would have no effect"):
        run_sums(tmp_path, server, body={"temperature": 0.7}, temperature=1)
    assert not server.requests


def test_a_cut_by_the_bodys_limit_is_the_tests(tmp_path):
    def reply(request):
        return Answer("Let me", "length") if " 0 +" in request.prompt else add(request)

    with serve(reply) as server:
        report = run_sums(tmp_path, server, body={"max_completion_tokens": 30})
    assert (report.estimates[0].value, report.estimates[0].unscored) == (0.75, 0)
    (premise,) = report.to_dict()["evaluations"][0]["premises"]
    assert premise["cause"].startswith("The test's limit of 30 tokens")
