"""Which program is serving, what it discloses, and how to switch off its sampling defaults."""

import asyncio
import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from evalsure.core.errors import RunStopped
from evalsure.models.http.failures import BadKey, Retry
from evalsure.models.http.transport import WRONG_SHAPE, Json, Transport

PAGE_TIMEOUT = 6.0
_IDENTIFYING = ("/props", "/version", "/api/version", "/api/tags", "/openapi.json")
# Elsewhere a 401 may come from a gateway that closes the path to every key.
_BEHIND_THE_KEY = ("models", "/props")


@dataclass(frozen=True)
class Stack:
    """The defaults describe a server that could not be identified."""

    name: str | None = None
    facts: Json = field(default_factory=dict)  # for the fingerprint
    always: Json = field(default_factory=dict)  # request fields
    when_sampling: Json = field(default_factory=dict)
    caveat: str | None = None  # about its sampling
    concurrency: int = 16
    tools: bool = True
    may_score: bool = True  # worth probing for likelihoods
    may_cut_prompts: bool = True


_OFFICIAL = Stack(may_score=False, may_cut_prompts=False)
_UNIDENTIFIED = Stack(
    caveat="The server was not identified, so defaults of its own, such as top-k, may apply."
)


@dataclass(frozen=True)
class Pages:
    """The answers to GET requests, by path."""

    address: str
    answers: Mapping[str, Json | Retry | RunStopped]

    def seen(self, path: str) -> Json:
        answer = self.answers[path]
        return answer if isinstance(answer, dict) else {}

    def needed(self, path: str) -> Json:
        """Going on without a page that failed for now would give another fingerprint."""
        answer = self.answers[path]
        if isinstance(answer, BadKey) and path in _BEHIND_THE_KEY:
            raise answer
        if isinstance(answer, Retry):
            raise RunStopped(f"{self.address} could not say what it serves. {answer} Try again.")
        return self.seen(path)

    @property
    def models(self) -> list[Json]:
        return _objects(self.seen("models").get("data"))

    def owned_by(self, owner: str) -> bool:
        return any(entry.get("owned_by") == owner for entry in self.models)


async def reach(transport: Transport) -> Pages:
    """Ask for the list of models. There need be none, but something has to answer."""
    address, answer = transport.endpoint.address, await _page(transport, "models")
    if isinstance(answer, Retry) and answer.code in ("connection", "timeout", "unavailable"):
        raise RunStopped(
            f"Cannot reach {address}. {answer} "
            f"Start the server or wait until it is ready, or correct {transport.endpoint.url_flag}."
        )
    return Pages(address, {"models": answer})


async def identify(transport: Transport, listing: Pages, model: str) -> Stack:
    if transport.endpoint.official:
        return _OFFICIAL
    transport.limit(len(_IDENTIFYING))
    answers = await asyncio.gather(*(_page(transport, path) for path in _IDENTIFYING))
    pages = Pages(
        listing.address, {**listing.answers, **dict(zip(_IDENTIFYING, answers, strict=True))}
    )
    for recognise in (_llama_cpp, _vllm, _ollama, _transformers):
        with suppress(*WRONG_SHAPE):  # some other program's page of the same name
            if stack := recognise(pages, model):
                return stack
    return _UNIDENTIFIED


async def _page(transport: Transport, path: str) -> Json | Retry | RunStopped:
    try:
        return await transport.ask(path, None, PAGE_TIMEOUT)
    except (Retry, RunStopped) as error:
        return error


def _llama_cpp(pages: Pages, model: str) -> Stack | None:
    if not (pages.owned_by("llamacpp") or "default_generation_settings" in pages.seen("/props")):
        return None
    props = pages.needed("/props")
    pages.needed("models")
    # With one model loaded, it answers to any name.
    entry = pages.models[0] if len(pages.models) == 1 else _entry(pages.models, "id", model)
    meta, template = entry.get("meta") or {}, props.get("chat_template")
    return Stack(
        name="llama.cpp",
        facts={
            "stack": _versioned("llama.cpp", props.get("build_info")),
            "chat_template": hashlib.sha256(template.encode()).hexdigest() if template else None,
            "file": re.split(r"[/\\]", props.get("model_path") or "")[-1] or None,
            "parameters": meta.get("n_params"),
            "weight_bytes": meta.get("size"),
            "window": (props.get("default_generation_settings") or {}).get("n_ctx"),
        },
        always={
            "repeat_penalty": 1.0,
            "presence_penalty": 0.0,
            "frequency_penalty": 0.0,
            "dry_multiplier": 0.0,
            "xtc_probability": 0.0,
            "dynatemp_range": 0.0,
            "mirostat": 0,
            "typical_p": 1.0,
        },
        when_sampling={"top_k": 0, "top_p": 1.0, "min_p": 0.0, "top_n_sigma": -1.0},
        # More calls than slots would only queue there, and count as latency.
        concurrency=min(max(int(props.get("total_slots") or Stack.concurrency), 1), 256),
        # It drops tools in silence if the template has no place for them.
        tools=(props.get("chat_template_caps") or {}).get("supports_tools") is not False,
        may_score=False,
        may_cut_prompts=False,
    )


def _vllm(pages: Pages, model: str) -> Stack | None:
    if "version" in pages.seen("/version"):
        pages.needed("models")
    if not pages.owned_by("vllm"):
        return None
    entry = _entry(pages.models, "id", model)
    return Stack(
        name="vllm",
        facts={
            "stack": _versioned("vllm", pages.needed("/version").get("version")),
            "file": entry.get("root"),
            "window": entry.get("max_model_len"),
        },
        # What a request leaves out, it takes from the model's generation_config.json.
        always={"repetition_penalty": 1.0},
        when_sampling={"top_k": -1, "top_p": 1.0, "min_p": 0.0},
        concurrency=64,
        may_cut_prompts=False,
    )


def _ollama(pages: Pages, model: str) -> Stack | None:
    if pages.owned_by("library") or "version" in pages.seen("/api/version"):
        pages.needed("/api/tags")
    tags = _objects(pages.seen("/api/tags").get("models"))
    if not (pages.owned_by("library") or any("digest" in tag for tag in tags)):
        return None
    entry = _entry(tags, "name", model) or _entry(tags, "name", f"{model}:latest")
    return Stack(
        name="ollama",
        facts={
            "stack": _versioned("ollama", pages.needed("/api/version").get("version")),
            "weights": entry.get("digest"),
            "quantisation": (entry.get("details") or {}).get("quantization_level"),
        },
        when_sampling={"top_p": 1.0},
        caveat="Ollama applies the Modelfile's top-k and repeat penalty; no request can undo them.",
        concurrency=2,
        tools="tools" in entry.get("capabilities", ["tools"]),
        may_score=False,
    )


def _transformers(pages: Pages, model: str) -> Stack | None:
    if not {"/load_model", "/v1/responses"} <= set(pages.seen("/openapi.json").get("paths", ())):
        return None
    plain = {"repetition_penalty": 1.0}
    return Stack(
        name="transformers",
        facts={"stack": "transformers serve"},
        always={"generation_config": json.dumps(plain)},
        # Without do_sample it is greedy at any temperature.
        when_sampling={
            "generation_config": json.dumps({**plain, "do_sample": True, "top_k": 0}),
            "top_p": 1.0,
        },
        concurrency=2,
        may_score=False,
        may_cut_prompts=False,
    )


def _objects(value: Any) -> list[Json]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _entry(entries: list[Json], key: str, name: str) -> Json:
    return next((entry for entry in entries if entry.get(key) == name), {})


def _versioned(name: str, version: object) -> str:
    return f"{name} {version}" if version else name
