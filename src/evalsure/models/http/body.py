"""The fields that a user adds to each request for generated text."""

import json
import math

from pydantic import JsonValue

from evalsure.core.errors import InputError
from evalsure.core.record import digest
from evalsure.core.secrets import json_without_secrets
from evalsure.models.http.transport import Json

LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")  # one setting, by route

_PROMPT = "it would replace what the task asks. A system file takes a system_prompt"
_TOOLS = "it would replace the task's tools"
_RESERVED = {
    "model": "the model's name sets it",
    **dict.fromkeys(("messages", "prompt", "input", "system", "instructions"), _PROMPT),
    **dict.fromkeys(("tools", "functions"), _TOOLS),
    **dict.fromkeys(("stream", "background"), "evalsure waits for the whole reply"),
    "echo": "the prompt would be graded as the reply",
    "n": "only one reply is read. For more, use --samples",
}
_USUAL = {"stream": False, "background": False, "echo": False, "n": 1}


def check_body(body: Json, name: str) -> None:
    """No value is repeated in a message, since it may come from the environment."""
    for field, value in body.items():
        if field in _RESERVED and not (field in _USUAL and value in (None, _USUAL[field])):
            raise InputError(f'{name}: remove "{field}" from the body, since {_RESERVED[field]}.')
        if value is not None and (wanted := _wanted(field, value)):
            raise InputError(f'{name}: "{field}" in the body must be {wanted}, without quotes.')
    if len({body.get(field) for field in LIMITS} - {None}) > 1:
        raise InputError(f"{name}: the body has two different token limits. Keep one.")


def _wanted(field: str, value: object) -> str | None:
    number = value if isinstance(value, int | float) and not isinstance(value, bool) else math.nan
    if field in LIMITS and not (isinstance(number, int) and number >= 1):
        return "a whole number from 1"
    if field == "temperature" and not 0 <= number < math.inf:
        return "a number from 0"
    if field == "top_p" and not 0 < number <= 1:
        return "a number above 0 and at most 1"
    return None


def own_sampling(body: Json) -> Json:
    """What it sets of a `Sampling`. A temperature of None is left to the server."""
    own: Json = {field: body[field] for field in ("temperature", "top_p") if field in body}
    limit = next(filter(None, map(body.get, LIMITS)), None)
    return own | {"max_tokens": limit} if limit else own


def body_facts(body: Json) -> dict[str, JsonValue]:
    """For the fingerprint. A hash, since a value may come from the environment."""
    if not body:
        return {}
    written = json_without_secrets(json.dumps(body, ensure_ascii=False))
    return {"body": digest(json.loads(written)), "sampling": own_sampling(body) or None}


def with_body(fields: Json, body: Json) -> Json:
    """A limit under any name replaces evalsure's, since a server may refuse to get two."""
    if body.keys().isdisjoint(LIMITS):
        return merged(fields, body)
    ours = next(field for field in LIMITS if field in fields)
    # The other routes would ignore this name, and so have no limit.
    given = {ours if name == "max_output_tokens" else name: each for name, each in body.items()}
    return merged(fields, {ours: None} | given)


def merged(fields: Json, changes: Json) -> Json:
    """A null takes a field out. An object that has nothing to merge with keeps its nulls."""
    result = dict(fields)
    for field, value in changes.items():
        if value is None:
            result.pop(field, None)
        elif isinstance(value, dict) and isinstance(result.get(field), dict):
            result[field] = merged(result[field], value)
        else:
            result[field] = value
    return result
