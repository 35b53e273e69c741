"""Conversations to text through a model's chat template, and tool calls out of its replies."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from evalsure.core.calls import Message, Tool, ToolCall
from evalsure.core.errors import CallFailed
from evalsure.models.tool_text import calls_in, json_or_text

# Some templates write today's date into the prompt, which would change replies unseen.
_DATE = datetime(2025, 1, 1)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")


class ChatTemplate:
    def __init__(self, tokenizer: Any, templates: Mapping[str, str]) -> None:
        self._tokenizer = tokenizer
        self._templates = {
            name: _TODAY.sub(lambda call: json.dumps(_DATE.strftime(call[2])), source)
            for name, source in templates.items()
        }

    def render(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> str:
        """The text up to where the assistant's reply starts."""
        if tools and not self.renders_tools:
            raise CallFailed(
                "tools_unsupported",
                "The chat template does not put tools and <tool_call> JSON into the prompt. "
                "Describe the tools in the prompt's text, or use a model that takes them.",
                transient=False,
            )
        return self._render(messages, tools)

    @cached_property
    def renders_tools(self) -> bool:
        """Whether a tool, a call that we can read back, and its result all reach the prompt."""
        call = ToolCall(id="call00001", name="probe_tool", arguments='{"city": "Oslo"}')
        schema: Any = {"city": {"type": "string", "description": "A city."}}
        tool = Tool(
            name=call.name,
            description="probe-description",
            parameters={"type": "object", "properties": schema, "required": ["city"]},
        )
        conversation = (
            Message(role="user", content="Hello"),
            Message(role="assistant", content="", tool_calls=(call,)),
            Message(role="tool", content="probe-result", tool_call_id=call.id),
        )
        try:
            text = self._render(conversation, [tool])
        except CallFailed:
            return False
        found = [(each.name, each.arguments) for each in calls_in(text)]
        read_back = (call.name, call.arguments) in found
        return read_back and tool.description in text and "probe-result" in text

    def end_of_turn(self) -> set[int]:
        """The special token after an assistant's message, which many configurations omit."""
        conversation = (
            Message(role="user", content="Hello"),
            Message(role="assistant", content="probe-reply"),
        )
        try:
            after = self._render(conversation, (), ask=False).partition("probe-reply")[2].lstrip()
        except CallFailed:
            return set()
        added = self._tokenizer.added_tokens_decoder.items()
        return {number for number, token in added if token.special and after.startswith(str(token))}

    def _render(self, messages: Sequence[Message], tools: Sequence[Tool], ask: bool = True) -> str:
        name = "tool_use" if tools and "tool_use" in self._templates else "default"
        if name not in self._templates:
            raise CallFailed(
                "no_chat_template",
                "This model has no chat template, so it cannot take messages. Send plain text, "
                "or use its instruction-tuned version.",
                transient=False,
            )
        try:
            text = self._tokenizer.apply_chat_template(
                [_as_dict(message) for message in messages],
                tools=[{"type": "function", "function": t.model_dump()} for t in tools] or None,
                chat_template=self._templates[name],
                add_generation_prompt=ask,
                tokenize=False,
            )
        except Exception as error:  # a template is a program, and may raise anything
            raise CallFailed(
                "chat_template_error",
                f"The model's chat template refused the conversation ({error!s:.300}). "
                "Change the messages to suit it.",
                transient=False,
            ) from None
        return str(text)


def _as_dict(message: Message) -> dict[str, Any]:
    entry = message.model_dump(exclude_defaults=True, exclude={"untrusted"})
    if message.tool_calls:
        # Templates expect the arguments as an object.
        entry["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": json_or_text(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return entry
