"""From what the user typed to a model. Each backend is imported only when it is named."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from evalsure.core.errors import InputError, suggestion
from evalsure.core.model import Model, ModelOptions
from evalsure.core.secrets import without_secrets
from evalsure.models.keys import Access, key_flag

ModelSpec = str | Callable[..., Any] | Model

_PREFIXES = ("openai", "anthropic", "py", "hf")
_PREFIXED = re.compile(r"([A-Za-z][\w.-]+):(.*)", re.DOTALL)  # one letter is a Windows drive
_SERVER_HINT = "For an OpenAI-compatible server, use --model openai:NAME --base-url URL."

_FUNCTION_OPTIONS = {"model_version", "chat", "concurrency", "timeout"}
_SERVER_OPTIONS = _FUNCTION_OPTIONS | {"base_url", "retries"}
_LOCAL_OPTIONS = {"model_version", "chat", "concurrency"} | (
    ModelOptions.model_fields.keys() - _SERVER_OPTIONS
)


def create_model(spec: ModelSpec, options: ModelOptions, access: Access | None = None) -> Model:
    """The model that `spec` names, not yet opened. Read its `concurrency` after opening it.

    `access` decides which key a server is sent. Without it, this is the model under test, alone.
    """
    if isinstance(spec, str):
        return _named(spec, options, access)
    if isinstance(spec, Model):
        _refuse_others(options, (), f"{spec.name} is already set up")
        return spec
    if callable(spec):
        from evalsure.models.function import from_callable

        _check_function(options, "The model")
        return from_callable(spec, options)
    raise InputError(
        f"The model is of type {type(spec).__name__}. "
        'Give a name such as "openai:NAME", or a function that takes a list of messages.'
    )


def access_for(
    models: Mapping[str, tuple[Any, str | None]], variables: Mapping[str, str]
) -> dict[str, Access]:
    """By role, for the models of one command, each with its URL."""
    for role in variables:
        spec = models[role][0] if role in models else None
        if not (isinstance(spec, str) and spec.startswith(("openai:", "anthropic:"))):
            raise InputError(
                f"{key_flag(role)} is for a served {role}, such as openai:NAME. Leave it out."
            )
    return {role: Access(role, models, variables) for role in models}


def local_name(spec: str) -> str:
    """The Hub id or folder in `spec`, for work that needs the weights."""
    prefix, name = _split(spec)
    if prefix != "hf":
        raise InputError(
            f"{spec} gives only replies, and looking inside a model needs its weights. Give a Hub "
            "id or a folder."
        )
    return name


def _named(spec: str, options: ModelOptions, access: Access | None) -> Model:
    prefix, name = _split(spec)
    if prefix == "py":
        from evalsure.models.function import from_file

        file, _, function = name.rpartition(":")
        if not file or not function.isidentifier():
            raise InputError(f'Model "{spec}" names no function. Write it as py:FILE:FUNCTION.')
        _check_function(options, spec)
        return from_file(spec, Path(file).expanduser(), function, options)
    if prefix == "hf":
        _refuse_others(options, _LOCAL_OPTIONS, f"{spec} is a local model")
        from evalsure.models.local import LocalModel

        return LocalModel(spec, options)
    _refuse_others(options, _SERVER_OPTIONS, f"{spec} is a served model")
    if prefix == "openai":
        from evalsure.models.http.openai import OpenAIModel

        return OpenAIModel(name, options, access)
    from evalsure.models.http.anthropic import AnthropicModel

    _require_chat(options, spec)
    return AnthropicModel(name, options, access)


def _split(spec: str) -> tuple[str, str]:
    match = _PREFIXED.fullmatch(spec)
    prefix, name = (match[1], match[2]) if match else ("hf", spec)
    if prefix not in _PREFIXES:
        if os.path.isdir(spec):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
            return "hf", spec
        if prefix.endswith(".py"):
            raise InputError(f'Model "{spec}" has no prefix. Did you mean "py:{spec}"?')
        raise InputError(
            f'Model "{without_secrets(spec)}": unknown prefix "{prefix}". '
            f"{suggestion(prefix.lower(), _PREFIXES)} {_SERVER_HINT}"
        )
    if not name.strip():
        raise InputError(
            f'Model "{spec}" has no name. '
            "Give a Hub id, a folder, openai:NAME, anthropic:NAME or py:FILE:FUNCTION."
        )
    return prefix, name


def _check_function(options: ModelOptions, name: str) -> None:
    _refuse_others(options, _FUNCTION_OPTIONS, f"{name} is a Python function")
    _require_chat(options, name)


def _require_chat(options: ModelOptions, name: str) -> None:
    if options.chat is False:
        raise InputError(f"{name} takes only messages, so --no-chat does not apply. Remove it.")


def _refuse_others(options: ModelOptions, honoured: Collection[str], because: str) -> None:
    for option in options.identity():
        if option not in honoured:
            hint = f" {_SERVER_HINT}" if option == "base_url" else ""
            flag = option.replace("_", "-")
            raise InputError(f"{because}, so --{flag} does not apply. Remove it.{hint}")
