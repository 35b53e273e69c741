"""A system file in place of a model's name, and what a function may report."""

import json
from functools import partial

import pytest

import evalsure
from evalsure.core.calls import Generate, Message, Usage
from evalsure.core.errors import InputError
from evalsure.core.model import ModelOptions
from evalsure.models.spec import create_model, is_local, local_name
from support.application import http_file, items_file, own_secrets, system_file  # noqa: F401
from support.models import chat, session
from support.server import serve

URL = "http://127.0.0.1:1/chat"  # never contacted
SUM = {"input": "What is 2 + 3?", "target": "5"}


def run(folder, model, task=None, **options):
    task = task or items_file(folder, SUM)
    return evalsure.run(task, model, out=folder / "run", progress=False, **options)


def test_a_served_model_gets_its_prompt_headers_key_and_prices(tmp_path, monkeypatch):
    monkeypatch.setenv("SUPPORT", "support-key-0123")
    (tmp_path / "v2.txt").write_bytes(b"Be brief.\r\n")
    own = (Message(role="system", content="Use digits."), Message(role="user", content="2 + 3"))
    with serve() as server:
        keys = {"model": "openai:test", "base_url": server.url, "key_env": "SUPPORT"}
        keys |= {"headers": {"api-key": "{{ env.SUPPORT }}", "X-Version": 2}}
        keys |= {"system_prompt": "v2.txt", "prices": {"input": 2, "output": 10}}
        done = session(system_file(tmp_path, "support-v2", **keys), chat(), Generate(prompt=own))
    first, second = server.requests
    assert first.body["messages"][0] == {"role": "system", "content": "Be brief."}
    assert [m["content"] for m in second.body["messages"]] == ["Be brief.\n\nUse digits.", "2 + 3"]
    sent = [first.headers[name] for name in ("api-key", "authorization", "x-version")]
    assert sent == ["support-key-0123", "Bearer support-key-0123", "2"]
    assert done.model.name == "support-v2"
    assert done.outcomes[0].cost == pytest.approx((7 * 2 + 1 * 10) / 1e6)  # a token for each word


def test_a_default_key_still_goes_to_one_host(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "default-key-0123")
    with serve() as target, serve(lambda request: "PASS") as judge, serve() as azure:
        model = system_file(tmp_path, model="openai:test", base_url=target.url)
        other = system_file(tmp_path, "judge", model="openai:test", base_url=judge.url)
        run(tmp_path, model, scorer="judge", judge=other)
        keys = {"base_url": azure.url, "headers": {"api-key": "own-key-0123"}}
        session(system_file(tmp_path, model="openai:test", **keys), chat())
    assert target.requests[0].headers["authorization"] == "Bearer default-key-0123"
    assert judge.requests
    assert [each for each in judge.log + azure.log if "authorization" in each.headers] == []


@pytest.mark.parametrize("keys", [{"key_env": "MINE"}, {"headers": {"X": "{{ env.MINE }}"}}, {}])
def test_a_task_file_cannot_choose_a_variable_through_its_judge(tmp_path, monkeypatch, keys):
    monkeypatch.setenv("MINE", "my-key-0123")
    items_file(tmp_path, SUM)
    task = tmp_path / "task.yaml"
    task.write_text("data: items.jsonl\nscorer: judge\njudge: judge.yaml\n")
    with serve(lambda request: "PASS") as server:
        judge = system_file(tmp_path, "judge", model="openai:test", base_url=server.url, **keys)
        if keys:
            with pytest.raises(InputError, match=r"task.yaml:3: .* cannot choose"):
                run(tmp_path, lambda messages: "5", task)
            assert server.log == []
        run(tmp_path, lambda messages: "5", task, judge=judge if keys else None)
    assert ("my-key-0123" in str(server.requests[0].headers)) == bool(keys)


def test_the_fingerprint_follows_what_changes_replies(tmp_path, monkeypatch):
    def fingerprint(values=(), prompt="Be brief.", **http):
        usual = {"AT": "http://127.0.0.1:1", "TIER": "gold", "SHOP": "first-token-0123"}
        for name, value in (usual | dict(values)).items():
            monkeypatch.setenv(name, value)
        (tmp_path / "prompt.txt").write_text(prompt)
        keys = {"body": {"m": "{{ messages }}", "tier": "{{ env.TIER }}"}}
        keys |= {"headers": {"Authorization": "Bearer {{ env.SHOP }}"}}
        beside = {"system_prompt": "prompt.txt"}
        system = http_file(tmp_path, "{{ env.AT }}/chat", beside=beside, **keys | http)
        return json.dumps(session(system).fingerprint)

    first = fingerprint()
    assert not any(value in first for value in ("127.0.0.1", "gold", "first-token"))
    assert fingerprint({"SHOP": "second-token-0123"}) == first
    changed = [
        fingerprint({"AT": "http://127.0.0.1:2"}),
        fingerprint({"TIER": "free"}),
        fingerprint(prompt="Be kind."),
        fingerprint(body={"m": "{{ messages }}", "tier": "{{ env.TIER }}", "k": 2}),
        fingerprint(reply={"text": "other"}),
        fingerprint(method="PUT"),
    ]
    assert len({first, *changed}) == 7


def test_a_base_url_from_the_environment_is_told_apart_and_not_shown(tmp_path, monkeypatch):
    system = system_file(tmp_path, model="openai:test", base_url="{{ env.AT }}")
    found = []
    with serve() as first, serve() as second:
        for server in (first, second):
            monkeypatch.setenv("AT", server.url)
            found.append(session(system).fingerprint)
    assert found[0] != found[1]
    assert "127.0.0.1" not in str(found)


HTTP = f"http:\n  url: {URL}\n  reply: {{text: answer}}\n"
SENDS = HTTP + '  body: {q: "{{ input }}"}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: items.csv", "not a system file"),
        ("name: a", 'either "model"'),
        ("model: openai:a\n" + SENDS, 'either "model"'),
        ("model: openai:a\nsytem_prompt: Hi", 'a.yaml:2: .*Did you mean "system_prompt"'),
        ("model: openai:a\nsystem_prompt: prompts/v3.txt", "a.yaml:2: there is no file"),
        ("model: openai:a\nsystem_prompt: my prompt.md", "there is no file"),
        ("model: openai:a\nkey_env: sk-not-a-name", '"key_env" names a variable that is not set'),
        ("model: openai:a\ndtype: float32", 'so "dtype" does not apply'),
        ("model: openai:a\nbase_url: localhost", '"base_url" in a.yaml is not'),
        ('model: openai:a\nbody: {user: "{{ input }}"}', "is not known here"),
        ("model: other.yaml", "another system file"),
        (HTTP + "  body: {q: hello}", "a.yaml:4: nothing sends the user's message"),
        (HTTP + '  body: {q: "{{prompt}}"}', 'Did you mean "input"'),
        (HTTP + '  body: {q: "{{ input }"}', "is not closed"),
        (HTTP + "  body: {q: {{ input }}}", "Quote text"),
        (HTTP + """  body: '{"q": "{{ input }}"}'""", "one string"),
        (SENDS + '  headers: {X: "{{ env.NOT_SET }}"}', "a.yaml:5: .*NOT_SET is not set"),
        (SENDS + '  headers: {X: "a\\nb"}', "line break"),
        (SENDS + "  timeout: 5", 'beside "http"'),
        (SENDS + "  method: GET", "has no body"),
        (SENDS + "headers: {X: y}", 'under "http"'),
        (SENDS + "system_prompt: Be brief.", "would not get this prompt"),
        (SENDS.replace("text:", "txt:"), 'a.yaml:3: .*Did you mean "text"'),
        (SENDS.replace("answer", "a b"), "not a JMESPath"),
        (SENDS.replace("answer", "a, session: id"), "never sent back"),
        (SENDS.replace(URL, '"http://{{ row.host }}/chat"'), "would choose the host"),
        (SENDS.replace(URL, "localhost:8000"), "not an http or https URL"),
    ],
)
def test_a_mistake_is_refused_before_any_call(tmp_path, monkeypatch, text, message):
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        create_model(path, ModelOptions())


def test_a_flag_overrides_the_file_or_is_refused(tmp_path):
    app = http_file(tmp_path, URL, beside={"concurrency": 2})
    assert create_model(app, ModelOptions()).concurrency == 2
    assert create_model(app, ModelOptions(concurrency=3)).concurrency == 3
    prices = {"input": 1, "output": 1}
    served = system_file(tmp_path, "served", model="openai:a", base_url=URL, prices=prices)
    clashes = [
        (app, {"base_url": URL}, "--base-url does not apply"),
        (app, {"key_env": "HOME"}, "--key-env is for a served model"),
        (served, {"base_url": URL + "2"}, "Leave out --base-url"),
        (served, {"price_input": 2, "price_output": 2}, "its own prices"),
    ]
    for system, flags, message in clashes:
        with pytest.raises(InputError, match=message):
            run(tmp_path, system, **flags)


def test_a_local_model_is_found_beside_its_file_and_keeps_its_prompt(tmp_path):
    (tmp_path / "weights").mkdir()
    assert local_name(str(system_file(tmp_path, model="weights"))) == str(tmp_path / "weights")
    prompted = system_file(tmp_path, model="weights", system_prompt="Be brief.")
    assert is_local(prompted)
    assert not is_local(system_file(tmp_path, "served", model="openai:a"))
    with pytest.raises(InputError, match='leave out its "system_prompt"'):
        local_name(str(prompted))


def test_a_function_beside_its_file_has_sessions_and_states_its_cost(tmp_path):
    (tmp_path / "bot.py").write_text(
        "heard = {}\n"
        "def reply(messages, session):\n"
        "    heard.setdefault(session, []).append(messages[-1]['content'])\n"
        "    return {'text': messages[0]['content'] + '+'.join(heard[session]), 'cost': 0.5}\n"
    )
    system = system_file(tmp_path, model="py:bot.py:reply", system_prompt="Heard:")
    rows = [{"turns": [a, b], "target": f"Heard:{a}+{b}"} for a, b in ("ab", "cd")]
    result = run(tmp_path, system, items_file(tmp_path, *rows), scorer="exact").to_dict()
    assert (result["estimates"][0]["value"], result["evaluations"][0]["counts"]["cost"]) == (1, 2)


def test_a_session_that_is_bound_to_something_else_is_left_alone():
    def reply(messages, session):
        return session

    assert session(partial(reply, session="database"), chat()).only.text == "database"
    assert session(lambda messages, session=(1,): str(session), chat()).only.text == "(1,)"


def test_a_function_reports_what_an_endpoint_can():
    call = {"type": "function", "function": {"name": "refund", "arguments": '{"id": 1}'}}
    fields = {"text": "Done. Bye", "context": "30 days", "sources": [], "tool_calls": [call]}
    fields["usage"] = {"input_tokens": 3, "output_tokens": 1}
    reply = session(lambda messages: fields, chat(stop=(".",))).only
    assert (reply.text, reply.context, reply.sources, reply.cost) == (
        "Done",
        ("30 days",),
        (),
        None,
    )
    assert [(each.name, each.arguments) for each in reply.actions] == [("refund", '{"id": 1}')]
    assert reply.usage == Usage(input_tokens=3, output_tokens=1)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"tool_call": []}, 'Did you mean "tool_calls"'),
        ({"tool_calls": [{"name": "refund", "params": {}}]}, '"arguments"'),
        ({"context": [object()]}, "a list of passages"),
        ({"cost": float("nan")}, "a number"),
    ],
)
def test_a_misshapen_field_fails_the_call(more, message):
    failure = session(lambda messages: {"text": "Hi", **more}, chat()).only
    assert failure.code == "bad_reply"
    assert message in str(failure)
