"""Tool calls written as text: `<tool_call>{"name": ..., "arguments": {...}}</tool_call>`."""

import json
import re
from typing import Any

from evalsure.core.calls import ToolCall
from evalsure.core.reasoning import reasoning_ends

_TOOL_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_TAG = re.compile(r"<(?=/?(?:tool_call|think)>)")


def take_tool_calls(text: str, turn: int) -> tuple[str, tuple[ToolCall, ...]]:
    """The text without its calls, and the calls. A malformed or merely pondered one stays text."""
    calls: list[ToolCall] = []

    def take(block: re.Match[str]) -> str:
        call = _tool_call(block[1], f"call_{turn}_{len(calls)}")
        if call is None:
            return block[0]
        calls.append(call)
        return ""

    start = reasoning_ends(text)
    rest = text[:start] + _TOOL_CALL.sub(take, text[start:])
    return (rest.strip() if calls else text), tuple(calls)


def calls_in(text: str) -> list[ToolCall]:
    return [call for body in _TOOL_CALL.findall(text) if (call := _tool_call(body, ""))]


def written(call: ToolCall) -> str:
    body = {"name": call.name, "arguments": json_or_text(call.arguments)}
    # A tag in an argument would end the call, so it is given JSON's escape.
    escaped = _TAG.sub(r"\\u003c", json.dumps(body, ensure_ascii=False))
    return f"<tool_call>{escaped}</tool_call>"


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _tool_call(body: str, call_id: str) -> ToolCall | None:
    call = json_or_text(body)
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        return None
    arguments = call.get("arguments", call.get("parameters"))
    if not isinstance(arguments, str):
        arguments = json.dumps({} if arguments is None else arguments, ensure_ascii=False)
    return ToolCall(id=call_id, name=call["name"], arguments=arguments)
