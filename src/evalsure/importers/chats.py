"""A conversation as an application logs it: what was asked, and the reply that it ends in."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any, NamedTuple

from evalsure.core.errors import InputError
from evalsure.files.cells import is_empty, to_text

_ROLES = {"developer": "system", "human": "user", "ai": "assistant", "function": "tool"}
_LONGEST_LITERAL = 1_000_000  # characters; Python's parser is not made for hostile input


class Chat(NamedTuple):
    prompt: list[dict[str, Any]]  # up to the user's last message
    reply: str | None  # None if none followed that
    calls: list[Any]  # of tools, on the way to the reply


def parsed(cell: object) -> object:
    """A list or an object, also as JSON or as a data frame writes it. Other text stays text."""
    if is_empty(cell):
        return None
    if isinstance(cell, str) and (text := cell.strip())[0] + text[-1] in ("[]", "{}"):
        with suppress(ValueError, RecursionError):
            return json.loads(text, strict=False)
        unreadable = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text[:_LONGEST_LITERAL])
            return json.loads(json.dumps(value))
    return cell


def text_in(cell: object) -> str | None:
    """Of a reply's cell, which may hold a whole message. An answer in JSON stays as it is."""
    if isinstance(cell, dict) and isinstance(choices := cell.get("choices"), list) and choices:
        cell = choices[0].get("message", cell) if isinstance(choices[0], dict) else cell
    if isinstance(cell, dict) and cell.get("role") == "assistant":
        return _content(cell)
    return None if is_empty(cell) and not isinstance(cell, str) else to_text(cell)


def chat_in(cell: object, place: str) -> Chat | None:
    """None if the cell holds no messages."""
    turns = parsed(cell)
    if not (isinstance(turns, list) and turns):
        return None
    if not all(isinstance(each, dict) and "role" in each for each in turns):
        return None
    roles = [*map(_role, turns)]
    if "user" not in roles:
        raise InputError(f"{place}: the conversation has no message from a user. Remove the row.")
    asked = len(roles) - roles[::-1].index("user")
    replies = [each for each in turns[asked:] if _role(each) == "assistant"]
    return Chat(
        prompt=[{"role": _role(each), "content": _shown(each)} for each in turns[:asked]],
        reply="\n\n".join(filter(None, map(_content, replies)))
        if roles[-1] == "assistant"
        else None,
        calls=[call for each in replies for call in _calls(each)],
    )


def _role(turn: dict[str, Any]) -> str:
    """Anthropic's API has the user deliver the results of tools."""
    if _parts(turn, "tool_result") and not _parts(turn, "text"):
        return "tool"
    role = str(turn["role"]).lower()
    return _ROLES.get(role, role)


def _parts(turn: dict[str, Any], *kinds: str) -> list[dict[str, Any]]:
    parts = content if isinstance(content := turn.get("content"), list) else []
    return [each for each in parts if isinstance(each, dict) and each.get("type") in kinds]


def _content(turn: dict[str, Any]) -> str:
    if not isinstance(content := turn.get("content"), list):
        return to_text(content) or to_text(turn.get("refusal"))
    texts = (each.get("text") for each in _parts(turn, "text", "input_text", "output_text"))
    return "\n".join(map(to_text, (*texts, *(each for each in content if isinstance(each, str)))))


def _calls(turn: dict[str, Any]) -> list[Any]:
    own = turn.get("tool_calls") or []
    return [*(own if isinstance(own, list) else [own]), *_parts(turn, "tool_use")]


def _shown(turn: dict[str, Any]) -> str:
    """An earlier turn is only read, so its calls and their results are kept as text."""
    results = (each.get("content") for each in _parts(turn, "tool_result"))
    return "\n".join(filter(None, (_content(turn), *map(to_text, (*_calls(turn), *results)))))
