"""Keeps keys out of messages and stored runs."""

import os
import re
from collections.abc import Callable

_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "HF_TOKEN")
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@")
_URL_QUERY = re.compile(r"(https?://[^\s?]+)\?[^\s'\"]+")


def is_secret(key: str) -> bool:
    """Local servers take placeholders such as "x" or "anything", which match ordinary text."""
    return len(key) >= 20 or (len(key) >= 8 and not key.isalpha() and not key.isdigit())


def key_remover() -> Callable[[str], str]:
    """For the keys that are in the environment now."""
    keys = {variable: os.environ.get(variable, "").strip() for variable in _KEY_VARIABLES}
    secrets = [(key, f"[{variable}]") for variable, key in keys.items() if is_secret(key)]

    def without_keys(text: str) -> str:
        for key, name in secrets:
            text = text.replace(key, name)
        return text

    return without_keys


def without_secrets(message: str) -> str:
    """For our own messages: also drops the login and the query of any URL."""
    return _URL_QUERY.sub(r"\1", _URL_LOGIN.sub("", key_remover()(message)))
