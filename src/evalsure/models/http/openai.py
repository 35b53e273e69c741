"""OpenAI's chat and completion routes, which vLLM, llama.cpp, Ollama and others also serve."""

import json

from evalsure.core.calls import (
    Divergence,
    Generate,
    Likelihood,
    Message,
    Reply,
    Request,
    Sampling,
    ToolCall,
    Usage,
    as_messages,
    as_text,
)
from evalsure.core.errors import CallFailed
from evalsure.core.model import Capability, ModelOptions
from evalsure.models.http.endpoint import Service, find_endpoint
from evalsure.models.http.failures import stop_reason_of, too_long
from evalsure.models.http.served import SERVER_OPTIONS, ServedModel, sampling_fields, usage_of
from evalsure.models.http.transport import WRONG_SHAPE, Json
from evalsure.models.keys import Access

OPENAI = Service("openai", "https://api.openai.com/v1", "Authorization", "Bearer ")

_PROBE_TIMEOUT = 30.0
_LONG_PROMPT = 1000  # words; fewer fit the smallest default window
_WINDOWS = {2**power - spare for power in range(11, 21) for spare in (0, 1)}


# The prompt is sent alone and with each continuation, and all are scored from the first token at
# which any of them differs from the prompt. That needs no character offsets, which special tokens
# and split characters throw off. A token that spans the boundary is scored whole, and the scores
# stay comparable, being conditioned on the same tokens.
PROBE = Likelihood(prompt="The capital of France is", continuations=(" Paris", " a large banana"))
_PLACEHOLDER = -9999.0
_ROUNDING = 1e-6


class OpenAIModel(ServedModel):
    def __init__(self, model: str, options: ModelOptions, access: Access | None) -> None:
        super().__init__(model, find_endpoint(OPENAI, options.base_url, access), options)
        self._scores: bool | None = None

    async def supports(self, capability: Capability) -> bool:
        if capability == "likelihood":
            if self._scores is None:
                worth_asking = self._stack.may_score and not self._options.chat
                self._scores = worth_asking and await self._probe()
            return self._scores
        if self._options.chat is False:
            return capability == "text"
        return capability == "chat" or (capability == "tools" and self._stack.tools)

    async def _answer(self, request: Request) -> Reply:
        if isinstance(request, Divergence) or (isinstance(request, Likelihood) and request.one_bos):
            message = f"{self.name} gives no access to tokens or distributions. Use a local model."
            raise CallFailed("unsupported", message, transient=False)
        if isinstance(request, Likelihood):
            return await self._transport.post(
                "completions",
                self._scoring_body(request),
                lambda payload, latency: _read_scores(payload, request, latency),
            )
        body = {"model": self._model, **self._sampling(request.sampling)}
        if self._options.chat is False:
            body |= {"prompt": as_text(request.prompt), "max_tokens": request.sampling.max_tokens}
            reply = await self._generate("completions", body, request, _read_text)
        else:
            body |= self._chat_fields(request)
            reply = await self._generate("chat/completions", body, request, _read_chat)
        if self._stack.may_cut_prompts and reply.usage:
            self._check_whole_prompt_read(request, reply.usage.input_tokens)
        return reply

    def _chat_fields(self, request: Generate) -> Json:
        # OpenAI's newer models reject the old name, and other servers ignore the new one.
        limit = "max_completion_tokens" if self._endpoint.official else "max_tokens"
        fields: Json = {
            "messages": [_message(message) for message in as_messages(request.prompt)],
            limit: request.sampling.max_tokens,
        }
        if request.tools:
            fields["tools"] = [
                {"type": "function", "function": tool.model_dump()} for tool in request.tools
            ]
        return fields

    def _sampling(self, sampling: Sampling) -> Json:
        stack = self._stack
        neutral = stack.always | stack.when_sampling if sampling.temperature else stack.always
        # Ollama's repeat penalty changes greedy replies too.
        if stack.caveat and (sampling.temperature or stack.name):
            self._notes["sampling"] = stack.caveat
        fields = neutral | sampling_fields(sampling)
        if sampling.stop:
            fields["stop"] = sampling.stop
        if sampling.seed is not None:
            fields["seed"] = sampling.seed
        return fields

    def _check_whole_prompt_read(self, request: Generate, tokens: int) -> None:
        """Ollama cuts a prompt that overflows and still answers. Only the count shows it."""
        words = sum(len(message.content.split()) for message in as_messages(request.prompt))
        too_few = words >= _LONG_PROMPT and 0 < tokens < 0.9 * words  # a word is a token or more
        if too_few or (self._stack.name == "ollama" and tokens in _WINDOWS):
            raise too_long(
                f"the server read {tokens} tokens of {words} words, so it seems to have cut "
                "the prompt; Ollama's window is set by OLLAMA_CONTEXT_LENGTH"
            )

    def _scoring_body(self, request: Likelihood) -> Json:
        body = {"model": self._model, **request_fields(request)}
        if self._stack.name == "vllm":  # parts of different characters decode to the same text
            body["return_tokens_as_token_ids"] = True
        return body

    async def _probe(self) -> bool:
        """Many servers ignore `echo` and answer 200, so only real scores count as a yes."""
        body = self._scoring_body(PROBE)
        timeout = self._options.timeout or _PROBE_TIMEOUT
        try:
            payload = await self._transport.ask("completions", body, timeout)
            return all(value < 0 for value in read(payload, PROBE)[0])
        except (CallFailed, *WRONG_SHAPE):
            return False


def _message(message: Message) -> Json:
    fields: Json = {"role": message.role, "content": message.content}
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
    if message.tool_call_id is not None:
        fields["tool_call_id"] = message.tool_call_id
    return fields


def _read_text(payload: Json) -> Json:
    choice = payload["choices"][0]
    return _fields(payload, choice, {"content": choice.get("text")})


def _read_chat(payload: Json) -> Json:
    choice = payload["choices"][0]
    return _fields(payload, choice, choice.get("message") or {})


def _fields(payload: Json, choice: Json, message: Json) -> Json:
    finish = "error" if choice.get("error") else choice.get("finish_reason")
    stop_reason = stop_reason_of(finish, choice.get("native_finish_reason"))
    text = message.get("content")
    if isinstance(text, list) and text:
        text = "".join(part["text"] for part in text if part["type"] == "text")
    calls = tuple(_tool_call(*pair) for pair in enumerate(message.get("tool_calls") or ()))
    if message.get("refusal"):
        text, stop_reason = message["refusal"], "refusal"
    elif stop_reason in ("length", "refusal"):
        text = text or ""
    elif calls:
        text, stop_reason = text or "", "tool_calls"
    elif stop_reason == "tool_calls":  # any text is only what led up to them
        raise ValueError("the tool calls are missing")
    if not isinstance(text, str):
        raise TypeError("the content is not text")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return {
        "text": text,
        "reasoning": reasoning if isinstance(reasoning, str) else "",
        "tool_calls": calls,
        "stop_reason": stop_reason,
        "usage": _usage(payload),
        "served_by": _served_by(payload),
    }


def _tool_call(index: int, call: Json) -> ToolCall:
    function = call["function"]
    arguments = function.get("arguments", "{}")
    return ToolCall(
        id=call.get("id") or f"call_{index}",
        name=function["name"],
        arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
    )


def _read_scores(payload: Json, request: Likelihood, latency: float) -> Reply:
    logprobs, greedy = read(payload, request)
    return Reply(
        logprobs=logprobs,
        greedy=greedy,
        usage=_usage(payload),
        latency=latency,
        served_by=_served_by(payload),
    )


def _usage(payload: Json) -> Usage | None:
    usage = payload.get("usage")
    if not isinstance(usage, dict):
        return None
    return usage_of(usage.get("prompt_tokens"), usage.get("completion_tokens"))


def _served_by(payload: Json) -> str | None:
    names = (payload.get("model"), payload.get("system_fingerprint"))
    return " ".join(name for name in names if name and isinstance(name, str)) or None


def request_fields(request: Likelihood) -> Json:
    texts = _texts(request)
    if not texts[0] or not all(request.continuations):
        raise _unscorable("the prompt or a continuation is empty")
    return {"prompt": texts, "echo": True, "logprobs": 1, "max_tokens": 0, "temperature": 0}


def read(payload: Json, request: Likelihood) -> tuple[tuple[float, ...], tuple[bool, ...]]:
    """Each continuation's log-probability, and whether it is the greedy one."""
    choices = sorted(payload["choices"], key=lambda choice: choice["index"])
    if [choice["text"] for choice in choices] != _texts(request):
        raise ValueError("the prompts were not echoed as they were sent")
    context, *wholes = (choice["logprobs"] for choice in choices)
    start = min(_shared_length(context["tokens"], whole["tokens"]) for whole in wholes)
    scores = [_score(whole, start) for whole in wholes]
    return tuple(total for total, _ in scores), tuple(greedy for _, greedy in scores)


def _texts(request: Likelihood) -> list[str]:
    prompt = as_text(request.prompt)
    # A trailing space belongs to the continuation's first token.
    return [prompt.rstrip(), *(prompt + continuation for continuation in request.continuations)]


def _shared_length(first: list[str], second: list[str]) -> int:
    if not first or not second:
        raise ValueError("the tokens are missing")
    most = min(len(first), len(second))
    return next((at for at in range(most) if first[at] != second[at]), most)


def _score(whole: Json, start: int) -> tuple[float, bool]:
    tokens, values, tops = whole["tokens"], whole["token_logprobs"], whole["top_logprobs"]
    if not len(tokens) == len(values) == len(tops):
        raise ValueError("the lists do not match")
    if start == len(tokens):
        raise _unscorable("a continuation adds no token")
    if start == 0:
        raise _unscorable("a continuation merges with the prompt's first token")
    # NaN fails the comparison, too.
    if not all(_PLACEHOLDER < value <= _ROUNDING for value in values[start:]) or not any(values):
        raise ValueError("a log-probability is a placeholder")
    greedy = all(values[at] >= max(tops[at].values()) for at in range(start, len(tokens)))
    return min(float(sum(values[start:])), 0.0), greedy


def _unscorable(cause: str) -> CallFailed:
    return CallFailed("unscorable", f"A server cannot score this: {cause}.", transient=False)


def create(name: str, options: ModelOptions, access: Access | None) -> OpenAIModel:
    options.allow_only(*SERVER_OPTIONS, because=f"openai:{name} is a served model")
    return OpenAIModel(name, options, access)
