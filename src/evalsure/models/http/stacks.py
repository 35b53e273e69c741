"""Which program is serving, what it discloses, and how to switch off its sampling defaults."""

import asyncio
import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from evalsure.core.errors import RunStopped
from evalsure.models.http.failures import BadKey, Retry
from evalsure.models.http.transport import WRONG_SHAPE, Json, Transport, Untrusted

PAGE_TIMEOUT = 6.0
_IDENTIFYING = ("/props", "/version", "/api/version", "/api/tags", "/openapi.json")
_SGLANG_INFO = ("/server_info", "/get_server_info")  # the second is the older name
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
    samples_when_thinking: bool = False  # whatever the temperature, and with no error
    concurrency: int = 16
    tools: bool = True
    may_refuse_tools: bool = False  # only a call can tell
    takes: frozenset[str] | None = None  # the request fields that it lists for the model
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
    if isinstance(answer, Untrusted):
        raise answer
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
    paths = (*_IDENTIFYING, *(_SGLANG_INFO if listing.owned_by("sglang") else ()))
    answers = await asyncio.gather(*(_page(transport, path) for path in paths))
    pages = Pages(listing.address, {**listing.answers, **dict(zip(paths, answers, strict=True))})
    for recognise in (_llama_cpp, _vllm, _sglang, _ollama, _transformers, _openrouter, _deepseek):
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
        may_refuse_tools=True,  # without --enable-auto-tool-choice
        may_cut_prompts=False,
    )


def _sglang(pages: Pages, model: str) -> Stack | None:
    tags = _objects(pages.seen("/api/tags").get("models"))
    if any("sglang" in str(tag.get("digest")) for tag in tags):
        pages.needed("models")
    if not pages.owned_by("sglang"):
        return None
    info = next(filter(None, map(pages.needed, _SGLANG_INFO)), {})
    entry = _entry(pages.models, "id", model) or pages.models[0]  # it answers to any name
    return Stack(
        name="sglang",
        facts={
            "stack": _versioned("sglang", info.get("version")),
            "file": info.get("model_path") or entry.get("root"),
            "window": entry.get("max_model_len"),
        },
        always={"repetition_penalty": 1.0},
        when_sampling={"top_k": -1, "top_p": 1.0, "min_p": 0.0},
        concurrency=64,
        # Without a parser, it returns the model's calls as ordinary text.
        tools=info.get("tool_call_parser", True) is not None,
        may_cut_prompts=bool(info.get("allow_auto_truncate")),
    )


def _ollama(pages: Pages, model: str) -> Stack | None:
    if pages.owned_by("library") or "version" in pages.seen("/api/version"):
        pages.needed("/api/tags")
    tags = _objects(pages.seen("/api/tags").get("models"))
    # Other servers imitate this page, with a placeholder for the digest.
    hashed = any(re.fullmatch("[0-9a-f]+", str(tag.get("digest"))) for tag in tags)
    if not (pages.owned_by("library") or hashed):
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
        may_refuse_tools="capabilities" not in entry,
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


def _openrouter(pages: Pages, model: str) -> Stack | None:
    if re.match(r"https://(\w+\.)?openrouter\.ai/", pages.address):
        pages.needed("models")
    elif not any("top_provider" in entry for entry in pages.models):
        return None
    # A suffix such as ":nitro" chooses among the model's providers.
    entry = _entry(pages.models, "id", model) or _entry(pages.models, "id", model.split(":")[0])
    takes = frozenset(entry.get("supported_parameters") or ()) or None
    return Stack(
        name="openrouter",
        facts={"stack": "openrouter"},
        # It would otherwise drop a temperature or tools in silence, for a provider without them.
        always={"provider": {"require_parameters": True}},
        tools=takes is None or "tools" in takes,
        takes=takes,
        may_score=False,
    )


def _deepseek(pages: Pages, model: str) -> Stack | None:
    if _entry(pages.models, "id", model).get("owned_by") != "deepseek":
        return None
    return replace(_UNIDENTIFIED, samples_when_thinking=True)


def _objects(value: Any) -> list[Json]:
    return [one for one in value if isinstance(one, dict)] if isinstance(value, list) else []


def _entry(entries: list[Json], key: str, name: str) -> Json:
    return next((entry for entry in entries if entry.get(key) == name), {})


def _versioned(name: str, version: object) -> str:
    return f"{name} {version}" if version else name
