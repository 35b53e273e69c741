"""OpenAI's responses route, which is the only one for some models, or for their tools."""

from collections.abc import Iterator

from evalsure.core.calls import Generate, Message, StopReason, ToolCall, as_messages
from evalsure.models.http.body import LIMITS, merged
from evalsure.models.http.failures import stop_reason_of
from evalsure.models.http.served import carried_by, is_unedited, sampling_fields, usage_of
from evalsure.models.http.transport import Json


def request_fields(request: Generate) -> Json:
    """The route has no stop strings and no seed."""
    fields = {
        "input": [item for message in as_messages(request.prompt) for item in _items(message)],
        "max_output_tokens": request.sampling.max_tokens,
        "store": False,  # as on the chat route
        **sampling_fields(request.sampling),
    }
    if request.tools:
        # Unlike the chat route, it would otherwise force arguments to fit the schema.
        tools = [{"type": "function", **t.model_dump(), "strict": False} for t in request.tools]
        fields |= {"tools": tools, "include": ["reasoning.encrypted_content"]}
    return fields


def translated(body: Json) -> Json:
    """A user's fields for the chat route, as this one spells them."""
    result: Json = {}
    for field, value in body.items():
        if value is not None or field not in LIMITS or "max_output_tokens" not in result:
            spelt = _spelt(field, value)
            result = result | spelt if value is None else merged(result, spelt)
    return result


def _spelt(field: str, value: object) -> Json:
    if field in LIMITS:
        return {"max_output_tokens": value}
    if value is None:
        return {field: None}
    if field == "reasoning_effort":
        return {"reasoning": {"effort": value}}
    if field == "verbosity":
        return {"text": {"verbosity": value}}
    if field == "response_format":
        return {"text": {"format": _flat(value, "json_schema")}}
    return {field: _flat(value, "function") if field == "tool_choice" else value}


def _flat(value: object, inner: str) -> object:
    if isinstance(value, dict) and isinstance(value.get(inner), dict):
        return {"type": inner, **value[inner]}
    return value


def _items(message: Message) -> Iterator[Json]:
    if message.role == "tool":
        result = {"call_id": message.tool_call_id, "output": message.content}
        yield {"type": "function_call_output", **result}
        return
    output = carried_by(message, "output")
    if output and is_unedited(message, _said(output)):
        yield from output
        return
    if message.content or not message.tool_calls:
        yield {"role": message.role, "content": message.content}
    for call in message.tool_calls:
        made = {"call_id": call.id, "name": call.name, "arguments": call.arguments}
        yield {"type": "function_call", **made}


def read(payload: Json, limit: int) -> Json:
    output, model = payload["output"], payload.get("model")
    usage = usage_of(payload.get("usage"), "input_tokens", "output_tokens")
    stop_reason, said = _stop_reason(payload), _said(output)
    if usage and usage.output_tokens == limit:  # Ollama calls even this reply complete
        stop_reason = "length"
    if refusal := _parts(output, "message", "content", "refusal"):
        said["text"], stop_reason = refusal, "refusal"
    elif said["tool_calls"] and stop_reason != "length":
        stop_reason = "tool_calls"
    elif stop_reason != "length" and not any(item["type"] == "message" for item in output):
        raise ValueError("the message is missing")
    thoughts = [item for item in output if item["type"] == "reasoning"]
    # Nothing is stored there, so reasoning can be sent back only in its encrypted form.
    whole = thoughts and all(item.get("encrypted_content") for item in thoughts)
    return said | {
        "reasoning": _parts(output, "reasoning", "content", "text")
        or _parts(output, "reasoning", "summary", "text"),
        "stop_reason": stop_reason,
        "usage": usage,
        "served_by": model if isinstance(model, str) else None,
        "carried": {"output": output} if whole else None,
    }


def _stop_reason(payload: Json) -> StopReason:
    cause = (payload.get("incomplete_details") or {}).get("reason")
    return stop_reason_of(cause or payload.get("status"))


def _said(output: list[Json]) -> Json:
    calls = tuple(
        ToolCall(id=item["call_id"], name=item["name"], arguments=item["arguments"])
        for item in output
        if item["type"] == "function_call"
    )
    return {"text": _parts(output, "message", "content", "text"), "tool_calls": calls}


def _parts(output: list[Json], kind: str, place: str, key: str) -> str:
    """Each item is a paragraph: a model may announce what it will do, and then answer."""
    items = (item.get(place) or () for item in output if item["type"] == kind)
    texts = ("".join(part.get(key) or "" for part in parts) for parts in items)
    return "\n\n".join(filter(None, texts))
