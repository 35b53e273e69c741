"""From what the user typed to a model. Each backend is imported only when it is named."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from evalsure.core.errors import InputError, suggestion
from evalsure.core.model import SERVER_HINT, Model, ModelOptions
from evalsure.core.registry import MODELS
from evalsure.core.secrets import without_secrets
from evalsure.core.usercode import blaming, refuse_async, users_working_folder
from evalsure.models.keys import Access, key_flag

ModelSpec = str | Callable[..., Any] | Model

_PREFIXED = re.compile(r"([A-Za-z][\w.-]+):(.*)", re.DOTALL)  # one letter is a Windows drive


def create_model(spec: ModelSpec, options: ModelOptions, access: Access | None = None) -> Model:
    """The model that `spec` names, not yet opened. Read its `concurrency` after opening it.

    `access` decides which key a server is sent. Without it, this is the model under test, alone.
    """
    if isinstance(spec, str):
        return _named(spec, options, access)
    if isinstance(spec, Model):
        options.allow_only(because=f"{spec.name} is already set up")
        return spec
    if callable(spec):
        from evalsure.models.function import from_callable

        return from_callable(spec, options)
    raise InputError(
        f"The model is of type {type(spec).__name__}. "
        'Give a name such as "openai:NAME", or a function that takes a list of messages.'
    )


def access_for(
    models: Mapping[str, tuple[Any, str | None]], variables: Mapping[str, str]
) -> dict[str, Access]:
    """By role, for the models of one command, each with its URL."""
    served = tuple(f"{prefix}:" for prefix, each in MODELS.built_in.items() if each.served)
    for role in variables:
        spec = models[role][0] if role in models else None
        if not (isinstance(spec, str) and spec.startswith(served)):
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
    create = MODELS.load(prefix)
    if not (entry := MODELS[prefix]).plugin:
        model: Model = create(name, options, access)
        return model
    from evalsure.models.function import from_plugin

    refuse_async(create, MODELS.describe(prefix))
    what = f"{MODELS.describe(prefix)} could not make {without_secrets(spec)}"
    with users_working_folder(), blaming(what):
        function = create(name)
    return from_plugin(without_secrets(spec), function, entry, options)


def _split(spec: str) -> tuple[str, str]:
    match = _PREFIXED.fullmatch(spec)
    prefix, name = (match[1], match[2]) if match else ("hf", spec)
    if spec in MODELS and spec not in MODELS.built_in and not os.path.isdir(spec):  # noqa: PTH112
        raise InputError(f'"{spec}" is a prefix. Write {spec}:NAME, or hf:{spec} for the Hub.')
    if prefix not in MODELS:
        if os.path.isdir(spec):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
            return "hf", spec
        if prefix.endswith(".py"):
            raise InputError(f'Model "{spec}" has no prefix. Did you mean "py:{spec}"?')
        raise InputError(
            f'Model "{without_secrets(spec)}": unknown prefix "{prefix}". '
            f"{suggestion(prefix.lower(), MODELS)} {SERVER_HINT}"
        )
    if not name.strip():
        raise InputError(
            f'Model "{spec}" has no name. Give a Hub id, a folder, py:FILE:FUNCTION, or a prefix '
            "and a name, such as openai:NAME."
        )
    return prefix, name
