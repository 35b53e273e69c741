"""How a run was made, so that a later command can ask the same system on the same task.

An origin names code to run and hosts to send keys to. So it is signed, and only those that this
user's own commands wrote are followed.
"""

import hmac
import os
import secrets
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

from pydantic import JsonValue, ValidationError

from evalsure.core.errors import InputError
from evalsure.core.record import JsonObject, Record, Text, digest
from evalsure.core.secrets import name_without_secrets, sealed_names, unsealed
from evalsure.core.wording import listed
from evalsure.files.cache import cache_folder
from evalsure.runs.database import recall


class OutOfReach(InputError):
    """A run's system cannot be asked again, as things stand."""


class Origin(Record):
    folder: Text  # the working folder
    tasks: tuple[Text, ...]
    model: Text
    system_prompt: Text | None  # its text, since the file may be edited for the next run
    options: JsonObject
    unstored: tuple[str, ...] = ()  # "task", "model" or options that were objects, or held a key
    signature: str = ""

    @property
    def is_ours(self) -> bool:
        return bool(self.signature) and self.signature == _signature(self)


def origin_of(
    tasks: Sequence[object], model: object, prompt: str | None, options: Mapping[str, Any]
) -> Origin:
    given = {name: each for name, each in options.items() if each is not None}
    stored: dict[str, Any] = {}
    for name, value in {**given, "task": tasks, "model": model}.items():
        with suppress(TypeError):
            stored[name] = _storable(name, value)
    origin = Origin(
        unstored=(*(name for name in (*given, "task", "model") if name not in stored),),
        folder=str(Path.cwd()),
        tasks=stored.pop("task", ()),
        model=stored.pop("model", ""),
        system_prompt=prompt,
        options=stored,
    )
    return origin.model_copy(update={"signature": _signature(origin)})


def _storable(name: str, value: object) -> JsonValue:
    has_login = name.endswith("url") and name_without_secrets(str(value)) != str(value)
    if has_login or (name in ("headers", "body") and value):
        raise TypeError
    if isinstance(value, Mapping):
        return {str(_storable("", key)): _storable("", each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | range):
        return [_storable("", each) for each in value]
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError


def origin_key(system: str, task: str) -> str:
    return f"origin/{digest(system, task)}"


def read_origin(folder: Path, system: str, task: str) -> Origin | None:
    """None for a run of `score` or `audit`, and for one of the first release."""
    if not (record := recall(folder, origin_key(system, task))):
        return None
    if (whole := unsealed(record)) is None:
        raise OutOfReach(
            f"{folder} left a secret out of its system prompt or options. Set "
            f"{listed(sealed_names(record))} in the environment, as it was for the run."
        )
    try:
        return Origin.model_validate_json(whole)
    except ValidationError:  # a newer release's
        return None


def _signature(origin: Origin) -> str:
    """Empty where there is no place to keep a key."""
    followed = digest(origin.folder, origin.tasks, origin.model, origin.options)
    try:
        return hmac.new(_key(), followed.encode(), "sha256").hexdigest()
    except (OSError, RuntimeError):  # the second, with no home folder
        return ""


def _key() -> bytes:
    path = cache_folder() / "origin.key"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(secrets.token_bytes(32))
            draft.flush()
            os.link(draft.name, path)  # whole or not at all, and the first of two commands wins
    return path.read_bytes()
