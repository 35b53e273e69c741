"""Opening a server: what is learnt from its pages, and what is sent because of it."""

import hashlib
import itertools
import json
import socket

import pytest

from evalsure.core.errors import RunStopped
from support.models import chat, session
from support.server import Answer, Raw, failure, serve

LLAMA_CPP = {
    "/v1/models": {"data": [{"id": "smol.gguf", "owned_by": "llamacpp", "meta": {"size": 9}}]},
    "/props": {
        "default_generation_settings": {"n_ctx": 1024},
        "total_slots": 2,
        "model_path": "/models/smol.gguf",
        "chat_template": "{{ messages }}",
        "chat_template_caps": {"supports_tools": False},
        "build_info": "b9222",
    },
}
VLLM = {
    "/v1/models": {"data": [{"id": "m", "owned_by": "vllm", "root": "o/m", "max_model_len": 8192}]},
    "/version": {"version": "0.11.0"},
}
OLLAMA = {
    "/v1/models": {"data": [{"id": "m:latest", "owned_by": "library"}]},
    "/api/version": {"version": "0.12.6"},
    "/api/tags": {
        "models": [
            {"name": "other:latest", "digest": "ff", "details": {"quantization_level": "F16"}},
            {"name": "m:latest", "digest": "a2af", "details": {"quantization_level": "Q4_K_M"}},
        ]
    },
}
TRANSFORMERS = {"/openapi.json": {"paths": {"/load_model": {}, "/v1/responses": {}}}}
TEMPLATE = hashlib.sha256(b"{{ messages }}").hexdigest()


@pytest.mark.parametrize(
    ("pages", "facts"),
    [
        (LLAMA_CPP, {"stack": "llama.cpp b9222", "file": "smol.gguf", "chat_template": TEMPLATE}),
        (VLLM, {"stack": "vllm 0.11.0", "file": "o/m", "window": 8192, "weights": "unknown"}),
        (OLLAMA, {"stack": "ollama 0.12.6", "weights": "a2af", "quantisation": "Q4_K_M"}),
        (TRANSFORMERS, {"stack": "transformers serve"}),
        ({"/v1/models": failure(404)}, {"stack": "unknown"}),
        ({"/v1/models": failure(500)}, {"stack": "unknown"}),
        ({"/v1/models": failure(401)}, {"stack": "unknown"}),
        ({"/v1/models": Raw(b"<html>"), "/props": [1]}, {"stack": "unknown"}),
        ({"/openapi.json": {"paths": 3}, "/version": {"version": "1"}}, {"stack": "unknown"}),
    ],
)
def test_the_fingerprint_holds_what_is_disclosed_whatever_the_faults(pages, facts):
    def flaky(page):
        turns = itertools.cycle([failure(503), Raw(page, cut_off=True), page])
        return lambda request: next(turns)

    with serve(pages=pages) as server:
        fingerprint = session("openai:m", base_url=server.url).fingerprint
        server.pages = {path: flaky(p) if isinstance(p, dict) else p for path, p in pages.items()}
        assert session("openai:m", base_url=server.url).fingerprint == fingerprint
    assert facts.items() <= fingerprint.items()
    assert {request.method for request in server.log} == {"GET"}


@pytest.mark.parametrize(
    ("pages", "path"), [(pages, path) for pages in (LLAMA_CPP, VLLM) for path in pages]
)
def test_a_page_that_keeps_failing_gives_no_other_fingerprint(pages, path):
    with serve(pages={**pages, path: failure(500)}) as server:  # noqa: SIM117
        with pytest.raises(RunStopped, match="could not say what it serves"):
            session("openai:m", base_url=server.url)


def test_a_bad_key_gives_no_other_fingerprint():
    pages = {**VLLM, "/v1/models": Raw({"error": "Unauthorized"}, 401)}
    with serve(pages=pages) as server, pytest.raises(RunStopped, match="OPENAI_API_KEY"):
        session("openai:m", base_url=server.url)


@pytest.mark.parametrize("listening", [False, True])
def test_an_unreachable_server_fails_on_opening(listening, monkeypatch):
    monkeypatch.setattr("evalsure.models.http.stacks.PAGE_TIMEOUT", 0.1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        with pytest.raises(RunStopped, match=r"Cannot reach .* Start the server"):
            session("openai:m", base_url=f"http://127.0.0.1:{port.getsockname()[1]}/v1")


def sent(pages, **sampling):
    with serve(pages=pages) as server:
        run = session("openai:m", chat(**sampling), base_url=server.url)
    return server.requests[0].body, run.model.observed()


def test_a_servers_own_sampling_defaults_are_switched_off():
    body, notes = sent(LLAMA_CPP, temperature=1)
    assert (body["top_k"], body["top_p"], body["min_p"], notes) == (0, 1, 0, {})
    body, _ = sent(VLLM, temperature=1, top_p=0.5)
    assert (body["top_k"], body["top_p"], body["min_p"]) == (-1, 0.5, 0)
    assert sent(VLLM)[0]["repetition_penalty"] == 1
    assert json.loads(sent(TRANSFORMERS, temperature=1)[0]["generation_config"])["do_sample"]
    assert "do_sample" not in sent(TRANSFORMERS)[0]["generation_config"]


@pytest.mark.parametrize("pages", [OLLAMA, {}])
def test_defaults_that_cannot_be_switched_off_are_reported(pages):
    body, notes = sent(pages, temperature=1)
    assert "top_k" not in body
    assert "top-k" in notes["sampling"]


def test_llama_cpp_sets_the_concurrency_and_is_not_credited_with_what_it_lacks():
    with serve(pages=LLAMA_CPP) as server:
        run = session("openai:m", asking=("chat", "tools", "likelihood"), base_url=server.url)
    assert (run.model.concurrency, run.capabilities) == (2, {"chat"})
    assert {request.method for request in server.log} == {"GET"}


@pytest.mark.parametrize(("pages", "cut"), [(OLLAMA, True), (VLLM, False)])
def test_a_count_that_just_fills_ollamas_window_is_flagged(pages, cut):
    with serve(lambda request: Answer("ok", prompt_tokens=4096), pages=pages) as server:
        result = session("openai:m", chat("word " * 4000), base_url=server.url).only
    assert ("OLLAMA_CONTEXT_LENGTH" in str(result)) == cut
