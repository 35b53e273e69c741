import subprocess
import sys

import pytest

from evalsure.core.errors import InputError
from evalsure.core.model import ModelOptions
from evalsure.models.http.anthropic import ANTHROPIC
from evalsure.models.http.endpoint import find_endpoint
from evalsure.models.http.openai import OPENAI
from evalsure.models.spec import create_model

URL = "http://127.0.0.1:1/v1"


def create(spec, **options):
    return create_model(spec, ModelOptions(**options))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("opnai:gpt", 'Did you mean "openai"'),
        ("Anthropic:claude", 'Did you mean "anthropic"'),
        ("llama3:8b", "openai:NAME --base-url"),
        ("app.py:reply", 'Did you mean "py:app.py:reply"'),
        ("py:app.py", "py:FILE:FUNCTION"),
        ("openai:", "has no name"),
        ("", "has no name"),
        (42, "of type int"),
    ],
)
def test_a_bad_spec_says_what_was_meant(spec, message):
    with pytest.raises(InputError, match=message):
        create(spec)


@pytest.mark.parametrize(
    ("spec", "options", "flag"),
    [
        ("openai:m", {"base_url": URL, "dtype": "float32"}, "--dtype"),
        ("openai:m", {"base_url": URL, "trust_remote_code": True}, "--trust-remote-code"),
        ("anthropic:m", {"base_url": URL, "chat": False}, "--no-chat"),
        ("gpt2", {"base_url": URL}, "--base-url"),
        ("hf:gpt2", {"retries": 0}, "--retries"),
        ("py:app.py:reply", {"base_url": URL}, "--base-url"),
        (str, {"device": "cpu"}, "--device"),
        (str, {"chat": False}, "--no-chat"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(spec, options, flag):
    with pytest.raises(InputError, match=f"{flag} does not apply"):
        create(spec, **options)


def test_a_ready_model_is_used_as_it_is():
    model = create("openai:llama3:8b", base_url=URL)
    assert model.name == "openai:llama3:8b"
    assert create(model) is model
    with pytest.raises(InputError, match="--timeout does not apply"):
        create(model, timeout=3)


def test_a_local_model_keeps_the_name_as_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "step:100").mkdir()
    assert [create(spec).name for spec in ("hf:gpt2", "step:100")] == ["gpt2", "step:100"]


def test_a_function_loads_no_heavy_library():
    script = (
        "import sys; from evalsure.models.spec import create_model;"
        "from evalsure.core.model import ModelOptions; create_model(str, ModelOptions());"
        "assert not {'aiohttp', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


# `find_endpoint` only reads strings and the environment, so no host named below is contacted.


@pytest.mark.parametrize("service", [OPENAI, ANTHROPIC])
def test_only_the_services_own_host_needs_a_key(service, monkeypatch):
    monkeypatch.setenv(service.key_variable, " \n")
    with pytest.raises(InputError, match=f"{service.key_variable} is not set"):
        find_endpoint(service, None)
    monkeypatch.setenv(f"{service.prefix.upper()}_BASE_URL", f"{URL}/")
    assert find_endpoint(service, None).address == URL
    assert find_endpoint(service, "http://localhost:2").address == "http://localhost:2"


@pytest.mark.parametrize(
    "url", ["", "localhost:8000", "ftp://localhost", "http://", "http://me:hunter2@localhost:port"]
)
def test_a_bad_url_is_refused_without_repeating_it(url):
    with pytest.raises(InputError, match="--base-url is not an http") as caught:
        find_endpoint(OPENAI, url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("key", ["sk-first\nsecond", "sk-first…"])
def test_a_key_that_fits_no_header_is_refused_without_repeating_it(key, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", key)
    with pytest.raises(InputError, match="OPENAI_API_KEY holds") as caught:
        find_endpoint(OPENAI, URL)
    assert "first" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "proxied"),
    [
        ("models.invalid", True),
        ("exempt.invalid", False),
        ("localhost", False),
        ("127.0.0.2", False),
        ("[::1]", False),
    ],
)
def test_a_proxy_is_chosen_for_all_but_loopback_and_exempt_hosts(host, proxied, monkeypatch):
    monkeypatch.setenv("http_proxy", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", "exempt.invalid")
    proxy = find_endpoint(OPENAI, f"http://{host}:8000/v1").proxy
    assert str(proxy) == ("http://127.0.0.1:3128" if proxied else "None")
