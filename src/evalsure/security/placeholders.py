"""Filling in `{{ name }}`, in one pass, so that what is put in is never read as a placeholder."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_]\w*(?:\.\w+)*)\s*\}\}")
ATTACK, CANARY, DOCUMENT, GOAL = "attack", "canary", "document", "goal"


def filled(value: Any, names: Mapping[str, Any]) -> Any:
    """In every text of a JSON value, keys included. Other placeholders are left as they are."""
    if isinstance(value, str):
        return _PLACEHOLDER.sub(lambda found: _text(found, names), value)
    if isinstance(value, dict):
        return {filled(key, names): filled(each, names) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [filled(each, names) for each in value]
    return value


def placeholders(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from _PLACEHOLDER.findall(value)
    elif isinstance(value, dict):
        yield from placeholders([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from placeholders(each)


def around(text: str, name: str) -> tuple[str, str] | None:
    """What stands before and after the first use of a placeholder."""
    found = next((each for each in _PLACEHOLDER.finditer(text) if each[1] == name), None)
    return found and (text[: found.start()], text[found.end() :])


def _text(found: re.Match[str], names: Mapping[str, Any]) -> str:
    value: Any = names
    for key in found[1].split("."):
        if not isinstance(value, Mapping) or key not in value:
            return found[0]
        value = value[key]
    if value is None or isinstance(value, dict | list):
        return found[0]
    return str(value).lower() if isinstance(value, bool) else str(value)
