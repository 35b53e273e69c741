"""Whether a server cut an overlong prompt and answered anyway. Only its count of tokens tells."""

import json
from collections.abc import Awaitable, Callable
from contextlib import suppress

from evalsure.core.calls import Generate, Reply, as_messages
from evalsure.core.errors import EvalsureError
from evalsure.models.http.failures import too_long
from evalsure.models.http.stacks import PAGE_TIMEOUT
from evalsure.models.http.transport import WRONG_SHAPE, Transport

_LONG_PROMPT = 1000  # words; fewer fit the smallest default window
_USUAL_WINDOWS = tuple(2**power for power in range(11, 21))
_KEPT = 64  # the most tokens from a prompt's start that Ollama is taken to keep (num_keep)
_TEMPLATE = 256  # tokens that a chat template may add
_PADDING = " 0 1"


def check_count(request: Generate, tokens: int) -> None:
    words = sum(len(message.content.split()) for message in as_messages(request.prompt))
    if words >= _LONG_PROMPT and 0 < tokens < 0.9 * words:  # a word is a token or more
        raise too_long(
            f"the server read {tokens} tokens of {words} words, so it seems to have cut "
            "the prompt; Ollama's window is set by OLLAMA_CONTEXT_LENGTH"
        )


class OllamaWindow:
    """Ollama drops a conversation's first messages, and then cuts what still overflows.

    Either way, lengthening the first message does not raise its count. That costs a call, so it
    is tried only where a cut is possible.
    """

    def __init__(
        self, transport: Transport, model: str, ask: Callable[[Generate], Awaitable[Reply]]
    ) -> None:
        self._transport, self._model, self._ask = transport, model, ask
        self._sizes: tuple[int, ...] = ()

    async def check(self, request: Generate, tokens: int) -> None:
        self._sizes = self._sizes or await self._stated() or _USUAL_WINDOWS
        if not (tokens and _may_be_cut(request, tokens, self._sizes)):
            return
        usage = (await self._ask(_padded(request))).usage
        if usage is None or usage.input_tokens <= tokens:
            raise too_long(
                f"Ollama cut it to {tokens} tokens; its window is set by OLLAMA_CONTEXT_LENGTH"
            )

    async def _stated(self) -> tuple[int, ...]:
        """It tells the window only of a model that is loaded."""
        with suppress(EvalsureError, *WRONG_SHAPE):
            loaded = (await self._transport.ask("/api/ps", None, PAGE_TIMEOUT))["models"]
            names = (self._model, f"{self._model}:latest")
            sizes = (int(each["context_length"]) for each in loaded if each["name"] in names)
            return tuple(size for size in sizes if size > 0)
        return ()


def _may_be_cut(request: Generate, tokens: int, windows: tuple[int, ...]) -> bool:
    """A cut leaves a full window or, in newer versions, what it keeps and half of the rest."""
    if any(0 <= size - tokens <= 1 or 0 <= 2 * tokens - size <= _KEPT for size in windows):
        return True
    messages = as_messages(request.prompt)
    written = json.dumps([each.identity() for each in (*messages, *request.tools)])
    most = len(written) + _TEMPLATE  # a token is a byte or more
    return sum(each.role != "system" for each in messages) > 1 and most > min(windows)


def _padded(request: Generate) -> Generate:
    sampling = request.sampling.model_copy(update={"max_tokens": 1})
    if isinstance(request.prompt, str):
        return Generate(prompt=request.prompt + _PADDING, sampling=sampling)
    messages = [*request.prompt]
    at = next((at for at, each in enumerate(messages) if each.role != "system"), 0)
    messages[at] = messages[at].model_copy(update={"content": messages[at].content + _PADDING})
    return Generate(prompt=tuple(messages), sampling=sampling, tools=request.tools)
