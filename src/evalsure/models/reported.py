"""What an application reports with its answer, from a function's dict or an endpoint's JSON."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from evalsure.core.calls import Reply, ToolCall, Usage, cut_at_stop

FIELDS = ("text", "context", "sources", "tool_calls", "usage", "cost")

_ARGUMENTS = ("arguments", "args", "input", "parameters")
_COUNTS = (
    ("input_tokens", "output_tokens"),
    ("prompt_tokens", "completion_tokens"),
    ("inputTokens", "outputTokens"),
    ("promptTokens", "completionTokens"),
    ("input", "output"),
)
_MOST_KEYS, _DEEPEST, _LONGEST_SHAPE = 20, 5, 600


class Misshapen(Exception):
    """A field is not what its name says."""

    def __init__(self, field: str, wanted: str) -> None:
        self.field, self.wanted = field, wanted


def reply_from(fields: Mapping[str, Any], stop: Sequence[str], latency: float) -> Reply:
    """A field that is absent or None is not reported, which is not the same as empty."""

    def read(field: str, reader: Callable[[Any], Any], wanted: str) -> Any:
        if (value := fields.get(field)) is None and field != "text":
            return None
        try:
            return reader(value)
        except (TypeError, ValueError, OverflowError, RecursionError):
            raise Misshapen(field, wanted) from None

    return Reply(
        text=cut_at_stop(read("text", _text, "text"), stop)[0],
        context=read("context", _passages, "a list of passages"),
        sources=read("sources", _passages, "a list of names"),
        actions=read("tool_calls", _calls, 'a list of calls, each with "name" and "arguments"'),
        usage=read("usage", _usage, 'an object with "input_tokens" and "output_tokens"'),
        cost=read("cost", _cost, "a number from 0 up"),
        latency=latency,
    )


def _text(value: object) -> str:
    """An object is not taken: under too short a path, it would hold more than the answer."""
    if isinstance(value, int | float):
        return json.dumps(value)
    if not isinstance(value, str):
        raise TypeError
    return value


def _listed(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _passages(value: object) -> tuple[str, ...]:
    if any(each is None or isinstance(each, bool) for each in _listed(value)):
        raise TypeError
    return tuple(_written(each) for each in _listed(value) if each not in ("", [], {}))


def _written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _calls(value: object) -> tuple[ToolCall, ...]:
    return tuple(_call(each, f"call_{at}") for at, each in enumerate(_listed(value)))


def _call(call: Any, call_id: str) -> ToolCall:
    if not isinstance(call, Mapping):
        call = {"name": call}
    if isinstance(call.get("function"), Mapping):  # as OpenAI lays it out
        call = call["function"]
    key = next((each for each in _ARGUMENTS if each in call), None)
    # Arguments under some other key must not be read as none.
    if not call.get("name") or (key is None and call.keys() - {"name", "id", "type"}):
        raise ValueError
    arguments = call[key] if key else None
    written = "{}" if arguments in (None, "") else _with_dates(arguments)
    return ToolCall(id=call_id, name=call["name"], arguments=written)


def _with_dates(value: object) -> str:
    """A function's arguments may hold dates and decimals."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _usage(value: object) -> Usage | None:
    if not isinstance(value, Mapping):
        raise TypeError
    for read, written in _COUNTS:
        if read in value and written in value:
            counts = value[read], value[written]
            if None in counts:
                return None
            if all(0 <= int(each) < 2**31 for each in counts):
                # Some services count hidden reasoning only in the total.
                total = value.get("total_tokens") or value.get("totalTokens") or 0
                rest = int(total) - int(counts[0])
                return Usage(input_tokens=counts[0], output_tokens=max(int(counts[1]), rest))
    raise ValueError


def _cost(value: Any) -> float:
    if isinstance(value, bool) or not 0 <= float(value) < math.inf:
        raise ValueError
    return float(value)


def shape_of(value: object) -> str:
    """Its keys and types, without its values."""
    shape = _shape(value, _DEEPEST)
    return shape if len(shape) <= _LONGEST_SHAPE else f"{shape[:_LONGEST_SHAPE]}…"


def _shape(value: object, depth: int) -> str:
    if isinstance(value, Mapping):
        keys = [*value][: _MOST_KEYS if depth else 0]
        parts = [f"{key!s:.60}: {_shape(value[key], depth - 1)}" for key in keys]
        return "{" + ", ".join(parts + ["…"] * (len(value) > len(keys))) + "}"
    if isinstance(value, list | tuple):
        if value and not depth:
            return "[…]"
        return "[" + ", ".join(dict.fromkeys(_shape(each, depth - 1) for each in value[:3])) + "]"
    names = {str: "text", int: "number", float: "number", bool: "boolean", type(None): "null"}
    return names.get(type(value), type(value).__name__)
