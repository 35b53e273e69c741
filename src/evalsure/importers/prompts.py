"""Prompts and targets as other programs write them."""

from typing import Any

from evalsure.core.calls import Message, Prompt
from evalsure.core.hashing import digest
from evalsure.files.cells import is_empty, to_text

_ROLES = ("system", "user", "assistant", "tool")


def prompt_of(written: Any) -> Prompt:
    """Text, or a list of messages. A lone user message is its text, however it was written."""
    if not (isinstance(written, list) and written and all(map(_is_message, written))):
        return "" if is_empty(written) else to_text(written)
    messages = tuple(
        Message(role=each["role"], content=text_of(each["content"])) for each in written
    )
    return messages[0].content if [each.role for each in messages] == ["user"] else messages


def text_of(content: Any) -> str:
    """A message's content. A hash stands in for an image or a sound, to tell prompts apart."""
    if isinstance(content, list):
        return "\n".join(map(text_of, content))
    if not isinstance(content, dict):
        return to_text(content)
    if attached := content.get("data_checksum") or content.get("data_path"):
        return f"{to_text(content.get('text'))}\n[file {digest(attached)[:12]}]"
    if "text" in content:
        return to_text(content["text"])
    return f"[{content.get('type', 'content')} {digest(content)[:12]}]"


def texts_of(written: Any) -> tuple[str, ...]:
    """None, one or several targets or choices."""
    if isinstance(written, list):
        return tuple(map(to_text, written))
    return () if is_empty(written) else (to_text(written),)


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and value.get("role") in _ROLES and "content" in value
