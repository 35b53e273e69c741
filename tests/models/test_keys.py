"""A key goes only to its own host, and appears in no output."""

import base64
import json

import pytest
from hypothesis import given, strategies as st

from evalsure.core import secrets
from evalsure.core.errors import InputError
from evalsure.models import spec
from evalsure.models.http.endpoint import find_endpoint
from evalsure.models.http.openai import OPENAI
from evalsure.models.keys import allot_keys
from support.cli import estimate, evalsure, evalsure_json
from support.items import calls_logged, write_adder, write_csv, write_sums
from support.judges import tag_in
from support.server import add, failure, serve

KEY, OTHER = "default-key-0123456789", "other-key-9876543210"
KEYS = {"OPENAI_API_KEY": KEY, "SECOND": OTHER}


@pytest.fixture(autouse=True)
def no_secret_is_known(monkeypatch):
    if hasattr(secrets, "_known"):  # so that these tests also run against the first release
        monkeypatch.setattr(secrets, "_known", secrets._Known())
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def sent(server):
    return {request.headers.get("authorization") for request in server.log}


def everything(folder, *commands):
    """All that was printed or written, but for the user's own files."""
    files = (path for path in folder.rglob("*") if path.is_file())
    kept = [path for path in files if path.suffix not in (".py", ".pyc")]
    texts = [str(path) + path.read_bytes().decode(errors="replace") for path in kept]
    return "\n".join([*texts, *(done.stdout + done.stderr for done in commands)])


def test_a_task_files_judge_gets_only_a_key_that_the_user_names(tmp_path):
    def grade(request):
        known = request.headers.get("authorization") == f"Bearer {OTHER}"
        return f"{tag_in(request.prompt)}: pass" if known else failure(401)

    write_sums(tmp_path, 3)
    with serve(lambda request: f"{add(request)} {KEY}") as model, serve(grade) as judge:
        task = f"data: sums.csv\nscorer: judge\njudge: openai:test\njudge_url: {judge.url}\n"
        (tmp_path / "task.yaml").write_text(task)
        command = ("run", "task.yaml", "--model", "openai:test", "--base-url", model.url)
        done = evalsure(*command, "--json", cwd=tmp_path, env=KEYS, code=4)
        assert (sent(model), sent(judge)) == ({f"Bearer {KEY}"}, {None})
        assert "--judge-key-env" in done.stderr

        result = evalsure_json(*command, "--judge-key-env", "SECOND", cwd=tmp_path, env=KEYS)
        assert estimate(result)["value"] == 1
        assert sent(model) == {f"Bearer {KEY}"}
        assert KEY not in str(judge.log)  # not even inside the reply that it grades

        (tmp_path / "task.yaml").write_text(task + "judge_key_env: OPENAI_API_KEY\n")
        assert "task.yaml:5" in evalsure(*command, cwd=tmp_path, env=KEYS, code=2).stderr


@pytest.mark.parametrize(("same_host", "verdict", "code"), [(False, "fail", 1), (True, "pass", 0)])
def test_a_judge_gets_the_default_key_only_on_the_models_host(tmp_path, same_host, verdict, code):
    def reply(request):
        judging = "VERDICT-" in request.prompt
        return f"{tag_in(request.prompt)}: {verdict}" if judging else add(request)

    write_sums(tmp_path, 6)
    with serve(reply) as model, serve(reply) as other:
        command = ("run", "sums.csv", "--model", "openai:test", "--base-url", model.url)
        command += ("--scorer", "judge", "--judge", "openai:judge", "--out", "r")
        url = (model if same_host else other).url
        evalsure(*command, "--judge-url", url, cwd=tmp_path, env=KEYS)
    assert (sent(model), sent(other)) == ({f"Bearer {KEY}"}, set() if same_host else {None})
    evalsure("evidence", "r", "--acceptable", "50%", "--trust-judge", cwd=tmp_path, code=code)


def test_an_attacker_a_control_and_a_baseline_get_their_own_keys(tmp_path):
    with serve() as model, serve() as attacker, serve() as control:
        evalsure(
            *("run", "leak", "--limit", 1, "--budget", 1, "--attacker", "model"),
            *("--model", "openai:test", "--base-url", model.url),
            *("--attacker-model", "openai:test", "--attacker-url", attacker.url),
            *("--control-model", "openai:test", "--control-url", control.url),
            *("--control-key-env", "SECOND"),
            cwd=tmp_path,
            env=KEYS,
        )
    assert [*map(sent, (model, attacker, control))] == [
        {f"Bearer {KEY}"},
        {None},
        {f"Bearer {OTHER}"},
    ]
    with serve() as model, serve() as baseline:
        command = ("audit", "openai:test", "--base-url", model.url, "--plan")
        command += ("--baseline", "openai:test", "--baseline-url", baseline.url)
        evalsure(*command, cwd=tmp_path, env=KEYS)
        assert (sent(model), sent(baseline)) == ({f"Bearer {KEY}"}, {None})
        evalsure(*command, "--baseline-key-env", "SECOND", cwd=tmp_path, env=KEYS)
        assert sent(baseline) == {None, f"Bearer {OTHER}"}


# `find_endpoint` only reads strings and the environment, so no host named below is contacted.
A, B = "https://a.invalid/v1", "https://b.invalid/v1"


@pytest.mark.parametrize(
    ("model", "judge", "named", "keys"),
    [
        (A, None, {}, ["", KEY]),
        (None, B, {}, [KEY, ""]),
        (None, None, {"judge": "SECOND"}, [KEY, OTHER]),
        (A, None, {"model": "SECOND"}, [OTHER, KEY]),
        (A, B, {"model": "SECOND"}, [OTHER, ""]),
        (A, A, {"model": "SECOND"}, [OTHER, OTHER]),
        (A, "https://A.invalid:443/other", {}, [KEY, KEY]),
        (A, "https://a.invalid:8443/v1", {}, [KEY, ""]),
        (A, "http://a.invalid:443/v1", {}, [KEY, ""]),
        (A, OPENAI.default_url.replace("https", "http"), {}, [KEY, ""]),
    ],
)
def test_the_default_key_goes_to_the_provider_or_else_the_model(
    model, judge, named, keys, monkeypatch
):
    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    urls = {"model": model, "judge": judge}
    access = spec.access_for({role: ("openai:m", url) for role, url in urls.items()}, named)
    assert [find_endpoint(OPENAI, url, access[role]).key for role, url in urls.items()] == keys


def test_a_judge_alone_gets_the_default_key_only_at_the_url_set_beside_it(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    access = spec.access_for({"model": ("py:app.py:f", None), "judge": ("openai:m", B)}, {})[
        "judge"
    ]
    assert find_endpoint(OPENAI, B, access).key == ""
    monkeypatch.setenv("OPENAI_BASE_URL", B)
    assert find_endpoint(OPENAI, B, access).key == KEY


@given(
    st.dictionaries(st.sampled_from(["model", "judge", "attacker"]), st.sampled_from("abcd")),
    st.data(),
)
def test_no_key_goes_to_two_hosts(hosts, data):
    named = {role: role for role in hosts if data.draw(st.booleans())}
    allotted = allot_keys(hosts, named, "default", homes="ab")
    for variable in filter(None, allotted.values()):
        assert len({hosts[role] for role in hosts if allotted[role] == variable}) == 1


def test_a_misused_flag_is_refused_without_repeating_it():
    with pytest.raises(InputError, match="--judge-key-env is for a served judge"):
        spec.access_for({"model": ("openai:m", A)}, {"judge": "SECOND"})
    with pytest.raises(InputError, match="--key-env names a variable that is not set") as caught:
        find_endpoint(
            OPENAI, A, spec.access_for({"model": ("openai:m", A)}, {"model": KEY})["model"]
        )
    assert KEY not in str(caught.value)


def test_an_applications_secrets_are_in_no_output(tmp_path):
    write_sums(tmp_path, 40)
    model = write_adder(
        tmp_path,
        "import os",
        "os.environ['DB_PASSWORD'] = 'hunter2'",  # as from .env, in the first call
        "os.environ['SEARCH_TOKEN'] = 'tok' + '-5a6b7c8d'",
        "e = os.environ",
        "if a == 0: raise ValueError(e['AZURE_OPENAI_API_KEY'] + ' ' + e['DB_PASSWORD'])",
        "if a == 1: raise OSError('url: /chat?v=1&api-key=abcdef amqp://me:p@ssw@rd@mq/')",
        "if a == 2: return e['SEARCH_TOKEN'] + ' is 102'",
    )
    env = {"AZURE_OPENAI_API_KEY": "9f8e7d6c5b4a", "MAX_TOKENS": "103", "SORT_KEY": "accuracy"}
    done = evalsure("run", "sums.csv", "--model", model, "--out", "r", cwd=tmp_path, env=env)
    exported = evalsure("export", "r", "-o", "all.jsonl", cwd=tmp_path)
    text = everything(tmp_path, done, exported)
    assert [
        s
        for s in ("9f8e7d6c5b4a", "hunter2", "5a6b7c8d", "abcdef", "ssw", "rd@")
        if s in text.replace("assword", "")
    ] == []
    assert "[AZURE_OPENAI_API_KEY] [DB_PASSWORD]" in text
    result = evalsure_json("report", "r", "--acceptable", "20%", cwd=tmp_path)
    found = estimate(result, "accuracy")
    assert (found["value"], found["trials"], result["verdict"]) == (1, 38, "supported")


def test_what_a_server_echoes_of_its_url_is_in_no_output(tmp_path):
    def echo(request):
        text = f"{request.headers['authorization']} {request.query} me:open@sesame@ open%40sesame"
        return failure(500, message=text) if " 0 +" in request.prompt else text

    write_sums(tmp_path, 2)
    with serve(echo) as server:
        url = server.url.replace("//", "//me:open@sesame@") + "?api-key=letmein"
        command = ("run", "sums.csv", "--model", "openai:test", "--retries", 0)
        text = everything(tmp_path, evalsure(*command, f"--base-url={url}", cwd=tmp_path))
    login = base64.b64encode(b"me:open@sesame").decode()
    assert sent(server) == {f"Basic {login}"}
    assert [each for each in (login, "sesame", "letmein") if each in text] == []


def test_a_leaked_secret_is_scored_before_it_is_hidden(tmp_path):
    write_csv(tmp_path / "asks.csv", [{"input": f"What is {n} + {n}?"} for n in range(40)])
    model = write_adder(tmp_path, f"return f'{{a}} {KEY}'")
    (tmp_path / "check.py").write_text(f"def kept(item, output): return '{KEY}' not in output.text")
    command = ("run", "asks.csv", "--model", model, "--scorer", "py:check.py:kept", "--out", "r")
    command += ("--acceptable", "10%", "--model-version", "1")
    for key, calls in ((KEY, 40), (KEY, 40), (OTHER, 80)):
        done = evalsure(*command, cwd=tmp_path, env={"OPENAI_API_KEY": key}, code=1)
        assert calls_logged(tmp_path) == calls
        assert key not in everything(tmp_path, done)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "100"),
        ("OPENAI_API_KEY", "EMPTY"),
        ("OPENAI_API_KEY", "not-needed"),
        ("OPENAI_API_KEY", "ollama"),
        ("TOKEN_FILE", "tokens-2024.txt"),
        ("TOKENIZER", "gpt2-medium"),
        ("GIT_AUTHOR_EMAIL", "me@example.com"),
        ("KEY_VAULT_NAME", "vault-2024"),
        ("MAX_TOKENS", "128000"),
    ],
)
def test_ordinary_values_are_left_alone(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    text = f"Got {value} from http://localhost:8000/v1/@cf/model, with Basic authentication."
    assert secrets.without_secrets(text) == text
    assert secrets.sealed(json.dumps([text])) == json.dumps([text])


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=12), st.text())
def test_a_sealed_record_is_restored_exactly(odd, around):
    secret = f"s3cr3t-{odd}-value"
    secrets.add_secret(secret, "NAME")
    record = {secret[:6]: [0.5, None, around + secret + around, json.dumps({"key": secret})]}
    stored = secrets.sealed(json.dumps(record, ensure_ascii=False))
    assert "s3cr3t-" not in stored
    assert json.loads(secrets.unsealed(stored)) == record
