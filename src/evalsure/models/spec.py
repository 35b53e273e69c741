"""From what the user typed to a model. Each backend is imported only when it is named."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalsure.core.errors import InputError, suggestion
from evalsure.core.model import SERVER_HINT, Model, ModelOptions
from evalsure.core.registry import MODELS
from evalsure.core.secrets import without_secrets
from evalsure.core.usercode import blaming, refuse_async, relative_to, users_working_folder
from evalsure.models.keys import MODEL, Access, key_flag

if TYPE_CHECKING:
    from evalsure.models.system import System

ModelSpec = str | Path | Callable[..., Any] | Model | tuple[Any, Any]

_PREFIXED = re.compile(r"([A-Za-z][\w.-]+):(.*)", re.DOTALL)  # one letter is a Windows drive
# By name, since importing transformers takes seconds.
_LOADED = {"PreTrainedModel", "PeftModel", "PeftMixedModel", "TextGenerationPipeline"}
_LOADED |= {"ImageTextToTextPipeline", "TransformerBridge"}
_TOKENIZERS = {"PreTrainedTokenizerBase", "ProcessorMixin"}


def create_model(spec: ModelSpec, options: ModelOptions, access: Access | None = None) -> Model:
    """The model that `spec` names, not yet opened. Read its `concurrency` after opening it.

    `access` decides which key a server is sent. Without it, this is the model under test, alone.
    """
    if system := system_in(spec):
        return _of_system(system, options, access or access_for({MODEL: (spec, None)}, {})[MODEL])
    if isinstance(spec, str | Path):
        return _named(str(spec), options, access)
    if _is_loaded(spec):
        from evalsure.models.local.in_memory import InMemoryModel

        return InMemoryModel(spec, options)
    if isinstance(spec, Model):
        options.allow_only(because=f"{spec.name} is already set up")
        return spec
    if callable(spec):
        from evalsure.models.function import from_callable

        return from_callable(spec, options)
    raise InputError(
        f"The model is of type {type(spec).__name__}. "
        'Give a name such as "openai:NAME", a pair (model, tokenizer), or a function that takes a '
        "list of messages."
    )


def paired(models: Sequence[Any]) -> list[Any]:
    """In a list of models, a tokenizer belongs to the one before it."""
    found: list[Any] = []
    for each in models:
        if not _is_kind(each, _TOKENIZERS):
            found.append(each)
        elif found and _is_loaded(found[-1]) and not isinstance(found[-1], tuple | list):
            found[-1] = (found[-1], each)
        else:
            raise InputError(
                "A tokenizer must follow its transformers model. Give model=(model, tokenizer)."
            )
    return found


def _is_loaded(spec: object) -> bool:
    """Whether it is a transformers model in memory, alone or with its tokenizer."""
    if isinstance(spec, tuple | list) and len(spec) == 2:
        spec = spec[0]
    if _is_kind(spec, {"OptimizedModule", "DataParallel", "DistributedDataParallel"}):
        return any(map(_is_loaded, vars(spec)["_modules"].values()))
    return _is_kind(spec, _LOADED)


def _is_kind(value: object, names: set[str]) -> bool:
    return any(each.__name__ in names for each in type(value).__mro__)


def access_for(
    models: Mapping[str, tuple[Any, str | None]], variables: Mapping[str, str]
) -> dict[str, Access]:
    """By role, for the models of one command, each with its URL."""
    models, named = dict(models), dict(variables)
    for role, (spec, url) in models.items():
        if (system := system_in(spec)) and system.stated.model:
            models[role] = (system.stated.model, url or system.options(ModelOptions()).base_url)
            if role not in variables and system.stated.key_env:
                named[role] = _key_variable(system, system.stated.key_env)
    for role in variables:
        if not _is_served(models[role][0] if role in models else None):
            raise InputError(
                f"{key_flag(role)} is for a served {role}, such as openai:NAME. Leave it out."
            )
    return {role: Access(role, models, named) for role in models}


def system_in(spec: object) -> "System | None":
    """The system file that `spec` names, if it is one."""
    if not _names_file(spec):
        return None
    from evalsure.models.system import read_system

    return read_system(Path(str(spec)).expanduser())


def named_by_task(spec: str, folder: Path, place: str) -> str:
    """A judge as a task file names it. Whoever wrote the task may have written its file too."""
    if not _names_file(spec):
        return found_from(spec, folder) if spec.startswith("py:") else spec
    path = found_from(spec, folder)
    if (system := system_in(path)) and system.reads_environment:
        raise InputError(
            f"{place}: {system.path.name} reads your environment, and a task file cannot choose "
            f"which of your keys is sent. If you trust its host, add --judge {path}."
        )
    return path


def refuse_other_prices(spec: object) -> None:
    if (system := system_in(spec)) and system.stated.prices:
        raise InputError(
            f"{system.place('prices')}: the file has its own prices. Leave out --price-input and "
            "--price-output, or remove these."
        )


def is_local(spec: object) -> bool:
    if _is_loaded(spec):
        return True
    if system := system_in(spec):
        spec = system.stated.model
    with suppress(InputError):
        return isinstance(spec, str | Path) and _split(str(spec))[0] == "hf"
    return False


def local_name(spec: str) -> str:
    """The Hub id or folder in `spec`, for work that needs the weights."""
    if not is_local(spec):
        if not _names_file(spec):
            _split(spec)  # a mistyped name has its own message
        raise InputError(
            f"{spec} gives only replies, and looking inside a model needs its weights. Give a Hub "
            "id or a folder."
        )
    if not (system := system_in(spec)):
        return _split(spec)[1]
    name = _split(_model_of(system))[1]
    for key in sorted(system.stated.model_fields_set - {"name", "model", "prices", "concurrency"}):
        raise InputError(
            f'{system.place(key)}: looking inside a model would leave out its "{key}". To study '
            f"the model without it, name {name} itself."
        )
    return name


def _names_file(spec: object) -> bool:
    if not (isinstance(spec, str | Path) and str(spec).lower().endswith((".yaml", ".yml"))):
        return False
    return not (_PREFIXED.fullmatch(str(spec)) and str(spec).partition(":")[0] in MODELS)


def _is_served(spec: object) -> bool:
    served = tuple(f"{prefix}:" for prefix, each in MODELS.built_in.items() if each.served)
    return isinstance(spec, str) and spec.startswith(served)


def _key_variable(system: "System", variable: str) -> str:
    place = system.place("key_env")
    if not _is_served(system.stated.model):
        raise InputError(
            f'{place}: "key_env" is for a served model, such as openai:NAME. Remove it.'
        )
    if not os.environ.get(variable, "").strip():  # not repeated, as it may be the key itself
        raise InputError(
            f'{place}: "key_env" names a variable that is not set. Give the name of the '
            "environment variable that holds the key, without a $."
        )
    return variable


def _of_system(system: "System", flags: ModelOptions, access: Access) -> Model:
    from evalsure.models.configured import configured

    stated, options = system.stated, system.options(flags)
    if stated.http:
        from evalsure.models.http.app import HttpApplication

        return configured(system, HttpApplication(system, stated.http, options, access.role))
    access = replace(access, private=(*system.environment().values(),))
    if stated.base_url:
        place = f'"base_url" in {system.path.name}'
        access = replace(access, url_place=place, url_shown=stated.base_url)
    spec = _model_of(system)
    try:
        model = _named(spec, options, access)
    except InputError as error:
        message = str(error)
        for key in stated.model_fields_set - flags.identity().keys():
            message = message.replace(f"so --{key.replace('_', '-')} does", f'so "{key}" does')
        raise InputError(f"{system.path.name}: {message}") from None
    return configured(system, model)


def located(spec: str, flags: ModelOptions) -> tuple[str, ModelOptions]:
    """The model that `spec` or its system file names, as it is found from any folder."""
    if system := system_in(spec):
        spec, flags = _model_of(system), system.options(flags)
    return found_from(spec, Path.cwd()), flags


def _model_of(system: "System") -> str:
    spec = system.stated.model or ""
    if _names_file(spec):
        raise InputError(f"{system.place('model')}: this is another system file. Name a model.")
    return found_from(spec, system.path.parent)


def found_from(spec: str, folder: Path) -> str:
    """With any path in it found from `folder`."""
    if spec.startswith("py:"):
        return str(relative_to(folder, spec))
    path = folder / os.path.expanduser(name := spec.removeprefix("hf:"))  # noqa: PTH111
    if _names_file(spec):
        return str(path)
    is_there = os.path.isfile if name.endswith(".gguf") else os.path.isdir
    return f"hf:{path.absolute()}" if name.startswith(".") or is_there(path) else spec


def _named(spec: str, options: ModelOptions, access: Access | None) -> Model:
    prefix, name = _split(spec)
    create = MODELS.load(prefix)
    access = replace(access or Access(), headers=options.headers)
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
