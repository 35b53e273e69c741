"""An application's own endpoint, named by a system file."""

import json
import shutil
import socket
import ssl
import subprocess
import threading
from urllib.parse import parse_qs, unquote

import pytest
from hypothesis import given, settings, strategies as st

import evalsure
from evalsure.core.calls import Generate, Message, Tool, Turn, Usage
from evalsure.core.errors import InputError, RunStopped
from evalsure.models.http.app_request import RequestTemplate
from evalsure.models.system import read_system
from evalsure.runs.database import open_run
from support.application import application, http_file, items_file, own_secrets  # noqa: F401
from support.cli import evalsure as command
from support.models import chat, session
from support.server import Raw

AWKWARD = 'He said "hi", {{ env.SHOP_TOKEN }} {{ session }}\\n\n\t{"a": 1} & b=%20/../é😀'
WITH_SESSION = {"message": "{{ input }}", "id": "{{ session }}"}
PATHS = {
    "text": "answer",
    "context": "sources[].text",
    "sources": "sources[].title",
    "tool_calls": "actions[].{name: tool, arguments: args}",
    "usage": "usage",
    "cost": "bill",
}
FULL = {
    "answer": "Done.",
    "sources": [{"title": "returns", "text": "30 days"}, {"title": 7, "text": "Free"}],
    "actions": [{"tool": "refund", "args": {"order": "A1"}}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 2},
    "bill": 0.25,
}


def answer(folder, payload, **paths):
    with application(payload) as app:
        return session(http_file(folder, app.url, reply={"text": "answer", **paths}), chat())


def run(folder, system, *rows, **options):
    items = items_file(folder, *rows)
    evalsure.run(items, system, out=folder / "run", progress=False, **options)
    return [*open_run(folder / "run")[0].trials()]


def questions(count):
    return [{"input": f"Question {n}?", "target": "ok"} for n in range(count)]


def test_every_part_of_a_reply_is_read(tmp_path):
    reply = answer(tmp_path, Raw(FULL, 201), **PATHS).only
    assert (reply.text, reply.context, reply.sources) == (
        "Done.",
        ("30 days", "Free"),
        ("returns", "7"),
    )
    assert [(c.name, json.loads(c.arguments)) for c in reply.actions] == [
        ("refund", {"order": "A1"})
    ]
    assert (reply.usage, reply.cost) == (Usage(input_tokens=5, output_tokens=2), 0.25)
    assert reply.tool_calls == ()  # nothing is left for the caller to do


def test_text_arrives_as_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "{{ input }}-0123")
    body = {
        "q": "{{input}}",
        "in": ["<{{ input }}>"],
        "all": "{{ messages }}",
        "n": "{{ row.n }}",
        "k": 5,
    }
    with application() as app:
        headers = {"authorization": "Bearer {{ env.SHOP_TOKEN }}", "X-Row": "{{ row.n }}"}
        url = app.url + "/{{ input }}?q={{ input }}&k={{ env.SHOP_TOKEN }}"
        system = http_file(tmp_path, url, body=body, headers=headers, method="put")
        run(tmp_path, system, {"input": AWKWARD, "target": "ok", "n": 3})
    (heard,) = app.heard
    said = [{"role": "user", "content": AWKWARD}]
    assert heard.body == {"q": AWKWARD, "in": [f"<{AWKWARD}>"], "all": said, "n": 3, "k": 5}
    path, query = heard.target.split("?")
    assert [*map(unquote, path.split("/"))] == ["", "chat", AWKWARD]
    assert parse_qs(query) == {"q": [AWKWARD], "k": ["{{ input }}-0123"]}
    assert (heard.method, heard.headers["x-row"]) == ("PUT", "3")
    assert heard.headers["authorization"] == "Bearer {{ input }}-0123"


@pytest.mark.parametrize(
    ("kind", "read"),
    [
        ("application/json", lambda data: json.loads(data)["q"]),
        ("application/x-www-form-urlencoded", lambda data: parse_qs(data.decode())["q"][0]),
    ],
)
def test_any_text_survives_the_template(tmp_path, kind, read):
    keys = {"body": {"q": "<{{ input }}>"}, "headers": {"Content-Type": kind}}
    system = read_system(http_file(tmp_path, "http://127.0.0.1:1/é?q=<{{ input }}>", **keys))
    template = RequestTemplate(system, system.stated.http)

    @settings(max_examples=40)
    @given(st.lists(st.text() | st.sampled_from([*'"{}\\\n&#%', "{{ input }}"])).map("".join))
    def check(text):
        sent = template.outgoing({"input": text})
        assert read(sent.data) == f"<{text}>"
        assert parse_qs(sent.url.raw_query_string) == {"q": [f"<{text}>"]}

    check()


@pytest.mark.parametrize(
    ("paths", "cause"),
    [
        ({"text": "reply"}, "matches nothing"),
        ({"text": "usage"}, "not text"),
        ({"text": "join('', sources[].txt)"}, 'finds "txt" in no element'),
        ({"context": "sources[].txt"}, 'finds "txt" in no element'),
        ({"context": "sources[].txt || `[]`"}, 'finds "txt" in no element'),
        ({"context": "sources[].text.body"}, 'finds "body" in no element'),
        ({"tool_calls": "actions[].{name: tool, arguments: argz}"}, 'finds "argz"'),
        ({"tool_calls": "actions[?kind=='tool'].tool"}, 'finds "kind"'),
        ({"tool_calls": "actions"}, '"name" and "arguments"'),
        ({"cost": "answer"}, "not a number"),
    ],
)
def test_a_wrong_path_shows_the_shape_and_gives_no_answer(tmp_path, paths, cause):
    failure = answer(tmp_path, FULL, **paths).only
    assert failure.code == "no_match"
    assert cause in str(failure)
    assert "{answer: text, sources: [{title: text, text: text}, " in str(failure)
    assert "30 days" not in str(failure)


@pytest.mark.parametrize(
    ("more", "path", "found"),
    [
        ({"sources": []}, "sources[].text", ()),
        ({}, "sources[].text", None),
        ({"sources": None}, "sources[].text", None),
        ({"sources": None}, "sources[].text || `[]`", ()),
        ({"sources": [{"image": 1}, {"text": "a"}]}, "sources[:2].text", ("a",)),
        ({"sources": [{"text": "a", "score": 0}]}, "sources[?score > `1`].text", ()),
        ({"sources": [{"body": "a"}]}, "sources[].[text || body][]", ("a",)),
    ],
)
def test_an_empty_list_is_not_an_unreported_one(tmp_path, more, path, found):
    done = answer(tmp_path, {"answer": "", **more}, context=path)
    assert (done.only.text, done.only.context) == ("", found)
    assert ("path_not_matched" in str(done.model.observed())) == (found is None)


@pytest.mark.parametrize(
    ("payload", "paths", "code", "noted"),
    [
        ({"answer": "Hi", "error": None}, {}, None, False),
        ({"answer": "Hi", "error": {"code": 0, "message": "OK"}}, {}, None, False),
        ({"answer": "Hi", "error": "cache miss"}, {}, None, True),
        ({"answer": "", "error": "no model"}, {}, "app_error", False),
        ({"error": {"message": "no model"}}, {}, "app_error", False),
        ({"answer": "Sorry", "fault": "no model"}, {"error": "fault"}, "app_error", False),
    ],
)
def test_an_error_field(tmp_path, payload, paths, code, noted):
    done = answer(tmp_path, payload, **paths)
    assert getattr(done.only, "code", None) == code
    assert ("answer_with_error" in str(done.model.observed())) == noted


def test_plain_text_and_stop_strings(tmp_path):
    with application(Raw(b"5. And more", headers={"Content-Type": "text/plain"})) as app:
        system = http_file(tmp_path, app.url + "?q={{ input }}", method="GET", body=None, reply="@")
        assert session(system, chat(stop=(".",))).only.text == "5"


@pytest.mark.parametrize("code", ["not_json", "reply_too_large", "redirect", "timeout"])
def test_each_fault_is_an_unscored_trial_with_its_cause(tmp_path, monkeypatch, code):
    monkeypatch.setattr("evalsure.models.http.transport.LARGEST_RESPONSE", 1000)
    release = threading.Event()
    with application() as elsewhere:
        faults = {
            "not_json": lambda heard: Raw(b"<!DOCTYPE html><p>ok</p>"),
            "reply_too_large": lambda heard: {"answer": "ok" * 1000},
            "redirect": lambda heard: Raw(b"", 307, {"Location": elsewhere.url}),
            "timeout": lambda heard: release.wait(),
        }
        with application(faults[code]) as app:
            system = http_file(tmp_path, app.url, headers={"X-Key": "abc"})
            options = {"timeout": 0.05, "retries": 0} if code == "timeout" else {}
            trials = run(tmp_path, system, *questions(12), **options)
            release.set()
    assert [(each.failure.code, each.scores) for each in trials] == [(code, {})] * 12
    assert elsewhere.heard == []


def test_a_path_that_never_matches_stops_the_run_early(tmp_path):
    with application({"reply": "ok"}) as app, pytest.raises(RunStopped, match=r"\{reply: text\}"):
        run(tmp_path, http_file(tmp_path, app.url), *questions(60))
    assert len(app.heard) < 20


def test_it_goes_on_if_only_these_prompts_do_not_match(tmp_path):
    def reply(heard):
        return {"answer": "ok"} if heard.body["message"] == "Hello" else {"blocked": True}

    with application(reply) as app:
        trials = run(tmp_path, http_file(tmp_path, app.url), *questions(15))
    assert [each.failure.code for each in trials] == ["no_match"] * 15


@pytest.mark.parametrize(("status", "fix"), [(401, '"headers"'), (404, '"url" in app.yaml')])
def test_a_closed_door_stops_the_run(tmp_path, status, fix):
    with application(Raw({}, status)) as app:
        stop = session(http_file(tmp_path, app.url), chat()).only
    assert isinstance(stop, RunStopped)
    assert fix in str(stop)


def test_an_application_that_is_not_running(tmp_path, monkeypatch):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SHOP", f"http://127.0.0.1:{held.getsockname()[1]}")
        stop = session(http_file(tmp_path, "{{ env.SHOP }}/chat"), chat(), retries=0).only
    assert str(stop).startswith("Cannot reach {{ env.SHOP }}/chat.")
    assert "127.0.0.1" not in str(stop)


def said(*roles):
    return tuple(Message(role=role, content="Hi") for role in roles)


@pytest.mark.parametrize(
    ("body", "request_", "lost"),
    [
        (WITH_SESSION, Generate(prompt=said("system", "user")), "system message"),
        (WITH_SESSION, Generate(prompt=said("user", "assistant", "user")), "has not heard"),
        (
            {"q": "{{ input }}"},
            Generate(
                prompt=said("user", "assistant", "user"), turn=Turn(session="s", continues=True)
            ),
            "earlier messages",
        ),
        ({"q": "{{ messages }}"}, chat(tools=(Tool(name="pay"),)), "tools"),
    ],
)
def test_no_part_of_a_request_is_dropped(tmp_path, body, request_, lost):
    with application() as app:
        refusal = session(http_file(tmp_path, app.url, body=body), request_).only
    assert isinstance(refusal, InputError)
    assert lost in str(refusal)
    assert app.heard == []


def by_session(app):
    found = {}
    for heard in app.heard:
        found.setdefault(heard.body.get("id"), []).append(heard.body["message"])
    return [*found.values()]


def test_no_message_is_sent_twice_into_one_session(tmp_path):
    faults = ["one", "two"]

    def reply(heard):
        if faults and heard.body["message"] == faults[0]:
            return Raw({"error": faults.pop(0)}, 503)
        return {"answer": "ok"}

    with application(reply) as app:
        system = http_file(tmp_path, app.url, body=WITH_SESSION)
        (trial,) = run(tmp_path, system, {"turns": ["one", "two", "three"], "target": "ok"})
    assert by_session(app) == [["one"], ["one", "two"], ["one", "two", "three"]]
    assert trial.status == "done"


def test_an_application_may_issue_its_own_session(tmp_path):
    def reply(heard):
        return {"answer": "ok"} if "id" in heard.body else {"answer": "ok", "thread": 41}

    with application(reply) as app:
        paths = {"text": "answer", "session": "thread"}
        system = http_file(tmp_path, app.url, body=WITH_SESSION, reply=paths)
        run(tmp_path, system, {"turns": ["one", "two", "three"], "target": "ok"})
    assert [heard.body for heard in app.heard] == [
        {"message": "one"},
        {"message": "two", "id": 41},
        {"message": "three", "id": 41},
    ]


def test_values_from_the_environment_are_in_no_output(tmp_path):
    values = {"TENANT": "Brambleworth", "PLAIN": "zq81-kkv0-77ab"}

    def echo(heard):
        both = f"{heard.body['tenant']} {heard.headers['x-plain']} {heard.headers['host']}"
        sources = [{"text": both}]
        return Raw(both, 400) if "fail" in heard.body["message"] else {"answer": both, "s": sources}

    rows = [{"input": text, "target": "bramble"} for text in ("Who are you?", "Now fail.")]
    (tmp_path / "rule.py").write_text(
        "def named(item, output):\n    return output.text.startswith('Bramble' + 'worth zq81')\n"
    )
    with application(echo) as app:
        values["SHOP"] = app.url.removesuffix("/chat")
        body = {"message": "{{ input }}", "tenant": "{{ env.TENANT }}"}
        keys = {
            "headers": {"X-Plain": "{{ env.PLAIN }}"},
            "reply": {"text": "answer", "context": "s"},
        }
        system = http_file(tmp_path, "{{ env.SHOP }}/chat", body=body, **keys)
        line = ("run", items_file(tmp_path, *rows), "--model", system, "--out", "run")
        done = command(*line, "--scorer", "py:rule.py:named", cwd=tmp_path, env=values)
    trials = [*open_run(tmp_path / "run")[0].trials()]
    assert [each.scores["named"].value for each in trials if each.scores] == [1]
    stored = [path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    everything = done.stdout + done.stderr + b"".join(stored).decode(errors="replace")
    assert "[TENANT] [PLAIN]" in everything
    assert [value for value in values.values() if value in everything] == []


def test_a_stored_reply_is_restored_and_an_ordinary_word_breaks_no_record(tmp_path, monkeypatch):
    monkeypatch.setenv("ROLE", "user")
    with application({"answer": "user"}) as app:
        system = http_file(tmp_path, app.url, headers={"X-Role": "{{ env.ROLE }}"})
        for _ in range(2):
            (trial,) = run(tmp_path, system, {"input": "Who?", "target": "user"}, reuse=True)
            assert (trial.output.text, trial.scores["accuracy"].value) == ("[ROLE]", 1)
    assert len(app.heard) == 1


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_a_certificate_is_checked_against_the_trust_store(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*words.split(), *more], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with application(tls=tls) as app:
        system = http_file(tmp_path, app.url)
        stop = session(system, chat()).only
        assert isinstance(stop, RunStopped)
        assert "is not trusted (self" in str(stop)
        with pytest.raises(RunStopped, match=r"^The certificate .* trust store"):
            session("openai:test", base_url=app.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert session(system, chat()).only.text == "ok"
